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
    MoveKind.PADDED: "{both}padded with {rows}",
    MoveKind.TRANSPOSED: "{both}stored transposed",
    MoveKind.OFFSET: "{both}stored with an offset of {number:+.6g}",
    MoveKind.SCALED: "{both}with a factor of {number:.6g} folded in",
    MoveKind.REORDERED: "{both}stored",
    MoveKind.RESHAPED: "{both}stored in another shape",
    MoveKind.RENAMED: "{old} → {new}",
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
        folded = [name for name in move.old if name not in move.new]
        text = f"{_names_text(folded)} folded into {new}" if folded else f"the weights of {new} folded into one"
    else:
        both = f"{new} " if old == new else f"{old} → {new}, "
        rows = plural(int(move.number), "row") if move.kind is MoveKind.PADDED else ""
        text = _SENTENCES[move.kind].format(old=old, new=new, both=both, rows=rows, number=move.number)
    if move.kind is MoveKind.REORDERED:
        return f"{text} {orders or 'in another order'}"
    return f"{text}, {orders}" if orders else text


def _names_text(names: Sequence[str]) -> str:
    """Return names as `a, b and c`. More than two that differ only in their numbers are one, with `*` for those."""
    stems = [stem(name) for name in names]
    short = [own.replace("#", "*") if stems.count(own) > 2 else name for name, own in zip(names, stems, strict=True)]
    *others, final = dict.fromkeys(short)
    return f"{', '.join(others)} and {final}" if others else final
