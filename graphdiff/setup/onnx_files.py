"""Find a repository's ONNX files, and put them under `include`."""

import os
from pathlib import Path
from typing import NamedTuple

from graphdiff.formats.onnx import has_onnx_name
from graphdiff.git import trees
from graphdiff.git.repository import Repository
from graphdiff.graph.names import is_under
from graphdiff.setup.config_file import parse_config, with_settings

PATTERN = "*.onnx"


class OnnxFiles(NamedTuple):
    gated: list[str]
    ungated: list[str]  # excluded files are in neither list


def from_here(repository: Repository) -> OnnxFiles:
    """Return the ONNX files in and under the current folder, by whether the gate checks them."""
    tree, here, found = trees.of_working_tree(repository), repository.relative(os.curdir), OnnxFiles([], [])
    for path in sorted(filter(has_onnx_name, tree.blobs)):
        if is_under(path, here) and not tree.config_for(path).excludes(path):
            (found.gated if tree.config_for(path).names(path) else found.ungated).append(path)
    return found


def with_pattern(file: Path, text: str) -> str:
    """Return the configuration's text with the ONNX pattern under `include`."""
    if PATTERN in parse_config(file, text).include:
        return text
    return with_settings(file, text, {"include": [PATTERN]}, f'the ONNX files; add "{PATTERN}" to `include`')
