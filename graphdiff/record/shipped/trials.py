"""Choose the inputs: the user's own or drawn ones, and other sizes where a file leaves a size open."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from graphdiff.errors import GraphdiffError, MissingPackageError
from graphdiff.record.shipped.runner import Array, Arrays, RunError, Trial, adopted

# Each is for the batch, a length, and an image's side. The longer lengths pass chunks of 32 and windows of 512.
_FIRST, _OTHERS = (2, 13, 96), ((1, 67, 160), (3, 7, 64), (1, 531, 0))


class InputForm(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int | str, ...]  # an open size is its name
    choices: int = 0  # the rows of the smallest table that it indexes


def trials_for(example: Sequence[Trial], forms: Sequence[Sequence[InputForm]]) -> list[Trial]:
    """Return the example's trials, or else a drawn one, and then those of other sizes. Each file gives its forms."""
    shared = _shared(forms)
    first = list(example) or [Trial({form.name: _drawn(form, _sizes(form, _FIRST)) for form in shared}, is_drawn=True)]
    others: dict[tuple[object, ...], Trial] = {}
    with contextlib.suppress(RunError):  # the first run says that the inputs do not fit
        given = adopted(first[-1].inputs, [form.name for form in shared]) if shared else {}
        names = {id(value): name for name, value in first[-1].inputs.items()}
        for sizes in _OTHERS if all(given[form.name].ndim == len(form.shape) for form in shared) else ():
            wanted = {names[id(given[form.name])]: (form, _sizes(form, sizes)) for form in shared}
            if all(0 not in shape for _, shape in wanted.values()):
                made = {
                    n: _resized(first[-1].inputs[n], s) if example else _drawn(f, s) for n, (f, s) in wanted.items()
                }
                trial = first[-1]._replace(inputs={**first[-1].inputs, **made})
                others.setdefault(_shapes(trial), trial)
    return [*first, *(trial for shapes, trial in others.items() if shapes != _shapes(first[0]))]


def read_example(path: str) -> Arrays:
    """Return the tensors in a .npz, .safetensors or .pt file."""
    try:
        if path.endswith(".npz"):
            with np.load(path) as file:
                return dict(file)
        if path.endswith(".safetensors"):
            from safetensors.numpy import load_file

            return load_file(path)
        if path.endswith((".pt", ".pth")):
            from graphdiff.record.torch.running.own_weights import read_inputs

            return read_inputs(path)
    except ImportError as error:
        raise MissingPackageError(f"reading it needs {error.name}; run `pip install {error.name}`", path) from None
    except Exception as error:  # each library has its own
        raise GraphdiffError(f"cannot be read as an example: {error}".partition("\n")[0], path) from None
    raise GraphdiffError("an example must be a .npz, .safetensors or .pt file", path)


def _shared(forms: Sequence[Sequence[InputForm]]) -> list[InputForm]:
    """Return the forms that fit every file: a size is open only if it is open in all."""
    shared = list(forms[0]) if forms else []
    for others in forms[1:]:
        by_name = {form.name: form for form in others}
        partners = [by_name[form.name] for form in shared] if by_name.keys() == {f.name for f in shared} else others
        shared = list(map(_narrowed, shared, partners)) if len(partners) == len(shared) else shared
    return shared


def _narrowed(form: InputForm, other: InputForm) -> InputForm:
    pairs = zip(form.shape, other.shape if len(other.shape) == len(form.shape) else form.shape, strict=True)
    shape = tuple(theirs if isinstance(own, str) else own for own, theirs in pairs)
    return form._replace(shape=shape, choices=min(filter(None, (form.choices, other.choices)), default=0))


def _sizes(form: InputForm, sizes: tuple[int, int, int]) -> tuple[int, ...]:
    def open_sizes() -> Iterator[int]:
        yield sizes[0] if len(form.shape) > 1 else sizes[1]
        while True:
            yield sizes[2] if len(form.shape) > 3 and isinstance(form.shape[-1], str) else sizes[1]

    return tuple(own if isinstance(own, int) else other for own, other in zip(form.shape, open_sizes(), strict=False))


def _drawn(form: InputForm, shape: tuple[int, ...]) -> Array:
    """Return floats, ids, or else a mask whose last sample ends in padding."""
    generator = np.random.default_rng([len(form.name), form.choices, *shape, *form.name.encode(errors="replace")])
    if form.dtype.startswith("float"):
        return generator.standard_normal(shape).astype(form.dtype)
    if not form.dtype.startswith(("int", "uint", "bool")):
        raise RunError(
            f"its input {form.name} holds {form.dtype}, which cannot be drawn; `diff --run --example` takes your own"
        )
    if form.choices or form.dtype in ("uint8", "int8"):
        return generator.integers(0, form.choices or np.iinfo(form.dtype).max, shape).astype(form.dtype)
    mask = np.ones(shape, form.dtype)
    if len(shape) > 1 and shape[-1] > 3:
        mask[-1, ..., -2:] = 0
    return mask


def _resized(values: Array, shape: tuple[int, ...]) -> Array:
    for axis, size in enumerate(shape):
        values = values.take(range(size), axis, mode="wrap")
    return values


def _shapes(trial: Trial) -> tuple[object, ...]:
    return tuple(values.shape for values in trial.inputs.values())
