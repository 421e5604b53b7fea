"""One self-contained page: findings and modules beside the picture. Its policy forbids every network request."""

import base64
import hashlib
import json
import re
from collections.abc import Sequence
from functools import cache
from importlib import resources
from typing import Any
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup, escape

from graphdiff.analysis import Analysis
from graphdiff.compare.comparison import Comparison, Version
from graphdiff.graph.model import Graph
from graphdiff.overview import Overview
from graphdiff.report import folded
from graphdiff.report.atlas import Atlas
from graphdiff.report.conversion_steps import ConversionSteps
from graphdiff.report.inert import printable
from graphdiff.report.layout import NO_GRAPHVIZ, lay_out
from graphdiff.report.model_text import model_totals
from graphdiff.report.outcome import rule_rows, verdict_headline
from graphdiff.report.summary import Summary
from graphdiff.report.weights import TITLE as WEIGHTS_TITLE
from graphdiff.verdict import Checked, Verdict
from graphdiff.wording.costs import cost_change_text, model_costs_text
from graphdiff.wording.counts import amount, signed_amount
from graphdiff.wording.drift import ranked_lines
from graphdiff.wording.scenarios import differences_text
from graphdiff.wording.unreached import RECIPE_ADVICE
from graphdiff.wording.weights import module_rows

_MOST_FINDINGS, _MOST_ROWS = 2_000, 10_000  # the rows are shared out among a model's findings
_MOST_WEIGHT_ROWS = _MOST_SUBJECTS = 40
_MODEL_SCRIPTS = ("parts.js", "view.js", "drawing.js", "panels.js", "plot.js", "address.js", "filter.js", "steering.js")
_SIGN_CLASSES = {"+": "added", "-": "removed", "~": "changed", "=": "same", "?": "changed"}


def render(summary: Summary) -> str:
    return _render_page(summary.heading, [_model_values(summary)])


def render_model(graph: Graph, behaviour: Sequence[str] = ()) -> str:
    whole = Version(graph, list(range(len(graph.nodes))), graph.trainable_elements())
    about: dict[str, Any] = {"answer": model_totals(graph), "costs": model_costs_text(graph)}
    if behaviour:
        about |= {"run_lines": behaviour, "has_panel": True}
    return _render_page(
        graph.source, [_model_values(Summary(Analysis(Comparison(whole, whole), graph.source))) | about]
    )


def render_verdict(verdict: Verdict) -> str:
    dumps = sorted(verdict.dumps, key=lambda dump: not dump.failures)
    panels = [_model_values(Summary(dump.analysis), dump) for dump in dumps if dump.analysis and dump.has_changes]
    command = escape(printable(verdict.accept_command))  # never cut: half a command would accept something else
    headline = verdict_headline(verdict)
    summaries = (Summary(each.analysis) if each.analysis else None for each in verdict.stale)
    stale = [[*each.findings, *each.unreached] if each else [] for each in summaries]
    values = {"verdict": verdict, "command": command, "headline": headline, "stale_findings": stale}
    return _render_page(headline, panels, overview=_overview_values(Overview.of(verdict)), **values)


def _overview_values(overview: Overview) -> dict[str, Any] | None:
    """Return what the models share, or None if they are few and unrelated."""
    if not overview.is_folded:
        return None
    drawn = {dump.path for dump in overview.dumps if dump.analysis and dump.has_changes}
    numbers = {id(group): number for _, own in overview.analyses for number, group in enumerate(own.groups, 1)}
    edits = [(folded.edit_row(edit), edit.occurrences) for edit in overview.shared_edits]
    edits += [(folded.own_row(edit), [edit]) for edit in overview.own_edits]
    shown = ((row, each) for row, occurrences in edits for each in occurrences if not each.variant)
    findings = {(row.text, each.model): numbers[id(each.group)] for row, each in shown}

    def address(row: folded.Row, model: str) -> str:
        """Return the link to a model, and for an edit to its finding there."""
        finding = {"finding": findings[row.text, model]} if (row.text, model) in findings else {}
        return urlencode({"model": printable(model), **finding}, safe="/") if model in drawn else ""

    sections = [
        (title, [(row, [(model, address(row, model)) for model in row.models]) for row in rows[:_MOST_FINDINGS]])
        for title, rows, _ in folded.sections(overview)
    ]
    return {"totals": folded.totals(overview), "sections": sections}


def _costs_line(summary: Summary) -> str:
    """Return all the model's figures. The headline has the count of parameters only if that changed."""
    old, new = summary.comparison.old, summary.comparison.new
    is_kept = old.trainable == new.trainable and new.graph.shows.ops and new.graph.shows_parameter_count()
    is_kept = is_kept and not summary.comparison.has_checkpoint
    count = f"{amount(new.trainable)} trainable parameters" if is_kept else ""
    return " · ".join(filter(None, [count, summary.costs_line()]))


