"""Find every copy of a model's weights in a checkpoint, such as the model itself and its moving average."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from typing import NamedTuple

from graphdiff.errors import GraphdiffError
from graphdiff.formats.checkpoints.nesting import Route, dotted, entry_beside
from graphdiff.formats.checkpoints.prefixes import fit_keys
from graphdiff.weights.steps import Shape


class ModelKeys(NamedTuple):
    """The old model's state dict."""

    shapes: Mapping[str, Shape]
    weights: Set[str]  # the keys that are no counters, masks or tables that the code computes
    changed: Set[str]  # the keys that do not stay as they are


class Copy(NamedTuple):
    home: Route  # of the dict that holds it
    prefix: str
    routes: dict[str, Route]  # by the model's keys; also of other tensors under its prefix

    @property
    def name(self) -> str:
        return dotted((*self.home, self.prefix)).strip(".") or "."


def find_copies(shapes: Mapping[Route, Shape], model: ModelKeys) -> list[Copy]:
    """Return the copies, the most complete first. The first is the best fit, even if that is a poor one.

    A further copy has at least half of the weights, since an average may leave out buffers and frozen layers.
    """

    def rank(fit: Copy) -> tuple[int, int]:
        known = model.shapes.keys() & fit.routes
        return sum(shapes[fit.routes[key]] == model.shapes[key] for key in known), len(known)

    fits = sorted(_fits(shapes, model), key=rank, reverse=True)
    copies = fits[:1]
    for fit in fits[1:]:
        if 2 * len(model.weights & fit.routes.keys()) >= max(len(model.weights), 1):
            copies.append(fit)
    return [_without_others(copy, copies, model) for copy in copies]


def _fits(shapes: Mapping[Route, Shape], model: ModelKeys) -> Iterator[Copy]:
    """Yield each dict and prefix under which some of the model's keys stand."""
    dicts: dict[Route, dict[str, None]] = {}
    for route in shapes:
        if isinstance(route[-1], str):
            dicts.setdefault(route[:-1], {})[route[-1]] = None
    for home, keys in dicts.items():
        while (fit := fit_keys(keys, model.shapes.keys())).matches:
            yield Copy(home, fit.added, {key: (*home, stored) for key, stored in fit.stored_keys.items()})
            for key in fit.stored_keys.keys() & model.shapes.keys():
                del keys[fit.stored_keys[key]]


def _without_others(copy: Copy, copies: Sequence[Copy], model: ModelKeys) -> Copy:
    """Return a copy without the tensors of those that lie inside it, as `model.ema.` does in `model.`."""
    neighbours = (other for other in copies if other.home == copy.home)
    inner = tuple(other.prefix for other in neighbours if len(other.prefix) > len(copy.prefix))
    own = {key: route for key, route in copy.routes.items() if key in model.shapes or not route[-1].startswith(inner)}
    return copy._replace(routes=own)


def chosen_copies(copies: Sequence[Copy], names: Collection[str]) -> list[Copy]:
    """Return the copies with these names, or all if there are no names."""
    for name in names:
        if not any(copy.name == name for copy in copies):
            known = ", ".join(copy.name for copy in copies)
            raise GraphdiffError(f"has no weights of the old model under {name!r}; it has them under {known}")
    return [copy for copy in copies if not names or copy.name in names]


def stray_copy(shapes: Mapping[Route, Shape], copies: Sequence[Copy], model: ModelKeys) -> str | None:
    """Return the name of an entry that seems to hold weights which have to change, and is none of the copies.

    Either it has a few of their keys, or most of the model's shapes under other keys or none, as a list has.
    """
    taken = {route for copy in copies for key, route in copy.routes.items() if key in model.shapes}
    others = {route: shape for route, shape in shapes.items() if route not in taken}
    for fit in _fits(others, model):
        if any(others[route] == model.shapes[key] for key, route in fit.routes.items() if key in model.changed):
            return fit.name
    homes = [copy.home for copy in copies]
    held: dict[str, Counter[Shape]] = {}
    for route, shape in others.items():
        entry = entry_beside(route, homes)
        if entry == route:  # in a flat dict, the start of a key stands for the entry
            entry = (*route[:-1], str(route[-1]).rstrip("0123456789").partition(".")[0])
        held.setdefault(dotted(entry).rstrip("."), Counter())[shape] += 1
    weights = Counter(model.shapes[key] for key in model.weights)
    changed = {model.shapes[key] for key in model.changed & model.weights}
    for name, own in held.items():
        if 2 * (own & weights).total() >= weights.total() and not changed.isdisjoint(own):
            return name
    return None
