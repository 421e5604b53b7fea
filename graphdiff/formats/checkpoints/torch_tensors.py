"""The values of PyTorch tensors: those of a live model, and those in a file from `torch.save`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from graphdiff.errors import GraphdiffError
from graphdiff.formats.checkpoints import pickled
from graphdiff.formats.checkpoints.entries import Entry, numpy_dtype
from graphdiff.formats.checkpoints.prefixes import USUAL_NAMES
from graphdiff.formats.model_file import ModelFile
from graphdiff.graph.model import Node
from graphdiff.graph.tensor_values import PIECE, TensorValues, pieces_of

_PIECES_RESIDENT = 64  # of a mapped file, before its pages are released


class LiveWeights:
    missing: Sequence[str] = ()

    def __init__(self, state_dict: Mapping[str, Any], source: str) -> None:
        self._state_dict, self._source = state_dict, source

    def values_of(self, node: Node) -> TensorValues | None:
        tensor = self._state_dict.get(node.name or "")
        if not pickled.is_dense(tensor) or tuple(tensor.shape) != node.shape:
            return None
        return TensorValues(_dtype_name(tensor), tensor.numel(), lambda: _pieces(tensor, self._source))


def pickled_entries(file: ModelFile) -> tuple[dict[str, Entry], list[str]]:
    """Return the tensors of a file's model, and the names of the other entries that hold tensors."""
    with file.named_in_errors():
        content = pickled.PickleFile(file.path)
        found = content.state_dicts()
    if usual := [route for route in found if route and route[-1] in USUAL_NAMES]:
        prefixes = {max(usual, key=lambda route: (-len(route), len(found[route]))): ""}
    else:  # such as a generator and its discriminator. An optimiser keeps its state under numbers.
        routes = [route for route in found if all(isinstance(step, str) for step in route)] or list(found)
        prefixes = {route: "".join(f"{step}." for step in route) if routes[1:] else "" for route in routes}
    entries = {}
    for route, prefix in prefixes.items():
        for key, tensor in found[route].items():
            if not pickled.is_dense(tensor):
                cause = f"holds {key!r} as a sparse, quantised or meta tensor, not as plain values"
                raise GraphdiffError(cause, file.source)
            values = TensorValues(_dtype_name(tensor), tensor.numel(), _mapped_pieces(tensor, content, file))
            entries[prefix + key] = Entry(tuple(tensor.shape), values)
    others = (str(route[0]) if route else key for route in found if route not in prefixes for key in found[route])
    return entries, list(dict.fromkeys(others))


def _mapped_pieces(tensor: torch.Tensor, content: pickled.PickleFile, file: ModelFile) -> Callable[[], Iterator[Any]]:
    def pieces() -> Iterator[Any]:
        with file.opened():  # raises if the file behind the map is another by now
            for number, piece in enumerate(_pieces(tensor, file.source), 1):
                yield piece
                if number % _PIECES_RESIDENT == 0 or number * PIECE >= tensor.numel():
                    content.release_pages()

    return pieces


def _pieces(tensor: torch.Tensor, source: str) -> Iterator[Any]:
    dtype = numpy_dtype(_dtype_name(tensor), source)
    for piece in pieces_of(tensor.detach().resolve_conj().resolve_neg()):
        # By way of bytes, since torch hands numpy no bfloat16 or float8. The copy also has a stride of one.
        yield torch.empty(len(piece), dtype=piece.dtype).copy_(piece).view(torch.uint8).numpy().view(dtype)


def _dtype_name(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")
