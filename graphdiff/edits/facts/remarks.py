"""Side effects of an edit that its title mentions. Any other fact can be a remark too."""

from msgspec import Struct

from graphdiff.edits.facts.base import Fact


class BaseFrozen(Fact, frozen=True):
    KIND = "frozen"


class NextLayerResized(Fact, frozen=True):
    KIND = "resized"


class GradientCut(Fact, frozen=True):
    """Parameters get no gradient. A module that runs twice is detached twice, but they are counted once."""

    KIND = "gradient"
    count: int | None = None

    def group_key(self) -> Fact:
        return GradientCut()


class Guard(Struct, frozen=True):
    """An op that a probe may not reach, with its settings."""

    op: str
    settings: tuple[tuple[str, str], ...]


class SameResults(Fact, frozen=True):
    KIND = "same-results"
    is_in_doubt: bool = False  # the edit is nothing but a guard
    lost: tuple[Guard, ...] = ()
    gained: tuple[Guard, ...] = ()
    is_only_in_one_pass: bool = False  # a scenario differs where the edit is
