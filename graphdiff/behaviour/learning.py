"""Whether training reaches every layer."""

from collections import defaultdict
from collections.abc import Iterator

from graphdiff.behaviour.traits import Fact, Status, Trait
from graphdiff.graph import ops
from graphdiff.graph.code import Gap
from graphdiff.graph.idioms.idiom import Walker
from graphdiff.graph.model import LOST, PARAMETER, Graph, show_shape
from graphdiff.graph.names import last, parent
from graphdiff.graph.operands import Dependents
from graphdiff.graph.probe import Probe, ScenarioRecord
from graphdiff.graph.scenarios import Scenario

_NO_RECORD = ScenarioRecord()


def trained(graph: Graph, probe: Probe) -> Iterator[Fact]:
    """Yield whether the layers that the example uses get a gradient."""
    record = probe.scenarios.get(Scenario.GRADIENTS)
    if not record:
        return
    if record.omission or probe.is_upgraded:
        yield Fact(Trait.TRAINED, Status.UNKNOWN)
        return
    if not record.traces["backward"].is_finite:
        if probe.not_finite_in is None:
            yield Fact(Trait.FINITE_GRADIENTS, Status.CONTRADICTED)
        return
    walker = Walker(graph)
    without = {index for index, node in enumerate(graph.nodes) if node.trainable and node.name in record.no_gradient}
    starved = [index for index in sorted(without) if not graph.nodes[index].attr("unused")]
    starved = [index for index in starved if not _is_idle_bias(walker, index)]
    if not starved:
        if not _unused(graph) and not any(node.details.trainable for node in graph.nodes):
            yield Fact(Trait.TRAINED, Status.HOLDS)
        return
    training = probe.scenarios.get(Scenario.TRAINING, _NO_RECORD)
    # Training may use a result that eval mode drops: in a loss that a module keeps, or as the scale of noise.
    if _keeps_a_loss(probe) or (training.noise and graph.facts.training):
        starved = [index for index in starved if walker.users[index]]
    lost = {index for index in starved if graph.nodes[index].attr("gradient") == LOST}
    excused = _unlucky(walker, without) - _cut_off(walker) - lost
    faults = [index for index in starved if index not in excused]
    if faults and not _keeps_a_loss(probe):
        yield Fact(Trait.TRAINED, Status.CONTRADICTED, names=_layers(graph, faults, without))
    elif starved:
        yield Fact(Trait.TRAINED, Status.LACKING, names=_layers(graph, starved, without))


def _keeps_a_loss(probe: Probe) -> bool:
    return any(each.is_loss for each in probe.scenarios.get(Scenario.TRAINING, _NO_RECORD).left)


def _is_idle_bias(walker: Walker, index: int) -> bool:
    """Return True for a bias that a norm or a softmax takes out again, which does no harm."""
    node = walker.nodes[index]
    if node.attr("gradient") == LOST or sum(size > 1 for size in node.shape or ()) > 1:
        return False
    readers = walker.down(index)[-1:] or walker.users[index]
    return all(_adds(walker, reader, index) for reader in readers)


def _adds(walker: Walker, reader: int, index: int) -> bool:
    """Return True if an op adds a parameter, or is a layer that takes it as its last."""
    own = [source for source in walker.state(reader) if walker.nodes[source].role == PARAMETER]
    if walker.op(reader) in ops.LINEAR_MAPS:  # its weight may be computed
        return walker.nodes[reader].inputs[2:] == [index]
    return walker.op(reader) in (ops.ADD, ops.CAT) or (len(own) > 1 and own[-1] == index)


def _cut_off(walker: Walker) -> set[int]:
    """Return the nodes from which every path leads into an op that has no slope."""
    found: set[int] = set()
    for index in reversed(walker.graph.inputs_first()):
        users = walker.users[index]
        if _is_flat(walker, index) or (users and found.issuperset(users)):
            found.add(index)
    return found


def _is_flat(walker: Walker, index: int) -> bool:
    node, axis = walker.nodes[index], walker.number(index, "dim")
    if node.op in ops.SOFTMAXES and node.shape and axis is not None:
        # Attention to a single position would not be flat on a longer example.
        return node.shape[int(axis)] == 1 and not _is_attention(walker, index)
    return node.op in ops.STEPS


def _is_attention(walker: Walker, index: int) -> bool:
    if walker.op(index) != ops.SOFTMAX:
        return walker.op(index) in ops.ATTENTION
    scores = walker.path(index, walker.data, ops.SHAPING | ops.ON_ATTENTION_SCORES, ops.PRODUCTS)
    return bool(scores) and len(walker.data(scores[-1])) > 1


