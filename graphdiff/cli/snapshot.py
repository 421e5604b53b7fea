from dataclasses import replace
from enum import StrEnum
from typing import Annotated, Any

import typer

from graphdiff.cli import terminal
from graphdiff.cli.check import Inputs
from graphdiff.cli.limits import ProbeLimit, ScenarioLimit, parsed_limits
from graphdiff.errors import GraphdiffError
from graphdiff.graph.example import parse_example
from graphdiff.graph.recording import chosen_scenarios
from graphdiff.graph.target import is_recipe


class Mode(StrEnum):
    eval = "eval"
    train = "train"


def run(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="NAME|MODULE:FUNCTION", help="Names take globs. Default: every snapshot in the configuration."
        ),
    ] = None,
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", metavar="FILE", callback=terminal.replaceable, help="Write the snapshot here."),
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Write nothing; fail if a snapshot is missing or stale.")
    ] = False,
    inputs: Inputs = None,
    mode: Annotated[Mode | None, typer.Option(help="Default: eval.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, max=2**32 - 1, metavar="N", help="Default: 0.")] = None,
    opaque: Annotated[
        list[str] | None, typer.Option(metavar="MODULE", help="Record only this module's parameters. Repeatable.")
    ] = None,
    probe: Annotated[
        bool | None,
        typer.Option("--probe/--no-probe", help="Also run the model, so that results can be compared. Default: on."),
    ] = None,
    probe_limit: ProbeLimit = None,
    scenarios: Annotated[
        str | None, typer.Option(metavar="NAMES", help="The scenarios to run, with commas, or none. Default: all.")
    ] = None,
    scenario_limit: ScenarioLimit = None,
    rewrite: Annotated[bool, typer.Option("--rewrite", help="Write a snapshot even if it is up to date.")] = False,
    hook: Annotated[bool, typer.Option("--hook", help="For pre-commit: stage a harmless change, or fail.")] = False,
) -> None:
    """Record a model's graph straight from its code. Needs torch.

    FUNCTION returns (model, inputs), where inputs is a tensor, a tuple or a dict.
    'SCRIPT.py ARGS' in its place runs that script until its model's first call.
    """
    from graphdiff.cli import refresh
    from graphdiff.config.model import Recipe
    from graphdiff.git.projects import configs_from_here
    from graphdiff.record.models import checked_target

    names = names or []
    configs = [] if any(":" in name for name in names) else configs_from_here()
    keys = {key for each in configs for key in each.snapshots}
    if any(is_recipe(name) and name not in keys for name in names):
        if len(names) > 1 or ((check or hook) and output in (None, "-")):
            raise GraphdiffError("give one MODULE:FUNCTION, and with --check also its -o FILE")
        recipes, names = [("", Recipe(str(checked_target(names[0])), output or "-"))], []
    else:
        recipes = [(key, replace(own, folder=each.folder)) for each in configs for key, own in each.snapshots.items()]
        if output:
            raise GraphdiffError("-o goes with MODULE:FUNCTION; a configured snapshot has its own output")
        if not recipes:
            raise GraphdiffError("no snapshots are configured; give MODULE:FUNCTION, or add [tool.graphdiff.snapshots]")
    given: dict[str, Any] = {
        "mode": mode and mode.value,
        "seed": seed,
        "probe": probe,
        "scenarios": _scenarios(scenarios),
        **parsed_limits(probe_limit, scenario_limit),
    }
    given = {key: value for key, value in given.items() if value is not None}
    examples = tuple(map(parse_example, inputs or ()))

    def with_options(recipe: Recipe) -> Recipe:
        how = recipe.how._replace(**given, opaque=(*recipe.how.opaque, *(opaque or ())))
        return replace(recipe, how=how, inputs=examples or recipe.inputs)

    recipes = [(key, with_options(recipe)) for key, recipe in recipes]
    raise typer.Exit(refresh.refresh_all(recipes, names, check, hook, rewrite and not check, terminal.wants_colour()))


def _scenarios(text: str | None) -> tuple[str, ...] | None:
    try:
        return None if text is None else chosen_scenarios(text == "all" if text in ("all", "none") else text.split(","))
    except ValueError as error:
        raise GraphdiffError(str(error)) from None
