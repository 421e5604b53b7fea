"""The tensors that a model holds and uses, and where the values of each come from."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch

from graphdiff.graph.model import PARAMETER
from graphdiff.graph.ops import NORMS_WITH_STATISTICS
from graphdiff.record.torch.inventory import Inventory, joined
from graphdiff.record.torch.provenance import Provenance, provenance
from graphdiff.record.torch.sketching import as_reals, sketch
from graphdiff.record.torch.tape import Tape
from graphdiff.record.torch.values import leaves

_PREVIEWED = 4


class HeldTensor(NamedTuple):
    name: str
    tensor: torch.Tensor
    provenance: Provenance | None  # None if it has no values to tell by
    is_parameter: bool
    node: int


def held_tensors(tape: Tape, inventory: Inventory, written_in_training: Callable[[], set[int]]) -> list[HeldTensor]:
    """In the order of first use."""
    statistics = {s for node in tape.nodes if node.op in NORMS_WITH_STATISTICS for s in node.inputs[1:]}
    found = {}
    for key, index in tape.state_nodes.items():
        state = inventory.state[key]
        if (tensor := state.tensor) is None:
            continue
        is_parameter, kind = state.role == PARAMETER, None
        if is_parameter or index in statistics:
            is_real = tensor.is_floating_point() or tensor.is_complex()
            kind = Provenance.LEARNED if is_real else None if tensor.is_meta else Provenance.UNKNOWN
        found[index] = HeldTensor(state.names[0], tensor, kind, is_parameter, index), state.is_saved
    attributes = dict(_attributes(inventory)) if tape.constants else {}
    for place, (index, tensor) in enumerate(tape.constants.items()):
        name = attributes.get(id(tensor))
        if name or tensor.requires_grad or not tape.value_reads:  # else Python may have made it from learned values
            kind = Provenance.LEARNED if tensor.requires_grad else None
            found[index] = HeldTensor(name or f"#{place}", tensor, kind, tensor.requires_grad, index), False
    used = dict.fromkeys(source for node in tape.nodes for source in node.inputs if source in found)
    used.update(dict.fromkeys(source for reading in tape.value_reads for source in reading.nodes if source in found))
    return [_classified(*found[index], tape, written_in_training) for index in used]


def _classified(
    held: HeldTensor, is_saved: bool, tape: Tape, written_in_training: Callable[[], set[int]]
) -> HeldTensor:
    if held.provenance or held.tensor.is_meta:
        return held
    kind = provenance(held.tensor, is_saved)
    if kind is Provenance.COMPUTED and held.tensor.numel() <= 64:  # a counter or a fresh average looks computed
        if id(held.tensor) in tape.written or (is_saved and id(held.tensor) in written_in_training()):
            kind = Provenance.LEARNED if held.tensor.is_floating_point() else Provenance.UNKNOWN
    return held._replace(provenance=kind)


def _attributes(inventory: Inventory) -> Iterator[tuple[int, str]]:
    for path, module in inventory.modules.values():
        for name, value in vars(module).items():
            if isinstance(value, torch.Tensor | list | tuple | dict) and name not in ("_parameters", "_buffers"):
                for keys, leaf in leaves(value):
                    yield id(leaf), joined(path, ".".join(map(str, (name, *keys))))


def add_details(tape: Tape, held: list[HeldTensor]) -> None:
    for name, tensor, kind, is_parameter, index in held:
        node = tape.nodes[index]
        if node.op and not name.startswith("#"):
            node.add_details(attribute=name)
        if node.op and is_parameter:
            node.add_details(trainable=True)
        if kind is Provenance.COMPUTED:
            first = as_reals(tensor).flatten()[: _PREVIEWED + 1].tolist()
            preview = ", ".join([f"{value:.3g}" for value in first[:_PREVIEWED]] + ["…"] * (len(first) > _PREVIEWED))
            node.add_details(values=sketch(tensor, 4), preview=preview)
