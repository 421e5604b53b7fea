"""What passes between graphdiff and the process that records."""

from typing import Any

import msgspec

from graphdiff.graph.example import Example
from graphdiff.graph.recording import Recording


class Job(msgspec.Struct):
    target: str
    start: str  # the recipe's folder, from the root
    how: Recording
    inputs: tuple[Example, ...]
    root: str  # the working tree
    folder: str  # the revision's files; for the working tree, the same
    sources: list[str]  # the revision's Python files
    lent_file: str | None = None
    lent_classes: list[str] = []
    uses_old_code: bool = False


class Answer(msgspec.Struct):
    dot: str = ""
    reads: dict[str, Any] | None = None  # None if the answer must not be cached
    fault: str = ""
    is_absent: bool = False  # the revision does not have this model
