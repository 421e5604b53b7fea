"""Ops were added or removed whose parameters and buffers are in both versions."""

from graphdiff.edits.edit import EditDraft
from graphdiff.edits.facts.parts import LayerCall, Ops, OpsOnTensor, SharedPass
from graphdiff.edits.part import RegionPart
from graphdiff.edits.place import modules
from graphdiff.edits.steps import steps_of
from graphdiff.graph.model import BUFFER, STATE_ROLES


def recognise(part: RegionPart) -> EditDraft | None:
    if part.state or not part.layers:
        return None
    version = part.version
    state = sorted({s for index in part.layers for s in part.nodes[index].inputs if part.nodes[s].role in STATE_ROLES})
    if not any(part.other.consumers[version.partner[s]] for s in state):
        return _layer_call(part, state)
    if all(version.is_alone(user) for s in state for user in version.consumers[s]):
        return _ops_on_tensor(part, state)
    reads = (sum(map(version.is_alone, version.consumers[s])) for s in state)
    times = min(part.modules.repeats(part.ops)[0], *reads)  # like blocks in a row are still one pass
    return EditDraft(SharedPass(part.is_new, times, steps_of(part.graph, part.ops)), part.where())


def _layer_call(part: RegionPart, state: list[int]) -> EditDraft:
    """Return the edit for layers that only one version runs."""
    if all(part.nodes[index].role == BUFFER for index in state):
        fact = LayerCall(part.is_new, steps_of(part.graph, part.ops, sized=False), buffers=part.short_names(state))
        return EditDraft(fact, list(map(part.places.of, state)))
    named = part.modules.covering(state, parameters_only=True)
    if len(named) == 1 and part.modules.layer_count(named[0]) > 1:
        fact = LayerCall(part.is_new)
    elif part.is_residual():
        fact = LayerCall(part.is_new, is_residual=True)
    else:
        fact = LayerCall(part.is_new, steps_of(part.graph, part.ops), is_path=len(part.ops) > 1)
    return EditDraft(fact, modules(named) or part.where())


def _ops_on_tensor(part: RegionPart, state: list[int]) -> EditDraft:
    """Return the edit for ops that prepare a kept tensor for its layer."""
    steps = steps_of(part.graph, part.ops, sized=False)
    if part.entries():
        return EditDraft(Ops(part.is_new, steps), part.where())
    return EditDraft(OpsOnTensor(part.is_new, part.short_names(state), steps), list(map(part.places.of, state)))
