"""Tell whether a model's external data or shards changed, which its own file does not show."""

import os
import posixpath
from collections.abc import Sequence

from graphdiff.files import LFS_POINTER
from graphdiff.formats.checkpoints import has_index_name
from graphdiff.formats.onnx import has_onnx_name
from graphdiff.gate.versions import FileVersion
from graphdiff.git.trees import Tree

_NAMES_A_FILE = (b"\n\x08location", b'"weight_map"')  # the key of ONNX's external data, and that of an index
_START_BYTES = 1024


def may_name_files(path: str) -> bool:
    return has_onnx_name(path) or has_index_name(path)


def has_other_data(old: FileVersion, new: FileVersion, differing: Sequence[str]) -> bool:
    """Return True if the files that a model names may differ between the two versions."""
    if not may_name_files(new.path):
        return False
    folder = posixpath.join(posixpath.dirname(new.path), "")
    if posixpath.dirname(old.path) != posixpath.dirname(new.path):
        return new.mentions(_NAMES_A_FILE)
    beside = (path for path in differing if path.startswith(folder) and not may_name_files(path))
    data = (path for path in beside if _may_be_data(old.tree, path) or _may_be_data(new.tree, path))
    names = {os.fsencode(posixpath.basename(path)) for path in data}
    return bool(names) and new.mentions(_NAMES_A_FILE) and new.mentions(names)


def _may_be_data(tree: Tree, path: str) -> bool:
    """Return False for plain text, so that a change to code beside a large model does not have that model read."""
    start = tree.read(path, _START_BYTES) or b""
    return start.startswith(LFS_POINTER) or b"\0" in start or not start.isascii()
