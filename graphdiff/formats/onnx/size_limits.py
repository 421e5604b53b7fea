"""Find the limits on open sizes that the sample sizes do not reach.

At a length of 13, `x[:, :512]` and a window of 1,024 positions do nothing, so working them out would lose them.
Each such limit becomes a setting of the first node that it could affect.
"""

import contextlib
import math
from collections.abc import Collection, Hashable, Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import onnx

from graphdiff.formats.onnx.call import OnnxCall, Value
from graphdiff.formats.onnx.interface import LENGTH, declared_shape
from graphdiff.formats.onnx.summaries import digest, is_uniform, sketch_of, text
from graphdiff.formats.onnx.tensors import Tensor
from graphdiff.graph import ops
from graphdiff.graph.masks import MASKED_BELOW
from graphdiff.graph.model import Node

_SMALLEST, _UNLIMITED = 3, 10**9  # exporters clamp and test sizes against 0 to 2, and write 1e9 or more for "no end"
_PICKS = ("Gather", "Slice", "Split")
_READING_SIZES = ("Shape", "Size", "Slice", "Gather")
_REGROUPS = ("Concat", "Squeeze", "Unsqueeze", "Reshape", "Cast", "Identity")
_ORDERINGS = ("Less", "LessOrEqual", "Greater", "GreaterOrEqual")
_CLAMPS = ("Min", "Max", "Clip")


class Dependence(NamedTuple):
    """How a value that was worked out follows from the open sizes."""

    sizes: frozenset[int] | None = None  # in a shape, the entries that are open; None if every entry may be
    offsets: frozenset[str] = frozenset()  # the numbers that went into it, as in `position - 1024`
    limits: frozenset[str] = frozenset()


