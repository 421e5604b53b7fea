"""Watch one run below the level of torch's functions, and note how the model uses each weight."""

import contextlib
import itertools
import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from msgspec.structs import replace
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from graphdiff.record.torch.port import marks
from graphdiff.record.torch.port.decomposing import decomposed
from graphdiff.record.torch.port.row_labels import RowLabels
from graphdiff.record.torch.port.weight_ops import described
from graphdiff.record.torch.preserve import patched
from graphdiff.record.torch.values import tensors
from graphdiff.weights import steps
from graphdiff.weights.steps import Step
from graphdiff.weights.wiring import Layer, LayerKind, Link, Role, RowOp, RowOpKind, rows_in

_COPYING = frozenset(("clone", "_to_copy"))
_KEEPING_PLACES = _COPYING | {"native_layer_norm", "native_group_norm", "native_batch_norm", "_fused_rms_norm"}
_MOVING = frozenset((
    "cat", "stack", "index", "index_select", "gather", "repeat", "roll", "flip", "constant_pad_nd", "copy",
    "index_copy",
))  # fmt: skip
_ROW_OPS = {"add": RowOpKind.SHIFT, "sub": RowOpKind.SHIFT, "mul": RowOpKind.SCALE, "div": RowOpKind.SCALE}


class _ReachedError(BaseException):
    """Ends a run at the layer that was asked for. The model's own handlers must not catch it."""


class _Flow(NamedTuple):
    """What is known about the values in one storage."""

    source: int  # is equal for equal values
    layers: tuple[int, ...] = ()  # whose result it is, with nothing done to it but their row ops
    size: int = 0  # the number of that result's values
    ops_done: int = 0  # how many of those row ops it has passed
    gain: float = 1.0  # the number that the code has multiplied it by since
    is_sum: bool = False  # of several layers' results; `layers` then holds the first

    @property
    def is_of_one_layer(self) -> bool:
        return len(self.layers) == 1 and not self.is_sum


