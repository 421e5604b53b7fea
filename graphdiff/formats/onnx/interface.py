"""A model's inputs and outputs. An open size gets a sample value, so that shapes can be followed."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from graphdiff.formats.onnx.tensors import dtype_name
from graphdiff.graph.model import Shape
from graphdiff.graph.ops import OPEN_SIZES

DeclaredShape = tuple[int | str, ...]  # an open size is its name, or "" if it has none

# No model is likely to have these built in, so a size that is wrongly fixed shows.
_BATCH, LENGTH, _SIDE, _WIDTH = 3, 13, 96, 128
_MADE_UP = re.compile(r"unk__\d+|.*_dim_\d+|")


def declared_shape(given: Any) -> DeclaredShape | None:
    """Return the sizes that an input or output declares, or None if even its rank is open."""
    if not given.type.tensor_type.HasField("shape"):
        return None
    dims = given.type.tensor_type.shape.dim
    return tuple(dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param for dim in dims)


def sample_shapes(inputs: Sequence[Any], wanted: Mapping[str, Shape]) -> dict[str, Shape | None]:
    """Return each input's shape by its name. An open size is taken from `wanted`, or else gets a sample value."""
    declared, sizes = {given.name: declared_shape(given) for given in inputs}, dict[str, int]()
    for name, shape in declared.items():
        if shape and len(shape) == len(wanted.get(name, ())):
            pairs = enumerate(zip(shape, wanted[name], strict=True))
            sizes |= {size or f"{name} {axis}": value for axis, (size, value) in pairs if isinstance(size, str)}
    return {name: None if shape is None else _sample_shape(name, shape, sizes) for name, shape in declared.items()}


def _sample_shape(name: str, declared: DeclaredShape, sizes: dict[str, int]) -> Shape:
    """Return one input's shape, and record in `sizes` the samples that it chose."""
    is_image = len(declared) > 3 and isinstance(declared[-1], str)
    samples = [_BATCH if not axis else _SIDE if is_image else LENGTH for axis in range(len(declared))]
    if is_image and isinstance(declared[-2], str):  # with equal sides, swapping the two would not show
        samples[-1] = _WIDTH
    return tuple(
        sizes.setdefault(size or f"{name} {axis}", sample) if isinstance(size, str) else size
        for axis, (size, sample) in enumerate(zip(declared, samples, strict=True))
    )


def symbols(given: Any) -> dict[int, str]:
    """Return the name of each open size, by its axis."""
    return {axis: size or "?" for axis, size in enumerate(declared_shape(given) or ()) if isinstance(size, str)}


def open_sizes(given: Any, of_inputs: Collection[str] | None = None) -> dict[str, str]:
    """Return the setting that lists the open sizes. For an output, names that the exporter made up are left out."""
    named = symbols(given).items()
    kept = [(a, n) for a, n in named if of_inputs is None or (of_inputs and not _MADE_UP.fullmatch(n.strip("?")))]
    return {OPEN_SIZES: ", ".join(f"{name} (axis {axis})" for axis, name in kept)} if kept else {}


def type_text(proto: Any) -> str:
    form = proto.WhichOneof("value") or "unknown"
    if form in ("tensor_type", "sparse_tensor_type"):
        return dtype_name(getattr(proto, form).elem_type)
    inner = getattr(getattr(proto, form, None), "value_type" if form == "map_type" else "elem_type", None)
    return form.removesuffix("_type") + (f" of {type_text(inner)}" if inner else "")
