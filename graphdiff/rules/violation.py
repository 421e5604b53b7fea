"""What a rule reports, and how much it weighs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

OFF, INFO, WARNING, ERROR, NEVER = "off", "info", "warning", "error", "never"
LEVELS = (OFF, INFO, WARNING, ERROR, NEVER)  # a rule is never `never`, and a threshold never `off`
ABSENT = "absent"

DEFAULT_SEVERITIES = {
    "checkpoint-break": ERROR,
    "output-changed": ERROR,
    "gradient-lost": ERROR,
    "parameter-budget": ERROR,
    "protected-module": ERROR,
    "skip-removed": WARNING,
    "nonlinearity-removed": WARNING,
    "normalization-removed": WARNING,
    "weight-tying-changed": WARNING,
    "graph-changed": INFO,
}


@dataclass(frozen=True)
class Violation:
    """A rule that a change breaks."""

    rule: str
    severity: str  # info, warning or error
    message: str
    subjects: Mapping[str, str] = field(default_factory=dict, hash=False)  # each thing at fault, and its new value
    line: int | None = None  # in the new dump


class Breach(NamedTuple):
    """A violation before the configuration has weighed it."""

    message: str
    subjects: dict[str, str]
    line: int | None = None


def reaches(severity: str, threshold: str) -> bool:
    return LEVELS.index(severity) >= LEVELS.index(threshold)
