"""An overview of many models in words, and as text and Markdown."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphdiff.compare.caveats import Note
from graphdiff.compare.comparison import Results
from graphdiff.graph.lines import SourceLine
from graphdiff.overview import BrokenRule, Effect, Fault, Occurrence, Overview, SharedEdit
from graphdiff.report.finding import sign_of
from graphdiff.report.inert import code_span, printable
from graphdiff.report.text import LONGEST_TEXT, Paint
from graphdiff.report.unreached import UnreachedRow, unreached_rows
from graphdiff.rules.violation import ERROR
from graphdiff.verdict import Stale
from graphdiff.wording import titles
from graphdiff.wording.counts import listing, plural
from graphdiff.wording.notes import note_text
from graphdiff.wording.places import fold_places
from graphdiff.wording.unreached import UNREACHED_TITLE, answer_text

_ROWS_ON_A_SCREEN, _ROWS_IN_A_COMMENT = 5, (20, 5, 1, 0)  # of each section; the latter are tried until one fits
_STYLES = {"+": "green", "-": "red", "~": "yellow", "=": "cyan", "error": "red", "warning": "yellow"}
_STYLES |= {"accepted": "green", "?": "yellow"}
_SIGNS = {"+": "🟢 +", "-": "🔴 −", "~": "🟡 ~", "=": "⚪ =", "error": "❌ error", "warning": "⚠️ warning"}
_SIGNS |= {"accepted": "✅ accepted", "?": "❔"}


class Row(NamedTuple):
    label: str  # an edit's sign, a level, or nothing
    text: str
    models: Sequence[str]
    detail: str = ""

    def one_line(self) -> str:
        return f"{self.text}, {in_models(self.models)}"


class Section(NamedTuple):
    title: str
    rows: list[Row]
    is_whole: bool = False  # a screen shows all its rows


def sections(overview: Overview) -> list[Section]:
    shared = list(map(edit_row, overview.shared_edits))
    faults = list(map(_fault_row, overview.faults))
    found = [
        Section("Shared edits", shared),
        Section("Further edits" if shared else "Edits", list(map(own_row, overview.own_edits))),
        Section(UNREACHED_TITLE, [_unreached_row(*each) for each in unreached_places(overview).items()]),
        Section("Results", [Row("", _effect_text(effect), models) for effect, models in overview.effects], True),
        Section("Rules", list(map(rule_row, overview.rules)), True),
        Section("Not judged", faults),
        Section("Notes", list(map(_note_row, overview.notes))),
    ]
    return [section for section in found if section.rows]


def totals(overview: Overview) -> str:
    counts = ((sum(len(fault.models) for fault in overview.faults), "not judged"), (overview.untouched, "untouched"))
    rest = (f"{count:,} {what}" for count, what in counts if count)
    return " · ".join([f"{plural(len(overview.analyses), 'model')} changed", *rest])


def in_models(models: Sequence[str]) -> str:
    return f"in {models[0]}" if len(models) == 1 else f"in {plural(len(models), 'model')}: {listing(models)}"


def edit_row(edit: SharedEdit) -> Row:
    groups = [each.group for each in edit.occurrences]
    signs, title = set(map(sign_of, groups)), titles.shared_title(groups[:1] if edit.varies else groups)
    sign = next(iter(signs - {"="}), "=")
    return Row(
        sign,
        f"{title}{' and the like' if edit.varies else ''}{_in(edit.source)}{_with(edit.occurrences[0])}",
        edit.models,
    )


def own_row(edit: Occurrence) -> Row:
    model, group, source, _ = edit
    return Row(sign_of(group), f"{fold_places(group.where)}: {titles.title(group)}{_in(source)}{_with(edit)}", [model])


def unreached_places(overview: Overview) -> dict[UnreachedRow, list[str]]:
    """Return each place that no model reached, with the models whose code it is."""
    models: dict[UnreachedRow, list[str]] = {}
    for model, analysis in overview.analyses:
        for row in unreached_rows(analysis):
            models.setdefault(row, []).append(model)
    return models


def rule_row(rule: BrokenRule) -> Row:
    found, is_alike = rule.example, len({violation.message for _, violation in rule.breaches}) == 1
    detail = found.message if is_alike else f"{rule.models[0]}: {found.message}"
    if rule.is_accepted:
        return Row("accepted", found.rule, rule.models, f"reason: {rule.reason}" if rule.reason else detail)
    return Row(found.severity, found.rule, rule.models, detail)


def fault_text(fault: Fault) -> str:
    return str(fault.error) if len(fault.models) == 1 else f"{listing(fault.models)}: {fault.cause}"


def as_one(same: Sequence[Stale]) -> Stale:
    """Return snapshots that are stale for one cause as a single entry, to tell."""
    paths = listing(stale.path for stale in same)
    return same[0] if len(same) == 1 else Stale(f"Each of {paths}", same[0].cause, same[0].command)


def text_lines(overview: Overview, paint: Paint) -> Iterator[str]:
    yield paint(totals(overview), "bold")
    for title, rows, is_whole in sections(overview):
        shown = rows if is_whole else rows[:_ROWS_ON_A_SCREEN]
        width = max(len(row.label) for row in shown)
        yield from ("", paint(f"{title}:", "dim"))
        for row in shown:
            label = paint(f"{row.label:<{width}} ", _STYLES.get(row.label, "dim")) if width else ""
            yield f"  {label}{printable(row.text, 600)}, {printable(in_models(row.models), LONGEST_TEXT)}"
            if row.detail:
                yield paint(f"  {'':<{width}} {printable(row.detail, LONGEST_TEXT)}", "dim")
        if hidden := len(rows) - len(shown):
            yield paint(f"  … and {hidden:,} more", "dim")
    yield from ("", paint("(--all tells each model in full)", "dim"))


def to_markdown(overview: Overview, most_bytes: int) -> str:
    found = sections(overview)
    for most_rows in _ROWS_IN_A_COMMENT:
        tables = (_table(section, most_rows) for section in found)
        text = "\n\n".join([f"**{totals(overview)}**", *tables, "_`graphdiff check --all` tells each model in full._"])
        if len(text.encode()) <= most_bytes:
            break
    return text


def _table(section: Section, most_rows: int) -> str:
    lines = [f"| | {section.title} | Models |", "| --- | --- | --- |"]
    for row in section.rows[:most_rows]:
        what = "<br>".join(code_span(text, 500, in_table=True) for text in (row.text, row.detail) if text)
        count = f"{len(row.models):,}: " if len(row.models) > 1 else ""
        models = code_span(listing(row.models), in_table=True)
        lines.append(f"| {_SIGNS.get(row.label, row.label)} | {what} | {count}{models} |")
    if (hidden := len(section.rows) - most_rows) > 0:
        lines.append(f"| | _and {hidden:,} more_ | |")
    return "\n".join(lines)


def _fault_row(fault: Fault) -> Row:
    is_placed = len(fault.models) == 1 and fault.error.source not in (None, *fault.models)
    line = f" (line {fault.error.line})" if len(fault.models) == 1 and fault.error.line else ""
    return Row(ERROR, str(fault.error) if is_placed else fault.cause.rstrip(": ") + line, fault.models)


def _unreached_row(row: UnreachedRow, models: list[str]) -> Row:
    return Row("?", f"{row.one_line()} ({row.source})", models)


def _note_row(notes: dict[str, Note]) -> Row:
    first = next(iter(notes.values()))
    is_alike = all(note == first for note in notes.values())
    return Row("", note_text(first).removesuffix(".") + ("" if is_alike else ", and the like"), list(notes))


def _in(source: SourceLine | None) -> str:
    return f" in {source}" if source else ""


def _with(edit: Occurrence) -> str:
    return f", with {edit.variant}" if edit.variant else ""


def _effect_text(effect: Effect) -> str:
    results = Results(effect.answer, is_converted=effect.is_converted)
    text = answer_text(results, effect.exceptions, effect.variants, effect.has_unreached)
    return text + ("; other weights" if effect.has_other_weights else "")
