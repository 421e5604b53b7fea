"""The options that raise the cost limits. Every command that records a model takes them."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from graphdiff.errors import GraphdiffError
from graphdiff.graph.recording import given_limits

ProbeLimit = Annotated[
    str | None, typer.Option(metavar="N", help="Skip the probe if one run makes more values. Default: 20B.")
]
ScenarioLimit = Annotated[
    str | None, typer.Option(metavar="N", help="Skip a scenario that takes more operations. Default: 5T.")
]


def parsed_limits(probe_limit: str | None, scenario_limit: str | None) -> dict[str, int]:
    """Return the limits that were given, by their fields in a `Recording`."""
    given = {"probe_limit": probe_limit, "scenario_limit": scenario_limit}
    return {name: _count(name, text) for name, text in given.items() if text is not None}


def with_limits(command: Callable[..., None]) -> Callable[..., None]:
    """Return the command with both options, which hold for each model that it records."""

    @functools.wraps(command)
    def run(probe_limit: str | None = None, scenario_limit: str | None = None, **options: Any) -> None:
        earlier = given_limits.set(parsed_limits(probe_limit, scenario_limit))
        try:
            command(**options)
        finally:
            given_limits.reset(earlier)

    added = {"probe_limit": ProbeLimit, "scenario_limit": ScenarioLimit}
    parameters = list(inspect.signature(command).parameters.values())
    for name, annotation in added.items():
        parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = command.__annotations__ | added
    return run


def _count(name: str, text: str) -> int:
    from graphdiff.config.schema import parse_count

    try:
        return parse_count(text, "2000000000 or 2B")
    except ValueError as error:
        raise GraphdiffError(f"--{name.replace('_', '-')} cannot be {text!r}; {error}") from None
