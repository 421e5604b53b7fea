"""What an author did to some layers' weights: fused them, split them, folded one into another."""

from enum import Enum, auto
from typing import NamedTuple

from graphdiff.graph.names import last, parent


class Order(Enum):
    """In what order a conversion puts rows or columns, where that is not one part after another."""

    BY_HEAD = auto()
    BY_GROUP = auto()
    BY_ROW = auto()
    ROTARY = auto()
    OTHER_ROWS = auto()
    OTHER_COLUMNS = auto()


class MoveKind(Enum):
    FOLDED = auto()
    FUSED = auto()
    STACKED = auto()
    SPLIT = auto()
    UNSTACKED = auto()
    COPIED = auto()  # a tied weight now stands in several places
    REGROUPED = auto()
    PADDED = auto()
    TRANSPOSED = auto()
    OFFSET = auto()
    SCALED = auto()
    REORDERED = auto()
    RESHAPED = auto()
    RENAMED = auto()


class Move(NamedTuple):
    """Old tensors and the new ones that are made from them. A layer's weight and its bias are in one move."""

    kind: MoveKind
    old: tuple[str, ...]
    new: tuple[str, ...]
    orders: tuple[Order, ...] = ()
    number: float = 0.0  # the offset, the factor or the rows that were added


def layer_of(name: str) -> str:
    """Return the name by which an author knows a tensor: its layer's for a weight or a bias, and else its own."""
    return parent(name) if last(name) in ("weight", "bias") and parent(name) else name


