"""Run Graphviz, and read where it puts the boxes and edges of the page's pictures."""

import shutil
import subprocess
from collections.abc import Sequence
from typing import NamedTuple

from graphdiff.errors import GraphdiffError

NO_GRAPHVIZ = (
    "drawing the picture needs Graphviz: install its `dot` program (apt install graphviz, brew install graphviz), "
    "or run `pip install pygraphviz`"
)
_POINTS = 72  # to the inch
_LAYOUT_SECONDS = 120


class LayoutRequest(NamedTuple):
    """All that Graphviz sees of a picture for the page: no text of the model, only sizes."""

    sizes: tuple[tuple[int, int], ...]
    edges: tuple[tuple[int, int], ...]


class Layout(NamedTuple):
    width: int
    height: int
    boxes: list[list[int]]  # centre and size
    edges: dict[str, list[int]]  # by "source target": the points of a spline


def run_graphviz(graphs: Sequence[str], format: str) -> str | None:
    """Return Graphviz's output for the DOT texts, one after another, or None if Graphviz is not installed."""
    if program := shutil.which("dot"):
        try:
            data = "".join(graphs).encode()
            done = subprocess.run([program, f"-T{format}"], input=data, capture_output=True, timeout=_LAYOUT_SECONDS)
            if not done.returncode:
                return done.stdout.decode()
            cause = done.stderr.decode(errors="replace").strip()
        except (OSError, subprocess.TimeoutExpired) as error:
            cause = str(error)
        raise GraphdiffError(f"could not lay the picture out: {cause}", program)
    try:
        import pygraphviz
    except ImportError:
        return None
    return "".join(bytes(pygraphviz.AGraph(string=dot).draw(format=format, prog="dot")).decode() for dot in graphs)


def lay_out(requests: Sequence[LayoutRequest]) -> list[Layout] | None:
    """Return a layout for each request, or None if Graphviz is not installed."""
    text = run_graphviz(list(map(_to_dot, requests)), "plain")
    return None if text is None else [_parse_plain(part) for part in text.replace("\\\n", "").split("stop")[:-1]]


def _to_dot(request: LayoutRequest) -> str:
    boxes = (f"{n} [width={w / _POINTS:.3f} height={h / _POINTS:.3f}]" for n, (w, h) in enumerate(request.sizes))
    lines = [*boxes, *(f"{source} -> {target}" for source, target in request.edges)]
    return 'digraph { nodesep=0.3 ranksep=0.33 node [shape=box fixedsize=true label=""] ' + "; ".join(lines) + " }\n"


def _parse_plain(text: str) -> Layout:
    """Parse one graph in Graphviz's `plain` format, whose y axis points up."""
    rows = [line.split() for line in text.strip().splitlines()]
    width, height = _to_points(rows[0][2:4])

    def y_down(inches: list[str]) -> list[int]:
        return [height - value if place % 2 else value for place, value in enumerate(_to_points(inches))]

    boxes = [y_down(row[2:4]) + _to_points(row[4:6]) for row in rows if row[0] == "node"]
    edges = {f"{row[1]} {row[2]}": y_down(row[4 : 4 + 2 * int(row[3])]) for row in rows if row[0] == "edge"}
    return Layout(width, height, boxes, edges)


def _to_points(inches: list[str]) -> list[int]:
    return [round(float(word) * _POINTS) for word in inches]
