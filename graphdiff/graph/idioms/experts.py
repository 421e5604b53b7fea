"""Routed experts: a router scores n experts, the top k are taken, and the module around it holds n sets of weights."""

from collections import Counter
from collections.abc import Iterator

from graphdiff.graph import ops
from graphdiff.graph.idioms.idiom import SHAPING, Idiom, Kind, Value, Walker
from graphdiff.graph.model import PARAMETER, STATE_ROLES
from graphdiff.graph.names import is_within, parent, prefixes, stem


def find(walker: Walker) -> Iterator[Idiom]:
    choices = walker.calls(ops.EXPERT_CHOICES)
    if not choices or not walker.graph.shows.modules:
        return
    contents = _nodes_by_module(walker)
    done = set()
    for choice in choices:
        path = walker.path(choice, walker.data, SHAPING | ops.ROUTER_STEPS, {ops.LINEAR})
        if not path or not (shape := walker.weight_shape(path[-1])):
            continue
        for module in [*reversed(prefixes(walker.nodes[path[-1]].module or "")), ""][:3]:
            inside = contents.get(module, [])
            if module not in done and _holds_experts(walker, inside, module, shape[0]):
                done.add(module)
                tensors = frozenset(index for index in inside if walker.nodes[index].role in STATE_ROLES)
                top_k = int(walker.number(choice, "k") or 1)
                settings: dict[str, Value] = {"experts": shape[0], "top_k": top_k, "module": module}
                yield Idiom(Kind.EXPERTS, choice, frozenset({choice, *inside}) - tensors, settings, around=tensors)
            if module in done:
                break


def _nodes_by_module(walker: Walker) -> dict[str, list[int]]:
    """Return the ops and stored tensors in each module, those of its submodules included."""
    found: dict[str, list[int]] = {}
    for index, node in enumerate(walker.nodes):
        if node.op or node.role in STATE_ROLES:
            home = (node.module or "") if node.op else parent(node.name or "")
            found.setdefault("", []).append(index)
            if home:
                for module in prefixes(home):
                    found.setdefault(module, []).append(index)
    return found


def _holds_experts(walker: Walker, inside: list[int], module: str, count: int) -> bool:
    """Return True if the module has `count` sets of weights, as a stack of matrices or as numbered submodules."""
    if count < 2 or not any(walker.op(index) in (ops.MUL, ops.EINSUM, *ops.SCATTERS) for index in inside):
        return False
    nodes = (walker.nodes[index] for index in inside)
    weights = [(node.name or "", node.shape or ()) for node in nodes if node.role == PARAMETER]
    stems = Counter(stem(name.removeprefix(module)) for name, shape in weights if shape[1:] and is_within(name, module))
    return any(len(shape) == 3 and shape[0] == count for _, shape in weights) or count in stems.values()
