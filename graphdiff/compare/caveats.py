"""What a comparison left out or could not tell. `wording.notes` has the sentence for each."""

from enum import Enum, auto
from typing import NamedTuple

from graphdiff.compare.runs.caveats import RunCaveat


class Caveat(Enum):
    OTHER_PROGRAMS = auto()
    PARAMETERS_BY_NAME = auto()
    PARAMETERS_BY_SHAPE = auto()
    NO_NAMES = auto()
    NO_SETTINGS = auto()
    NO_OUTPUT_SHAPES = auto()
    NO_OPERAND_ORDER = auto()
    NO_OPERATIONS = auto()
    DROPOUT_AS_MULTIPLICATION = auto()
    CELU_AS_ELU = auto()
    HIDDEN_OUTPUT = auto()
    LAYOUT_DIFFERS = auto()
    SPELLING_DIFFERS = auto()
    SETTINGS_CUT = auto()
    SIZES_DIFFER = auto()
    VARIES = auto()
    ROUTING = auto()
    SHARES_LITTLE = auto()
    SEARCH_CUT = auto()
    OTHER_OPSET = auto()
    OTHER_PLUMBING = auto()
    SAMPLE_SIZES = auto()
    WEIGHTS_DIFFER = auto()
    VALUES_DIFFER = auto()
    SAMPLES_AGREE = auto()
    SCALES_DIFFER = auto()
    VALUES_OUTSIDE = auto()
    FACTORS_FOLDED = auto()
    ONLY_DATA_PATH = auto()
    ONLY_DRAWN = auto()
    PLACE_IS_A_TIE = auto()
    TIED_KEYS_ABSENT = auto()
    BESIDE_THE_STATE_DICT = auto()


class Note(NamedTuple):
    caveat: Caveat | RunCaveat
    about: tuple[str, ...] = ()  # a side, a module, or a setting with its two values
    number: int = 0