def _rule_values(dump: Checked) -> list[tuple[str, str, str, Markup]]:
    """Return each rule's row with its subjects as JSON, in which the page looks for a module to open."""
    subjects = {(each.rule, each.message): each.subjects for each in (*dump.worth_telling, *dump.accepted)}
    values = []
    for level, rule, message in rule_rows(dump):
        own = subjects.get((rule, message), {})
        names = [printable(name) for name in (*own, *own.values())[:_MOST_SUBJECTS]]
        values.append((level, rule, message, escape(json.dumps(names))))
    return values


def _model_values(summary: Summary, dump: Checked | None = None) -> dict[str, Any]:
    shown, comparison, conversion = (
        summary.findings[:_MOST_FINDINGS],
        summary.comparison,
        ConversionSteps(summary.comparison),
    )
    weights = module_rows(comparison.weights.changed) if comparison.weights else []
    # On the page of a check, the rules tell these.
    scenarios = {} if dump else comparison.regressions
    differences = [(differences_text(name, own.regressions), own.diverges_at) for name, own in scenarios.items()]
    places = [comparison.results.diverges_at, comparison.results.differs_in]
    places += [own.diverges_at for own in comparison.regressions.values()]
    findings = [
        {
            "finding": finding,
            "growth": signed_amount(finding.growth),
            "cost": cost_change_text(finding.cost),
            "source": str(finding.source or ""),
            "steps": conversion.of_edit(finding.edits[0]),
            "rows": [summary.change_row(number) for number in finding.changes[: min(100, _MOST_ROWS // len(shown))]],
        }
        for finding in shown
    ]
    # The picture is the example's, so these have no place in it.
    undrawn = [(each.sign, each.title, each.where, str(each.source or "")) for each in summary.variant_findings]
    undrawn += [("?", row.text, row.where, row.source) for row in summary.unreached]
    return {
        "summary": summary,
        "undrawn": undrawn[:_MOST_FINDINGS],
        "recipe_advice": [RECIPE_ADVICE, *summary.recipe_lines] if summary.recipe_lines else [],
        "rule_rows": _rule_values(dump) if dump else [],
        "dump": dump,
        "answer": summary.headline(),
        "costs": _costs_line(summary),
        "results": summary.comparison.results,
        "has_divergence": any(place is not None for place in places),
        "ranked": ranked_lines(comparison.drift) if comparison.drift else {},
        "findings": findings,
        "more": len(summary.findings) - len(shown),
        "checked": summary.checked_line(),
        "differences": differences,
        "weights": weights[:_MOST_WEIGHT_ROWS],
        "more_weights": len(weights[_MOST_WEIGHT_ROWS:]),
        "run_lines": summary.run_lines(),
        "offered_steps": conversion.offered(),
        "notes": summary.notes,
        "has_panel": bool(findings or undrawn or differences or weights or summary.run_lines() or summary.notes),
    }


def _render_page(title: str, panels: Sequence[dict[str, Any]], **values: Any) -> str:
    atlas = Atlas()
    names = (printable(panel["dump"].path) if panel["dump"] else "model" for panel in panels)
    models = [
        atlas.add_model(panel["summary"], name, _MOST_FINDINGS, (row.first_tensor for row in panel["weights"]))
        for panel, name in zip(panels, names, strict=True)
    ]
    layouts = lay_out(list(atlas.layout_requests)) if panels else []
    rest = json.dumps({"models": models, "layouts": layouts}, separators=(",", ":"))
    data = f'{{"forms":[{",".join(atlas.records)}],{rest[1:]}'
    script = '"use strict";\n' + "".join(map(_read_asset, ("text.js", *(_MODEL_SCRIPTS if panels else ()))))
    return _page_template().render(
        title=title,
        models=panels,
        sign_classes=_SIGN_CLASSES,
        weights_title=WEIGHTS_TITLE,
        atlas=Markup(data.replace("<", "\\u003c")),  # so that no name can end the element
        no_layout=NO_GRAPHVIZ if layouts is None else "",
        style=Markup(_read_asset("page.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **values,
    )


@cache
def _page_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_read_asset),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=_printable_unless_markup,
    )
    environment.filters["with_code"] = _with_code
    return environment.get_template("page.html")


def _with_code(text: str) -> Markup:
    """Return a sentence as HTML, with what it has between backticks as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(_printable_unless_markup(text)))))


def _read_asset(name: str) -> str:
    return (resources.files("graphdiff.report") / "page" / name).read_text(encoding="utf-8")


def _printable_unless_markup(value: Any) -> Any:
    return printable(value, 400) if isinstance(value, str) and not isinstance(value, Markup) else value
