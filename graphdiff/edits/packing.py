"""What quantising or fusing a PyTorch model leaves in its snapshot, besides other types and fewer norms."""

from collections.abc import Iterator

from graphdiff.compare.comparison import ADDED, MODIFIED, REMOVED, RENAMED, REWIRED, Version
from graphdiff.edits.context import Context
from graphdiff.graph import dtypes, ops
from graphdiff.graph.model import BUFFER, PARAMETER, Node
from graphdiff.graph.names import is_within, parent


def is_quantised(x: Node, y: Node) -> bool:
    """Return True if one of two paired weights was quantised: it is narrower than any float that trains, or packed."""
    if y.role != PARAMETER or x.attr("dtype") == y.attr("dtype"):
        return False
    is_narrow = any((dtype := dtypes.named(node.attr("dtype"))) and dtype.bits <= 8 for node in (x, y))
    return is_narrow or any(node.attr(ops.QUANTISER) for node in (x, y))


def was_fused(side: Version, other: Version, norm: int) -> bool:
    """Return True if a norm that only `side` has was folded into its layer, and not deleted.

    Folding gives the layer a bias that does not train, or moves the layer and its activation into one module.
    """
    if (layer := other.nodes[b] if (b := side.partner[side.nodes[norm].inputs[0]]) >= 0 else None) is None:
        return False
    if len(layer.inputs) != 3 or not (weight := other.nodes[layer.inputs[1]]).name:
        return False
    if other.is_alone(bias := layer.inputs[2]) and weight.trainable and not other.nodes[bias].trainable:
        return True
    home = side.nodes[side.nodes[norm].inputs[0]].module
    readers = (other.nodes[index] for index in other.consumers[b])
    return bool(home) and any(n.op in ops.ACTIVATIONS and is_within(n.module or "", home or "") for n in readers)


def packing_changes(context: Context) -> Iterator[int]:
    """Yield the changes that only follow from how converted layers keep their weights."""
    old, new = context.old, context.new
    for number, change in context.open_changes():
        x, y = context.comparison.nodes_of(change)
        if change.kind == RENAMED and x and y:
            names = sorted((x.name or "", y.name or ""), key=len)
            is_packing = x.role == PARAMETER and is_within(parent(names[1]), parent(names[0]))
        elif change.kind == MODIFIED and x and y:
            is_packing = is_quantised(x, y) and all(
                s.key in ("dtype", "frozen", ops.QUANTISER, ops.SCALES) for s in change.settings
            )
        elif change.kind == REWIRED:
            is_packing = _only_shares_zeros(old, new, change.old, change.new)
        else:
            side, index = (new, change.new) if change.kind == ADDED else (old, change.old)
            is_packing = change.kind in (ADDED, REMOVED) and _is_bookkeeping(side, index)
        if is_packing:
            yield number


def _is_bookkeeping(side: Version, index: int) -> bool:
    """Return True for a buffer that no op reads, such as a scale, and for a recurrent layer's first state of zeros."""
    node, readers = side.nodes[index], side.consumers[index]
    if node.op == "zeros":
        return all(side.nodes[reader].op == "lstm" and not side.is_alone(reader) for reader in readers)
    return node.role == BUFFER and not readers and node.elements <= 1


def _only_shares_zeros(old: Version, new: Version, a: int, b: int) -> bool:
    """Return True if an op reads one tensor of zeros where it read two, as a quantised LSTM does."""
    before, after = old.nodes[a].inputs, new.nodes[b].inputs
    return len(before) == len(after) and all(
        old.partner[x] == y or old.nodes[x].op == new.nodes[y].op == "zeros" for x, y in zip(before, after, strict=True)
    )
