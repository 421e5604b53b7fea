"""Each check gives exactly one outcome, and `verdict` is the only place that turns outcomes into "same"."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import ClassVar, NamedTuple

from graphdiff.compare.runs.caveats import RunCaveat
from graphdiff.compare.runs.profile import Profile
from graphdiff.compare.unreached import Unreached
from graphdiff.graph.code import Variant
from graphdiff.graph.probe import Variation
from graphdiff.graph.scenarios import InitialValues, Omission, Scenario


class Answer(StrEnum):
    SAME = "same"
    DIFFERENT = "different"
    UNKNOWN = "unknown"


class Pass(StrEnum):
    """A forward pass on the example."""

    DRAWN_WEIGHTS = "drawn weights"
    OWN_WEIGHTS = "own weights"


Check = Pass | Variation | Scenario | Variant | Unreached


class Fault(Enum):
    STARTS_OTHERWISE = auto()
    RAISES = auto()
    OTHER_ERROR = auto()  # the model is further from itself than the other version is
    OTHER_OUTPUTS = auto()
    OTHER_NOISE = auto()
    OTHER_STATE = auto()
    OTHER_GRADIENTS = auto()
    NOT_FINITE = auto()
    NOISE_REDRAWN = auto()
    NOISE_REPEATED = auto()
    OTHER_NEXT_STEP = auto()
    OTHER_BACKWARD_STATE = auto()
    OTHER_LEFT_VALUES = auto()
    OTHER_LOSS_GRADIENTS = auto()
    LOSS_GONE = auto()


class Difference(NamedTuple):
    fault: Fault
    module: str | None
    trial: str = ""
    amounts: tuple[float, float] | None = None  # the old and the new error or noise
    starts: tuple[InitialValues, InitialValues] | None = None
    attribute: str = ""  # in which a call leaves values


class Doubt(Enum):
    """Why two records of a check could not be held against each other."""

    OTHER_RESULTS = auto()  # it is compared only where the plain run agrees, on weights of the same names
    OTHER_TRAINING = auto()  # gradients are compared only where the outputs in train mode agree
    OTHER_INPUTS = auto()
    OTHER_DRAWS = auto()
    NOT_MEASURED = auto()  # it is not clear which outputs correspond
    UNEXERCISED = auto()  # only one version has a limit or a rounding here, and it never acted
    OLD_ONLY = auto()  # the new version no longer has this use, or hides it
    NEW_ONLY = auto()
    ONE_SIDED = auto()  # only one version made a trial
    OTHER_MASK = auto()  # the two take their masks in other forms
    NEVER_HELD = auto()  # both versions fail it
    OLDER_SNAPSHOT = auto()
    TURNED_OFF = auto()
    CODE_UNREACHED = auto()
    IN_A_VARIANT = auto()  # the variant's own comparison has the reason


Reason = Doubt | Omission | RunCaveat
# No change to the model is at fault for these, or another outcome or rule tells that change already.
_EXCUSED = (
    Doubt.OLDER_SNAPSHOT,
    Doubt.OTHER_RESULTS,
    Doubt.OTHER_TRAINING,
    Doubt.CODE_UNREACHED,
    Doubt.IN_A_VARIANT,
    RunCaveat.CANNOT_RUN,
    RunCaveat.WEIGHTS_UNREAD,
    RunCaveat.ONE_VERSION,
    RunCaveat.NO_PROBE,
    RunCaveat.OTHER_METHOD,
)


@dataclass(frozen=True)
class Same:
    answer: ClassVar[Answer] = Answer.SAME
    check: Check
    profile: Profile | None = None  # of the trial that came out worst


@dataclass(frozen=True)
class Different:
    """With neither regressions nor mendings, it differs only as the forward pass does."""

    answer: ClassVar[Answer] = Answer.DIFFERENT
    check: Check
    diverges_at: str | None
    regressions: tuple[Difference, ...] = ()
    mendings: tuple[Difference, ...] = ()  # the faults of the old version that are gone or smaller
    profile: Profile | None = None

    @property
    def is_mending(self) -> bool:
        return bool(self.mendings) and not self.regressions


@dataclass(frozen=True)
class Unknown:
    """The check applies, and was too costly, or could not be measured, or graphdiff's own code failed."""

    answer: ClassVar[Answer] = Answer.UNKNOWN
    check: Check
    reason: Reason
    about: str = ""  # a cost, an argument, or an error's type and its module

    @property
    def is_excused(self) -> bool:
        """True if it breaks no rule."""
        return self.reason in _EXCUSED


@dataclass(frozen=True)
class Inapplicable:
    """The model has no such use, or both versions raise alike there, or the user turned the check off."""

    check: Check
    reason: Reason


Outcome = Same | Different | Unknown | Inapplicable


def verdict(outcomes: Sequence[Outcome], has_changed: bool) -> Answer:
    """Return the answer for all the checks. `has_changed` tells whether the model or its code is another."""
    if any(isinstance(outcome, Different) for outcome in outcomes):
        return Answer.DIFFERENT
    passes = [outcome for outcome in outcomes if isinstance(outcome.check, Pass)]
    if not any(isinstance(outcome, Same) for outcome in passes):
        return Answer.UNKNOWN
    doubted = outcomes if has_changed else passes
    return Answer.UNKNOWN if any(isinstance(outcome, Unknown) for outcome in doubted) else Answer.SAME


def gravest(answers: Sequence[Answer]) -> Answer:
    """Return the answer for several models."""
    return min(answers, key=[Answer.DIFFERENT, Answer.UNKNOWN, Answer.SAME].index, default=Answer.SAME)


def regressed(check: Check, differences: Sequence[Difference], profile: Profile | None = None) -> Outcome:
    """Return the outcome of a check that was made, and found these differences."""
    if not differences:
        return Same(check, profile)
    module = next((each.module for each in differences if each.module is not None), None)
    return Different(check, module, tuple(differences), profile=profile)


def combined(check: Check, trials: Sequence[Outcome]) -> Outcome:
    """Return the one outcome of a check that makes several trials."""
    different = sorted((each for each in trials if isinstance(each, Different)), key=lambda each: each.is_mending)
    same = [each for each in trials if isinstance(each, Same)]
    made: list[Different | Same] = [*different, *same]
    profiles = [each.profile for each in made if each.profile]
    worst = max(profiles, key=lambda profile: profile.distances[-1][1] / profile.tolerance, default=None)
    if different:
        regressions = tuple(found for each in different for found in each.regressions)
        mendings = tuple(found for each in different for found in each.mendings)
        return Different(check, different[0].diverges_at, regressions, mendings, worst)
    if unknown := [each for each in trials if isinstance(each, Unknown)]:
        return min(unknown, key=lambda each: each.is_excused)
    return Same(check, worst) if same else Inapplicable(check, Doubt.NEVER_HELD)


class Exceptions(NamedTuple):
    """The checks that a headline names beside the answer of the forward pass."""

    regressed: tuple[Check, ...] = ()
    mended: tuple[Check, ...] = ()
    unchecked: tuple[Check, ...] = ()
