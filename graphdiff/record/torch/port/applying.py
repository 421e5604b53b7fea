"""Apply a verified conversion to real weights, a tensor at a time."""

from collections import Counter
from collections.abc import Callable, Mapping

import torch

from graphdiff.errors import GraphdiffError
from graphdiff.graph.model import show_shape
from graphdiff.graph.names import stem
from graphdiff.record.torch.port.converter import Converter, checked_result
from graphdiff.record.torch.port.weight_ops import evaluate
from graphdiff.weights import steps
from graphdiff.weights.conversion import Conversion

Form = tuple[tuple[int, ...], torch.dtype]

_OTHER_CONFIGURATION = (
    "Layouts depend on sizes, so a conversion serves only the configuration that it was verified on. Let the recipe "
    "build the checkpoint's configuration; on the meta device that takes no memory"
)


class ConvertedState:
    """The new model's state dict. Each tensor is made when it is asked for, in the dtype of its sources."""

    def __init__(
        self,
        conversion: Conversion,
        forms: Mapping[str, Form],
        read: Callable[[str], torch.Tensor],
        initial: Mapping[str, torch.Tensor],
        converter: Converter | None = None,
    ) -> None:
        self._read, self._initial = read, initial
        self._sources = _sources(conversion, forms)
        self.dropped = [key for key in forms if key not in {key for entry in conversion.old for key in entry.keys}]
        self._made = checked_result(converter, {key: read(key) for key in forms}, conversion.new) if converter else {}
        floats = Counter(dtype for _, dtype in forms.values() if dtype.is_floating_point)
        self._steps: dict[str, steps.Step] = {}
        self.forms: dict[str, Form] = {}
        for entry in (entry for entry in conversion.new if entry.keys):
            step = conversion.values.get(entry.name) or steps.Initial(entry.shape, (), entry.name)
            if entry.name in self._made:
                dtype = self._made[entry.name].dtype
            elif keys := steps.keys_in(step):
                dtype = max((forms[self._source(key.name)][1] for key in keys), key=lambda each: each.itemsize)
            else:
                dtype = floats.most_common(1)[0][0] if entry.is_weight and floats else self._as_built(entry.name).dtype
            self._steps |= dict.fromkeys(entry.keys, step)
            self.forms |= dict.fromkeys(entry.keys, (entry.shape, dtype))

    def tensor(self, key: str) -> torch.Tensor:
        def leaf(step: steps.Key | steps.Initial) -> torch.Tensor:
            if isinstance(step, steps.Key):
                return self._read(self._source(step.name)).detach()
            return self._made[step.name] if step.name in self._made else self._as_built(step.name)

        return evaluate(self._steps[key], leaf).to(self.forms[key][1]).contiguous()

    def _source(self, name: str) -> str:
        if name not in self._sources:
            raise GraphdiffError(f"the checkpoint lacks {name}, which the old model has")
        return self._sources[name]

    def _as_built(self, name: str) -> torch.Tensor:
        if name not in self._initial or self._initial[name].is_meta:
            raise GraphdiffError(f"the conversion gives no values for {name}, and the new model was built without any")
        return self._initial[name]


def _sources(conversion: Conversion, forms: Mapping[str, Form]) -> dict[str, str]:
    """Return the checkpoint's key for each old tensor that it holds. Raise if it is of another configuration."""
    found = {}
    for entry in conversion.old:
        if key := next((key for key in entry.keys if key in forms), None):
            found[entry.name] = key
            if entry.is_weight and forms[key][0] != entry.shape:
                shapes = (
                    f"{show_shape(forms[key][0])} in the checkpoint, and {show_shape(entry.shape)} in the old model"
                )
                raise GraphdiffError(f"{key} is {shapes}. {_OTHER_CONFIGURATION}")
    known = {key for entry in conversion.old for key in entry.keys}
    stems = set(map(stem, known))
    if extra := next((key for key in forms if key not in known and stem(key) in stems), None):
        raise GraphdiffError(f"the checkpoint has {extra}, and the old model does not. {_OTHER_CONFIGURATION}")
    return found
