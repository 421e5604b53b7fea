"""List the tensors that a model holds and uses, and decide for each whether it is a weight or part of the code."""

from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import NamedTuple

import torch

from graphdiff.graph import details
from graphdiff.graph.model import PARAMETER
from graphdiff.graph.names import last
from graphdiff.graph.ops import NORMS_WITH_STATISTICS
from graphdiff.graph.probe import digest
from graphdiff.record.torch.inventory import Inventory, joined
from graphdiff.record.torch.quantised import SCALES, stored_type
from graphdiff.record.torch.running.sketching import as_reals, exact_bytes, sketch
from graphdiff.record.torch.tracing import provenance
from graphdiff.record.torch.tracing.construction import Origin
from graphdiff.record.torch.tracing.tape import Tape
from graphdiff.record.torch.values import leaves

_PREVIEWED = 4

OriginOf = Callable[[str, torch.Tensor], Origin]  # never LITERAL


class Provenance(Enum):
    COMPUTED = auto()  # part of the code: the probe uses its values, and they are compared
    LEARNED = auto()  # the probe draws other values; whole numbers it has to use, but a difference is no change
    PLACEHOLDER = auto()  # saved zeros or ones, which a checkpoint may replace: drawn, but compared with constants
    NOISE = auto()  # treated as learned on a guess: likewise
    TRANSIENT = auto()  # no module holds it, and `forward` may have drawn it: only its effect is compared


class HeldTensor(NamedTuple):
    name: str
    tensor: torch.Tensor
    provenance: Provenance | None  # None if it has no values to tell by
    is_parameter: bool
    node: int
    is_saved: bool = False

    @property
    def is_real(self) -> bool:
        return self.tensor.is_floating_point() or self.tensor.is_complex()

    @property
    def is_drawn(self) -> bool:
        return self.is_real and self.provenance not in (Provenance.COMPUTED, Provenance.TRANSIENT)


def held_tensors(
    tape: Tape, inventory: Inventory, origin_of: OriginOf, written_in_training: Callable[[], set[int]]
) -> list[HeldTensor]:
    """Return the tensors that the run used, in the order of first use."""
    found = {}
    for key, index in tape.state_nodes.items():
        if (state := inventory.state[key]).tensor is not None:
            found[index] = HeldTensor(
                state.names[0], state.tensor, None, state.role == PARAMETER, index, state.is_saved
            )
    names = {id(tensor): name for name, tensor in attribute_tensors(inventory)} if tape.constants else {}
    for place, (index, tensor) in enumerate(tape.constants.items()):
        name = names.get(id(tensor))
        if name or tensor.requires_grad or not tape.value_reads:  # else Python may have made it from learned values
            found[index] = HeldTensor(name or f"#{place}", tensor, None, tensor.requires_grad, index)
    used = dict.fromkeys(source for node in tape.nodes for source in node.inputs if source in found)
    used.update(dict.fromkeys(source for read in tape.value_reads for source in read.nodes if source in found))
    statistics = {source for node in tape.nodes if node.op in NORMS_WITH_STATISTICS for source in node.inputs[1:]}
    # A quantised model's scales are calibrated, and the biases that it packs were trained.
    quantised = {
        index
        for key, index in (tape.state_nodes.items() if inventory.quantised else ())
        if inventory.state[key].is_packed or last(inventory.state[key].names[0]) in SCALES
    }

    def is_written(held: HeldTensor) -> bool:
        is_trained = held.is_saved and not held.is_parameter and id(held.tensor) in written_in_training()
        return id(held.tensor) in tape.written or is_trained

    def is_blank_parameter(held: HeldTensor) -> bool:
        is_blank = held.is_parameter and held.tensor.is_meta
        return is_blank and origin_of(held.name, held.tensor) is not Origin.COMPUTED

    def judged(held: HeldTensor) -> Provenance | None:
        is_weight = held.tensor.requires_grad or held.node in statistics or is_blank_parameter(held)
        if (is_weight and held.is_real) or held.node in quantised or stored_type(held.tensor):
            return Provenance.LEARNED
        return None if held.tensor.is_meta else _provenance(held, origin_of(held.name, held.tensor), is_written)

    return [found[index]._replace(provenance=judged(found[index])) for index in used]