def _unlucky(walker: Walker, without: set[int]) -> set[int]:
    """Return the nodes that may lack a gradient only on drawn weights and inputs.

    The gradient ends between such a node and those that are known to get one. An op there that passes it only for
    some values may be the cause, such as a dead ReLU or attention that picks one key. So may an operand of zeros.
    """
    known = _with_gradient(walker, without)
    is_noisy = Dependents(walker.nodes, lambda node: node.op in ops.DRAWS)
    gated: set[int] = set()
    for index in reversed(walker.graph.inputs_first()):
        # A step of training has noise at its mean, which may be zero.
        reads_noise = any(is_noisy[each] and not walker.carries_data[each] for each in walker.nodes[index].inputs)
        is_gate = walker.op(index) in ops.GATES or _is_attention(walker, index)
        may_pick_another = is_gate and len(walker.nodes[index].inputs) > 1
        leads_to_gate = is_gate or not gated.isdisjoint(walker.users[index])
        if reads_noise or may_pick_another or (leads_to_gate and index not in known):
            gated.add(index)

    def may_read_zeros(reader: int) -> bool:
        sources = (walker.source(each, ops.PASS_THROUGH) for each in walker.data(reader))
        is_after_gate = any(walker.op(each) in ops.GATES and each not in known for each in sources)
        return is_after_gate or not known.isdisjoint(walker.state(reader))

    return gated | {index for index in without if any(map(may_read_zeros, walker.users[index]))}


def _with_gradient(walker: Walker, without: set[int]) -> set[int]:
    """Return the parameters that get a gradient, and the nodes through which all of one's must come."""
    todo = [index for index, node in enumerate(walker.nodes) if node.learns and index not in without]
    found = set(todo)
    for index in todo:
        users = set(walker.users[index])
        if len(users) == 1 and not users <= found:
            found |= users
            todo += users
    return found


def _layers(graph: Graph, faults: list[int], without: set[int]) -> tuple[str, ...]:
    """Return the parameters' names, or their module's where none of its own parameters learns."""
    own = defaultdict(set)
    for index, node in enumerate(graph.nodes):
        if node.trainable:
            own[parent(node.name or "")].add(index)
    names = (graph.nodes[index].name or "" for index in faults)
    return tuple(
        dict.fromkeys(parent(name) if parent(name) and own[parent(name)] <= without else name for name in names)
    )


def used(graph: Graph, probe: Probe) -> Iterator[Fact]:
    """Yield the layers that no run used. That is a contradiction only if the model has no other code to use them."""
    unused = _unused(graph)
    if not unused:
        return
    is_certain = _all_code_ran(graph) and not (graph.facts.varies or graph.facts.unseen or _keeps_a_loss(probe))
    yield Fact(
        Trait.USED, Status.CONTRADICTED if is_certain else Status.LACKING, names=_layers(graph, unused, set(unused))
    )


def _unused(graph: Graph) -> list[int]:
    idle = (index for index, node in enumerate(graph.nodes) if node.trainable and node.attr("unused"))
    return [index for index in idle if not graph.nodes[index].details.trains]


def _all_code_ran(graph: Graph) -> bool:
    if not graph.code:
        return False
    after_construction = (each for each in graph.code.definitions if last(each.name) != "__init__")
    return all(unrun.gap in (Gap.CHECK, Gap.BOUND) for each in after_construction for unrun in each.unrun)


def registered(graph: Graph, probe: Probe) -> Iterator[Fact]:
    loose = [node for node in graph.nodes if node.details.trainable]
    if loose:
        names = tuple(node.details.attribute or show_shape(node.shape) for node in loose)
        yield Fact(Trait.REGISTERED, Status.CONTRADICTED, loose[0].module or "", names)


def initialised(graph: Graph, probe: Probe) -> Iterator[Fact]:
    starts = probe.scenarios.get(Scenario.INITIAL_WEIGHTS, _NO_RECORD).starts
    unwritten = tuple(each.name for each in starts if each.is_unwritten)
    if unwritten:  # code that never ran may be there to load them
        yield Fact(Trait.INITIALISED, Status.CONTRADICTED if _all_code_ran(graph) else Status.LACKING, names=unwritten)


def noise(graph: Graph, probe: Probe) -> Iterator[Fact]:
    record = probe.scenarios.get(Scenario.GRADIENTS, _NO_RECORD)
    if record.redrawn_in is not None:  # a custom function may mean to, as in shake-shake
        yield Fact(Trait.NOISE_REPLAYED, Status.LACKING if record.sampled else Status.CONTRADICTED, record.redrawn_in)
    repeating = probe.scenarios.get(Scenario.TRAINING, _NO_RECORD).repeats_noise
    if repeating:
        yield Fact(Trait.NOISE_RENEWED, Status.CONTRADICTED, repeating[0])
