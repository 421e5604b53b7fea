"""Record what a model returns: each tensor with its dtype, and the form of the whole."""

import sys
from collections.abc import Iterator
from typing import Any

import torch

from graphdiff.errors import GraphdiffError
from graphdiff.graph.model import OUTPUT, Node
from graphdiff.graph.probe import digest
from graphdiff.record.torch import values
from graphdiff.record.torch.tracing.tape import Tape

_LONGEST_FORM = 200


def add_outputs(tape: Tape, result: Any) -> None:
    outputs: list[torch.Tensor] = []
    for path, leaf in _output_leaves(result):
        if isinstance(leaf, torch.Tensor):
            node = Node(OUTPUT, None, values.name_of(path), values.shape_of(leaf), inputs=[tape.node_of(leaf)])
            node.add_details(dtype=values.dtype_of(leaf), returns="" if outputs else _form(result)[:_LONGEST_FORM])
            if not outputs and tape.numpy_code and plain_outputs(result):
                tape.assign_numpy_code(node)
            tape.append(node)
            outputs.append(leaf)
        elif values.is_library_cache(leaf):
            tape.unseen["the cache among the outputs"] = None
    if not outputs:
        raise GraphdiffError(f"the model returned {type(result).__name__}, which holds no tensor")
    tape.note_reach(outputs)


def _output_leaves(result: Any) -> list[tuple[values.Path, Any]]:
    """Return the tensors and caches in a result. What seems a cache is the output itself if there is no other."""
    found = list(values.leaves(result))
    if any(isinstance(leaf, torch.Tensor) for _, leaf in found):
        return found
    return list(values.leaves(result, is_closed=values.is_library_cache))


def _form(value: Any, depth: int = 0) -> str:
    """Return the form in which a caller unpacks a value. A list counts as a tuple, and keys are not shown."""
    if isinstance(value, torch.Tensor):
        return "tensor"
    if isinstance(value, tuple | list) and depth < 4:
        return f"({', '.join(_form(item, depth + 1) for item in value)}{',' * (len(value) == 1)})"
    return "None" if value is None else "value" if isinstance(value, int | float | str) else "{…}"


def named_outputs(result: Any) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield each output tensor with its name, or with "#" and its place if it has none."""
    found = ((path, leaf) for path, leaf in _output_leaves(result) if isinstance(leaf, torch.Tensor))
    return ((values.name_of(path) or f"#{place}", leaf) for place, (path, leaf) in enumerate(found))


def cached_outputs(result: Any) -> list[torch.Tensor]:
    """Return the tensors inside the returned caches whose classes the model's own code defines."""
    caches = [leaf for _, leaf in _output_leaves(result) if values.is_cache(leaf)]
    inside = values.leaves(caches, is_closed=values.is_library_cache)
    return [leaf for _, leaf in inside if isinstance(leaf, torch.Tensor)]


def plain_outputs(result: Any) -> list[torch.Tensor]:
    """Return the numbers, texts and NumPy arrays among the outputs, as tensors."""
    numpy = sys.modules.get("numpy")
    kinds = (int, float, str, numpy.ndarray, numpy.generic) if numpy else (int, float, str)
    found = [leaf for _, leaf in values.leaves(result, kinds) if isinstance(leaf, kinds)]
    numbers = [_number(leaf) for leaf in found if isinstance(leaf, int | float | str)]
    arrays = [leaf for leaf in found if not isinstance(leaf, int | float | str) and leaf.dtype.kind in "biuf"]
    return [
        torch.tensor(part, dtype=torch.float64)
        for part in (numbers, *(array.tolist() for array in arrays))
        if part != []
    ]


def _number(value: int | float | str) -> float:
    """Return a float as it is, and else a number by which any other value differs clearly."""
    return value if isinstance(value, float) else int(digest(repr(value)), 16) / 2**32
