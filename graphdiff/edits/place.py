"""Where an edit is. `wording.places` gives each place its text."""

from __future__ import annotations

from enum import Enum, auto

from msgspec import Struct

from graphdiff.edits.steps import Op


class Module(Struct, frozen=True):
    path: str


class End(Struct, frozen=True):
    """An input or an output of the model."""

    key: str
    is_input: bool


class NthLayer(Struct, frozen=True):
    """A layer of a graph without names, such as the 3rd conv."""

    number: int
    op: str


class After(Struct, frozen=True):
    landmark: Place


class Before(Struct, frozen=True):
    node: Mention


class Span(Struct, frozen=True):
    first: Place
    last: Place


class Fixed(Enum):
    MODEL = auto()
    START = auto()
    OUTPUTS = auto()
    UNUSED = auto()


Place = Module | End | NthLayer | After | Before | Span | Fixed | Op  # a bare label is its own place


class Mention(Struct, frozen=True):
    """A node as the object of a sentence. `op` is there where the place alone would not single it out."""

    place: Place
    op: Op | None = None


def module_at(place: Place) -> str | None:
    """Return the module that a place is in, begins in, or follows."""
    if isinstance(place, After | Span):
        return module_at(place.landmark if isinstance(place, After) else place.first)
    return place.path if isinstance(place, Module) else None


def modules(paths: list[str]) -> list[Place]:
    return [Module(path) for path in paths]
