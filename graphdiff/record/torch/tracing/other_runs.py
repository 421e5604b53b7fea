"""Further recordings, in train mode and under autocast, for the models that need them."""

import contextlib
import warnings
from functools import cached_property

import torch

from graphdiff.graph.model import OUTPUT
from graphdiff.record.torch import values
from graphdiff.record.torch.inventory import Inventory
from graphdiff.record.torch.preserve import without_autocast
from graphdiff.record.torch.tracing.forward import Arguments, record
from graphdiff.record.torch.tracing.tape import Tape


class TrainingRun:
    def __init__(self, tape: Tape, inventory: Inventory, inputs: Arguments, mode: str, seed: int) -> None:
        self._recorded, self._arguments = tape if mode == "train" else None, (inventory, inputs, "train", seed)

    @cached_property
    def tape(self) -> Tape | None:
        """The recording in train mode, or None if the model cannot train on this example."""
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
            return self._recorded or record(*self._arguments)
        return None

    def written(self) -> set[int]:
        """Return the ids of the tensors that training writes."""
        return self.tape.written if self.tape else set()


def mark_used_in_training(tape: Tape, inventory: Inventory, training: TrainingRun) -> None:
    """Mark the parameters that are idle in eval mode and still learn, such as an auxiliary head's."""
    idle = {key: node for key, index in tape.state_nodes.items() if (node := tape.nodes[index]).trainable}
    idle = {key: node for key, node in idle.items() if node.attr("unused")}
    if tape.mode_readers:
        for key, node in idle.items():
            if not training.tape or id(inventory.state[key].tensor) in training.tape.reached:
                node.add_details(trains=True)


def note_autocast_dtypes(tape: Tape, inventory: Inventory, inputs: Arguments, mode: str, seed: int) -> None:
    """Note the dtypes that autocast gives the outputs. The graph leaves its casts out, as they vary by device."""
    if not tape.met_autocast:
        return
    outputs = [node for node in tape.nodes if node.role == OUTPUT]
    contexts = {"dtype": without_autocast}
    if any(map(torch.is_autocast_enabled, values.AUTOCAST_DEVICES)):
        contexts["autocast_dtype"] = contextlib.ExitStack
    for key, context in contexts.items():
        with contextlib.suppress(RuntimeError), context():
            cast = [node for node in record(inventory, inputs, mode, seed, autocasts=True).nodes if node.role == OUTPUT]
            for node, cast_output in zip(outputs, cast, strict=False):
                node.add_details(**{key: cast_output.details.dtype})
