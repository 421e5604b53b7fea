import contextlib
import os
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from graphdiff import shell
from graphdiff.cli import terminal
from graphdiff.cli.check import Inputs
from graphdiff.config.model import Recipe, suggestion
from graphdiff.errors import GraphdiffError
from graphdiff.files import read_bytes, write_atomically
from graphdiff.graph.example import Example, parse_example
from graphdiff.graph.target import is_recipe
from graphdiff.report.inert import printable

if TYPE_CHECKING:
    from graphdiff.git.repository import Repository
    from graphdiff.setup.hook_files import HookFile


def run(
    model: Annotated[
        str | None,
        typer.Argument(
            metavar="[MODULE:FUNCTION]", help="A model to add. It returns (model, inputs), or with --input the model."
        ),
    ] = None,
    inputs: Inputs = None,
    onnx: Annotated[bool, typer.Option("--onnx", help="Check the ONNX files in and under this folder too.")] = False,
) -> None:
    """Set up this repository: the configuration, the hooks, the workflow and the first snapshot.

    It keeps what the files hold, and is safe to run again, as in each new clone.
    """
    from graphdiff.git.repository import Repository
    from graphdiff.setup import clone, git_hook, hook_files, onnx_files, pre_commit, workflow
    from graphdiff.setup.config_file import config_file
    from graphdiff.setup.environment import libraries_of
    from graphdiff.setup.installation import install_source
    from graphdiff.setup.launcher import LAUNCHER, LAUNCHER_TEXT
    from graphdiff.setup.text import text_of

    if (top := Repository(os.curdir).line("rev-parse", "--show-toplevel")) is None:
        raise GraphdiffError("this folder is not in a git repository; run `git init` first")
    repository, root = Repository(top), Path(top).resolve()
    # All is worked out, and the model is run, before any file is changed. So a fault leaves nothing half done.
    named, texts = _recipes(model, tuple(map(parse_example, inputs or ())))
    recipes = [recipe for _, recipe in named]

    def planned(file: Path) -> str:
        return texts.get(file) or text_of(file)

    launcher, attributes = root / LAUNCHER, root / ".gitattributes"
    configs = list(dict.fromkeys(config_file(recipe.folder) for recipe in recipes))
    if onnx:
        texts[config_file()] = onnx_files.with_pattern(config_file(), planned(config_file()))
    with contextlib.closing(repository):
        has_onnx = onnx or bool(onnx_files.from_here(repository).gated)
    texts[launcher] = text_of(launcher) or LAUNCHER_TEXT  # before the hooks that call it
    hook = git_hook.installed_hook(repository)
    hooks = hook_files.in_force(root, hook.config if hook else "")
    for each in hooks:
        texts[root / each.name] = pre_commit.with_hooks(planned(root / each.name), bool(recipes), each)
    stored = {os.path.join(recipe.folder, recipe.output): recipe for recipe in recipes if recipe.output}
    texts[attributes] = clone.with_attributes(text_of(attributes))
    origin = install_source(root)
    flow, texts[flow] = workflow.workflow(root, Path.cwd(), origin, bool(recipes), has_onnx, libraries_of(recipes))
    _take_first_snapshots(repository, named)

    for file, text in texts.items():
        name, old = shell.relative(str(file)), text_of(file)
        if text != old:
            write_atomically(name, text)
        _say(f"{'kept' if text == old else 'updated' if old else 'wrote':8} {name}")
    _say(*clone.configure(repository))
    uncommitted = _not_staged(repository, [*stored, *map(str, dict.fromkeys([*configs, *texts]))])
    if shell.relative(str(flow)) in uncommitted and workflow.VARIABLE in texts[flow]:
        kind = "secret" if origin.is_private else "variable"
        _say(f"to do    on GitHub, set the {kind} {workflow.VARIABLE} to a URL from which pip can install graphdiff")
    if has_onnx and not find_spec("onnx"):
        _say("to do    install what the hook needs to read ONNX files: pip install onnx")
    if has_onnx and "graphdiff check" in texts[flow] and "onnx" not in texts[flow]:
        _say(f"to do    see that {shell.relative(str(flow))} installs the onnx package")
    for name in hook_files.shadowed(root, hooks):
        _say(f"warning  the hooks in {name} do not run, since {hooks[0].name} comes first")
    _install_and_prove(repository, hooks[0])
    with contextlib.closing(repository):
        _offer(onnx_files.from_here(repository).ungated, onnx)
    if not recipes and not has_onnx:
        _say("No model is configured, so only committed dumps are checked. To add one: graphdiff init MODULE:FUNCTION")
    if uncommitted:
        _say(f"To commit it: {shell.command_line(['git', 'add', *uncommitted])}")


