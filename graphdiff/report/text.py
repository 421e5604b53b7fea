"""The report for a terminal: the summary first, and one screen for any ordinary change."""

from collections.abc import Callable, Iterator, Sequence

from graphdiff.compare.comparison import MODIFIED
from graphdiff.graph.model import OP
from graphdiff.report.finding import Finding
from graphdiff.report.inert import printable
from graphdiff.report.summary import Summary
from graphdiff.report.weights import TITLE, weight_lines
from graphdiff.wording.costs import cost_change_text
from graphdiff.wording.counts import plural, signed_amount
from graphdiff.wording.unreached import RECIPE_ADVICE

Paint = Callable[[str, str], str]

_CODES = {"bold": "1", "dim": "2", "red": "31", "green": "32", "yellow": "33", "cyan": "36"}
_SIGN_STYLES = {"+": "green", "-": "red", "~": "yellow", "=": "cyan"}
_MOST_FINDINGS, _MOST_UNREACHED = 30, 12
_DETAIL_LINES = 18  # shared by all findings
_WIDEST_COLUMN = 44
LONGEST_TEXT = 200


def painter(colour: bool) -> Paint:
    """Return a function that gives a text a style, or leaves it plain if colour is off."""
    return lambda text, style: f"\x1b[{_CODES[style]}m{text}\x1b[0m" if colour and text else text


def render(summary: Summary, colour: bool = False, everything: bool = False) -> str:
    paint = painter(colour)
    lines = [paint(printable(summary.heading), "dim"), paint(printable(summary.headline()), "bold")]
    if summary.findings or summary.variant_findings:
        lines += ["", *_finding_lines(summary, paint, everything)]
    if summary.unreached:
        lines += ["", *_unreached_lines(summary, paint, everything)]
    if summary.findings or summary.variant_findings or summary.unreached:
        lines += ["", summary.totals_line()] if summary.findings else [""]
    lines += map(printable, summary.run_lines())
    if (weights := summary.comparison.weights) and weights.changed:
        lines += ["", paint(f"{TITLE}:", "dim"), *weight_lines(weights, everything)]
    if checked := summary.checked_line():
        lines.append(checked)
    lines += [
        paint(f"note: {printable(note)}", "dim") for note in (summary.notes if everything else summary.main_notes)
    ]
    return "\n".join(lines) + "\n"


def _finding_lines(summary: Summary, paint: Paint, everything: bool) -> Iterator[str]:
    found = [*summary.findings, *summary.variant_findings]
    findings = found if everything else found[:_MOST_FINDINGS]
    most = None if everything else LONGEST_TEXT
    places = padded([printable(finding.where, most) for finding in findings])
    titles = padded([printable(finding.title, most) for finding in findings], 60)
    room = min(4, _DETAIL_LINES // len(findings))
    for finding, place, title in zip(findings, places, titles, strict=True):
        style, growth = _SIGN_STYLES[finding.sign], signed_amount(finding.growth)
        source = printable(str(finding.source or ""), most)
        extras = "  ".join(filter(None, (paint(growth, "cyan"), source)))
        tail = f"{title}  {extras}" if extras else title.rstrip()
        yield f"{paint(finding.sign, style)} {paint(place, style)}  {tail}"
        if cost := cost_change_text(finding.cost):
            yield paint(f"    {cost}", "cyan")
        if everything or room > 1:
            yield from (paint(line, "dim") for line in detail_lines(summary, finding, None if everything else room))
    if hidden := len(found) - len(findings):
        yield paint(f"… and {plural(hidden, 'more edit')} (diff or check --all shows them)", "dim")
    elif not everything and room <= 1:
        yield paint("(diff or check --all shows every node)", "dim")


def _unreached_lines(summary: Summary, paint: Paint, everything: bool) -> Iterator[str]:
    rows = summary.unreached if everything else summary.unreached[:_MOST_UNREACHED]
    places = padded([printable(row.where, LONGEST_TEXT) for row in rows])
    texts = padded([printable(row.text, LONGEST_TEXT) for row in rows], 72)
    for row, place, text in zip(rows, places, texts, strict=True):
        yield f"{paint(f'? {place}', 'yellow')}  {text}  {printable(row.source, LONGEST_TEXT)}"
    if hidden := len(summary.unreached) - len(rows):
        yield paint(f"… and {hidden:,} more (diff or check --all shows them)", "dim")
    if summary.recipe_lines:
        yield from ("", paint(RECIPE_ADVICE, "dim"), *(f"    {printable(line)}" for line in summary.recipe_lines))


def detail_lines(
    summary: Summary, finding: Finding, room: int | None, hint: str = " (diff or check --all shows them)"
) -> list[str]:
    """Return a line for each of the finding's changes, or at most `room` lines if that is given."""
    numbers: Sequence[int] = finding.changes
    if room is not None and len(numbers) > room:
        changes, node_of = summary.comparison.changes, summary.comparison.node_of
        # Parameters, outputs and settings say more than other changes to ops do.
        numbers = sorted(numbers, key=lambda n: node_of(changes[n]).role == OP and changes[n].kind != MODIFIED)
        numbers = numbers[: room - 1]
    rows = [summary.change_row(number) for number in numbers]
    most = None if room is None else LONGEST_TEXT
    nodes = padded([printable(node, most) for _, node, _ in rows], 72)
    lines = [
        f"    {kind:<8}  {node}  {printable(what, most)}".rstrip()
        for (kind, _, what), node in zip(rows, nodes, strict=True)
    ]
    if hidden := len(finding.changes) - len(numbers):
        lines.append(f"    … and {hidden:,} more{hint}")
    return lines


def padded(texts: list[str], widest: int = _WIDEST_COLUMN) -> list[str]:
    """Pad the texts to the width of the longest one that is not wider than `widest`."""
    width = max((len(text) for text in texts if len(text) <= widest), default=0)
    return [text.ljust(width) for text in texts]
