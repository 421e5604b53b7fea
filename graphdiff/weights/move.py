"""What an author did to some layers' weights: fused them, split them, folded one into another."""

import re
from enum import Enum, auto
from typing import NamedTuple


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
    NORM_FOLDED = auto()  # weight norm was worked into its weight
    NORM_ADDED = auto()
    FUSED = auto()
    STACKED = auto()
    SPLIT = auto()
    UNSTACKED = auto()
    COPIED = auto()  # a tied weight now stands in several places
    REGROUPED = auto()
    REPEATED = auto()  # rows that were shared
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
    """Return the name by which an author knows a tensor: its layer's for a weight or a bias, and else its own.

    >>> layer_of("attn.q.bias"), layer_of("attn.in_proj_weight"), layer_of("mlp.gamma")
    ('attn.q', 'attn.in_proj', 'mlp.gamma')
    """
    return re.sub(r"(?<=.)[._](weight|bias|running_mean|running_var)$", "", name)
