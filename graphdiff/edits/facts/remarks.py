"""Side effects of an edit that its title mentions. Any other fact can be a remark too."""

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


class SameResults(Fact, frozen=True):
    KIND = "same-results"
    is_training_unchecked: bool = False  # the edit holds a dropout or a detach, and no training step was compared
    is_only_in_one_pass: bool = False  # a scenario differs where the edit is
