"""What recording and running the two models could not tell. `wording.results` has the sentence for each."""

from enum import Enum, auto


class RunCaveat(Enum):
    CANNOT_RUN = auto()
    WEIGHTS_UNREAD = auto()
    ONE_VERSION = auto()
    NO_PROBE = auto()
    PROBE_OUTDATED = auto()
    PROBE_OFF = auto()
    PROBE_TOO_LARGE = auto()
    PROBE_FAILED = auto()
    PROBE_NO_VALUES = auto()
    PROBE_COMPILED = auto()
    PROBE_UNSTEADY = auto()
    OTHER_EXAMPLE = auto()
    WEIGHTS_NOT_CARRIED = auto()
    MODULE_DIFFERS = auto()
    MODULES_AGREE = auto()
    COARSE_OUTPUTS = auto()
    ONE_SAMPLE = auto()
    ONE_POSITION = auto()
    TRAINING_UNSEEN = auto()
    RECIPE_LENT = auto()
    OLD_UNUSABLE = auto()
    OTHER_RECIPE = auto()
    UNSEEN = auto()
    OLD_BROKEN = auto()
