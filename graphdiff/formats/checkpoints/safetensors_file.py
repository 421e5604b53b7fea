"""Read a .safetensors file with its makers' library, and write one a tensor at a time, which that cannot do."""

import contextlib
import math
import os
from collections.abc import Callable, Iterator, Mapping
from typing import BinaryIO, NamedTuple

import msgspec

from graphdiff import limits
from graphdiff.errors import GraphdiffError, MissingPackageError
from graphdiff.files import read_head

LENGTH_BYTES = 8  # of the number that a file starts with


class Dtype(NamedTuple):
    name: str  # as torch, numpy and ml_dtypes spell it
    size: int


DTYPES = {
    "BOOL": Dtype("bool", 1),
    "C64": Dtype("complex64", 8),
    "BF16": Dtype("bfloat16", 2),
    "F8_E4M3": Dtype("float8_e4m3fn", 1),
    "F8_E4M3FNUZ": Dtype("float8_e4m3fnuz", 1),
    "F8_E5M2": Dtype("float8_e5m2", 1),
    "F8_E5M2FNUZ": Dtype("float8_e5m2fnuz", 1),
    "F8_E8M0": Dtype("float8_e8m0fnu", 1),
    **{f"F{bits}": Dtype(f"float{bits}", bits // 8) for bits in (16, 32, 64)},
    **{f"I{bits}": Dtype(f"int{bits}", bits // 8) for bits in (8, 16, 32, 64)},
    **{f"U{bits}": Dtype(f"uint{bits}", bits // 8) for bits in (8, 16, 32, 64)},
}


class StoredForm(NamedTuple):
    shape: tuple[int, ...]
    dtype: str  # a key of DTYPES

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * DTYPES[self.dtype].size


def read_header(path: str) -> tuple[dict[str, StoredForm], dict[str, str]]:
    """Return a file's tensors in the order of their bytes, and its metadata."""
    _check_header_size(path)
    with _reading(path):
        from safetensors import safe_open

        # Unlike a memory map, pread leaves nothing of the file in resident memory.
        with safe_open(path, "numpy", backend="pread") as file:
            metadata: dict[str, str] = file.metadata() or {}
            slices = {key: file.get_slice(key) for key in file.offset_keys()}
            forms = {key: StoredForm(tuple(part.get_shape()), part.get_dtype()) for key, part in slices.items()}
    for key, form in forms.items():
        if form.dtype not in DTYPES:
            raise GraphdiffError(f"holds {key!r} as {form.dtype}, which graphdiff cannot read", path)
    return forms, metadata


@contextlib.contextmanager
def _reading(path: str) -> Iterator[None]:
    advice = "needs the extra model-graphdiff[safetensors]; run `pip install 'safetensors>=0.8' numpy`"
    try:
        import safetensors
    except ImportError:
        raise MissingPackageError(advice, path) from None
    if tuple(map(int, safetensors.__version__.split(".")[:2])) < (0, 8):
        raise MissingPackageError(advice, path)
    try:
        yield
    except ImportError:  # of numpy, which the extra brings too
        raise MissingPackageError(advice, path) from None
    except safetensors.SafetensorError as error:
        reason = " ".join(str(error).split())[:200]
        raise GraphdiffError(f"is a truncated or damaged .safetensors file ({reason})", path) from None
    except OSError as error:
        raise GraphdiffError(f"cannot be read: {error}", path) from None


def _check_header_size(path: str) -> None:
    size = int.from_bytes(read_head(path, LENGTH_BYTES), "little")
    if limits.MAX_HEADER_BYTES < size < os.path.getsize(path):  # the library tells of one that reaches past the end
        raise GraphdiffError(f"has a header larger than the limit of {limits.MAX_HEADER_BYTES >> 20} MiB", path)


def write_safetensors(
    file: BinaryIO, forms: Mapping[str, StoredForm], metadata: Mapping[str, str], bytes_of: Callable[[str], bytearray]
) -> None:
    """Write a file, asking for each tensor's bytes once, in the order of `forms`."""
    header: dict[str, object] = {"__metadata__": dict(sorted(metadata.items()))} if metadata else {}
    starts, end = {}, 0
    # With the widest elements first, every tensor is aligned, although the format allows no gaps.
    for key, form in sorted(forms.items(), key=lambda item: -DTYPES[item[1].dtype].size):
        starts[key], end = end, end + form.nbytes
        header[key] = {"dtype": form.dtype, "shape": form.shape, "data_offsets": (starts[key], end)}
    text = msgspec.json.encode(header)
    text += b" " * (-len(text) % 8)
    data_start = file.write(len(text).to_bytes(8, "little") + text)
    for key in forms:
        file.seek(data_start + starts[key])
        file.write(bytes_of(key))
