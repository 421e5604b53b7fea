"""The overview of a change as DOT, built with pydot, and as SVG."""

import html

import pydot

from graphdiff.compare.comparison import ADDED, REMOVED
from graphdiff.errors import GraphdiffError
from graphdiff.report.diagrams import COLLAPSED, COLOURS, overview
from graphdiff.report.inert import printable
from graphdiff.report.layout import NO_GRAPHVIZ, run_graphviz
from graphdiff.report.merged_graph import SAME, Box, MergedGraph
from graphdiff.report.summary import Summary

_FONT = '"Helvetica,Arial,sans-serif"'
_MOST_BOXES, _MOST_EDGES = 60, 200


def render_svg(summary: Summary) -> str:
    if (svg := run_graphviz([render_dot(summary)], "svg")) is None:
        raise GraphdiffError(f"{NO_GRAPHVIZ}. `--format dot` needs neither")
    return svg


def render_dot(summary: Summary) -> str:
    diagram, caption = overview(MergedGraph(summary), _MOST_BOXES, _MOST_EDGES), _escape(summary.headline(), 100)
    graph = pydot.Dot("changes", graph_type="digraph", rankdir="TB", nodesep="0.35", ranksep="0.3", pad="0.2")
    graph.set_graph_defaults(label=f"<{caption}<br/> >", labelloc="t", fontname=_FONT, fontsize="12")
    graph.set_node_defaults(shape="box", fontname=_FONT, fontsize="12", margin='"0.16,0.06"', height="0.34")
    graph.set_edge_defaults(arrowsize="0.7", fontname=_FONT, fontsize="12")
    for name, box in diagram.boxes.items():
        fill, outline = COLOURS[box.status]
        style = '"rounded,filled,dashed"' if box.status == COLLAPSED else '"rounded,filled"'
        width = "1" if box.status in (SAME, COLLAPSED) else "1.6"
        look = {"id": name, "class": box.status, "style": style, "fillcolor": f'"{fill}"', "color": f'"{outline}"'}
        graph.add_node(pydot.Node(name, None, label=_html_label(box), penwidth=width, **look))
    for (source, target), status in diagram.edges.items():
        colour = f'"{COLOURS[status][1]}"'
        look = {"class": status, "color": colour}
        if status != SAME:
            look |= {"label": '" +"' if status == ADDED else '" −"', "fontcolor": colour, "penwidth": "1.6"}
        graph.add_edge(pydot.Edge(source, target, None, style="dashed" if status == REMOVED else "solid", **look))
    return graph.to_string()


def _html_label(box: Box) -> str:
    title = _escape(box.title, 60)
    rows = [title if box.status in (SAME, COLLAPSED) else f"<b>{title}</b>"]
    rows += [f'<font point-size="10" color="#57606a">{_escape(line, 60)}</font>' for line in box.lines]
    cells = "".join(f"<tr><td>{row}</td></tr>" for row in rows)
    return f'<<table border="0" cellspacing="0" cellpadding="1">{cells}</table>>'


def _escape(text: str, most: int) -> str:
    """Return text for an HTML label, where Graphviz would still expand backslash escapes."""
    return html.escape(printable(text, most).replace("\\", "\\\\")) or "·"
