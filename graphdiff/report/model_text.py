"""One model for a terminal."""

from graphdiff.graph.model import OP, PARAMETER, Graph
from graphdiff.report.inert import printable
from graphdiff.report.outline import outline
from graphdiff.report.text import LONGEST_TEXT, padded, painter
from graphdiff.wording.costs import model_costs_text
from graphdiff.wording.counts import amount, plural


def model_totals(graph: Graph) -> str:
    ops, tensors = len(graph.having(OP)), graph.having(PARAMETER)
    totals = plural(ops, "node") if not graph.shows.ops else plural(ops, "op")
    if graph.shows.ops and (not graph.shows.omissions or graph.trainable_elements()):
        totals += f" · {amount(graph.trainable_elements())} trainable parameters"
        frozen = [graph.nodes[index].elements for index in tensors if not graph.nodes[index].trainable]
        totals += f" in {plural(len(tensors) - len(frozen), 'tensor')}" + (
            f" · {amount(sum(frozen))} frozen" if frozen else ""
        )
    return totals


def render_model(graph: Graph, colour: bool = False) -> str:
    paint, blocks = painter(colour), outline(graph)
    lines = [
        paint(printable(graph.source), "dim"),
        paint(model_totals(graph), "bold"),
        *filter(None, [printable(model_costs_text(graph))]),
        "",
    ]
    rows = [row for block in blocks for row in block.rows]
    places = iter(padded([printable(row.where, LONGEST_TEXT) for row in rows], 60))
    whats = iter(padded([printable(row.what, LONGEST_TEXT) for row in rows], 60))
    margin = max((len(f"{block.times:,}×") + 3 for block in blocks if block.times > 1), default=0)
    for block in blocks:
        for place, row in enumerate(block.rows):
            bracket = (
                "─" if len(block.rows) == 1 else "┌" if place == 0 else "└" if place == len(block.rows) - 1 else "│"
            )
            lead = f"{f'{block.times:,}×' if place == 0 else ''} {bracket} " if block.times > 1 else ""
            size = paint(amount(row.elements), "cyan") if row.elements else ""
            lines.append(f"{paint(lead.rjust(margin), 'dim')}{next(places)}  {next(whats)}  {size}".rstrip())
    return "\n".join(lines).rstrip() + "\n"
