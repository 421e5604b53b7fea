"""What one forward pass did: its nodes, and which node each live tensor stands for."""

import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from graphdiff.graph.model import OP, Node
from graphdiff.graph.probe import digest
from graphdiff.record.torch.frames import Site, calling_site
from graphdiff.record.torch.tracing.numpy_code import running_numpy_code
from graphdiff.record.torch.values import shape_of, storage_of, unwrapped

_FROM_ARRAYS = frozenset(("constant", "tensor", "as_tensor", "asarray", "new_tensor"))


class _Binding(NamedTuple):
    tensor: "weakref.ref[torch.Tensor]"  # weak, since holding every result would hold all their memory
    node: int
    since: int  # the number of nodes when it was bound


class ValueRead(NamedTuple):
    """Python looked at a tensor's values."""

    module: str
    how: str
    nodes: list[int]


class Tape:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.state_nodes: dict[int | str, int] = {}  # by the inventory's keys
        self.modules = [""]  # the modules that are running, the innermost last
        self.steps: list[list[str]] = [[]]  # for each of those, the ops and modules that it has called itself
        self.call_sequences: dict[str, set[tuple[str, ...]]] = {}  # for each module, the steps of each finished call
        self.value_reads: list[ValueRead] = []
        self.numpy_code: dict[str, None] = {}  # digests of the code that went on from each array, until a node has them
        self.constants: dict[int, torch.Tensor] = {}  # by node
        self.sized_by_values: dict[int, list[int]] = {}  # by node, the operands whose values decide its size
        self.opaque_and_sized: set[int] = set()  # opaque nodes with such an op inside
        self.sized_calls = 0  # recorded or not
        self.written: set[int] = set()  # the ids of the parameters and buffers that the run changed
        self.late_buffers: list[Node] = []  # checkpoints hold them only once the model has run
        self.mode_readers: dict[str, None] = {}  # the modules whose own code asked whether they are training
        self.defaults: dict[str, str] = {}  # as in `Glossary`
        self.sites: dict[int, Site] = {}  # by node, the user's code that called it
        self.module_sites: dict[str, Site] = {}  # likewise, for each module's first call
        self.is_running = False  # whether the model's code is on the stack
        self.met_autocast = False
        self.takes_derivatives = False  # whether `forward` itself needs autograd
        self.unwritten: dict[int | None, int] = {}  # by storage, the `empty` nodes that nothing has written into
        self.pointers: list[torch.Tensor] = []  # the tensors whose addresses were taken since the last op
        self.unseen: dict[str, None] = {}
        self.reached: set[int] = set()  # the ids of the parameters that gradients reach
        self.drew_random_numbers = False  # outside torch
        self._bindings: dict[int, _Binding] = {}
        self._writes: dict[int | None, int] = {}  # by storage, the last node that wrote into it
        self._by_grad_fn: dict[Any, int] = {}
        self._transformed: dict[int | None, tuple[torch.Tensor, int]] = {}  # by storage, results under vmap or grad
        self._steps: list[Any] = []

    def enter(self, module: str) -> None:
        self.steps[-1].append(module)
        self.modules.append(module)
        if module not in self.module_sites and (site := calling_site()):
            self.module_sites[module] = site
        self.steps.append([])

    def leave(self) -> None:
        if self.pointers:
            self._note_kernel_launch()
        self.call_sequences.setdefault(self.modules.pop(), set()).add(tuple(self.steps.pop()))

    def append(self, node: Node) -> int:
        if self.is_running and (site := calling_site()):
            self.sites[len(self.nodes)] = site
        self.nodes.append(node)
        return len(self.nodes) - 1

    def add_op(self, op: str, inputs: list[int], settings: Mapping[str, str] | None, result: Any) -> int:
        """Append an op and return its index. An `item` node picks each of several results, so that a swap shows."""
        self.steps[-1].append(f"{op} {settings}" if settings else op)
        module = self.modules[-1] or None
        index = self.append(Node(OP, op, attrs=settings or None, inputs=inputs, module=module))
        if self.numpy_code and op in _FROM_ARRAYS:
            self.assign_numpy_code(self.nodes[index])
        if isinstance(result, torch.Tensor):
            self.nodes[index].shape = shape_of(result)
            self.bind(result, index)
            if op == "empty":
                self.unwritten[storage_of(result)] = index
            return index
        for place, tensor in enumerate(result):
            item = Node(OP, "item", None, shape_of(tensor), {"index": str(place)}, inputs=[index], module=module)
            self.bind(tensor, self.append(item))
        return index

    def bind(self, tensor: torch.Tensor, node: int) -> None:
        """Let a tensor stand for a node."""
        self._bindings[id(tensor)] = _Binding(weakref.ref(tensor), node, len(self.nodes))
        if (plain := unwrapped(tensor)) is not tensor:
            self._transformed[storage_of(plain)] = plain, node
        if tensor.grad_fn is not None:
            self._by_grad_fn[tensor.grad_fn] = node

    def knows(self, tensor: torch.Tensor) -> bool:
        binding = self._bindings.get(id(tensor))
        return binding is not None and binding.tensor() is tensor

    def note_write(self, tensor: torch.Tensor, node: int) -> None:
        if (storage := storage_of(tensor)) is not None:
            self._writes[storage] = node
            self.unwritten.pop(storage, None)

    def was_written(self, tensor: torch.Tensor) -> bool:
        return storage_of(tensor) in self._writes

    def note_value_read(self, how: str, nodes: list[int]) -> None:
        self.value_reads.append(ValueRead(self.modules[-1], how, nodes))
        if how in ("numpy", "array"):
            self.numpy_code[running_numpy_code()] = None

    def assign_numpy_code(self, node: Node) -> None:
        """Note on a node that its values may come from the NumPy code which ran before it."""
        node.add_details(numpy=digest(" ".join(self.numpy_code)))
        self.numpy_code.clear()

    def nodes_of(self, tensors: Iterable[torch.Tensor]) -> list[int]:
        return [self.node_of(tensor) for tensor in tensors]

    def node_of(self, tensor: torch.Tensor) -> int:
        """Return the node that a tensor stands for, adding one if it is new or was changed through a view."""
        if self.pointers:
            self._note_kernel_launch()
        if not self.knows(tensor):
            return self._adopt(tensor)
        _, node, since = self._bindings[id(tensor)]
        if self._writes and (write := self._writes.get(storage_of(tensor), -1)) >= since:
            return self.add_op("update", [node, write], None, tensor)  # it was changed through a view
        return node

    def _note_kernel_launch(self) -> None:
        """Let each empty tensor whose address was taken depend on the others, as a raw kernel's output does."""
        given, self.pointers = {id(each): each for each in self.pointers if self.knows(each)}.values(), []
        nodes = self.nodes_of(given)
        operands = [node for node in nodes if self.nodes[node].op != "empty"]
        for tensor, node in zip(given, nodes, strict=True):
            if node not in operands and operands:
                self.unseen[f"what a kernel does in {self.modules[-1] or 'the model'}"] = None
                self.note_write(tensor, self.add_op("unseen", operands, None, tensor))

    def _adopt(self, tensor: torch.Tensor) -> int:
        """Add a node for a tensor that no recorded call made. If compiled code made it, autograd may know from what."""
        if (plain := unwrapped(tensor)) is not tensor:  # it enters a transform
            return self.add_op("vmap", [self.node_of(plain)], None, tensor)
        if left := self._transformed.get(storage_of(tensor)):
            return self.add_op("vmap", [left[1]], None, tensor)
        if sources := self._known_sources(tensor.grad_fn):
            self.unseen[f"the compiled code whose result {self.modules[-1] or 'the model'} reads"] = None
            return self.add_op("unseen", sources, None, tensor)
        self.constants[index := self.add_op("constant", [], None, tensor)] = tensor
        return index

    def _known_sources(self, grad_fn: Any) -> list[int]:
        """Return the nearest recorded nodes that autograd leads back to."""
        found = []
        for step in autograd_steps([grad_fn], stop=self._by_grad_fn):
            if step in self._by_grad_fn:
                found.append(self._by_grad_fn[step])
            elif (leaf := getattr(step, "variable", None)) is not None and self.knows(leaf):
                found.append(self.node_of(leaf))
        return sorted(set(found))

    def note_reach(self, outputs: Sequence[torch.Tensor]) -> None:
        """Note which parameters gradients would reach, without a backward pass."""
        steps = autograd_steps([tensor.grad_fn for tensor in outputs], stop={})
        self.reached = {id(step.variable) for step in steps if hasattr(step, "variable")} | set(map(id, outputs))
        # Now, since a custom function's step can be asked only while its outputs live.
        self._steps = sorted(steps, key=lambda step: step._sequence_nr())

    def release(self) -> None:
        """Free the autograd graph from its end. Left alone, torch frees it recursively, and a deep one crashes."""
        alive = set(self._steps)
        steps = self._steps + [step for step in self._by_grad_fn if step not in alive]
        alive.clear()
        self._steps = []
        self._by_grad_fn.clear()
        self._transformed.clear()
        self._bindings.clear()
        while steps:
            steps.pop()


def autograd_steps(starts: Iterable[Any], stop: Mapping[Any, Any]) -> list[Any]:
    """Return the autograd nodes behind these, going no further than those in `stop`."""
    steps = list(dict.fromkeys(step for step in starts if step is not None))
    seen = set(steps)
    for step in steps:
        if step not in stop:
            for earlier, _ in step.next_functions:
                if earlier is not None and earlier not in seen:
                    seen.add(earlier)
                    steps.append(earlier)
    return steps
