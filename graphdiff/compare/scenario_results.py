"""What comparing one scenario showed. `wording.scenarios` has the sentences."""

from enum import Enum, StrEnum, auto
from typing import NamedTuple

from graphdiff.compare.profile import Profile
from graphdiff.graph.scenarios import InitialValues, Omission


class Answer(StrEnum):
    SAME = "same"
    DIFFERENT = "different"
    UNKNOWN = "unknown"


class Fault(Enum):
    STARTS_OTHERWISE = auto()
    RAISES = auto()
    OTHER_ERROR = auto()  # the model is further from itself than it was
    OTHER_OUTPUTS = auto()
    OTHER_NOISE = auto()
    OTHER_STATE = auto()
    OTHER_GRADIENTS = auto()
    NOT_FINITE = auto()
    NOISE_REDRAWN = auto()


class Difference(NamedTuple):
    fault: Fault
    module: str | None
    trial: str = ""
    amounts: tuple[float, float] | None = None  # the old and the new error or noise
    starts: tuple[InitialValues, InitialValues] | None = None


class Doubt(Enum):
    """Why a scenario that both sides ran could not be judged."""

    OTHER_RESULTS = auto()  # it is compared only where the plain run agrees, on weights of the same names
    OTHER_INPUTS = auto()
    NEVER_HELD = auto()  # the old version failed it too
    OTHER_DRAWS = auto()
    ONE_SIDE = auto()


class ScenarioResult(NamedTuple):
    differences: tuple[Difference, ...] = ()
    why_unknown: Doubt | Omission | None = None
    about: str = ""  # the omission
    follows_results_at: str | None = None  # where it differs if the plain run does too, which is reported instead
    profile: Profile | None = None  # of the trial that came out worst; one module's if only an error is stored

    @property
    def answer(self) -> Answer:
        if self.differences or self.follows_results_at is not None:
            return Answer.DIFFERENT
        return Answer.UNKNOWN if self.why_unknown else Answer.SAME

    @property
    def diverges_at(self) -> str | None:
        return next((each.module for each in self.differences if each.module is not None), self.follows_results_at)
