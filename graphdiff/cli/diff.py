import contextlib
from collections.abc import Iterator
from typing import Annotated

import typer

from graphdiff.analysis import analyse
from graphdiff.cli import terminal
from graphdiff.cli.check import Inputs
from graphdiff.compare.comparison import Comparison
from graphdiff.compare.outcomes import Answer
from graphdiff.errors import GraphdiffError
from graphdiff.git import sources
from graphdiff.report import formats
from graphdiff.report.summary import Summary

Models = Annotated[
    list[str] | None,
    typer.Option(
        "--model", metavar="MODEL", help="MODULE:FUNCTION, 'SCRIPT.py ARGS' or a name. Give it twice for a port."
    ),
]
ConverterOption = Annotated[
    str | None,
    typer.Option(metavar="FUNCTION", help="Verify this function from an old state dict to a new one, as FILE.py:NAME."),
]


def run(
    old: Annotated[
        str | None, typer.Argument(metavar="OLD", help=f"{sources.HELP} With --model, a revision or a file.")
    ] = None,
    new: Annotated[str | None, typer.Argument(metavar="NEW", help="Likewise.")] = None,
    model: Models = None,
    inputs: Inputs = None,
    converter: ConverterOption = None,
    runs: Annotated[
        bool, typer.Option("--run", help="Run both with their own weights, and measure the distance.")
    ] = False,
    example: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="The inputs for --run: .npz, .pt or .safetensors. Default: drawn."),
    ] = None,
    format: terminal.FormatOption = None,
    output: terminal.OutputOption = None,
    strict: Annotated[bool, typer.Option("--strict", help="Count layout ops and op spellings as changes.")] = False,
    everything: terminal.AllOption = False,
    opens: terminal.OpenOption = False,
    matches: Annotated[bool, typer.Option("--matches", help="In JSON, list every pair of nodes.")] = False,
) -> None:
    """Compare two versions of a model. Exits with 0 if they are the same, and 1 if they differ.

    With --run, it exits with 0 exactly when the results are the same.

    With --model, both are recorded from the code: by default at HEAD and in the working tree.

    Make a dump with: torchviz.make_dot(model(x), dict(model.named_parameters())).save("model.dot")
    """
    name, output = terminal.destination(format, output, opens)
    terminal.protect_inputs(output, old, new, example)
    with terminal.showing_progress():
        given = [side for side in (old, new) if side is not None]
        if not model and (len(given) < 2 or inputs):
            raise GraphdiffError("give two files, OLD and NEW, or --model MODULE:FUNCTION")
        if converter and not model:
            raise GraphdiffError("--converter is verified by running both models, so it goes with --model")
        if example and not runs:
            raise GraphdiffError("--example goes with --run")
        run_on = example or "" if runs else None
        comparing = (
            _compare_code(model, inputs or [], given, strict, converter or "", run_on)
            if model
            else _compare_dumps(given, strict, name == "html", run_on)
        )
        with comparing as summary:
            report = formats.render(summary, name, terminal.wants_colour(output), everything, matches)
    terminal.emit(report, output)
    if opens:
        terminal.open_in_browser(output)
    raise typer.Exit(terminal.DIFFERS if _differs(summary.comparison, runs) else terminal.SAME)


def _differs(comparison: Comparison, was_run: bool) -> bool:
    """Return True for any difference that the report shows. After --run, only the results count."""
    if comparison.verdict is Answer.DIFFERENT:
        return True
    if was_run:
        return comparison.results.answer is not Answer.SAME
    return comparison.has_news


@contextlib.contextmanager
def _compare_dumps(given: list[str], strict: bool, shows_old_code: bool, example: str | None) -> Iterator[Summary]:
    before, after = sources.read_sources(*given)
    drift = None
    if example is not None:
        from graphdiff.record.own_runs import drift_of_files

        drift = drift_of_files(before, after, example)
    old_files = sources.code_of(given[0], before) if shows_old_code else contextlib.nullcontext()
    with old_files as old_code, sources.code_of(given[1], after) as code:
        yield Summary(analyse(before, after, strict=strict, code=code, old_code=old_code, drift=drift))


@contextlib.contextmanager
def _compare_code(
    names: list[str], inputs: list[str], given: list[str], strict: bool, converter: str, example: str | None
) -> Iterator[Summary]:
    from graphdiff.gate.code_and_file import code_against_file, is_file
    from graphdiff.gate.code_pair import code_pair

    if len(names) == len(given) == 1 and is_file(given[0]):
        with code_against_file(names[0], inputs, given[0], strict, example) as analysis:
            yield Summary(analysis)
        return
    with code_pair(names, inputs, given) as pair:
        analysis, _ = pair.analysed(strict, converter, example=example)
        terminal.mention_cache(pair.recorder.cached_sides)
        yield Summary(analysis)
