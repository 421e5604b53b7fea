"""Small blocks of linear layers and convolutions."""

import math
from collections.abc import Iterator

from graphdiff.graph import ops
from graphdiff.graph.idioms import activation
from graphdiff.graph.idioms.idiom import SHAPING, Idiom, Kind, Value, Walker
from graphdiff.graph.model import INPUT

_BETWEEN = SHAPING | {ops.DROPOUT}
_HALVING = SHAPING | ops.HALVING
_INSIDE_SQUEEZE_EXCITE = SHAPING | ops.LINEAR_MAPS | ops.ACTIVATIONS | ops.NORMS | {ops.SLICE}


def find_mlp(walker: Walker) -> Iterator[Idiom]:
    """Yield each feed-forward block, plain or gated.

    down(activation(up(x)))
    down(activation(gate(x)) * up(x))      where gate and up may be halves of one layer
    """
    for act in activation.find(walker):
        after = walker.down(act.anchor, _BETWEEN)
        if not after or (walker.op(after[-1]) not in (ops.MUL, ops.LINEAR)):
            continue
        gate = walker.above(min(act.members), _HALVING)
        if not gate or walker.op(gate[-1]) != ops.LINEAR:
            continue
        members = [*act.members, *gate, *after]
        is_gated = False
        if walker.op(after[-1]) == ops.MUL:
            others = [source for source in walker.data(after[-1]) if source not in members or source in gate[1:]]
            up = walker.up(others[0], _HALVING) if others else []
            if up and not _is_layer_beside(walker, up[-1], gate[-1]):
                continue
            is_gated = bool(up)
            after = walker.down(after[-1], _BETWEEN)
            members += up + after
        if after and walker.op(after[-1]) == ops.LINEAR and (shape := walker.weight_shape(after[-1])):
            function = act.settings["function"]
            settings = {"gated": is_gated or function == ops.GLU, "function": function, "width": shape[1]}
            yield Idiom(Kind.MLP, after[-1], frozenset(members), settings, around=walker.state_of_all(members))


def _is_layer_beside(walker: Walker, op: int, layer: int) -> bool:
    """Return True if the op is a linear layer that reads the same data as `layer`."""
    if walker.op(op) != ops.LINEAR:
        return False
    return list(map(walker.source, walker.data(op))) == list(map(walker.source, walker.data(layer)))


def find_squeeze_excite(walker: Walker) -> Iterator[Idiom]:
    """Yield each `x * gate(expand(activation(reduce(mean(x)))))`."""
    for gate in walker.calls(ops.SQUEEZE_GATES):
        before = walker.up(gate, _INSIDE_SQUEEZE_EXCITE)
        after = walker.down(gate, SHAPING | {ops.SLICE})
        squeeze = before[-1]
        widths = [shape[0] for index in before if (shape := walker.weight_shape(index))]
        is_pooling = walker.op(squeeze) == ops.MEAN or ops.spec(walker.op(squeeze)).family is ops.Family.POOLING
        if not is_pooling or len(widths) != 2 or not after or walker.op(after[-1]) != ops.MUL:
            continue
        squeezed = set(map(walker.source, walker.data(squeeze)))
        scaled = set(map(walker.source, walker.data(after[-1])))
        if squeezed & scaled:
            tensors = walker.state_of_all(before)
            yield Idiom(Kind.SQUEEZE_EXCITE, after[-1], frozenset(before + after), {"width": widths[1]}, around=tensors)


def find_lora(walker: Walker) -> Iterator[Idiom]:
    """Yield each low-rank adapter: `base(x) + scale * up(down(x))`."""
    for down in walker.calls(ops.LINEAR_MAPS):
        middle = walker.down(down)
        if not middle:
            continue
        first, second = walker.weight_shape(down), walker.weight_shape(middle[-1])
        if not first or not second:
            continue
        after = walker.down(middle[-1], SHAPING | {ops.MUL})
        if first[0] >= min(first[1], second[0]) or not after or walker.op(after[-1]) != ops.ADD:
            continue
        bases = [walker.source(s) for s in walker.data(after[-1]) if s not in middle + after]
        inputs = [[walker.source(s, _BETWEEN) for s in walker.data(layer)] for layer in (down, *bases)]
        if len(bases) == 1 and walker.weight_shape(bases[0]) and inputs[0] == inputs[1]:
            settings: dict[str, Value] = {"rank": first[0]}
            if walker.graph.shows.all_settings:
                settings["scale"] = next(filter(None, map(walker.number, after)), 1.0)
            tensors = walker.state_of_all([down, middle[-1]])
            yield Idiom(Kind.LORA, after[-1], frozenset([down, *middle, *after]), settings, around=tensors)


def find_patches(walker: Walker) -> Iterator[Idiom]:
    """Yield each patch embedding: a convolution on the image whose stride is its kernel."""
    for index in walker.calls({ops.CONV}):
        node, kernel = walker.nodes[index], walker.weight_shape(index)[2:]
        has_patches = len(kernel) > 1 and max(kernel) > 1
        if not node.shape or not has_patches or walker.nodes[walker.source(node.inputs[0])].role != INPUT:
            continue
        if node.attr("stride") == (str(kernel[0]) if len(set(kernel)) == 1 else str(kernel)):
            settings: dict[str, Value] = {"patch": "×".join(map(str, kernel)), "tokens": math.prod(node.shape[2:])}
            yield Idiom(Kind.PATCHES, index, frozenset([index]), settings, True, frozenset(walker.state(index)))
