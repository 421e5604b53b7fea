"""Install onnx and its runtime into the Action's own environment, in the runs that have an ONNX file to check."""

import importlib
import os
import subprocess
import sys
from collections.abc import Sequence
from importlib.util import find_spec

from graphdiff.errors import GraphdiffError
from graphdiff.formats.onnx import REQUIREMENT
from graphdiff.gate.versions import FileVersion
from graphdiff.git.trees import Tree
from graphdiff.github import runner
from graphdiff.record import own_runs


def install_if_needed(base: Tree, head: Tree, paths: Sequence[str]) -> None:
    wanted = {"onnx": REQUIREMENT} if not find_spec("onnx") and is_needed(base, head, paths) else {}
    is_run = (head.config_for(path).policy(path).run for path in base.differing(head))
    if not find_spec("onnxruntime") and any(is_run) and is_needed(base, head, paths):
        wanted["onnxruntime"] = own_runs.REQUIREMENT
    if not wanted:
        return
    runner.log(f"graphdiff: installing {' and '.join(wanted)}")
    # Only wheels, so that nothing is built; -I keeps the pull request's files off Python's path.
    command = [sys.executable, "-I", "-m", "pip", "install", "--disable-pip-version-check", "--only-binary", ":all:"]
    environment = {name: value for name, value in os.environ.items() if name != "GRAPHDIFF_TOKEN"}
    done = subprocess.run(
        [*command, *wanted.values()], env=environment, capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        said = done.stderr.strip().rpartition("\n")[2]
        raise GraphdiffError(f"an ONNX file changed, and the onnx package could not be installed: {said}")
    importlib.invalidate_caches()


def is_needed(base: Tree, head: Tree, paths: Sequence[str]) -> bool:
    """Return True if a changed file that the gate checks may be ONNX."""
    named = [path for path in base.differing(head) if path in paths or head.config_for(path).names(path)]
    return any(
        FileVersion(tree, path, path).may_be_onnx for path in named for tree in (head, base) if path in tree.blobs
    )