def idle_tensors(tape: Tape, inventory: Inventory, held: list[HeldTensor], origin_of: OriginOf) -> list[HeldTensor]:
    """Return the weights that the run did not use. Training or a cache may use them, so they are drawn too."""
    used, found = {each.node for each in held}, []
    for key, index in tape.state_nodes.items():
        state = inventory.state[key]
        if index not in used and state.tensor is not None:
            each = HeldTensor(
                state.names[0], state.tensor, Provenance.LEARNED, state.role == PARAMETER, index, state.is_saved
            )
            if not each.is_parameter and not each.tensor.is_meta:
                each = each._replace(provenance=_provenance(each, origin_of(each.name, each.tensor), lambda _: False))
            found.append(each)
    return found


def _provenance(held: HeldTensor, origin: Origin, is_written: Callable[[HeldTensor], bool]) -> Provenance:
    """Decide on a tensor that does not train. Its look counts only where its origin is not known."""
    tensor = held.tensor
    if origin is Origin.RANDOM:
        return Provenance.LEARNED
    if held.name.startswith("#"):
        return Provenance.COMPUTED if provenance.looks_computed(tensor) else Provenance.TRANSIENT
    if not held.is_saved:  # no checkpoint can set it, so only an earlier call of the model can have
        is_left_over = origin is not Origin.COMPUTED and is_written(held) and not provenance.looks_computed(tensor)
        return Provenance.LEARNED if is_left_over else Provenance.COMPUTED
    if held.is_parameter:  # trained weights can be sorted or smooth, so only typed-in ones pass for code
        is_computed = origin is Origin.COMPUTED or (held.is_real and provenance.is_typed_in(tensor))
        if provenance.is_uniform(tensor):
            is_suspect = is_computed and float(as_reals(tensor).sum()) not in (0, tensor.numel())
        elif is_computed:
            return Provenance.COMPUTED
        else:
            is_suspect = tensor.numel() >= 16 and provenance.looks_computed(tensor)
        return Provenance.NOISE if is_suspect and origin is Origin.UNKNOWN else Provenance.LEARNED
    if is_written(held):
        return Provenance.LEARNED
    if held.is_real and tensor.numel() > 1 and provenance.is_uniform(tensor) and as_reals(tensor).max() in (0, 1):
        return Provenance.PLACEHOLDER
    if origin is Origin.COMPUTED or provenance.looks_computed(tensor):
        return Provenance.COMPUTED
    return Provenance.LEARNED if origin is Origin.LOADED else Provenance.NOISE


def attribute_tensors(inventory: Inventory) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield the tensors that modules hold as plain attributes, with their names."""
    for path, module in inventory.modules.values():
        for name, value in vars(module).items():
            if isinstance(value, torch.Tensor | list | tuple | dict) and name not in ("_parameters", "_buffers"):
                for keys, leaf in leaves(value):
                    if isinstance(leaf, torch.Tensor):
                        yield joined(path, ".".join(map(str, (name, *keys)))), leaf


def add_details(tape: Tape, held: list[HeldTensor]) -> None:
    """Put each tensor's name and, unless it is learned, its values on its node."""
    judged = {Provenance.COMPUTED: "", Provenance.PLACEHOLDER: details.PLACEHOLDER, Provenance.NOISE: details.NOISE}
    for each in held:
        node = tape.nodes[each.node]
        if node.op:
            node.add_details(attribute="" if each.name.startswith("#") else each.name, trainable=each.is_parameter)
        if each.provenance in judged:
            node.add_details(
                values=sketch(each.tensor, 4), preview=_preview(each.tensor), judged=judged[each.provenance]
            )
            node.add_details(digest="" if each.is_real else digest(exact_bytes(each.tensor.long())))


def _preview(tensor: torch.Tensor) -> str:
    """Return a tensor's first values, or its last if the first are all equal, as in a table of cosines."""
    flat, form = as_reals(tensor).flatten(), "{:.3g}" if tensor.is_floating_point() or tensor.is_complex() else "{:d}"
    first, last = ([form.format(value) for value in part.tolist()] for part in (flat[:_PREVIEWED], flat[-_PREVIEWED:]))
    if len(flat) <= _PREVIEWED:
        return ", ".join(first)
    return ", ".join(["…", *last] if len(set(first)) == 1 < len(set(last)) else [*first, "…"])
