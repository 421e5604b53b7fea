"""The command that accepts what failed, as the user can type it."""

import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from graphdiff import shell
from graphdiff.graph.recording import given_limits


def accept_command(inputs: Sequence[str], paths: Sequence[str], fail_on: str | None, program: str = "graphdiff") -> str:
    """Return the command line. It needs --fail-on only for info, since `accept` always records warnings."""
    level = ["--fail-on", "info"] if fail_on == "info" else []
    separator = ["--"] if any(path.startswith("-") for path in paths) else []
    limits = [f"--{name.replace('_', '-')}={limit}" for name, limit in given_limits.get().items()]
    return shell.command_line([program, "accept", *inputs, *limits, *level, *separator, *paths])


def program_name() -> str:
    """Return how the user's shell can run graphdiff: by its whole path if only a hook's environment has it."""
    home = os.path.dirname(sys.executable)
    if not os.environ.get("PRE_COMMIT") or not _is_hook_environment(Path(home).parent):
        return "graphdiff"
    elsewhere = os.pathsep.join(folder for folder in os.get_exec_path() if folder != home)
    return "graphdiff" if shutil.which("graphdiff", path=elsewhere) else os.path.join(home, "graphdiff")


def _is_hook_environment(environment: Path) -> bool:
    """Return True for pre-commit's py_env-VERSION and prek's hooks/python-ID."""
    return environment.match("py_env*") or environment.match("hooks/python-*")
