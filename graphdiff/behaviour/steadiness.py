"""Whether two runs in eval mode agree, and whether noise there is a slip or the model's purpose."""

from collections.abc import Iterator

from graphdiff.behaviour.traits import Fact, Status, Trait
from graphdiff.graph import ops
from graphdiff.graph.idioms.idiom import Walker
from graphdiff.graph.model import INPUT, PARAMETER, Graph, Node
from graphdiff.graph.operands import Dependents
from graphdiff.graph.probe import Probe

# Noise that dropout, stochastic depth or jitter draws goes through only these ops before it meets the data.
_ON_PLAIN_NOISE = ops.SHAPING | ops.COMPARISONS | {ops.ADD, ops.SUB, ops.MUL, ops.DIV, "rsub", "floor", "invert"}
_DROPPING, _JITTERING = (ops.MUL, ops.WHERE, ops.MASKED_FILL), (ops.ADD, ops.SUB)


def steady(graph: Graph, probe: Probe) -> Iterator[Fact]:
    if graph.facts.mode != "eval":
        return
    if probe.random_in is None:
        if probe.by_name:
            yield Fact(Trait.STEADY, Status.HOLDS)
        return
    walker = Walker(graph)
    varies = Dependents(graph.nodes, lambda node: node.role in (INPUT, PARAMETER))
    draws = walker.calls(ops.DRAWS)
    slips = [node for node in graph.nodes if _drops_in_eval(node)]
    slips += [graph.nodes[index] for index in draws if _is_plain_noise(walker, varies, index)]
    if slips:
        yield Fact(Trait.STEADY, Status.CONTRADICTED, slips[0].module or "")
    else:  # with no draw in the graph, the numbers come from outside torch
        yield Fact(Trait.STEADY, Status.LACKING if draws else Status.CONTRADICTED, probe.random_in)


def _drops_in_eval(node: Node) -> bool:
    is_forced = "True" in (node.attr("training"), node.attr("train"))
    return (
        node.op != ops.DETACH and bool(ops.effect_in_training(node)) and (is_forced or node.op == ops.FUSED_ATTENTION)
    )


def _is_plain_noise(walker: Walker, varies: Dependents, draw: int) -> bool:
    """Return True if a draw only drops values or jitters them. A model that samples decides on its distribution."""
    if varies[draw] or walker.op(draw) not in ops.NORMAL_DRAWS | ops.UNIFORM_DRAWS:
        return False
    meetings = _JITTERING if walker.op(draw) in ops.NORMAL_DRAWS else _JITTERING + _DROPPING
    noise = [draw]
    for index in noise:
        for user in walker.users[index]:
            if varies[user] and walker.op(user) in meetings:
                return True
            has_only_noise = len(walker.nodes[user].inputs) == 1
            if has_only_noise and walker.op(user) in _ON_PLAIN_NOISE:
                noise.append(user)
    return False


def finite(graph: Graph, probe: Probe) -> Iterator[Fact]:
    if probe.not_finite_in is not None:
        yield Fact(Trait.FINITE, Status.CONTRADICTED, probe.not_finite_in)
