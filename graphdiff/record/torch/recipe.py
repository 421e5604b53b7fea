"""Call a user's function that gives a model and its inputs, and take the snapshot."""

import contextlib
import gc
import importlib.util
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from graphdiff import shell
from graphdiff.errors import GraphdiffError
from graphdiff.graph.model import Graph
from graphdiff.graph.recording import Recording
from graphdiff.record.torch import capture
from graphdiff.record.torch.building import Builds
from graphdiff.record.torch.frames import is_library
from graphdiff.record.torch.preserve import seeded


def capture_from(target: str, folder: str, how: Recording, complete: Callable[[Any], Any] = lambda made: made) -> Graph:
    """`target` is `package.module:function` or `path/to/file.py:function`, as seen from the folder."""
    try:
        with _as_if_run_in(folder), seeded(how.seed):
            builds = Builds()
            made = complete(builds.watch(_function(target)))
            if not isinstance(made, tuple | list) or len(made) != 2:
                raise GraphdiffError(f"must return (model, inputs), not {type(made).__name__}")
            return capture(made[0], made[1], None, how, builds)
    except GraphdiffError as error:
        raise GraphdiffError(error.cause, error.source or target, error.line) from None
    except (Exception, SystemExit) as error:
        if os.environ.get("GRAPHDIFF_DEBUG"):
            raise
        raise _placed(error, target) from None


@contextlib.contextmanager
def _as_if_run_in(folder: str) -> Iterator[None]:
    path, writes_no_bytecode, was_collecting = sys.path[:], sys.dont_write_bytecode, gc.isenabled()
    own = [os.path.abspath(place) for place in (folder, os.path.join(folder, "src")) if os.path.isdir(place)]
    sys.path[:0] = own
    sys.dont_write_bytecode = True  # bytecode would hide an edit of equal length that is made within a second
    gc.enable()
    loaded = set(sys.modules)
    try:
        with contextlib.chdir(folder), contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        _forget_own_modules(set(sys.modules) - loaded, own + [place for place in sys.path if place not in path])
        sys.path[:], sys.dont_write_bytecode = path, writes_no_bytecode
        if not was_collecting:
            gc.disable()


def _forget_own_modules(names: set[str], folders: list[str]) -> None:
    """The next recipe may have a `model.py` or a `layers.py` of its own."""
    for name in names:
        top = name.partition(".")[0]
        if any(os.path.exists(os.path.join(folder, file)) for folder in folders for file in (top, f"{top}.py")):
            if not is_library(getattr(sys.modules[name], "__file__", None) or ""):
                del sys.modules[name]


def _function(target: str) -> Any:
    name, _, attribute = target.rpartition(":")
    if name.endswith(".py"):
        sys.path.insert(0, os.path.dirname(os.path.abspath(name)))
        file, name = name, os.path.basename(name).removesuffix(".py")
        name = f"_recipe_{name}" if name in sys.modules else name  # as for `types.py`
        spec = importlib.util.spec_from_file_location(name, os.path.abspath(file))
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    found: Any = importlib.import_module(name)
    for part in attribute.split("."):
        found = getattr(found, part)
    return found


def _placed(error: BaseException, target: str) -> GraphdiffError:
    """Names the last line of the user's own code on the way to the failure."""
    if isinstance(error, SyntaxError) and error.filename:
        return GraphdiffError(f"SyntaxError: {error.msg}", shell.relative(error.filename), error.lineno)
    said = str(error).strip().partition("\n")[0]
    cause = f"{type(error).__name__}: {said}"
    if "meta" in said.lower().replace("_", " ").split():
        cause += " (code that reads a tensor's values cannot run on the meta device)"
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if not is_library(frame.filename)]
    return (
        GraphdiffError(cause, shell.relative(own[-1].filename), own[-1].lineno)
        if own
        else GraphdiffError(cause, target)
    )
