"""The report for a pull request. It always fits a GitHub comment, by cutting detail and saying so."""

from itertools import groupby

from graphdiff.compare.comparison import ADDED, REMOVED
from graphdiff.report.diagrams import COLLAPSED, COLOURS, Diagram, join_diagrams, module_diagrams, overview
from graphdiff.report.finding import Finding
from graphdiff.report.hierarchy import Hierarchy
from graphdiff.report.inert import code_block, code_span, mermaid_text, printable
from graphdiff.report.merged_graph import SAME, Box, MergedGraph
from graphdiff.report.summary import Summary
from graphdiff.report.text import detail_lines
from graphdiff.report.weights import weight_paragraphs
from graphdiff.wording.costs import cost_change_text
from graphdiff.wording.counts import plural, signed_amount
from graphdiff.wording.unreached import RECIPE_ADVICE, UNREACHED_TITLE

COMMENT_BYTES = 65_000  # GitHub allows 65,536 characters; the rest is room for a marker

# Findings in the table, lines of detail for each, boxes in the picture: tried in turn until one fits.
_LEVELS = ((60, 25, 30), (40, 6, 24), (25, 3, 12), (10, 0, 0), (3, 0, 0), (0, 0, 0))
_ROOM_FOR_A_MODULE = 20  # boxes
_MERMAID_EDGES = 120  # its limit is 500, and once was 280
_SIGNS = {"+": "🟢 +", "-": "🔴 −", "~": "🟡 ~", "=": "⚪ ="}
_ARROWS = {SAME: "-->", ADDED: '== "+" ==>', REMOVED: '-. "−" .->'}


def render(summary: Summary, most_bytes: int = COMMENT_BYTES, heading: str = "###") -> str:
    """Return the most detailed report that fits into `most_bytes`."""
    graph = MergedGraph(summary) if summary.findings else None
    modules = module_diagrams(Hierarchy(graph)) if graph else []
    start = [f"{heading} {summary.headline(code_span)}", code_span(summary.heading)]
    start += filter(None, [summary.checked_line(), *map(code_span, summary.run_lines())])
    for most_findings, most_details, most_boxes in _LEVELS:
        diagram = join_diagrams(modules, most_boxes + _ROOM_FOR_A_MODULE, _MERMAID_EDGES) if most_boxes else None
        if graph and diagram and not diagram.boxes:  # not even one module fits
            diagram = overview(graph, most_boxes, _MERMAID_EDGES)
        text = "\n\n".join([*start, *_body_paragraphs(summary, diagram, most_findings, most_details)]) + "\n"
        if len(text.encode()) <= most_bytes:
            break
    return text


def _body_paragraphs(summary: Summary, diagram: Diagram | None, most_findings: int, most_details: int) -> list[str]:
    findings, parts = summary.findings[:most_findings], []
    every_finding = [*summary.findings, *summary.variant_findings]
    if in_table := every_finding[:most_findings]:
        parts.append(_findings_table(in_table))
    if hidden := len(every_finding) - len(in_table):
        parts.append(f"_{plural(hidden, 'more edit')} left out to fit. `graphdiff diff --all` shows everything._")
    parts += _unreached_paragraphs(summary, most_findings)
    if findings and diagram:
        parts.append(_collapsible("Picture of the changed places", _mermaid_block(diagram), len(findings) <= 2))
    if findings and most_details:
        lines = [line[4:] for item in findings for line in detail_lines(summary, item, most_details, ", cut to fit")]
        parts.append(_collapsible(f"Nodes: {summary.totals_line()}", code_block(lines, "text")))
    elif findings:
        parts.append(f"_Nodes: {summary.totals_line()}. Their list and the picture were left out to fit._")
    if weights := summary.comparison.weights:
        parts += weight_paragraphs(weights, most_findings)
    if summary.main_notes and (most_findings or not summary.findings):
        parts.append("\n".join(f"- Note: {code_span(note, 300)}" for note in summary.main_notes))
    return parts


def _unreached_paragraphs(summary: Summary, most_rows: int) -> list[str]:
    rows, parts = summary.unreached[:most_rows], []
    if rows:
        cells = ((code_span(text, in_table=True) for text in (row.where, row.text, row.source)) for row in rows)
        lines = (f"| ❔ | {' | '.join(own)} |" for own in cells)
        parts.append("\n".join([f"| | {UNREACHED_TITLE} | Why | Source |", "| --- | --- | --- | --- |", *lines]))
    if hidden := len(summary.unreached) - len(rows):
        parts.append(f"_{plural(hidden, 'unreached place')} left out to fit. `graphdiff diff --all` shows everything._")
    if rows and summary.recipe_lines:
        parts += [RECIPE_ADVICE, code_block([printable(line, 300) for line in summary.recipe_lines], "python")]
    return parts


def _findings_table(findings: list[Finding]) -> str:
    columns = {
        "": [_SIGNS[finding.sign] for finding in findings],
        "Where": [code_span(finding.where, in_table=True) for finding in findings],
        "What": [code_span(finding.title, in_table=True) for finding in findings],
        "Parameters": [signed_amount(finding.growth) for finding in findings],
    }
    optional = {
        "Costs": [cost_change_text(finding.cost) for finding in findings],
        "Source": [code_span(str(finding.source), in_table=True) if finding.source else "" for finding in findings],
    }
    columns |= {name: cells for name, cells in optional.items() if any(cells)}
    rule = ["---:" if name == "Parameters" else "---" for name in columns]
    rows = (f"| {' | '.join(cells)} |" for cells in (rule, *zip(*columns.values(), strict=True)))
    return "\n".join([f"|{' | '.join(columns)} |", *rows])


def _collapsible(title: str, content: str, is_open: bool = False) -> str:
    return f"<details{' open' if is_open else ''}><summary>{title}</summary>\n\n{content}\n\n</details>"


def _mermaid_block(diagram: Diagram) -> str:
    lines = ["flowchart LR" if diagram.frames else "flowchart TD"]
    frames = [(title, list(names)) for title, names in groupby(diagram.boxes, diagram.frames.get)]
    for number, (title, names) in enumerate(frames):
        inside = [f'  {name}("{_mermaid_label(diagram.boxes[name])}"):::{diagram.boxes[name].status}' for name in names]
        start = [f'  subgraph f{number} ["{mermaid_text(title or "")}"]', "  direction TB"]
        lines += [*start, *inside, "  end", f"  style f{number} fill:none,stroke:#8c959f"] if title else inside
    lines += [f"  f{n - 1} ~~~ f{n}" for n in range(1, len(frames))]  # invisible links keep the frames in order
    lines += [f"  {source} {_ARROWS[status]} {target}" for (source, target), status in diagram.edges.items()]
    for status, (fill, outline) in COLOURS.items():
        if any(box.status == status for box in diagram.boxes.values()):
            rest = "color:#57606a,stroke-dasharray:4 3" if status == COLLAPSED else "color:#1f2328"
            lines.append(f"  classDef {status} fill:{fill},stroke:{outline},{rest}")
    note = "\n\n_Some changes are left out here, to keep it small._" if diagram.is_cut else ""
    return code_block(lines, "mermaid") + note


def _mermaid_label(box: Box) -> str:
    return "<br>".join(mermaid_text(line) for line in (box.title, *box.lines))
