"""List the tensors that a model holds, with their keys in a checkpoint and their use in a run."""

from graphdiff.record.torch.running.held import Provenance
from graphdiff.record.torch.running.sketching import sketch
from graphdiff.record.torch.scenarios.stage import Stage
from graphdiff.weights.conversion import Entry
from graphdiff.weights.wiring import Wiring


def entries_of(stage: Stage, wiring: Wiring) -> list[Entry]:
    inventory = stage.backend.inventory
    uses = {name: place for place, layer in reversed(list(enumerate(wiring.layers))) for name in layer.names}
    saved, held = inventory.checkpoint(), {each.name: each for each in stage.backend.held}
    named = {
        state.names[0]: (state.tensor, state.names) for state in inventory.state.values() if state.tensor is not None
    }
    named |= {name: (held[name].tensor, []) for name in stage.weights if name not in named}
    read = {source for node in stage.tape.nodes for source in node.inputs}
    read.update(source for each in stage.tape.value_reads for source in each.nodes)
    constants = {
        name
        for name, each in held.items()
        if each.is_saved
        and each.node in read
        and name not in stage.weights
        and id(each.tensor) not in stage.tape.written
    }
    return [
        Entry(
            name,
            tuple(tensor.shape),
            tuple(saved[own][0] for own in names if own in saved),
            is_weight=name in stage.weights,
            first_use=uses.get(name),
            is_computed=name in held and held[name].provenance is Provenance.COMPUTED and name not in stage.weights,
            values=sketch(tensor) if name in constants else None,
        )
        for name, (tensor, names) in named.items()
    ]
