"""A conversion from one model's checkpoints to another's, and what running the new model on it showed."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence

from msgspec import Struct

from graphdiff.graph.names import last, parent, stem
from graphdiff.graph.probe import IdleGuard, ScenarioRecord, Sketch, Trace
from graphdiff.weights import steps
from graphdiff.weights.move import Order
from graphdiff.weights.steps import Shape, Step


class ModelTensor(Struct, frozen=True):
    """A tensor that a model holds."""

    name: str
    shape: Shape
    keys: tuple[str, ...]  # in a checkpoint: none if it is not saved, and several if it is tied
    is_weight: bool  # the runs draw it
    first_use: int | None  # the place of its layer in the run
    is_computed: bool  # by the code, so no checkpoint has to supply it
    values: Sketch | None = None  # of a saved tensor that the runs read as it is, such as a LoRA's alpha

    @property
    def is_saved(self) -> bool:
        return bool(self.keys)

    @property
    def is_used(self) -> bool:
        return self.first_use is not None


class Heads(Struct, frozen=True):
    """The heads of an attention. A checkpoint does not show them, and the order of its rows depends on them."""

    queries: int
    keys: int
    size: int


class Conversion(Struct, frozen=True):
    """The tensors of two models, and how each new one is made from the old ones."""

    old: tuple[ModelTensor, ...]
    new: tuple[ModelTensor, ...]
    values: Mapping[str, Step]  # by the new name; empty if the user's own function converts
    orders: Mapping[str, tuple[Order, ...]] = {}
    kept: tuple[str, ...] = ()  # the new weights that stay as they are built
    left_over: tuple[str, ...] = ()  # the old weights that are used, and have no place
    unreached: tuple[str, ...] = ()  # the new weights that no run used, and that may have an old value
    heads: Mapping[str, Heads] = {}  # by the name of a new tensor whose rows arrive at an attention

    @property
    def is_plain_load(self) -> bool:
        """True if each weight gets what loading an old checkpoint would give it."""
        old_keys = {entry.name: entry.keys for entry in self.old}
        sources = ((entry, self.values.get(entry.name)) for entry in self.new if entry.is_weight and entry.keys)
        return all(isinstance(step, steps.Key) and entry.keys[-1] in old_keys[step.name] for entry, step in sources)

    @property
    def drops_only_a_head(self) -> bool:
        """True if whatever is left over ran after all the rest, as a pooler does."""
        used = sorted((entry for entry in self.old if entry.is_used), key=lambda entry: entry.first_use or 0)
        is_left = [entry.name in self.left_over for entry in used]
        return is_left == sorted(is_left) and not any(is_left[:1])

    def is_copied(self, old: str, new: str) -> bool:
        return isinstance(step := self.values.get(new), steps.Key) and step.name == old

    def renames(self) -> dict[str, str]:
        """Return the new name of each old tensor that alone gives one new tensor, unless weights are left over."""
        sources = {name: steps.keys_in(value) for name, value in self.values.items()}
        uses = Counter(key.name for keys in sources.values() for key in keys)
        single = ((keys[0].name, name) for name, keys in sources.items() if len(keys) == 1)
        return {old: new for old, new in single if uses[old] == 1} if self.drops_only_a_head else {}

    def renamed_keys(self) -> dict[str, str]:
        """Return the new key of each old one whose tensor is only renamed."""
        old_keys = {entry.name: entry.keys for entry in self.old}
        renamed: dict[str, str] = {}
        for entry in self.new:
            step = self.values[entry.name]
            if not isinstance(step, steps.Key):
                continue
            removed = [key for key in old_keys[step.name] if key not in renamed and key not in entry.keys]
            added = [key for key in entry.keys if key not in old_keys[step.name]]
            renamed.update(zip(removed, added, strict=False))
        return renamed


class Port(Struct, frozen=True):
    """A conversion, and the old model's runs as the new model repeats them on converted weights."""

    conversion: Conversion
    graphs: tuple[str, str]  # the `outline_digest` of the old and the new graph
    runs: Mapping[str, tuple[Trace, Trace]]  # the old and the new trace, by the run's name; the first run has none
    scenarios: Mapping[str, ScenarioRecord] = {}  # of the new model, for those that depend on the weights
    idle_guards: tuple[IdleGuard, ...] = ()  # of the new model
    enlarged_batch: tuple[Trace, Trace] | None = None  # a run on a larger batch, where the example leaves experts idle
    is_given: bool = False  # the user's own function converted


