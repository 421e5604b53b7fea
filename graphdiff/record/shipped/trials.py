"""Choose the inputs: the user's own or drawn ones, other sizes where a file leaves one open, and other indices."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from graphdiff.graph.masks import MASKED_BELOW
from graphdiff.record.backend import ModelError
from graphdiff.record.inputs import Drawer, are_lengths, are_positions, is_float, is_whole, rescaled_lengths, taken
from graphdiff.record.shipped.activations import Array, Arrays
from graphdiff.record.shipped.tables import ChangedTable

_BATCH, _LENGTH, _SIDE = range(3)  # the roles of an open size
# Each has a size for each role. The longer lengths pass chunks of 32 and windows of 512.
_FIRST, _OTHERS = (2, 13, 96), ((1, 67, 160), (3, 7, 64), (1, 531, 0))


def _generator(seed: str) -> np.random.Generator:
    return np.random.default_rng(list(seed.encode(errors="replace")))


_DRAWER = Drawer(
    np,
    lambda seed, shape: _generator(seed).random(tuple(shape)),
    lambda seed, shape: _generator(seed).standard_normal(tuple(shape)),
)


class InputForm(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int | str, ...]  # an open size is its name, and axes of one name have one size
    choices: int = 0  # the rows of the smallest table that it indexes
    is_scattered: bool = False  # it says where a scatter writes
    is_attention_mask: bool = False

    @property
    def can_be_drawn(self) -> bool:
        return self.dtype.startswith(("float", "int", "uint", "bool"))


class Trial(NamedTuple):
    inputs: Arrays
    is_drawn: bool = False
    attention_masks: frozenset[str] = frozenset()
    tables: frozenset[str] = frozenset()  # those whose changed rows it reads
    remark: str = ""  # how it differs from the first, if not in size

    @property
    def sizes(self) -> str:
        """Those of the first input, as in 2×16, with the remark."""
        shape = next((values.shape for values in self.inputs.values()), ())
        return f"{'×'.join(map(str, shape))} {self.remark}".strip()


def trials_for(
    examples: Sequence[Trial],
    forms: Sequence[Sequence[InputForm]],
    tables: Sequence[ChangedTable],
    takes: Callable[[Trial], bool],
) -> list[Trial]:
    """Return the examples, or else a drawn trial, and then the further ones.

    Each file gives its forms, and `takes` tells whether the old model runs on a trial.
    """
    shared = _shared(forms)
    if not examples:
        sizes_of_first = _fitting_sizes(None, shared, _FIRST, takes)
        examples = [_trial(None, shared, sizes_of_first)]
    try:
        names = input_names(examples[-1].inputs, [form.name for form in shared])
    except ModelError:  # the first run says that the inputs do not fit
        return list(examples)
    shared = [form._replace(name=names[form.name]) for form in shared]
    trials, first = list(examples), examples[-1]
    source = None if first.is_drawn else first
    if all(first.inputs[form.name].ndim == len(form.shape) for form in shared):
        for sizes in _OTHERS:
            if all(sizes[role] for role in _roles(shared).values()):
                trial = _trial(source, shared, _fitting_sizes(source, shared, sizes, takes))
                if _shapes(trial) not in map(_shapes, trials):
                    trials.append(trial)
    trials += _with_other_indices(examples[0], shared, tables)
    masks = frozenset(form.name for form in shared if form.is_attention_mask)
    return [trial._replace(attention_masks=masks) for trial in trials]


def input_names(inputs: Arrays, names: Sequence[str]) -> dict[str, str]:
    """Return the example's name for each of a model's inputs: the same if it has them all, and else by order."""
    if all(name in inputs for name in names):
        return {name: name for name in names}
    if len(names) != len(inputs):
        raise ModelError("TypeError", "", f"it takes {', '.join(names)}, and the example has {', '.join(inputs)}")
    return dict(zip(names, inputs, strict=True))


def _shared(forms: Sequence[Sequence[InputForm]]) -> list[InputForm]:
    """Return the forms that fit every file: a size is open only if it is open in all."""
    shared = list(forms[0]) if forms else []
    for others in forms[1:]:
        by_name = {form.name: form for form in others}
        partners = [by_name[form.name] for form in shared] if by_name.keys() == {f.name for f in shared} else others
        if len(partners) == len(shared):
            shared = _narrowed(shared, partners)
    return shared


def _narrowed(forms: Sequence[InputForm], others: Sequence[InputForm]) -> list[InputForm]:
    fixed: dict[int | str, int] = {}
    for form, other in zip(forms, others, strict=True):
        if len(form.shape) == len(other.shape):
            pairs = zip(form.shape, other.shape, strict=True)
            fixed |= {own: theirs for own, theirs in pairs if isinstance(own, str) and isinstance(theirs, int)}
    return [
        form._replace(
            shape=tuple(fixed.get(size, size) for size in form.shape),
            choices=min(filter(None, (form.choices, other.choices)), default=0),
            is_scattered=form.is_scattered or other.is_scattered,
        )
        for form, other in zip(forms, others, strict=True)
    ]


def _roles(forms: Sequence[InputForm]) -> dict[str, int]:
    """Return the role of each open size, by its name."""
    leading = (form.shape[0] for form in forms if len(form.shape) > 1 and form.shape[0] not in form.shape[1:])
    roles = {name: _BATCH for name in leading if isinstance(name, str)}
    role_of_a_vector = _BATCH if roles else _LENGTH
    for form in sorted(forms, key=lambda form: (len(form.shape) == 1, len(form.shape))):
        names = [size for size in form.shape if isinstance(size, str)]
        role = role_of_a_vector if len(form.shape) == 1 else _LENGTH
        if len(form.shape) > 3 and isinstance(form.shape[-1], str) and _LENGTH not in map(roles.get, names):
            role = _SIDE
        for name in names:
            roles.setdefault(name, role)
    return roles


def _fitting_sizes(
    example: Trial | None, forms: Sequence[InputForm], sizes: tuple[int, int, int], takes: Callable[[Trial], bool]
) -> dict[str, int]:
    """Return each open size by its name.

    A file does not say how its lengths depend on each other, as when a mask covers a cache and the new positions.
    So if the old model refuses equal lengths, each in turn is tried twice as long, one longer and one shorter.
    """
    roles, length = _roles(forms), sizes[_LENGTH]
    plain = {name: sizes[role] for name, role in roles.items()}
    lengths = [name for name, role in roles.items() if role == _LENGTH]
    if len(lengths) < 2:
        return plain
    others = [plain | {name: size} for size in (2 * length, length + 1, length - 1) for name in lengths]
    return next((each for each in (plain, *others) if takes(_trial(example, forms, each))), plain)


def _trial(example: Trial | None, forms: Sequence[InputForm], sizes: Mapping[str, int]) -> Trial:
    shapes = {form.name: [size if isinstance(size, int) else sizes[size] for size in form.shape] for form in forms}
    if not example:
        return Trial({form.name: _drawn(form, shapes[form.name]) for form in forms}, is_drawn=True)
    inputs = dict(example.inputs)
    for form in forms:
        values = example.inputs[form.name]
        inputs[form.name] = _resized(values, form, shapes[form.name])
        for name, shape in shapes.items():
            had = example.inputs[name].shape
            if len(had) > 1 and are_lengths(values, had[0], had[1]):
                inputs[form.name] = rescaled_lengths(inputs[form.name].astype(np.int64), had[1], shape[1])
                break
    return example._replace(inputs=inputs)


def _drawn(form: InputForm, shape: list[int]) -> Array:
    """Return floats, ids, or else a mask whose last sample ends in padding."""
    seed = f"{form.name} {shape}"
    if form.dtype.startswith("float"):
        return np.asarray(_DRAWER.floats(seed, shape), form.dtype)
    if form.choices or form.dtype in ("uint8", "int8"):
        return np.asarray(_DRAWER.ids(seed, shape, form.choices or np.iinfo(form.dtype).max + 1), form.dtype)
    mask = np.ones(shape, form.dtype)
    if len(shape) > 1 and shape[-1] > 3:
        mask[-1, ..., -2:] = 0
    return mask


def _resized(values: Array, form: InputForm, shape: list[int]) -> Array:
    if list(values.shape) == shape:
        return values
    if not values.size:  # as an empty cache
        return np.zeros(shape, values.dtype)
    if is_float(values):
        is_data = not np.isin(values, (0, 1)).all() and not (values < MASKED_BELOW).any()
    else:
        is_data = bool(form.choices) and not are_positions(values)
    return np.asarray((_DRAWER.resampled if is_data else _DRAWER.stretched)(values, shape), values.dtype)


def _with_other_indices(first: Trial, forms: Sequence[InputForm], tables: Sequence[ChangedTable]) -> Iterator[Trial]:
    """Yield a trial on the changed rows of each table, and one in which a scatter writes to each place twice."""
    for table in tables:
        readers = {form.name: first.inputs[form.name] for form in forms if form.choices == table.size}
        ids = {name: np.resize(table.rows, each.shape).astype(each.dtype) for name, each in readers.items()}
        if ids:
            remark = f"with changed rows of {table.name}"
            yield first._replace(inputs={**first.inputs, **ids}, tables=frozenset([table.name]), remark=remark)
    repeated = {}
    for form in forms:
        indices = first.inputs[form.name]
        if form.is_scattered and is_whole(indices) and indices.size > 1:
            axis = int(np.argmax(indices.shape))
            repeated[form.name] = taken(indices, np.arange(indices.shape[axis]) // 2 * 2, axis)
    if any((first.inputs[name] != indices).any() for name, indices in repeated.items()):
        yield first._replace(inputs={**first.inputs, **repeated}, remark="with repeated indices")


def _shapes(trial: Trial) -> tuple[object, ...]:
    return tuple(values.shape for values in trial.inputs.values())
