"""List the tensors that a model holds, with their keys in a checkpoint and their use in a run."""

from collections.abc import Mapping

from graphdiff.record.torch.running.held import HeldTensor, Provenance
from graphdiff.record.torch.running.sketching import sketch
from graphdiff.record.torch.scenarios.stage import Stage
from graphdiff.weights.conversion import ModelTensor
from graphdiff.weights.wiring import Wiring


def entries_of(stage: Stage, wiring: Wiring) -> list[ModelTensor]:
    """Return the model's parameters and buffers, and any other tensor that the runs draw."""
    inventory = stage.backend.inventory
    first_uses: dict[str, int] = {}
    for place, layer in enumerate(wiring.layers):
        for name in layer.names:
            first_uses.setdefault(name, place)
    saved = inventory.checkpoint()
    held = {each.name: each for each in stage.backend.held}
    named = {
        state.names[0]: (state.tensor, state.names) for state in inventory.state.values() if state.tensor is not None
    }
    named |= {name: (held[name].tensor, []) for name in stage.weights if name not in named}
    constants = _constants(stage, held)
    return [
        ModelTensor(
            name,
            tuple(tensor.shape),
            tuple(saved[own][0] for own in names if own in saved),
            is_weight=name in stage.weights,
            first_use=first_uses.get(name),
            is_computed=name in held and held[name].provenance is Provenance.COMPUTED and name not in stage.weights,
            values=sketch(tensor) if name in constants else None,
        )
        for name, (tensor, names) in named.items()
    ]


def _constants(stage: Stage, held: Mapping[str, HeldTensor]) -> set[str]:
    """Return the names of the saved tensors that a run reads as they are, without drawing or changing them."""
    read = {source for node in stage.tape.nodes for source in node.inputs}
    read.update(source for each in stage.tape.value_reads for source in each.nodes)
    inputs = {name for name, each in held.items() if each.is_saved and each.node in read}
    return {name for name in inputs if name not in stage.weights and id(held[name].tensor) not in stage.tape.written}
