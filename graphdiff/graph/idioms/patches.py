"""A patch embedding: a convolution on the image whose stride is its kernel."""

import math
from collections.abc import Iterator

from graphdiff.graph import ops
from graphdiff.graph.idioms.idiom import Idiom, Kind, Value, Walker
from graphdiff.graph.model import INPUT


def find(walker: Walker) -> Iterator[Idiom]:
    for index in walker.calls({ops.CONV}):
        node, kernel = walker.nodes[index], walker.weight_shape(index)[2:]
        has_patches = len(kernel) > 1 and max(kernel) > 1
        if not node.shape or not has_patches or walker.nodes[walker.source(node.inputs[0])].role != INPUT:
            continue
        if node.attr("stride") == (str(kernel[0]) if len(set(kernel)) == 1 else str(kernel)):
            settings: dict[str, Value] = {"patch": "×".join(map(str, kernel)), "tokens": math.prod(node.shape[2:])}
            yield Idiom(Kind.PATCHES, index, frozenset([index]), settings, True, frozenset(walker.state(index)))
