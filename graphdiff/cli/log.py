import contextlib
from itertools import islice
from typing import Annotated

import typer

from graphdiff.cli import terminal
from graphdiff.cli.check import Inputs, ModelOption
from graphdiff.errors import GraphdiffError


def run(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[FILE] [REVISIONS]", help="A model's file, unless --model; a range such as v1..main."),
    ] = None,
    model: ModelOption = None,
    inputs: Inputs = None,
    most: Annotated[int | None, typer.Option("--max-count", "-n", min=1, metavar="N", help="Stop after N.")] = None,
    format: terminal.FormatOption = None,
    output: terminal.OutputOption = None,
    everything: terminal.AllOption = False,
) -> None:
    """List the commits that changed a model, newest first, each with what it did."""
    from graphdiff.gate import history
    from graphdiff.git import trees
    from graphdiff.git.repository import Repository
    from graphdiff.record import models
    from graphdiff.record.recorder import Recorder
    from graphdiff.report import log

    words, name = words or [], terminal.chosen_format(format, output)
    if name not in log.FORMATS:
        raise GraphdiffError("a log is written as text, markdown or json")
    if not model and (inputs or not words):
        raise GraphdiffError("give a model's file, or --model")
    repository = Repository.around()
    with terminal.showing_progress(), contextlib.closing(repository), Recorder(repository) as recorder:
        if model:
            today = trees.of_working_tree(repository)
            entries = history.of_model(
                recorder, models.named(model, inputs or [], today, recorder.lister(today)), today, words
            )
        else:
            terminal.protect_inputs(output, words[0])
            entries = history.of_dump(repository, repository.relative(words[0]), words[1:])
        found = list(islice(entries, most))
        terminal.emit(log.render(found, name, terminal.wants_colour(output), everything), output)
    if found and not any(entry.analysis for entry in found) and not words[0 if model else 1 :] and not most:
        raise typer.Exit(terminal.TROUBLE)  # a model that never builds has no history to be content with