class SizeLimits:
    def __init__(self, model: Any) -> None:
        self._dependences: dict[str, Dependence] = {}
        self._open_axes: dict[str, tuple[bool, ...]] = {}
        with contextlib.suppress(Exception):  # it raises many types; every axis then counts as open
            model = onnx.shape_inference.infer_shapes(model, data_prop=True)
        graph = model.graph
        self._infos = {info.name: info for info in (*graph.input, *graph.value_info, *graph.output)}

    def depends_on_size(self, name: str) -> bool:
        return name in self._dependences

    def limits_of(self, name: str) -> frozenset[str]:
        return self._dependences.get(name, Dependence()).limits

    def state_of(self, node: Any) -> Hashable:
        """Return all that `follow` reads for this node, apart from its call."""
        open_axes = self._open_axes_of(node.input[0]) if node.op_type in _READING_SIZES else None
        return open_axes, *map(self._dependences.get, node.input)

    def dependence_of(self, name: str) -> Dependence | None:
        return self._dependences.get(name)

    def set_dependence(self, name: str, dependence: Dependence | None) -> None:
        if dependence:
            self._dependences[name] = dependence
        else:
            self._dependences.pop(name, None)

    def follow(self, node: Any, call: OnnxCall, results: Sequence[Value | None]) -> frozenset[str]:
        """Record which of a node's results depend on an open size, and return the limits that act on them."""
        sources = [self._dependences[name] for name in node.input if name in self._dependences]
        if not sources and call.op not in _READING_SIZES:
            for name in node.output:
                self._dependences.pop(name, None)
            return frozenset()
        limits = frozenset(self._unreached(node, call, results[0])).union(*(source.limits for source in sources))
        for name, result in zip(node.output, results, strict=False):
            self._dependences.pop(name, None)  # two subgraphs may use one name
            if isinstance(result, Tensor) and (found := self._dependence(node, call, result, sources, limits)):
                self._dependences[name] = found
        return limits

    def _dependence(
        self, node: Any, call: OnnxCall, result: Tensor, sources: list[Dependence], limits: frozenset[str]
    ) -> Dependence | None:
        if call.op in ("Shape", "Size"):
            shape = call.first.shape or ()
            is_stored = isinstance(call.first, Tensor) and not sources
            sizes = {size for axis, size in enumerate(shape) if self._is_open(node.input[0], axis) and not is_stored}
            return Dependence(frozenset(sizes) if call.op == "Shape" else None, limits=limits) if sizes else None
        if not sources:
            return None
        offsets = frozenset[str]().union(*(source.offsets for source in sources))
        if call.op in ("Add", "Sub") or (call.op == "Div" and result.is_float):
            offsets |= _limit_texts(self._plain_numbers(node, call))
        is_shape = all(source.sizes is not None for source in sources) and result.values is not None
        is_pick = call.op in _PICKS and not any(map(self.depends_on_size, node.input[1:]))
        if is_shape and (is_pick or call.op in _REGROUPS):
            kept = {size for source in sources for size in source.sizes or ()} & set(result.values.ravel().tolist())
            return Dependence(frozenset(kept), offsets, limits) if kept else None
        return Dependence(None, offsets, limits)

    def _unreached(self, node: Any, call: OnnxCall, result: Value | None) -> Iterator[str]:
        """Yield the numbers and tables in this call that would act only at other sizes."""
        if call.op in ("Slice", "Gather") and call.first.shape:
            yield from _limit_texts(self._unreached_bounds(node, call))
        known = {
            name: value.values
            for name, value in zip(node.input, call.operands, strict=False)
            if isinstance(value, Tensor) and value.values is not None
        }
        varying = [name for name in known if self.depends_on_size(name)]
        if not varying or not isinstance(result, Tensor) or result.values is None or not result.values.size:
            return
        numbers, first, values = self._plain_numbers(node, call), node.input[0], result.values
        offsets = {offset for name in varying for offset in self._dependences[name].offsets}
        if call.op in _PICKS:
            if first not in varying and first in known and known[first].size > values.size:
                yield _table_text(known[first])
        elif call.op == "Where":
            if self.limits_of(first) and is_uniform(known[first]):
                unused = node.input[2 if known[first].all() else 1]
                if unused not in varying and not _is_mask_value(known[unused]):
                    yield f"else {_table_text(known[unused])}"
        elif call.op in _ORDERINGS:
            if is_uniform(values):
                is_inclusive = call.op.endswith("Equal") == bool(values.all())
                yield from (
                    limit + " inclusive" if is_inclusive else limit for limit in _limit_texts(numbers) | offsets
                )
        elif _has_no_effect(call, numbers, known[varying[0]], values):
            yield from _limit_texts(numbers)
        elif (call.op in _CLAMPS and np.isin(values, numbers).all()) or (call.op == "Floor" and not values.any()):
            yield from offsets

    def _unreached_bounds(self, node: Any, call: OnnxCall) -> list[float]:
        """Return the fixed bounds and indices on an open axis that the sample cannot tell from others."""
        if call.op == "Gather":
            is_one_index = isinstance(index := call.setting("indices"), int)
            cuts = [(1, call.attributes["axis"], index)] if is_one_index else []
        else:
            bounds = [(1, call.setting("starts") or []), (2, call.setting("ends") or [])]
            cuts = [
                (place, *cut)
                for place, own in bounds
                for cut in zip(call.setting("axes") or count(), own, strict=False)
            ]
        shape, found = call.first.shape or (), []
        for place, axis, bound in cuts:
            # At the sample length, 8 and -5 are one position.
            is_unreached = abs(bound) > shape[axis] or (shape[axis] == LENGTH and (bound > 0 or bound == -LENGTH))
            is_fixed = not any(map(self.depends_on_size, node.input[place : place + 1]))
            if is_unreached and is_fixed and self._is_open(node.input[0], axis):
                found.append(bound)
        return found

    def _plain_numbers(self, node: Any, call: OnnxCall) -> list[float]:
        operands = zip(node.input, call.operands, strict=False)
        tensors = (value for name, value in operands if isinstance(value, Tensor) and not self.depends_on_size(name))
        return [tensor.number for tensor in tensors if tensor.number is not None]

    def _open_axes_of(self, name: str) -> tuple[bool, ...]:
        """Return for each axis of a value whether its size is open, or () if its rank is not known."""
        if name not in self._open_axes:
            shape = declared_shape(self._infos[name]) if name in self._infos else None
            self._open_axes[name] = tuple(isinstance(size, str) for size in shape or ())
        return self._open_axes[name]

    def _is_open(self, name: str, axis: int) -> bool:
        axes = self._open_axes_of(name)
        return not -len(axes) <= axis < len(axes) or axes[axis]


def add_limits(node: Node, limits: Collection[str]) -> None:
    if limits:
        known = filter(None, node.file_settings.get(ops.SIZE_LIMITS, "").split(", "))
        node.add_file_settings({ops.SIZE_LIMITS: ", ".join(sorted({*known, *limits}))})


def _has_no_effect(call: OnnxCall, numbers: list[float], varying: Any, result: Any) -> bool:
    """Return True if an op's plain numbers make no difference to its result at the sample sizes."""
    if call.op == "Equal":
        return is_uniform(result)
    if call.op in _CLAMPS:
        return bool(np.array_equal(np.broadcast_to(varying, result.shape), result))
    if call.op == "Trilu":
        return any(abs(number) >= min(result.shape[-2:]) - 1 for number in numbers)
    is_division = call.op in ("Div", "Mod") and result.dtype.kind in "iu"
    return is_division and any(abs(number) > abs(varying).max() for number in numbers)


def _is_mask_value(values: Any) -> bool:
    return bool(((values == 0) | (values < MASKED_BELOW)).all())


def _table_text(values: Any) -> str:
    """Return a text for a table of which the sample sizes read only a part. Five digits hide rounding."""
    if values.size == 1:
        return text(values)
    return f"a table of {values.size} values ({digest(values) or f'{sketch_of(values).size:.5g}'})"


def _limit_texts(numbers: Collection[float]) -> frozenset[str]:
    limits = (number for number in numbers if math.isfinite(number) and _SMALLEST <= abs(number) < _UNLIMITED)
    return frozenset(text(int(number) if number == int(number) else number) for number in limits)
