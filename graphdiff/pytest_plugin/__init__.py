"""The pytest plugin. Every test run loads this file, so the rest of graphdiff waits until a test uses the fixture."""

from __future__ import annotations  # pytest 6 lacks some of the types

import hashlib
import itertools
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pytest

from graphdiff.errors import GraphdiffError

UPDATE_FLAG = "--graphdiff-update"
_FOLDER = "__graphdiff__"  # not __snapshots__, where other plugins delete the files that they do not know
_WRITTEN = "graphdiff_written"
_LONGEST_NAME = 50  # characters of up to four bytes, in a file name of at most 255 bytes


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("graphdiff").addoption(
        UPDATE_FLAG, action="store_true", help="Write the model snapshots that are missing or stale."
    )


@pytest.fixture
def model_snapshot(request: pytest.FixtureRequest) -> Callable[..., None]:
    """Compare a model or a recipe with its stored snapshot, and fail if the change breaks the project's rules.

    Call it as `graphdiff.snapshot`. `path` chooses the file, starting at the test's folder.
    """
    calls = itertools.count(1)

    def compare(
        model: Any,
        args: Any = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        path: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        __tracebackhide__ = True
        from graphdiff import api, shell
        from graphdiff.pytest_plugin import stored

        config, test = request.config, request.node
        module = Path(request.module.__file__)  # pytest 6 has no `request.path`
        file = os.path.abspath(module.parent / (path or _default_path(module, test, next(calls))))
        test_id = "::".join([shell.relative(str(module), str(config.invocation_params.dir)), *_names_of(test)])
        command = shell.command_line(["pytest", test_id, UPDATE_FLAG])
        try:
            fresh, failure = api.snapshot(model, args, kwargs, **options), None
            if not config.getoption(UPDATE_FLAG):
                failure = stored.failure_against(file, fresh, command, everything=config.getoption("verbose") > 1)
            elif stored.update(file, fresh):
                test.user_properties.append((_WRITTEN, file))  # a report carries these out of an xdist worker
        except GraphdiffError as error:
            failure = str(error)
        if failure:
            pytest.fail(failure, pytrace=False)

    return compare


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    if not config.getoption(UPDATE_FLAG):
        return
    reports = itertools.chain.from_iterable(terminalreporter.stats.values())
    properties = (each for report in reports for each in getattr(report, "user_properties", ()))
    written = {file for key, file in properties if key == _WRITTEN}
    terminalreporter.write_line(f"graphdiff: {len(written)} snapshot{'' if len(written) == 1 else 's'} written")


def _names_of(test: pytest.Item) -> list[str]:
    return [*(node.name for node in test.listchain() if isinstance(node, pytest.Class)), test.name]


def _default_path(module: Path, test: pytest.Item, call: int) -> Path:
    """Return a file that no other test or call has, and that every file system can hold."""
    name = ".".join(_names_of(test))
    stem, parameters = re.sub(r"[^\w.=+\[\]-]", "_", name)[:_LONGEST_NAME], name.partition("[")[2]
    if stem != name or parameters != parameters.lower():  # some file systems ignore case
        stem += "-" + hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:8]
    return Path(_FOLDER, module.stem, f"{stem}.dot" if call == 1 else f"{stem}~{call}.dot")
