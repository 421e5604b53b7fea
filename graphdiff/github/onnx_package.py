"""Install what reads and runs files with weights into the Action's own environment, in the runs that have one."""

import importlib
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from itertools import chain

from graphdiff.errors import GraphdiffError
from graphdiff.formats import checkpoints
from graphdiff.formats.onnx import REQUIREMENT
from graphdiff.gate.data_files import has_other_data, may_name_files
from graphdiff.gate.versions import FileVersion
from graphdiff.git.trees import Tree
from graphdiff.github import runner
from graphdiff.record import own_runs


def install_if_needed(base: Tree, head: Tree, paths: Sequence[str]) -> None:
    wanted = {"onnx": [REQUIREMENT]} if not find_spec("onnx") and is_needed(base, head, paths) else {}
    is_run = (head.config_for(path).policy(path).run for path in base.differing(head))
    if not find_spec("onnxruntime") and any(is_run) and is_needed(base, head, paths):
        wanted["onnxruntime"] = [own_runs.REQUIREMENT]
    if not find_spec("safetensors") and has_checkpoint(base, head, paths):
        wanted["safetensors"] = list(checkpoints.REQUIREMENTS)
    if not wanted:
        return
    runner.log(f"graphdiff: installing {' and '.join(wanted)}")
    # Only wheels, so that nothing is built; -I keeps the pull request's files off Python's path.
    command = [sys.executable, "-I", "-m", "pip", "install", "--disable-pip-version-check", "--only-binary", ":all:"]
    environment = {name: value for name, value in os.environ.items() if name != "GRAPHDIFF_TOKEN"}
    done = subprocess.run(
        [*command, *chain(*wanted.values())], env=environment, capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        said = done.stderr.strip().rpartition("\n")[2]
        raise GraphdiffError(f"a model's file changed, and {' and '.join(wanted)} could not be installed: {said}")
    importlib.invalidate_caches()


def is_needed(base: Tree, head: Tree, paths: Sequence[str]) -> bool:
    """Return True if a changed file that the gate checks may be ONNX."""
    return any(file.may_be_onnx for file in _named_files(base, head, paths))


def has_checkpoint(base: Tree, head: Tree, paths: Sequence[str]) -> bool:
    return any(checkpoints.CheckpointReader().accepts(b"", file.path) for file in _named_files(base, head, paths))


def _named_files(base: Tree, head: Tree, paths: Sequence[str]) -> Iterator[FileVersion]:
    """Yield each version of the named files that changed, or whose external data or shards did."""
    differing = base.differing(head)
    others = filter(may_name_files, head.blobs.keys() - (changed := set(differing)))
    for path in (*differing, *others):
        if path in paths or head.config_for(path).names(path):
            versions = [FileVersion(tree, path, path) for tree in (base, head) if path in tree.blobs]
            if path in changed or has_other_data(versions[0], versions[1], differing):
                yield from versions
