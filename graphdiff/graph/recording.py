"""How a snapshot is taken."""

from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any, NamedTuple

from graphdiff.graph.code import Variant
from graphdiff.graph.probe import DEFAULT_LIMIT
from graphdiff.graph.scenarios import DEFAULT_SCENARIO_LIMIT, Scenario


class Recording(NamedTuple):
    mode: str = "eval"
    seed: int = 0
    opaque: tuple[str, ...] = ()
    probe: bool = True
    probe_limit: int = DEFAULT_LIMIT
    scenarios: tuple[str, ...] = tuple(map(str, Scenario))
    scenario_limit: int = DEFAULT_SCENARIO_LIMIT
    variant: Variant | None = None


# The limits on the command line, by their fields. They override those of every recipe.
given_limits: ContextVar[Mapping[str, Any]] = ContextVar("given_limits", default=MappingProxyType({}))


def chosen_scenarios(choice: bool | str | Iterable[str]) -> tuple[str, ...]:
    """Return the scenarios that True, False, a name or a list of names stands for. Raise ValueError for any other."""
    known = Recording().scenarios
    names = (
        (known if choice else ()) if isinstance(choice, bool) else [choice] if isinstance(choice, str) else list(choice)
    )
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"there is no scenario {unknown[0]!r}; choose from {', '.join(known)}")
    return tuple(name for name in known if name in names)
