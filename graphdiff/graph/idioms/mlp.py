"""A feed-forward block, plain or gated:

down(activation(up(x)))
down(activation(gate(x)) * up(x))      where gate and up may be halves of one layer
"""

from collections.abc import Iterator

from graphdiff.graph import ops
from graphdiff.graph.idioms import activation
from graphdiff.graph.idioms.idiom import SHAPING, Idiom, Kind, Walker

_BETWEEN = SHAPING | {ops.DROPOUT}
_HALVING = SHAPING | ops.HALVING


def find(walker: Walker) -> Iterator[Idiom]:
    for act in activation.find(walker):
        after = walker.down(act.anchor, _BETWEEN)
        if not after or (walker.op(after[-1]) not in (ops.MUL, ops.LINEAR)):
            continue
        gate = walker.above(min(act.members), _HALVING)
        if not gate or walker.op(gate[-1]) != ops.LINEAR:
            continue
        members, is_gated = [*act.members, *gate, *after], False
        if walker.op(after[-1]) == ops.MUL:
            others = [source for source in walker.data(after[-1]) if source not in members or source in gate[1:]]
            up = walker.up(others[0], _HALVING) if others else []
            if up and (
                walker.op(up[-1]) != ops.LINEAR or _layer_inputs(walker, up[-1]) != _layer_inputs(walker, gate[-1])
            ):
                continue
            after, is_gated = walker.down(after[-1], _BETWEEN), bool(up)
            members += up + after
        if after and walker.op(after[-1]) == ops.LINEAR and (shape := walker.weight_shape(after[-1])):
            function = act.settings["function"]
            settings = {"gated": is_gated or function == ops.GLU, "function": function, "width": shape[1]}
            yield Idiom(Kind.MLP, after[-1], frozenset(members), settings, around=walker.state_of_all(members))


def _layer_inputs(walker: Walker, layer: int) -> list[int]:
    return [walker.source(source) for source in walker.data(layer)]
