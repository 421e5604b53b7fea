import contextlib
import os
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from graphdiff import shell
from graphdiff.cli import terminal
from graphdiff.config.model import Recipe, suggestion
from graphdiff.errors import GraphdiffError
from graphdiff.files import write_atomically
from graphdiff.report.inert import printable


def run(
    model: Annotated[
        str | None, typer.Argument(metavar="[MODULE:FUNCTION]", help="A model to add. It returns (model, inputs).")
    ] = None,
    onnx: Annotated[bool, typer.Option("--onnx", help="Check the ONNX files in and under this folder too.")] = False,
) -> None:
    """Set up this repository: the configuration, the hooks, the workflow and the first snapshot.

    It keeps what the files hold, and is safe to run again, as in each new clone.
    """
    from graphdiff.cli import refresh
    from graphdiff.git.repository import Repository
    from graphdiff.setup import clone, onnx_files, pre_commit, workflow
    from graphdiff.setup.installation import install_source
    from graphdiff.setup.recipes import config_file
    from graphdiff.setup.text import text_of

    if (top := Repository(os.curdir).line("rev-parse", "--show-toplevel")) is None:
        raise GraphdiffError("this folder is not in a git repository; run `git init` first")
    repository, root = Repository(top), Path(top).resolve()
    # All is worked out, and the model is run, before any file is changed. So a fault leaves nothing half done.
    named, texts = _recipes(model)
    recipes = [recipe for _, recipe in named]
    if onnx:
        file = config_file()
        texts[file] = onnx_files.with_pattern(file, texts.get(file) or text_of(file))
    with contextlib.closing(repository):
        has_onnx = onnx or bool(onnx_files.from_here(repository).gated)
    stored = {os.path.join(recipe.folder, recipe.output): recipe for recipe in recipes if recipe.output}
    hooks, launcher, attributes = root / pre_commit.FILE, root / pre_commit.LAUNCHER, root / ".gitattributes"
    texts[hooks] = pre_commit.with_hooks(text_of(hooks), bool(recipes))
    texts[launcher] = text_of(launcher) or pre_commit.LAUNCHER_TEXT
    patterns = [repository.relative(path) + ("/**" if recipe.lister else "") for path, recipe in stored.items()]
    texts[attributes] = clone.with_attributes(text_of(attributes), patterns)
    flow, texts[flow] = workflow.workflow(root, Path.cwd(), install_source(root), bool(recipes), has_onnx)
    first = [(name, r) for name, r in named if r.output and not os.path.exists(os.path.join(r.folder, r.output))]
    if first and refresh.refresh_all(first, [], check=False, hook=False, rewrite=False, colour=False):
        raise typer.Exit(terminal.TROUBLE)

    tracked = set(repository.records("ls-files", "-z"))
    changed = [shell.relative(path) for path in stored if repository.relative(path) not in tracked]
    for file, text in texts.items():
        name, old = shell.relative(str(file)), text_of(file)
        if text != old:
            write_atomically(name, text)
            changed.append(name)
        _say(f"{'kept' if text == old else 'added to' if old else 'wrote':8} {name}")
    script = root / (repository.line("rev-parse", "--git-path", "hooks/pre-commit") or "")
    installed = script.read_text(errors="replace") if script.is_file() else ""
    _say(*clone.configure(repository), pre_commit.install(top, installed))
    if shell.relative(str(flow)) in changed and workflow.VARIABLE in texts[flow]:
        _say(f"to do    on GitHub, set the variable {workflow.VARIABLE} to a URL from which pip can install graphdiff")
    if has_onnx and not find_spec("onnx"):
        _say("to do    install what the hook needs to read ONNX files: pip install onnx")
    if has_onnx and "graphdiff check" in texts[flow] and "onnx" not in texts[flow]:
        _say(f"to do    see that {shell.relative(str(flow))} installs the onnx package")
    with contextlib.closing(repository):
        _offer(onnx_files.from_here(repository).ungated, onnx)
    if not recipes and not has_onnx:
        _say("No model is configured, so only committed dumps are checked. To add one: graphdiff init MODULE:FUNCTION")
    if changed:
        _say(f"To commit it: {shell.command_line(['git', 'add', *changed])}")


def _recipes(model: str | None) -> tuple[list[tuple[str, Recipe]], dict[Path, str]]:
    """Return every recipe with its name, and the configuration's new text if the model is not among them yet."""
    from graphdiff.git.projects import configs_from_here
    from graphdiff.setup.recipes import with_model

    named = [(name, replace(r, folder=c.folder)) for c in configs_from_here() for name, r in c.snapshots.items()]
    recipes, names = [recipe for _, recipe in named], [name for name, _ in named]
    if model is None or model in names or any(r.model == model and os.path.samefile(r.folder, ".") for r in recipes):
        return named, {}
    if ":" not in model:
        advice = suggestion(model, names) if names else "give MODULE:FUNCTION, such as model:example"
        raise GraphdiffError(f"no model is named {model!r}; {advice}")
    file, text, recipe = with_model(model, [*names, *(recipe.output for recipe in recipes)])
    return [*named, (model, recipe)], {file: text}


def _offer(ungated: list[str], was_asked: bool) -> None:
    if ungated:
        files = f"{ungated[0]} is" if len(ungated) == 1 else f"{len(ungated)} ONNX files, such as {ungated[0]}, are"
        advice = (
            "list them under `include` in the configuration nearest to them" if was_asked else "graphdiff init --onnx"
        )
        _say(f"{files} not checked. To check ONNX files: {advice}")


def _say(*lines: str) -> None:
    terminal.emit("".join(f"{printable(line)}\n" for line in lines))
