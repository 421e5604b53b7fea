import contextlib
from collections.abc import Iterator
from typing import Annotated

import typer

from graphdiff.analysis import analyse
from graphdiff.cli import terminal
from graphdiff.cli.check import Inputs, ModelOption
from graphdiff.errors import GraphdiffError
from graphdiff.git import sources
from graphdiff.report import formats
from graphdiff.report.summary import Summary


def run(
    old: Annotated[str | None, typer.Argument(metavar="OLD", help=f"{sources.HELP} With --model, a revision.")] = None,
    new: Annotated[str | None, typer.Argument(metavar="NEW", help="Likewise.")] = None,
    model: ModelOption = None,
    inputs: Inputs = None,
    format: terminal.FormatOption = None,
    output: terminal.OutputOption = None,
    strict: Annotated[bool, typer.Option("--strict", help="Count layout ops and op spellings as changes.")] = False,
    everything: terminal.AllOption = False,
    opens: terminal.OpenOption = False,
    matches: Annotated[bool, typer.Option("--matches", help="In JSON, list every pair of nodes.")] = False,
) -> None:
    """Compare two versions of a model. Exits with 0 if they are the same, and 1 if they differ.

    With --model, both are recorded from the code: by default at HEAD and in the working tree.

    Make a dump with: torchviz.make_dot(model(x), dict(model.named_parameters())).save("model.dot")
    """
    name, output = terminal.destination(format, output, opens)
    terminal.protect_inputs(output, old, new)
    with terminal.showing_progress():
        given = [side for side in (old, new) if side is not None]
        if not model and (len(given) < 2 or inputs):
            raise GraphdiffError("give two dumps, OLD and NEW, or --model MODULE:FUNCTION")
        comparing = (
            _compare_revisions(model, inputs or [], given, strict)
            if model
            else _compare_dumps(given, strict, name == "html")
        )
        with comparing as summary:
            report = formats.render(summary, name, terminal.wants_colour(output), everything, matches)
    terminal.emit(report, output)
    if opens:
        terminal.open_in_browser(output)
    raise typer.Exit(terminal.DIFFERS if summary.comparison.changes else terminal.SAME)


@contextlib.contextmanager
def _compare_dumps(given: list[str], strict: bool, shows_old_code: bool) -> Iterator[Summary]:
    before, after = sources.read_sources(*given)
    old_files = sources.code_of(given[0], before) if shows_old_code else contextlib.nullcontext()
    with old_files as old_code, sources.code_of(given[1], after) as code:
        yield Summary(analyse(before, after, strict=strict, code=code, old_code=old_code))


@contextlib.contextmanager
def _compare_revisions(name: str, inputs: list[str], given: list[str], strict: bool) -> Iterator[Summary]:
    from graphdiff.gate.from_code import changed_models
    from graphdiff.git import revisions, trees
    from graphdiff.git.repository import Repository
    from graphdiff.record import models
    from graphdiff.record.recorder import Recorder

    with contextlib.closing(Repository.around()) as repository:
        base, head = revisions.between(repository, given)
        today = head if head.kind is trees.TreeKind.WORKING_TREE else trees.of_working_tree(repository)
        with Recorder(repository) as recorder:
            (changed,) = changed_models(recorder, base, head, [models.named(name, inputs, today)], today)
        if not changed.old or not changed.new:
            raise changed.error or GraphdiffError(changed.notes[0].about[0])
        terminal.mention_cache(recorder.cached_sides)
        heading, notes = f"{name}   {base.label} → {head.label}", changed.notes
        yield Summary(analyse(changed.old, changed.new, heading, strict=strict, code=head, old_code=base, notes=notes))
