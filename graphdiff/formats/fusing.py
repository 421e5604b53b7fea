"""Turn a written-out activation into one node, since it depends on the opset whether ONNX has an op for it."""

from graphdiff.graph import ops, tolerances
from graphdiff.graph.idioms import activation
from graphdiff.graph.idioms.idiom import Walker
from graphdiff.graph.model import Graph, Node

_OWN_OPS = {"gelu": {}, "gelu_tanh": {"approximate": "tanh"}, "silu": {}, "mish": {}, "hardswish": {}}


def with_activations_fused(graph: Graph) -> Graph:
    nodes, spare = graph.nodes, set[int]()
    is_coarse = any(node.attr("dtype") in ("float16", "bfloat16") for node in nodes)
    tolerance = tolerances.ACTIVATION_IN_HALF_PRECISION if is_coarse else tolerances.ACTIVATION
    for idiom in list(activation.find(Walker(graph), tolerance)):
        if not idiom.is_fused and (name := str(idiom.settings["function"])) in _OWN_OPS:
            end, members = nodes[idiom.anchor], [nodes[index] for index in sorted(idiom.members)]
            if graph.shows.file_details and not _is_exact(name, members):
                continue
            end.inputs = [next(source for node in members for source in node.inputs if source not in idiom.members)]
            end.spelling = ", ".join(filter(None, (node.spelling for node in members))) or None
            end.op, end.attrs = name.removesuffix("_tanh"), _OWN_OPS[name] or None
            spare |= idiom.members - {idiom.anchor}
    for index in reversed(range(len(nodes))):
        if index not in spare:
            spare.difference_update(nodes[index].inputs)
    return graph.keeping([index for index in range(len(nodes)) if index not in spare]) if spare else graph


def _is_exact(name: str, steps: list[Node]) -> bool:
    """Return False if a step has a limit or a slope of its own, which the points that were tried may not show."""
    clamps = sum(step.op == ops.CLAMP for step in steps)
    has_own_slope = any(step.op in ops.ACTIVATIONS and step.attrs for step in steps)
    return clamps <= (1 if name == "hardswish" else 0) and not has_own_slope
