"""What a rule is."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from graphdiff.compare.comparison import Change, Version
from graphdiff.edits.place import Place
from graphdiff.rules.evidence import Evidence
from graphdiff.wording.places import place_text

ABSENT = "absent"  # the value of a subject that is gone


class Breach(NamedTuple):
    """A violation before the configuration has weighed it."""

    message: str
    subjects: dict[str, str]  # acceptances store these, so they are part of that format
    line: int | None = None
    former_subjects: dict[str, str] | None = None  # see `Violation`


class Rule(NamedTuple):
    id: str
    severity: str  # by default
    reason: str
    check: Callable[[Evidence], Breach | None]


def subjects_at(places: Iterable[Place], value: str) -> dict[str, str]:
    """Return a subject for each place, with a count where it occurs several times."""
    return {text: value if n == 1 else f"{value} ×{n}" for text, n in Counter(map(place_text, places)).items()}


def detail_subjects(new: Version, changes: Iterable[Change]) -> dict[str, str]:
    """Return a subject for each changed detail, since a fingerprint leaves details out."""
    return {f"{new.nodes[c.new].key} {key}": now for c in changes if c.is_detail for key, _, now in c.settings}
