"""A low-rank adapter: base(x) + scale * up(down(x))."""

from collections.abc import Iterator

from graphdiff.graph import ops
from graphdiff.graph.idioms.idiom import SHAPING, Idiom, Kind, Value, Walker

_BEFORE = SHAPING | {ops.DROPOUT}


def find(walker: Walker) -> Iterator[Idiom]:
    for down in walker.calls(ops.LINEAR_MAPS):
        middle = walker.down(down)
        if not middle or not (first := walker.weight_shape(down)) or not (second := walker.weight_shape(middle[-1])):
            continue
        after = walker.down(middle[-1], SHAPING | {ops.MUL})
        if first[0] >= min(first[1], second[0]) or not after or walker.op(after[-1]) != ops.ADD:
            continue
        bases = [walker.source(s) for s in walker.data(after[-1]) if s not in middle + after]
        inputs = [[walker.source(s, _BEFORE) for s in walker.data(layer)] for layer in (down, *bases)]
        if len(bases) == 1 and walker.weight_shape(bases[0]) and inputs[0] == inputs[1]:
            settings: dict[str, Value] = {"rank": first[0]}
            if walker.graph.shows.all_settings:
                settings["scale"] = next(filter(None, map(walker.number, after)), 1.0)
            tensors = walker.state_of_all([down, middle[-1]])
            yield Idiom(Kind.LORA, after[-1], frozenset([down, *middle, *after]), settings, around=tensors)
