"""Squeeze-and-excitation: x * gate(expand(activation(reduce(mean(x)))))."""

from collections.abc import Iterator

from graphdiff.graph import ops
from graphdiff.graph.idioms.idiom import SHAPING, Idiom, Kind, Walker

_INSIDE = SHAPING | ops.LINEAR_MAPS | ops.ACTIVATIONS | ops.NORMS | {ops.SLICE}


def find(walker: Walker) -> Iterator[Idiom]:
    for gate in walker.calls(ops.SQUEEZE_GATES):
        chain, after = walker.up(gate, _INSIDE), walker.down(gate, SHAPING | {ops.SLICE})
        pool, widths = chain[-1], [shape[0] for index in chain if (shape := walker.weight_shape(index))]
        is_pool = walker.op(pool) == ops.MEAN or ops.spec(walker.op(pool)).family is ops.Family.POOLING
        if is_pool and len(widths) == 2 and after and walker.op(after[-1]) == ops.MUL:
            if set(map(walker.source, walker.data(pool))) & set(map(walker.source, walker.data(after[-1]))):
                tensors = walker.state_of_all(chain)
                yield Idiom(
                    Kind.SQUEEZE_EXCITE, after[-1], frozenset(chain + after), {"width": widths[1]}, around=tensors
                )
