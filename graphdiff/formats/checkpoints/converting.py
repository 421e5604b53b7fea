"""What a conversion asks of its input and its output. None of it needs torch, so it is checked before any run."""

import os
from collections.abc import Mapping
from typing import Any

from graphdiff.errors import GraphdiffError
from graphdiff.formats.checkpoints.copies import Copy, ModelKeys, find_copies, stray_copy
from graphdiff.formats.checkpoints.kinds import main_file
from graphdiff.formats.checkpoints.nesting import optimiser_state, tensors_in
from graphdiff.formats.checkpoints.opening import shards_of
from graphdiff.formats.model_file import FileOnDisk, ModelFile
from graphdiff.weights import steps
from graphdiff.weights.conversion import Conversion


class InputFile(FileOnDisk):
    """A checkpoint that the user wants converted. Its shards may be links to anywhere, as in a download cache."""

    def __init__(self, path: str) -> None:
        super().__init__(main_file(path))

    def beside(self, name: str) -> ModelFile:
        path = os.path.join(os.path.dirname(self.source), name)
        if not os.path.isfile(path):
            raise GraphdiffError(f"names a shard that is missing: {name!r}", self.source)
        return FileOnDisk(path)

    def paths(self) -> list[str]:
        """Return the file itself and its shards."""
        return [self.path, *(self.beside(name).path for name in sorted(set(shards_of(self).values())))]


def old_keys(conversion: Conversion) -> ModelKeys:
    """Return the old model's keys. The user's own function may change any of them."""
    names = {key: entry.name for entry in conversion.old for key in entry.keys}
    staying = set()
    for entry in conversion.new:
        if isinstance(step := conversion.values.get(entry.name), steps.Key):
            staying |= {key for key in entry.keys if names.get(key) == step.name}
    return ModelKeys(
        {key: entry.shape for entry in conversion.old for key in entry.keys},
        {key for entry in conversion.old if entry.is_weight for key in entry.keys},
        names.keys() - staying,
    )


def refuse_other_copies(state_dict: Mapping[str, Any], model: ModelKeys) -> None:
    """Raise GraphdiffError if weights that have to change stand anywhere but under the model's own keys."""
    tensors = tensors_in(state_dict)
    optimiser = optimiser_state(state_dict, tensors)
    shapes = {route: tuple(tensor.shape) for route, tensor in tensors.items() if route not in optimiser}
    own = Copy((), "", {key: (key,) for key in state_dict})
    others = [copy.name for copy in find_copies(shapes, model) if copy.name != own.name and model.changed]
    if name := others[0] if others else stray_copy(shapes, [own], model):
        advice = "pass each copy by itself and under the model's own keys, or run `graphdiff convert` on the file"
        raise GraphdiffError(f"the state dict holds weights of the old model under {name!r}; {advice}")
