"""The weights that changed, for a terminal, for Markdown and as data."""

import math
from collections.abc import Iterator
from typing import Any

from graphdiff.compare.weights.changes import WeightChanges
from graphdiff.report.inert import code_span, printable
from graphdiff.wording.counts import plural
from graphdiff.wording.weights import WeightRow, module_rows, tensor_rows, unchanged_text

TITLE = "Weights, by how far they moved relative to their size"
_MOST_ROWS = 14
_WIDEST = 72


def weight_lines(weights: WeightChanges, everything: bool) -> Iterator[str]:
    rows = (tensor_rows if everything else module_rows)(weights.changed)
    shown = rows if everything else rows[:_MOST_ROWS]
    places = [printable(row.where, None if everything else _WIDEST) for row in shown]
    place_width, distance_width = min(max(map(len, places)), _WIDEST), max(len(row.distance) for row in shown)
    for place, row in zip(places, shown, strict=True):
        yield f"  {place:<{place_width}}  {row.distance:>{distance_width}}  {printable(row.tensors, _WIDEST)}".rstrip()
    if hidden := rows[len(shown) :]:
        yield f"  … and {_rest_text(hidden)} (diff or check --all shows them)"
    if unchanged := unchanged_text(weights):
        yield f"  {printable(unchanged, 300)}"


def weight_paragraphs(weights: WeightChanges, most_rows: int) -> Iterator[str]:
    rows = module_rows(weights.changed)
    if shown := rows[: min(most_rows, 2 * _MOST_ROWS)]:
        cells = ((code_span(row.where, in_table=True), row.distance, _span(row.tensors)) for row in shown)
        header = ["| Weights of | Moved by | Tensors |", "| --- | ---: | --- |"]
        yield "\n".join([*header, *(f"| {' | '.join(row)} |" for row in cells)])
    if hidden := rows[len(shown) :]:
        yield f"_Left out: {_rest_text(hidden)}. `graphdiff diff --all` shows everything._"
    if shown and (unchanged := unchanged_text(weights)):
        yield code_span(unchanged, 300)


def weights_data(weights: WeightChanges) -> dict[str, Any]:
    return {
        "changed": [
            {"name": change.name, "distance": change.distance if math.isfinite(change.distance) else None}
            for change in weights.changed
        ],
        "unchanged": len(weights.unchanged),
        "uncompared": list(weights.uncompared),
        "not_finite": list(weights.not_finite),
        "missing": {"old": list(weights.missing_before), "new": list(weights.missing)},
    }


def _span(text: str) -> str:
    return code_span(text, in_table=True) if text else ""


def _rest_text(rows: list[WeightRow]) -> str:
    return f"{plural(sum(row.tensor_count for row in rows), 'more tensor')}, in modules that moved less"
