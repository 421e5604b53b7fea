"""The script that starts the worker, in a Python that may have another graphdiff or none.

multiprocessing runs the main script again in each process that it spawns, so those get this very graphdiff too.
"""

import importlib.util
import os
import sys


def _import_this_graphdiff() -> None:
    package = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    sys.path.append(os.path.dirname(package))  # for the libraries beside it, where the project lacks them
    spec = importlib.util.spec_from_file_location("graphdiff", os.path.join(package, "__init__.py"))
    assert spec and spec.loader
    sys.modules["graphdiff"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["graphdiff"])


if __name__ in ("__main__", "__mp_main__"):
    _import_this_graphdiff()

if __name__ == "__main__":
    from graphdiff.record.worker import main

    main(*sys.argv[1:])
