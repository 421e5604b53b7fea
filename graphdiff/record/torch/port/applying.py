"""Apply a verified conversion to real weights, a tensor at a time."""

import functools
from collections import Counter
from collections.abc import Callable, Mapping

import torch

from graphdiff.errors import GraphdiffError
from graphdiff.graph import tolerances
from graphdiff.graph.distance import gap
from graphdiff.graph.model import show_shape
from graphdiff.graph.names import parent, stem
from graphdiff.graph.probe import Sketch
from graphdiff.record.torch.checkpoints import Form
from graphdiff.record.torch.port.converter import Converter, checked_result
from graphdiff.record.torch.port.weight_ops import evaluate
from graphdiff.record.torch.running.sketching import sketch
from graphdiff.weights import steps
from graphdiff.weights.conversion import Conversion

_OTHER_CONFIGURATION = (
    "A conversion serves only the configuration that it was verified on. Let the recipe "
    "build the checkpoint's configuration; on the meta device that takes no memory"
)
_RENAMED_ON_SAVING = (
    "If a library renames keys as it loads, as from_pretrained does, load the model with it, "
    "save its state_dict() with torch.save, and convert that file"
)


class ConvertedState:
    """The new model's state dict. Each tensor is made when it is asked for, in the dtype of its sources.

    A partial copy of the weights, such as an average of the parameters alone, gives only what it has sources for.
    """

    def __init__(
        self,
        conversion: Conversion,
        forms: Mapping[str, Form],
        read: Callable[[str], torch.Tensor],
        initial: Mapping[str, torch.Tensor],
        converter: Converter | None = None,
        is_partial: bool = False,
    ) -> None:
        if is_partial and converter:
            raise GraphdiffError("it has only some of the weights, and your converter was verified on all of them")
        self._read, self._initial = read, initial
        self._sources = _sources(conversion, forms)
        known = {key for entry in conversion.old for key in entry.keys}
        self.dropped = [key for key in forms if key not in known]
        _check_values(conversion, forms, read)
        self._made: dict[str, torch.Tensor] = {}
        if converter:  # it gets the keys that it was verified on, and may change its copies in place
            state = {
                key: read(self._sources[e.name]).clone()
                for e in conversion.old
                if e.name in self._sources
                for key in e.keys
            }
            self._made = checked_result(converter, state, conversion.new)
        floats = Counter(dtype for _, dtype in forms.values() if dtype.is_floating_point)
        self._steps: dict[str, steps.Step] = {}
        self.forms: dict[str, Form] = {}
        for entry in (entry for entry in conversion.new if entry.keys):
            step = conversion.values.get(entry.name) or steps.Initial(entry.shape, (), entry.name)
            if entry.name in self._made:
                dtype = self._made[entry.name].dtype
            elif keys := steps.keys_in(step):
                if is_partial and not any(key.name in self._sources for key in keys):
                    continue
                dtypes = {self._source(key.name): forms[self._source(key.name)][1] for key in keys}
                dtype = _shared_dtype(dtypes, step)
            elif is_partial and not entry.is_weight:
                continue
            else:
                dtype = floats.most_common(1)[0][0] if entry.is_weight and floats else self._as_built(entry.name).dtype
            self._steps |= dict.fromkeys(entry.keys, step)
            self.forms |= dict.fromkeys(entry.keys, (entry.shape, dtype))

    def tensor(self, key: str) -> torch.Tensor:
        def leaf(step: steps.Key | steps.Initial) -> torch.Tensor:
            if isinstance(step, steps.Key):
                return self._read(self._source(step.name)).detach()
            return self._made[step.name] if step.name in self._made else self._as_built(step.name)

        exact, dtype = evaluate(self._steps[key], leaf), self.forms[key][1]
        rounded = exact.to(dtype).contiguous()
        if exact.dtype != dtype and dtype == torch.float16 and (rounded.isinf() & exact.isfinite()).any():
            raise GraphdiffError(f"{key} would overflow float16; convert a float32 copy of the checkpoint")
        return rounded

    def _source(self, name: str) -> str:
        if name not in self._sources:
            advice = f". It has {self.dropped[0]}, which the model lacks. {_RENAMED_ON_SAVING}" if self.dropped else ""
            raise GraphdiffError(f"the checkpoint lacks {name}, which the old model has{advice}")
        return self._sources[name]

    def _as_built(self, name: str) -> torch.Tensor:
        if name not in self._initial or self._initial[name].is_meta:
            raise GraphdiffError(f"the conversion gives no values for {name}, and the new model was built without any")
        return self._initial[name]


def _shared_dtype(sources: Mapping[str, torch.dtype], step: steps.Step) -> torch.dtype:
    """Return the dtype that holds all the sources' values. Raise for quantised ones that would be computed with."""
    moving = steps.Key | steps.Fill | steps.Permute | steps.Reshape | steps.Take | steps.Join | steps.Broadcast
    only_moves = len(set(sources.values())) == 1 and all(isinstance(each, moving) for each in steps.walk(step))
    if not only_moves:
        for key, dtype in sources.items():
            if dtype.itemsize == 1 or not (dtype.is_floating_point or dtype.is_complex):
                raise GraphdiffError(
                    f"{key} is {dtype}, in which it cannot be converted; use an unquantised checkpoint"
                )
    return functools.reduce(torch.promote_types, set(sources.values()))


def _check_values(conversion: Conversion, forms: Mapping[str, Form], read: Callable[[str], torch.Tensor]) -> None:
    """Raise if the checkpoint breaks what the verification took for granted."""
    carried = {key.name for value in conversion.values.values() for key in steps.keys_in(value)}
    for entry in conversion.old:
        keys = [key for key in entry.keys if key in forms]
        if other := next((key for key in keys[1:] if not _are_equal(read(keys[0]), read(key))), None):
            raise GraphdiffError(f"{keys[0]} and {other} differ, and the old model ties them. {_OTHER_CONFIGURATION}")
        is_built_in = conversion.values and entry.name not in carried
        if keys and entry.values and is_built_in and not _has_values(read(keys[0]), entry.values):
            cause = f"{keys[0]} has other values than the old model computes, which the conversion was verified on"
            raise GraphdiffError(f"{cause}. Let the recipe build the checkpoint's configuration")


def _has_values(tensor: torch.Tensor, values: Sketch) -> bool:
    may_be_cast = tensor.is_floating_point() or tensor.is_complex()
    return gap(values, sketch(tensor)) <= (tolerances.CAST_CHECKPOINT if may_be_cast else tolerances.EIGHT_DIGITS)


def _are_equal(first: torch.Tensor, second: torch.Tensor) -> bool:
    return first.shape == second.shape and torch.equal(first, second.to(first.dtype))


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
    layers = {parent(key) for entry in conversion.old if entry.is_weight for key in entry.keys} - {""}
    extras = (key for key, (_, dtype) in forms.items() if key not in known and dtype.is_floating_point)
    if extra := next((key for key in extras if stem(key) in stems or parent(key) in layers), None):
        raise GraphdiffError(f"the checkpoint has {extra}, and the old model does not. {_OTHER_CONFIGURATION}")
    return found