def completed(
    old: Sequence[ModelTensor], new: Sequence[ModelTensor], inferred: Mapping[str, Step], partly_used: set[str]
) -> Conversion:
    """Return the conversion that has these values, and one for each other tensor of the new model."""
    before = {entry.name: entry for entry in old}
    values = {}
    for entry in new:
        value = inferred.get(entry.name)
        if value and all(before[key.name].is_saved == entry.is_saved for key in steps.keys_in(value)):
            values[entry.name] = value
    # An idle expert cannot be copied by its name where those that ran had to change.
    rearranged = {stem(name) for name, value in values.items() if not _is_copy(value, name)}
    values |= _values_by_name(before, new, values)

    used = {key.name for value in values.values() for key in steps.keys_in(value)}
    kept = [entry.name for entry in new if entry.is_weight and isinstance(values[entry.name], steps.Initial)]
    unplaced = [entry for entry in old if entry.is_weight and (entry.name not in used or entry.name in partly_used)]
    is_cut = any(isinstance(step, steps.Take) for value in values.values() for step in steps.walk(value))
    may_have_old_value = set(kept if unplaced or is_cut else ())
    idle = [entry.name for entry in new if entry.is_weight and not entry.is_used]
    return Conversion(
        tuple(old),
        tuple(new),
        values,
        kept=tuple(kept),
        left_over=tuple(entry.name for entry in unplaced if entry.is_used),
        unreached=tuple(name for name in idle if name in may_have_old_value or stem(name) in rearranged),
    )


def _values_by_name(
    old: Mapping[str, ModelTensor], new: Sequence[ModelTensor], inferred: Mapping[str, Step]
) -> dict[str, Step]:
    """Return a value for each new tensor that has none: an unused old tensor of its name, or else its initial value."""
    used: set[str] = set()
    old_modules = {}  # by the new module whose tensors came from them
    for name, value in inferred.items():
        sources = [key.name for key in steps.keys_in(value)]
        used.update(sources)
        if sources:
            old_modules[parent(name)] = parent(sources[0])
    values: dict[str, Step] = {}
    for entry in new:
        if entry.name in inferred:
            continue
        names = [entry.name]
        if parent(entry.name) in old_modules:
            names.insert(0, f"{old_modules[parent(entry.name)]}.{last(entry.name)}".lstrip("."))
        fitting = [old[name] for name in names if name in old and name not in used and _can_stand_for(old[name], entry)]
        if fitting:
            values[entry.name] = steps.key(fitting[0].name, fitting[0].shape)
            used.add(fitting[0].name)
        else:
            values[entry.name] = steps.Initial(entry.shape, (), entry.name)
    return values


def as_given(old: Sequence[ModelTensor], new: Sequence[ModelTensor], given: Container[str]) -> Conversion:
    """Return the conversion of the user's own function, which gives these tensors of the new model."""
    weights = [entry for entry in new if entry.is_weight]
    used_stems = {stem(entry.name) for entry in weights if entry.is_used}
    old_has_idle = any(entry.is_weight and not entry.is_used for entry in old)
    idle = [entry.name for entry in weights if not entry.is_used]
    return Conversion(
        tuple(old),
        tuple(new),
        {},
        kept=tuple(entry.name for entry in weights if entry.name not in given),
        unreached=tuple(name for name in idle if stem(name) in used_stems or (old_has_idle and name not in given)),
    )


def _is_copy(value: Step, name: str) -> bool:
    return isinstance(value, steps.Key) and value.name == name


def _can_stand_for(old: ModelTensor, new: ModelTensor) -> bool:
    is_equal = bool(old.values) and old.values == new.values
    return old.shape == new.shape and old.is_saved == new.is_saved and (not new.is_computed or is_equal)
