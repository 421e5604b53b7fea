"""A conversion from one model's checkpoints to another's, and what running the new model on it showed."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence

from msgspec import Struct

from graphdiff.graph.names import last, parent, stem
from graphdiff.graph.probe import IdleGuard, ScenarioRecord, Sketch, Trace
from graphdiff.weights import steps
from graphdiff.weights.move import Order
from graphdiff.weights.steps import Shape, Step


class Entry(Struct, frozen=True):
    """A tensor that a model holds."""

    name: str
    shape: Shape
    keys: tuple[str, ...]  # in a checkpoint: none if it is not saved, and several if it is tied
    is_weight: bool  # the runs draw it
    first_use: int | None  # the place of its layer in the run
    is_computed: bool  # by the code, so no checkpoint has to supply it
    values: Sketch | None = None  # of a saved tensor that the runs read as it is, such as a LoRA's alpha

    @property
    def is_used(self) -> bool:
        return self.first_use is not None


class Heads(Struct, frozen=True):
    """The heads of an attention. A checkpoint does not show them, and the order of its rows depends on them."""

    queries: int
    keys: int
    size: int


class Conversion(Struct, frozen=True):
    old: tuple[Entry, ...]
    new: tuple[Entry, ...]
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
        is_left = [
            each.name in self.left_over for each in sorted(self.old, key=lambda e: e.first_use or 0) if each.is_used
        ]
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
        old_keys, renamed = {entry.name: entry.keys for entry in self.old}, dict[str, str]()
        for entry in self.new:
            if isinstance(step := self.values[entry.name], steps.Key):
                free = (key for key in old_keys[step.name] if key not in renamed and key not in entry.keys)
                renamed |= zip(free, [key for key in entry.keys if key not in old_keys[step.name]], strict=False)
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
    old: Sequence[Entry], new: Sequence[Entry], inferred: Mapping[str, Step], partly_used: set[str]
) -> Conversion:
    """Return the conversion that has these values, and one for each other tensor of the new model."""
    before = {entry.name: entry for entry in old}
    values = {
        entry.name: value
        for entry in new
        if (value := inferred.get(entry.name))
        if all(bool(before[key.name].keys) == bool(entry.keys) for key in steps.keys_in(value))
    }
    sources = {name: [key.name for key in steps.keys_in(value)] for name, value in values.items()}
    used = {source for own in sources.values() for source in own}
    homes = {parent(name): parent(own[0]) for name, own in sources.items() if own}
    for entry in (entry for entry in new if entry.name not in values):
        sibling = f"{homes.get(parent(entry.name), '')}.{last(entry.name)}".lstrip(".")
        names = (sibling if parent(entry.name) in homes else entry.name, entry.name)
        found = (each for name in names if (each := before.get(name)) and name not in used)
        if counterpart := next((each for each in found if _can_stand_for(each, entry)), None):
            values[entry.name] = steps.key(counterpart.name, counterpart.shape)
            used.add(counterpart.name)
        else:
            values[entry.name] = steps.Initial(entry.shape, (), entry.name)
    kept = [entry for entry in new if entry.is_weight and isinstance(values[entry.name], steps.Initial)]
    unplaced = [entry for entry in old if entry.is_weight and (entry.name not in used or entry.name in partly_used)]
    is_cut = any(isinstance(step, steps.Take) for value in values.values() for step in steps.walk(value))
    # An idle expert cannot be copied by its name where those that ran had to change.
    rearranged = {stem(name) for name in sources if not _is_copy(values[name], name)}
    return Conversion(
        tuple(old),
        tuple(new),
        values,
        kept=tuple(entry.name for entry in kept),
        left_over=tuple(entry.name for entry in unplaced if entry.is_used),
        unreached=tuple(
            entry.name
            for entry in new
            if entry.is_weight and not entry.is_used
            if (entry in kept and (unplaced or is_cut)) or stem(entry.name) in rearranged
        ),
    )


def as_given(old: Sequence[Entry], new: Sequence[Entry], given: Container[str]) -> Conversion:
    """Return the conversion of the user's own function, which gives these tensors of the new model."""
    weights = [entry for entry in new if entry.is_weight]
    stems, has_idle = (
        {stem(each.name) for each in weights if each.is_used},
        any(e.is_weight and not e.is_used for e in old),
    )
    idle = (each.name for each in weights if not each.is_used)
    return Conversion(
        tuple(old),
        tuple(new),
        {},
        kept=tuple(each.name for each in weights if each.name not in given),
        unreached=tuple(name for name in idle if stem(name) in stems or (has_idle and name not in given)),
    )


def _is_copy(value: Step, name: str) -> bool:
    return isinstance(value, steps.Key) and value.name == name


def _can_stand_for(old: Entry, new: Entry) -> bool:
    is_equal = bool(old.values) and old.values == new.values
    return old.shape == new.shape and bool(old.keys) == bool(new.keys) and (not new.is_computed or is_equal)
