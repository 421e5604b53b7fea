"""How one model behaves, and the warnings that it gets, for a terminal and for JSON."""

from collections.abc import Sequence
from typing import Any

from graphdiff.behaviour import behaviour_of
from graphdiff.compare.runs.obstacles import obstacle_note
from graphdiff.graph.model import Graph
from graphdiff.report import data, formats
from graphdiff.report.checks import rule_lines, violation_data
from graphdiff.report.inert import printable
from graphdiff.report.model_text import render_model
from graphdiff.report.text import LONGEST_TEXT, painter
from graphdiff.rules.first_version import warnings_of
from graphdiff.rules.policy import Policy
from graphdiff.wording.behaviour import holding_line, remark_lines
from graphdiff.wording.notes import note_text


def render(graph: Graph, policy: Policy, name: str, colour: bool = False) -> str:
    """Return all that `show` says of one model, as text, json or html."""
    if name == "json":
        return formats.to_json(_to_dict(graph, policy))
    notes = [f"note: {printable(note)}" for note in _notes(graph)]
    if name == "html":
        from graphdiff.report import html

        return html.render_model(graph, [*text_lines(graph, policy), *notes])
    lines = [*text_lines(graph, policy, colour), *notes]
    layers = render_model(graph, colour)
    return "\n".join([layers, *lines, ""]) if lines else layers


def text_lines(graph: Graph, policy: Policy, colour: bool = False) -> list[str]:
    """Return no lines for a graph that shows no behaviour, such as a dump."""
    facts = behaviour_of(graph)
    rows = [(each.severity, each.rule, each.message) for each in warnings_of(facts, policy)]
    lines = [holding_line(facts), *(printable(line, LONGEST_TEXT) for line in remark_lines(facts))]
    return [*filter(None, lines), *rule_lines(rows, painter(colour))]


def _notes(graph: Graph) -> Sequence[str]:
    """Return why a snapshot's model was not run, if it was not."""
    if not graph.probe or not graph.probe.obstacle:
        return []
    return [note_text(obstacle_note(graph.probe, "given"))]


def _to_dict(graph: Graph, policy: Policy) -> dict[str, Any]:
    facts = behaviour_of(graph)
    return {
        "schema": data.SCHEMA,
        "model": graph.source,
        "trainable_parameters": graph.trainable_elements() if graph.shows_parameter_count() else None,
        "behaviour": data.behaviour_data(facts),
        "violations": list(map(violation_data, warnings_of(facts, policy))),
        "notes": list(_notes(graph)),
    }
