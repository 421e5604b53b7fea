"""The words for weights that moved."""

from collections.abc import Sequence

from graphdiff.graph.names import stem
from graphdiff.weights.move import Move, MoveKind, Order
from graphdiff.wording.counts import plural

_SENTENCES = {
    MoveKind.FUSED: "{old} fused into {new}",
    MoveKind.STACKED: "{old} stacked into {new}",
    MoveKind.SPLIT: "fused {old} split into {new}",
    MoveKind.UNSTACKED: "stacked {old} split into {new}",
    MoveKind.COPIED: "tied {old} copied to {new}",
    MoveKind.REGROUPED: "{old} regrouped into {new}",
    MoveKind.NORM_FOLDED: "weight norm folded into the weight",
    MoveKind.NORM_ADDED: "weight norm added",
    MoveKind.REPEATED: "shared heads repeated in the weights",
    MoveKind.PADDED: "weights padded with {rows}",
    MoveKind.TRANSPOSED: "weights stored transposed",
    MoveKind.OFFSET: "weights stored with an offset of {number:+.6g}",
    MoveKind.SCALED: "a factor of {number:.6g} folded into the weights",
    MoveKind.REORDERED: "weights stored",
    MoveKind.RESHAPED: "weights stored in another shape",
}
_ORDERS = {
    Order.BY_HEAD: "head by head",
    Order.BY_GROUP: "in groups of rows",
    Order.BY_ROW: "row by row",
    Order.ROTARY: "with rows reordered for RoPE",
    Order.OTHER_ROWS: "with rows in another order",
    Order.OTHER_COLUMNS: "with columns in another order",
}


def move_text(move: Move) -> str:
    """Return a move as its author would tell it.

    >>> move_text(Move(MoveKind.FUSED, ("q", "k", "v"), ("qkv",), (Order.BY_HEAD,)))
    'q, k and v fused into qkv, head by head'
    """
    old, new = _names_text(move.old), _names_text(move.new)
    orders = ", ".join(_ORDERS[order] for order in move.orders)
    if move.kind is MoveKind.FOLDED:
        text = f"{old} folded into {new or 'one layer'}"
    else:
        rows = plural(int(move.number), "row") if move.kind is MoveKind.PADDED else ""
        text = _SENTENCES[move.kind].format(old=old, new=new, rows=rows, number=move.number)
    if move.number and move.old:
        text += f", with a factor of {move.number:.6g} folded in"
    if move.kind is MoveKind.REORDERED:
        return f"{text} {orders or 'in another order'}"
    return f"{text}, {orders}" if orders else text


def _names_text(names: Sequence[str]) -> str:
    """Return names as `a, b and c`. More than two that differ only in their numbers are one, with `*` for those."""
    stems = [stem(name) for name in names]
    short = [own.replace("#", "*") if stems.count(own) > 2 else name for name, own in zip(names, stems, strict=True)]
    *others, final = dict.fromkeys(short or [""])
    return f"{', '.join(others)} and {final}" if others else final
