"""Write every torch call of a forward pass onto a tape."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from graphdiff.graph.model import PARAMETER
from graphdiff.graph.names import is_within
from graphdiff.graph.ops import RELU, SIZED_BY_VALUES
from graphdiff.graph.probe import digest
from graphdiff.record.torch import quantised
from graphdiff.record.torch.frames import is_checking_arguments
from graphdiff.record.torch.inventory import StateEntry
from graphdiff.record.torch.preserve import WriteGuard, without_autocast
from graphdiff.record.torch.tracing import calls
from graphdiff.record.torch.tracing.mask_tracker import MaskTracker
from graphdiff.record.torch.tracing.meta_values import MetaValues
from graphdiff.record.torch.tracing.tape import Tape
from graphdiff.record.torch.values import AUTOCAST_DEVICES, dtype_of, mapped, one_or_many, tensors, unwrapped

_TO_PYTHON = frozenset(("item", "tolist", "numpy", "array", "bool", "int", "float", "index", "equal", "is_nonzero"))
_NO_OPS = frozenset(("requires_grad", "share_memory", "base"))


class CallRecorder(TorchFunctionMode):
    def __init__(
        self, tape: Tape, guard: WriteGuard, is_training: bool, meta_values: MetaValues | None, autocasts: bool
    ) -> None:
        super().__init__()
        self.tape, self.guard, self.is_training, self.meta_values = tape, guard, is_training, meta_values
        self.autocasts, self.is_paused = autocasts, False
        self.packed: list[StateEntry] = []
        self.masks = MaskTracker(tape.nodes, self._values)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        was_paused, self.is_paused = self.is_paused, True
        try:
            yield
        finally:
            self.is_paused = was_paused

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs, name = kwargs or {}, calls.name_of(func)
        written = calls.written(func, args, kwargs)
        for tensor in written + (tensors(args[1:2]) if kwargs.get("max_norm") is not None else []):
            self.guard.before_write(tensor)
        self.tape.takes_derivatives |= name.spelling in ("grad", "backward") and inspect.isfunction(func)
        result = self._run(lambda: self._call(func, args, kwargs, written))
        self.tape.sized_calls += name.op in SIZED_BY_VALUES or (name.op == "where" and len(args) + len(kwargs) == 1)
        if self.is_paused or name.spelling in _NO_OPS:
            return result
        if name.spelling == "set" and calls.is_data_setter(func):
            self.tape.add_op("assign", self.tape.nodes_of(args), {"at": "data"}, args[0])
        if name.spelling == "data_ptr":
            self.tape.pointers.append(args[0])
        made: Any = args[0] if name.op == "assign" else written if written and not tensors(result) else result
        made = made[0] if made is written and len(written) == 1 else made
        if not (results := tensors(made)):
            if name.spelling in _TO_PYTHON and not is_checking_arguments():
                self.tape.note_value_read(name.spelling, self.tape.nodes_of(tensors(args)))
            return result
        plain = quantised.float_call(func, name.spelling, args, kwargs, self._packed_tensors)
        func, given, named, has_relu = plain or quantised.FloatCall(func, args, kwargs)
        call = calls.describe(func, given, named, made, self.is_training)
        if call.op == "cast" and call.operands[0].dtype == made.dtype:  # only the device or the memory layout
            if made is not call.operands[0]:
                self.tape.bind(made, self.tape.node_of(call.operands[0]))
            return result
        inputs = self.tape.nodes_of(call.operands) + self._packed_weights(given)
        if is_sized_by_values := _is_sized_by_values(call):
            self.tape.note_value_read("nonzero", inputs[call.op == "slice" :])
        if not written and any(map(self.tape.knows, results)):  # dropout in eval mode gives back its very input
            made = result = mapped(result, self.own_copy)
        node = self.tape.add_op(call.op, inputs, call.settings, one_or_many(made))
        if has_relu:
            self.tape.add_op(RELU, [node], None, made)
        if call.qualifier:
            self.tape.nodes[node].add_details(call=call.qualifier)
        if not inputs and isinstance(made, torch.Tensor):
            self.tape.nodes[node].add_details(dtype=dtype_of(made))
        if isinstance(func, torch._ops.HigherOrderOperator):
            self.tape.unseen[f"the functions that {call.op} calls in {self.tape.modules[-1] or 'the model'}"] = None
        if is_sized_by_values:
            self.tape.sized_by_values[node] = inputs[call.op == "slice" :]
        self.tape.defaults.update((f"{call.op} {key}", text) for key, text in call.defaults)
        if window := self.masks.window(func, args, kwargs, call, node):
            self.tape.nodes[node].add_details(window=window)
        if lists := calls.long_lists([args, list(kwargs.values())]):
            self.tape.nodes[node].add_details(lists=digest(lists))
        for tensor in written:
            self.tape.note_write(tensor, node)
        return result

    def _call(self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any], written: list[torch.Tensor]) -> Any:
        if not self.meta_values:
            return func(*args, **kwargs)
        with self.paused():  # it uses a custom function, which is none of the model's
            return self.meta_values.call(func, args, kwargs, written)

    def _packed_tensors(self) -> list[torch.Tensor]:
        own = (state.tensor for state in self.packed if is_within(state.names[0], self.tape.modules[-1]))
        return [tensor for tensor in own if tensor is not None]

    def _packed_weights(self, args: Sequence[Any]) -> list[int]:
        """Return the nodes of the running module's weights, if a call gets them packed, as quantised ones are."""
        if not any(isinstance(argument, torch.ScriptObject) for argument in args):
            return []
        own = (index for key, index in self.tape.state_nodes.items() if isinstance(key, str))
        stored = ((index, self.tape.nodes[index]) for index in own)
        return [i for i, node in stored if node.role == PARAMETER and is_within(node.name or "", self.tape.modules[-1])]

    def _values(self, tensor: torch.Tensor) -> torch.Tensor | None:
        if unwrapped(tensor) is not tensor:
            return None
        return self.meta_values.values_of(tensor) if self.meta_values else None if tensor.is_meta else tensor

    def _run(self, call: Callable[[], Any]) -> Any:
        """Make a call without autocast, whose casts vary by device, unless it fails without."""
        if not self.autocasts and any(map(torch.is_autocast_enabled, AUTOCAST_DEVICES)):
            self.tape.met_autocast = True
            with contextlib.suppress(RuntimeError), without_autocast():
                return call()
        return call()

    def own_copy(self, tensor: torch.Tensor) -> torch.Tensor:
        """Return another object for the same values, so that the first can go on standing for its own node."""
        if not self.tape.knows(tensor):
            return tensor
        if tensor.layout != torch.strided or tensor.is_nested:
            return tensor.clone()
        copy: torch.Tensor = self._call(torch.Tensor.view_as, (tensor, tensor), {}, [])
        return copy


def _is_sized_by_values(call: calls.OpCall) -> bool:
    """Return True if the values of the operands decide the size of the result."""
    if call.op == "slice":
        return any(tensor.dtype == torch.bool for tensor in call.operands[1:])
    return call.op in SIZED_BY_VALUES or (call.op == "where" and len(call.operands) + len(call.settings) == 1)
