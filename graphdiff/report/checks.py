"""A verdict in each format: the report on each dump, and what the rules say beneath it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from graphdiff.errors import GraphdiffError
from graphdiff.overview import Overview, stale_by_cause
from graphdiff.report import data, folded, formats, markdown, text
from graphdiff.report.inert import code_block, code_span, printable
from graphdiff.report.outcome import rule_rows, verdict_headline
from graphdiff.report.summary import Summary
from graphdiff.rules.violation import WARNING, Violation
from graphdiff.verdict import Checked, Stale, Verdict
from graphdiff.wording.counts import plural

_STYLES = {"error": "red", "warning": "yellow", "info": "dim", "accepted": "green", "reason": "green"}
_SIGNS = {"error": "❌ error", "warning": "⚠️ warning", "info": "info", "accepted": "✅ accepted", "reason": "reason"}
_HOW_TO_NAME_A_MODEL = "Name one with --model MODULE:FUNCTION, or set it up with `graphdiff init MODULE:FUNCTION`."
_SMALLEST_SECTION = 1_500  # bytes for one dump's report in a comment
_MOST_LISTED, _MOST_ON_A_SCREEN = 20, 5


def render(verdict: Verdict, name: str, colour: bool = False, everything: bool = False) -> str:
    if name == "text":
        return "\n".join(_text_lines(verdict, colour, everything)) + "\n"
    if name == "json":
        return formats.to_json(to_dict(verdict))
    if name == "markdown":
        return to_markdown(verdict, everything=everything)
    if name == "html":
        from graphdiff.report import html

        return html.render_verdict(verdict)
    if len(verdict.dumps) != 1 or not verdict.dumps[0].analysis:
        raise GraphdiffError(f"a picture shows one model, but {len(verdict.dumps)} changed; name one, or use html")
    return formats.render(Summary(verdict.dumps[0].analysis), name)


def _text_lines(verdict: Verdict, colour: bool, everything: bool) -> Iterator[str]:
    paint, overview, of_stale = text.painter(colour), Overview.of(verdict), Overview.of_stale(verdict)
    is_folded, is_stale_folded = (not everything and each.is_folded for each in (overview, of_stale))
    if is_folded:
        yield from folded.text_lines(overview, paint)
    if not is_folded:
        for dump in verdict.dumps:
            if dump.analysis:
                yield text.render(Summary(dump.analysis), colour, everything)
            if rows := rule_rows(dump):
                yield from rule_lines(rows, paint, everything)
                yield ""
    if is_stale_folded:
        yield paint("as stored → as the code gives it", "dim")
        yield from folded.text_lines(of_stale, paint)
    for stale in verdict.stale if everything else _stale_to_tell(verdict, is_stale_folded):
        if stale.analysis:
            yield text.render(Summary(stale.analysis), colour, everything)
        yield f"{paint('stale', 'red')}  {printable(stale.advice())}\n"
    unchecked = verdict.unchecked if everything else _cut(verdict.unchecked, _MOST_ON_A_SCREEN)
    yield from (f"{paint('unchecked', 'yellow')}  {printable(line)}\n" for line in unchecked)
    if verdict.weakened:
        yield from (f"{paint('weakened', 'yellow')}  {printable(line)}" for line in verdict.weakened)
        yield ""
    yield paint(verdict_headline(verdict, printable), "bold")
    if not verdict.has_models and not verdict.has_news:
        yield _HOW_TO_NAME_A_MODEL
    if verdict.has_failures:
        yield 'Mend the change, or accept it. A --reason "..." tells reviewers why.'
        yield f"If this is intended: {printable(verdict.accept_command)}"


def rule_lines(rows: list[tuple[str, str, str]], paint: text.Paint, everything: bool = False) -> Iterator[str]:
    """Yield a line for each level, rule and message, in columns."""
    levels, rules = (max((len(row[column]) for row in rows), default=0) for column in (0, 1))
    for level, rule, message in rows:
        label = paint(f"{level:<{levels}}  {rule:<{rules}}", _STYLES[level])
        yield f"{label}  {printable(message, None if everything else 600)}"


def _stale_to_tell(verdict: Verdict, is_folded: bool) -> list[Stale]:
    """Return one entry for each cause. It keeps its analysis unless the overview tells that."""
    if is_folded:
        return [replace(folded.as_one(same), analysis=None) for same in stale_by_cause(verdict)]
    bare = replace(verdict, stale=[stale for stale in verdict.stale if not stale.analysis])
    return [*(stale for stale in verdict.stale if stale.analysis), *map(folded.as_one, stale_by_cause(bare))]


def _cut(lines: list[str], most: int) -> list[str]:
    return lines if len(lines) <= most else [*lines[:most], f"… and {len(lines) - most:,} more"]


def to_dict(verdict: Verdict) -> dict[str, Any]:
    moved = (read() for read in verdict.moved)
    dumps = [*verdict.dumps, *(dump for dump in moved if dump and not dump.error)]
    unchecked = verdict.unchecked if verdict.has_models else [*verdict.unchecked, "no model was found"]
    return {
        "schema": data.SCHEMA,
        "passed": verdict.passed,
        "weakened": verdict.weakened,
        "accept_command": verdict.accept_command if verdict.has_failures else None,
        "dumps": [_dump_data(dump) for dump in sorted(dumps, key=lambda dump: dump.path)],
        **({"stale": list(map(_stale_data, verdict.stale))} if verdict.stale else {}),
        **({"unchecked": unchecked} if unchecked else {}),
    }


def _stale_data(stale: Stale) -> dict[str, Any]:
    diff = {"diff": data.to_dict(Summary(stale.analysis))} if stale.analysis else {}
    return {"path": stale.path, "cause": stale.cause, "command": stale.command, **diff}


def _dump_data(dump: Checked) -> dict[str, Any]:
    return {
        "path": dump.path,
        "status": dump.status,
        **({"old_path": dump.old_path} if dump.status == "renamed" else {}),
        "violations": list(map(violation_data, dump.violations)),
        "accepted": [{**violation_data(v), "reason": dump.reasons.get(v) or None} for v in dump.accepted],
        **(data.to_dict(Summary(dump.analysis)) if dump.analysis else {"error": str(dump.error)}),
    }


def violation_data(violation: Violation) -> dict[str, Any]:
    named = {name: getattr(violation, name) for name in ("rule", "severity", "message")}
    source = {"source": violation.source._asdict()} if violation.source else {}
    return {**named, "subjects": dict(violation.subjects), "line": violation.line, **source}


def to_markdown(
    verdict: Verdict, most_bytes: int = markdown.COMMENT_BYTES, footer: str = "", everything: bool = False
) -> str:
    """Return the verdict as Markdown of at most `most_bytes`. Failing dumps come first, so they are cut last."""
    has_doubts = verdict.count(WARNING) or verdict.unchecked or not verdict.has_models
    sign = "❌" if not verdict.passed else "⚠️" if has_doubts else "✅"
    start = [
        f"## {sign} graphdiff · {verdict_headline(verdict, code_span)}",
        *_stale_sections(verdict, most_bytes // 3, everything),
        *_github_alert("WARNING", "Not all was checked:", verdict.unchecked),
        *_github_alert("WARNING", "This change weakens the rules:", verdict.weakened),
    ]
    end = [footer] if footer else []
    if verdict.has_failures:
        command = code_block([printable(verdict.accept_command, 2_000)], "sh")
        hint = 'Add `--reason "..."` to tell reviewers why.'
        end.insert(0, f"If this is intended, run this and commit what it writes:\n\n{command}\n\n{hint}")
    dumps = [dump for dump in verdict.dumps if dump.has_changes]
    dumps.sort(key=lambda dump: (not dump.error and not dump.failures, not rule_rows(dump)))
    room, sections = most_bytes - len("\n\n".join(start + end).encode()) - 200, list[str]()
    if not everything and (overview := Overview.of(verdict)).is_folded:
        dumps, sections = [], [folded.to_markdown(overview, room)]
    for place, dump in enumerate(dumps):
        section = _dump_section(dump, room // min(len(dumps) - place, 20))
        room -= len(section.encode()) + 2
        if room < 0:
            rest = plural(len(dumps) - place, "more model")
            sections.append(f"_{rest} left out to fit. `graphdiff check --all` shows all._")
            break
        sections.append(section)
    return "\n\n".join(start + sections + end) + "\n"


def _github_alert(kind: str, title: str, items: list[str]) -> Iterator[str]:
    if items:
        lines = [f"> - {code_span(line, 300)}" for line in items[:_MOST_LISTED]]
        lines += [f"> - and {len(items) - _MOST_LISTED:,} more"] if len(items) > _MOST_LISTED else []
        yield "\n".join([f"> [!{kind}]", f"> {title}", *lines])


def _stale_sections(verdict: Verdict, most_bytes: int, everything: bool) -> Iterator[str]:
    told = verdict.stale if everything else map(folded.as_one, stale_by_cause(verdict))
    causes = [f"{stale.path} {stale.cause}" for stale in told]
    yield from _github_alert(
        "CAUTION", "The rules judge the stored snapshots, and these may not show the code:", causes
    )
    if commands := list(dict.fromkeys(stale.command for stale in verdict.stale if stale.command)):
        yield f"Run this on a branch that is up to date, and commit what it writes:\n\n{code_block(commands, 'sh')}"
    if not everything and (overview := Overview.of_stale(verdict)).is_folded:
        yield f"### As stored → as the code gives it\n\n{folded.to_markdown(overview, most_bytes)}"
        return
    summaries = list(map(Summary, verdict.analyses_of_stale[: most_bytes // _SMALLEST_SECTION]))
    for summary in summaries:
        yield markdown.render(summary, most_bytes // len(summaries), "###").rstrip("\n")


def _dump_section(dump: Checked, most_bytes: int) -> str:
    parts = [f"### {code_span(dump.path)}"]
    if rows := rule_rows(dump):
        lines = [
            f"| {_SIGNS[level]} | {rule and f'`{rule}`'} | {code_span(why, 500, in_table=True)} |"
            for level, rule, why in rows
        ]
        parts.append("\n".join(["| | Rule | Why |", "| --- | --- | --- |", *lines]))
    if dump.analysis:
        room = max(most_bytes - len("".join(parts).encode()), _SMALLEST_SECTION)
        parts.append(markdown.render(Summary(dump.analysis), room, "####").rstrip("\n"))
    return "\n\n".join(parts)