class WiringTracer(TorchDispatchMode):
    """Notes the layers of a run as `weights/wiring.py` defines them. It ends the run at the weight `until`."""

    def __init__(self, until: Step | None = None) -> None:
        super().__init__()
        self._until = until
        self._is_paused = False
        self._sources = itertools.count()
        self._steps = WeakIdKeyDictionary()  # of the tensors that are made from weights alone
        self._flows: weakref.WeakKeyDictionary[Any, _Flow] = weakref.WeakKeyDictionary()
        self._labels = RowLabels()
        self._first_rows: dict[int, int] = {}  # by the index of each product, the number of its first row
        self._layers: list[Layer] = []
        self._gains: dict[int, float] = {}  # by layer, the number that multiplied its result before it was added
        self._used: set[Step] = set()
        self._learned = WeakIdKeyDictionary()  # all tensors that depend on a weight
        self._learned_numbers: set[float] = set()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # else torch imports its compiler, which takes seconds

    def weight(self, name: str, values: Callable[[], torch.Tensor]) -> torch.Tensor:
        """Return a weight's values, which the tracer knows by this name from then on."""
        with patched(self, "_is_paused", True):
            tensor = values()
        self._steps[tensor] = steps.key(name, tensor.shape)
        return tensor

    def watching(self, entry: Callable[..., Any]) -> Callable[..., Any]:
        def watched(*args: Any, **kwargs: Any) -> Any:
            with self:
                return entry(*args, **kwargs)

        return watched

    @staticmethod
    def until_reached() -> contextlib.AbstractContextManager[None]:
        """Return a context that ends quietly at the layer which was asked for."""
        return contextlib.suppress(_ReachedError)

    def layers(self, outputs: Sequence[torch.Tensor]) -> list[Layer]:
        """Return the layers, once the run has given these outputs."""
        for output in outputs:
            self._labels.arrive(output)
        for index, first in self._first_rows.items():
            layer = self._layers[index]
            layer.arrivals = self._labels.arrivals(first, layer.rows)
            layer.head_size = self._labels.head_size(layer.arrivals)
            layer.first_row = first
            layer.first_uses = self._labels.first_uses(first, layer.rows)
            layer.summands = [self._labels.summands.get(row, 0) for row in range(first, first + layer.rows)]
        starts = {first: index for index, first in self._first_rows.items()}
        for index in self._first_rows:  # a recurrent layer's sum takes only a slice of one term, which ends its flow
            layer = self._layers[index]
            start = layer.summands[0]
            if not layer.adds_to and start in starts and layer.summands == list(range(start, start + layer.rows)):
                layer.adds_to = Link(min(index, starts[start]), self._gains.get(index, 1.0))
        return self._layers

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        with torch._C.DisableTorchFunction():
            return func(*args, **kwargs or {}) if self._is_paused else self._call(func, *args, **kwargs or {})

    def _call(self, func: Any, *args: Any, **kwargs: Any) -> Any:
        """Make a call. A number that depends on a weight, such as its maximum, must never pass for a constant."""
        result = self._followed(func, args, kwargs)
        if any(each in self._steps or each in self._learned for each in tensors([args, kwargs])):
            self._learned.update((each, True) for each in tensors(result))
            if isinstance(result, float):
                self._learned_numbers.add(result)
        return result

    def _followed(self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Make a call and return its result, noting it as a product, a row op or any other op."""
        name = func.__name__.partition(".")[0].removesuffix("_")
        operands = tensors([args, kwargs])
        weights = [each for each in operands if each in self._steps]
        if any(each.layout != torch.strided for each in operands):
            return self._other(name, func, args, kwargs, [], weights)
        if (result := decomposed(name, args, kwargs, self._call)) is not None:
            return result
        data = [each for each in operands if each not in self._steps and each.is_floating_point()]
        if len(weights) == 1 == len(data) and name in ("mm", "bmm", "convolution") and args[0].dim() > 1:
            if name != "convolution" or weights[0] is args[1]:
                return self._product(name, func, args, data[0], self._steps[weights[0]])
        if data and data[0].numel() > 1 and (op := self._row_op(name, args, kwargs, weights)):
            return self._applied(op, func, args, data[0], weights[0])
        return self._other(name, func, args, kwargs, [each for each in operands if each not in self._steps], weights)

    def _product(self, name: str, func: Any, args: Sequence[Any], data: torch.Tensor, weight: Step) -> Any:
        """Make a call that multiplies data by a weight, and note a layer for each matrix that is used first here."""
        self._labels.arrive(data)
        result = func(*args)
        flow = self._flow_of(data)
        product = marks.of_convolution(args, weight) if name == "convolution" else marks.of_product(args, data, weight)
        if not result.numel():
            return result
        parts = [part for part in product.parts if part.weight not in self._used]
        if not parts:
            self._label_repeated(product, result)
            return result
        follows = Link(flow.layers[0], flow.gain) if flow.is_of_one_layer else None
        added = tuple(self._add(replace(part, source=flow.source, follows=follows)) for part in parts)
        if len(parts) == len(product.parts):
            first = self._labels.start(result, product.row_shape)
            self._first_rows |= {index: first + place * parts[0].rows for place, index in enumerate(added)}
            self._flows[result.untyped_storage()] = _Flow(next(self._sources), added, result.numel())
        return result

    def _label_repeated(self, product: marks.Product, result: torch.Tensor) -> None:
        """Give a layer's rows to its result again if it read the same values, since each call may be cut otherwise."""
        own = product.parts[0]
        for index, first in self._first_rows.items():
            if self._layers[index].column_means == own.column_means and self._layers[index].weight == own.weight:
                self._labels.repeat(result, first, product.row_shape)
                return

    def _row_op(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any], weights: list[Any]) -> RowOp | None:
        """Return the op that a call is, if it scales, shifts or normalises data by weights."""
        vectors = [self._steps[each] for each in weights]
        if name == "native_batch_norm" and len(weights) == 2 and not args[5]:
            return RowOp(RowOpKind.NORMALISE, tuple(vectors), args[7])
        if name not in _ROW_OPS or len(weights) != 1 or kwargs or (name in ("sub", "div") and weights[0] is args[0]):
            return None
        vector = steps.flat(vectors[0].operands[0] if isinstance(vectors[0], steps.Broadcast) else vectors[0])
        inverses = {"sub": steps.multiply(vector, steps.fill(-1)), "div": steps.power(vector, -1)}
        return RowOp(_ROW_OPS[name], (inverses.get(name, vector),))

    def _applied(self, op: RowOp, func: Any, args: Sequence[Any], data: torch.Tensor, weight: torch.Tensor) -> Any:
        """Make a call that is a row op. It belongs to the layers that gave the data, or else is a layer of its own."""
        flow, vector = self._flow_of(data), op.vectors[0]
        owners = [self._layers[index] for index in flow.layers]
        comes_straight_after = (
            bool(owners) and not flow.is_sum and flow.gain == 1 and flow.ops_done == len(owners[0].row_ops)
        )
        layers: tuple[int, ...] = ()
        if vector in self._used:
            pass
        elif comes_straight_after and steps.size(vector) in (1, rows_in(owners)):
            layers = flow.layers
            for place, layer in enumerate(owners):
                rows = range(place * layer.rows, (place + 1) * layer.rows) if steps.size(vector) > 1 else (0,)
                layer.row_ops.append(replace(op, vectors=tuple(steps.take(each, 0, rows) for each in op.vectors)))
        elif op.kind is RowOpKind.SHIFT:
            self._add_tables([vector])
        else:
            read = marks.of_scale(data, weight, by_channel=op.kind is RowOpKind.NORMALISE)
            layers = (self._add(replace(read, weight=vector, source=flow.source, row_ops=[op])),)
        self._used.update(op.vectors)
        result = func(*args)
        first = tensors(result)[0]
        self._labels.combine([data], first)
        ops_done = len(self._layers[layers[0]].row_ops) if layers else 0
        self._flows[first.untyped_storage()] = _Flow(next(self._sources), layers, first.numel(), ops_done)
        return result

    def _other(
        self, name: str, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any], data: list[Any], weights: list[Any]
    ) -> Any:
        """Make any other call. On weights alone it is a step; a weight that meets data here is a table."""
        result = func(*args, **kwargs)
        if not (results := tensors(result)) or name.endswith("_like") or name.startswith("new_"):
            return result
        if weights and (found := described(name, func, args, kwargs, results, self._step_of)):
            self._steps.update(zip(results, found, strict=False))
            return result
        lowest_id = _lowest_id(data) if name in ("embedding", "index") else None
        self._add_tables([self._steps[each] for each in weights], lowest_id)
        first = results[0]
        if first.layout != torch.strided or (self._is_view(func, first, data) and not weights):
            return result
        self._steps.pop(first, None)
        flow = self._flow_after(name, args, kwargs, data)
        self._follow_rows(name, func, args, kwargs, data, first)
        self._flows[first.untyped_storage()] = flow if flow and flow.size in (0, first.numel()) else self._new_flow()
        return result

    def _follow_rows(
        self, name: str, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any], data: list[Any], result: Any
    ) -> None:
        """Carry the labels of rows over to a call's result, or note that the rows arrive at this call."""
        labels = self._labels
        if "scaled_dot_product" in name:
            self._note_factor(kwargs.get("scale") or args[0].size(-1) ** -0.5)
            for operand, role in zip(args, (Role.QUERY, Role.KEY, Role.VALUE), strict=False):
                labels.arrive(operand, role)
        elif name in ("mm", "bmm"):
            roles = (Role.QUERY, Role.KEY) if all(map(labels.is_labelled, args)) else (Role.VALUE, Role.VALUE)
            for operand, role in zip(args, roles, strict=True):
                labels.arrive(operand, role)
        elif torch.Tag.pointwise in func.tags or name in _KEEPING_PLACES:
            if name == "add" and len(data) == 2:
                labels.note_sum(*data)
            labels.combine(data, result, is_use=name not in _COPYING)
        elif name in _MOVING and any(map(labels.is_labelled, data)):
            labels.move(func, args, kwargs, result)
        else:
            for operand in data:
                labels.arrive(operand, is_final=False)
            labels.clear(result)

    def _flow_after(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any], data: list[Any]) -> _Flow | None:
        """Return what is known of a result that is a copy, a multiple or a sum of layers' results, or else None."""
        large = [each for each in data if each.numel() > 1]
        flows = [self._flow_of(each) for each in large]
        if name in _COPYING and flows:
            return flows[0]
        numbers = [number for each in args[:2] if isinstance(number := self._step_of(each), steps.Fill)]
        if name in ("mul", "div") and len(flows) == 1 == len(numbers) and (name == "mul" or large[0] is args[0]):
            factor = numbers[0].value if name == "mul" or not numbers[0].value else 1 / numbers[0].value
            self._note_factor(factor)
            return flows[0]._replace(source=next(self._sources), gain=flows[0].gain * factor)
        if name == "add" and len(flows) == 2:
            return self._flow_of_sum([flows[0], flows[1]._replace(gain=flows[1].gain * kwargs.get("alpha", 1))])
        return None

    def _flow_of_sum(self, terms: Sequence[_Flow]) -> _Flow | None:
        """Link the layers of a sum to the first of them, and return its flow, or None if a term is anything else."""
        self._gains |= {term.layers[0]: term.gain for term in terms if term.is_of_one_layer}
        if any(len(term.layers) != 1 or (term.is_sum and term.gain != 1) for term in terms):
            return None
        leaders = {term.layers[0] for term in terms}
        first = min(leaders)
        for term in terms:
            if not term.is_sum:
                self._layers[term.layers[0]].adds_to = Link(first, term.gain)
        for layer in self._layers[first:]:
            if layer.adds_to and layer.adds_to.layer in leaders:
                layer.adds_to = Link(first, layer.adds_to.gain)
        return _Flow(next(self._sources), (first,), terms[0].size, is_sum=True)

    def _add(self, layer: Layer) -> int:
        """Note a layer, and return its index."""
        self._layers.append(layer)
        self._used.add(layer.weight)
        if layer.weight == self._until:
            raise _ReachedError
        return len(self._layers) - 1

    def _add_tables(self, used: Sequence[Step], lowest_id: int | None = None) -> None:
        for key in (key for step in used for key in steps.keys_in(step)):
            if not any(layer.kind is LayerKind.TABLE and layer.weight == key for layer in self._layers):
                self._layers.append(Layer(LayerKind.TABLE, key, lowest_id=lowest_id if len(key.shape) == 2 else None))

    def _note_factor(self, factor: float) -> None:
        if self._layers and abs(factor) not in (0, 1) and math.isfinite(factor):
            self._layers[-1].factors.append(factor)

    def _step_of(self, value: Any) -> Step | None:
        """Return the step that made a weight, or a number as a step."""
        if isinstance(value, torch.Tensor) and value in self._steps:
            found: Step = self._steps[value]
            return found
        if isinstance(value, torch.Tensor):
            is_constant = value.numel() == 1 and not value.is_complex() and value not in self._learned
        else:
            is_constant = isinstance(value, int | float) and value not in self._learned_numbers
        return steps.fill(float(value)) if is_constant else None

    def _flow_of(self, tensor: torch.Tensor) -> _Flow:
        flow = self._flows.setdefault(tensor.untyped_storage(), self._new_flow())
        return flow if flow.size in (0, tensor.numel()) else self._new_flow()

    def _new_flow(self) -> _Flow:
        return _Flow(next(self._sources))

    @staticmethod
    def _is_view(func: Any, result: torch.Tensor, data: list[torch.Tensor]) -> bool:
        is_alias = bool(data) and result.untyped_storage() is data[0].untyped_storage()
        return is_alias and (not func._schema.is_mutable or torch.Tag.inplace_view in func.tags)


def _lowest_id(operands: Sequence[torch.Tensor]) -> int | None:
    """Return the least value of the first operand that holds whole numbers, or None if none does."""
    ids = [each for each in operands if each.numel() and not each.is_floating_point()]
    return int(ids[0].min()) if ids else None