def _recipes(model: str | None, inputs: tuple[Example, ...]) -> tuple[list[tuple[str, Recipe]], dict[Path, str]]:
    """Return every recipe with its name, and the configuration's new text if the model is not among them yet."""
    from graphdiff.git.projects import configs_from_here
    from graphdiff.setup.recipes import is_same_call, with_model

    named = [(name, replace(r, folder=c.folder)) for c in configs_from_here() for name, r in c.snapshots.items()]
    recipes, names = [recipe for _, recipe in named], [name for name, _ in named]
    if inputs and not is_recipe(model or ""):
        raise GraphdiffError("--input goes with MODULE:FUNCTION; a configured model has its own `input`")
    if model is None or model in names:
        return named, {}
    if not is_recipe(model):
        advice = suggestion(model, names) if names else "give MODULE:FUNCTION, such as model:example"
        raise GraphdiffError(f"no model is named {model!r}; {advice}")
    here = (recipe for recipe in recipes if os.path.samefile(recipe.folder, os.curdir))
    if any(is_same_call(recipe.model, model) and inputs in ((), recipe.inputs) for recipe in here):
        return named, {}
    file, text, recipe = with_model(model, [*names, *(recipe.output for recipe in recipes)], inputs)
    return [*named, (model, recipe)], {file: text}


def _take_first_snapshots(repository: "Repository", named: list[tuple[str, Recipe]]) -> None:
    from graphdiff.cli import refresh

    def is_due(recipe: Recipe) -> bool:
        path = os.path.join(recipe.folder, recipe.output)
        if recipe.lister:  # an interrupted run may have filled only part of the folder
            return not repository.records("--literal-pathspecs", "ls-files", "-z", "--", repository.relative(path))
        return not os.path.exists(path)

    due = [(name, recipe) for name, recipe in named if recipe.output and is_due(recipe)]
    if due and refresh.refresh_all(due, [], check=False, hook=False, rewrite=False, colour=False):
        raise typer.Exit(terminal.TROUBLE)
    for _, recipe in due:
        output = Path(recipe.folder, recipe.output)
        for file in sorted(output.rglob("*.dot")) if recipe.lister else [output]:
            _tell_behaviour(file, is_alone=len(due) == 1 and not recipe.lister)


def _tell_behaviour(file: Path, is_alone: bool) -> None:
    """Say how a snapshot's model behaves, and of one among several only if it gets a warning."""
    from graphdiff.behaviour import behaviour_of
    from graphdiff.config.loading import nearest_config
    from graphdiff.record.staleness import stored_graph
    from graphdiff.report.behaviour import text_lines
    from graphdiff.rules.first_version import warnings_of

    path = shell.relative(str(file))
    graph = stored_graph(read_bytes(path), path) if file.is_file() else None
    policy = nearest_config(str(file.parent)).policy_on_disk(path)
    if graph and is_alone:
        _say(*text_lines(graph, policy))
    elif graph and warnings_of(behaviour_of(graph), policy):
        _say(f"{path}:", *text_lines(graph, policy))


def _not_staged(repository: "Repository", paths: list[str]) -> list[str]:
    """Return the paths that still need `git add`, those that an interrupted run wrote too."""
    from graphdiff.graph.names import is_under

    inside = {path: own for path in paths if not (own := repository.relative(path)).startswith("../")}
    command = ["--literal-pathspecs", "ls-files", "-z", "--modified", "--others", "--", *inside.values()]
    listed = repository.records(*command)
    return [shell.relative(path) for path, own in inside.items() if any(is_under(each, own) for each in listed)]


def _install_and_prove(repository: "Repository", file: "HookFile") -> None:
    from graphdiff.setup import git_hook

    was_installed = git_hook.reads(git_hook.installed_hook(repository), file)
    if not was_installed:
        _say(git_hook.install(repository, file))
    if said := git_hook.install_for_merges(repository):
        _say(said)
    if cause := git_hook.why_not_in_force(repository):
        _say(f"warning  the hook is NOT known to be in force: {cause}")
    else:
        verb = "kept     the git hook, which" if was_installed else "proved   that the hook"
        _say(f"{verb} is in force: it stopped a trial commit")


def _offer(ungated: list[str], was_asked: bool) -> None:
    if ungated:
        files = f"{ungated[0]} is" if len(ungated) == 1 else f"{len(ungated)} ONNX files, such as {ungated[0]}, are"
        advice = (
            "list them under `include` in the configuration nearest to them" if was_asked else "graphdiff init --onnx"
        )
        _say(f"{files} not checked. To check ONNX files: {advice}")


def _say(*lines: str) -> None:
    terminal.emit("".join(f"{printable(line)}\n" for line in lines))
