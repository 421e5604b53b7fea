"""What running two models showed, each with its own weights. docs/method.md gives the method."""

from enum import Enum, auto

from msgspec import Struct


class Mismatch(Enum):
    """A difference that no distance measures."""

    FAILS = auto()
    OTHER_SHAPE = auto()
    NOT_FINITE = auto()


class Drift(Struct, frozen=True):
    obstacle: tuple[str, str] | None = None  # the side that could not be run, and the reason
    is_same: bool = False
    distance: float | None = None  # of the outputs, as a share of the old ones' norm
    largest_distance: float = 0  # in any trial
    mismatch: Mismatch | None = None
    about: str = ""  # the mismatch: the runtime's reason, or two shapes
    trials: tuple[str, ...] = ()  # the sizes of each run's first input, as in 2×16
    failed_trial: int = 0  # the one in which the results differ
    not_run: tuple[tuple[str, str], ...] = ()  # the further trials that the old model does not take, each with why
    untried_tables: tuple[str, ...] = ()  # some of their rows changed, and no trial could ask for those
    is_drawn: bool = False  # the inputs were not the user's
    shares_no_weight: bool = False  # as when a recipe does not load the weights that were exported
    diverges_at: str | None = None
    rounding: str = ""  # the dtype whose rounding explains a distance that would else be a fault
    modules: tuple[tuple[str, float], ...] = ()  # the distance after each module, in forward order
    added_errors: tuple[tuple[str, float], ...] = ()  # what each module adds on right inputs, the largest first
    unpaired_outputs: tuple[str, ...] = ()
