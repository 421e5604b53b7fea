"""A model's history, in each format."""

from collections.abc import Sequence
from typing import NamedTuple

from graphdiff.analysis import Analysis
from graphdiff.report import data, formats, markdown, text
from graphdiff.report.inert import code_span, printable
from graphdiff.report.summary import Summary

FORMATS = ("text", "markdown", "json")
_NOTHING = "No commit changed this model.\n"


class Commit(NamedTuple):
    sha: str
    date: str
    subject: str


class LogEntry(NamedTuple):
    commit: Commit
    analysis: Analysis | None = None
    fault: str = ""  # why the commit was passed over


def render(entries: Sequence[LogEntry], name: str, colour: bool = False, everything: bool = False) -> str:
    if name == "json":
        commits = [_commit_data(entry) | data.to_dict(Summary(entry.analysis)) for entry in entries if entry.analysis]
        skipped = [_commit_data(entry) | {"error": entry.fault} for entry in entries if not entry.analysis]
        return formats.to_json({"schema": data.SCHEMA, "commits": commits, "skipped": skipped})
    parts = (_entry_markdown(item) if name == "markdown" else _entry_text(item, colour, everything) for item in entries)
    return "\n".join(parts) or _NOTHING


def _commit_data(entry: LogEntry) -> dict[str, object]:
    return {"commit": entry.commit.sha, "date": entry.commit.date, "subject": entry.commit.subject}


def _entry_text(entry: LogEntry, colour: bool, everything: bool) -> str:
    sha, date, subject = entry.commit
    title = text.painter(colour)(f"commit {sha[:10]}  {date}  {printable(subject, 200)}", "yellow")
    if entry.analysis:
        return f"{title}\n{text.render(Summary(entry.analysis), colour, everything)}"
    return f"{title}\nPassed over: {printable(entry.fault, 600)}\n"


def _entry_markdown(entry: LogEntry) -> str:
    sha, date, subject = entry.commit
    title = f"## {sha[:10]} · {date} · {code_span(subject, 200)}"
    if entry.analysis:
        return f"{title}\n\n{markdown.render(Summary(entry.analysis), markdown.COMMENT_BYTES, '###')}"
    return f"{title}\n\nPassed over: {code_span(entry.fault, 600)}\n"
