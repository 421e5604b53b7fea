from typing import Annotated

import typer

from graphdiff.cli import terminal
from graphdiff.cli.check import Inputs
from graphdiff.cli.diff import ConverterOption, Models
from graphdiff.errors import GraphdiffError


def run(
    checkpoint: Annotated[str, typer.Argument(help="A .safetensors or .pt file, an index of shards, or a folder.")],
    output: Annotated[str, typer.Option("--output", "-o", metavar="FILE", help="Its name says which kind to write.")],
    model: Models = None,
    old: Annotated[str | None, typer.Option("--from", metavar="REV", help="The old code. Default: HEAD.")] = None,
    new: Annotated[str | None, typer.Option("--to", metavar="REV", help="Default: the working tree.")] = None,
    inputs: Inputs = None,
    converter: ConverterOption = None,
    entries: Annotated[
        list[str] | None,
        typer.Option("--entry", metavar="NAME", help="Convert only this copy of the weights. Repeatable."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the output if it exists.")] = False,
) -> None:
    """Convert a checkpoint for a new version of its model. Exits with 1 unless a run verifies it."""
    from graphdiff.formats.checkpoints.converting import InputFile
    from graphdiff.formats.checkpoints.shards import checked_output
    from graphdiff.gate.code_pair import code_pair
    from graphdiff.record.job import Convert
    from graphdiff.report import conversion
    from graphdiff.report.summary import Summary

    if not model:
        raise GraphdiffError("give --model MODEL for two revisions of a model, or --model OLD --model NEW")
    checked_output(output, InputFile(checkpoint).paths(), force)  # before anything slow is done
    given = [old or "HEAD", new] if new else [old] if old else []
    with terminal.showing_progress(), code_pair(model, inputs or [], given) as pair:
        analysis, task = pair.analysed(converter=converter or "", converts=True)
        port, summary = analysis.comparison.port, Summary(analysis)
        order = port and Convert(task, port, checkpoint, output, tuple(entries or ()), force)
        answer = order and pair.recorder.perform(order, checkpoint)
        if answer and answer.fault:
            raise GraphdiffError(answer.fault)
        written = answer and answer.written
        report = conversion.render(summary, port, written) if port and written else conversion.render_refusal(summary)
    terminal.emit(report)
    raise typer.Exit(terminal.SAME if written else terminal.DIFFERS)
