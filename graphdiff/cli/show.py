import os
from typing import Annotated

import typer

from graphdiff.cli import terminal
from graphdiff.cli.check import Inputs, ModelOption
from graphdiff.errors import GraphdiffError
from graphdiff.git import sources
from graphdiff.rules.policy import Policy


def run(
    file: Annotated[str | None, typer.Argument(metavar="FILE", help=sources.HELP)] = None,
    model: ModelOption = None,
    inputs: Inputs = None,
    format: terminal.FormatOption = None,
    output: terminal.OutputOption = None,
    opens: terminal.OpenOption = False,
) -> None:
    """Show one model: its layers, with repeats folded, and how it behaves. As HTML, it can be explored."""
    name, output = terminal.destination(format, output, opens)
    if name not in ("text", "json", "html"):
        raise GraphdiffError("one model is shown as text, json or html")
    terminal.protect_inputs(output, file)
    with terminal.showing_progress():
        if file and not model and not inputs:
            graph = sources.read_sources(file)[0]
        elif model and not file:
            from graphdiff.record.current import current_model

            with current_model(model, inputs or ()) as found:
                graph = found.graph
        else:
            raise GraphdiffError("give a FILE, or else --model MODULE:FUNCTION with any --input")
        from graphdiff.config.loading import nearest_config
        from graphdiff.report import behaviour

        config = nearest_config(os.path.dirname(file or "")) if graph.shows.details else None
        policy = config.policy_on_disk(file or graph.source) if config else Policy()
        report = behaviour.render(graph, policy, name, terminal.wants_colour(output))
    terminal.emit(report, output)
    if opens:
        terminal.open_in_browser(output)
