"""What a rule reports, and how much it weighs."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from graphdiff.graph.lines import SourceLine

OFF, INFO, WARNING, ERROR, NEVER = "off", "info", "warning", "error", "never"
LEVELS = (OFF, INFO, WARNING, ERROR, NEVER)  # a rule is never `never`, and a threshold never `off`


@dataclass(frozen=True)
class Violation:
    """A rule that a change breaks."""

    rule: str
    severity: str  # info, warning or error
    message: str
    subjects: Mapping[str, str] = field(default_factory=dict, hash=False)  # each thing at fault, and its new value
    line: int | None = None  # in the new dump
    # An acceptance of an earlier release holds these instead. They tell about the example, and are never written.
    former_subjects: Mapping[str, str] | None = field(default=None, compare=False, repr=False)
    source: SourceLine | None = None  # in the model's code, for a change that the dump's own nodes do not show


def reaches(severity: str, threshold: str) -> bool:
    return LEVELS.index(severity) >= LEVELS.index(threshold)
