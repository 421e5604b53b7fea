"""Talk to GitHub's runner: the log, annotations, outputs and the job summary."""

import os
import secrets

from graphdiff.redaction import redacted
from graphdiff.report.inert import one_line, printable

SUMMARY_BYTES = 1_000_000  # a step's summary is dropped whole past 1 MiB


def log(text: str) -> None:
    """Print text with workflow commands turned off, since the runner would obey a name that looks like one."""
    token = secrets.token_hex(16)
    print(f"::stop-commands::{token}\n{text.rstrip()}\n::{token}::", flush=True)


def annotate(
    level: str, message: str, title: str = "graphdiff", file: str | None = None, line: int | None = None
) -> None:
    properties = {"file": file, "line": line and str(line), "title": title}
    listed = ",".join(f"{key}={_escape_property(value)}" for key, value in properties.items() if value)
    print(f"::{level} {listed}::{_escape_message(printable(message, 2_000))}", flush=True)


def set_outputs(**values: str) -> None:
    """Set the step's outputs. They are not redacted, since later steps open the paths among them."""
    _append_to_file_in("GITHUB_OUTPUT", "".join(f"{name}={one_line(value)}\n" for name, value in values.items()))


def add_summary(markdown: str) -> None:
    _append_to_file_in("GITHUB_STEP_SUMMARY", markdown)


def _append_to_file_in(variable: str, text: str) -> None:
    if path := os.environ.get(variable):
        with open(path, "a", encoding="utf-8", errors="replace", newline="\n") as file:
            file.write(text)


def _escape_message(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _escape_property(text: str) -> str:
    return one_line(_escape_message(redacted(text))).replace(":", "%3A").replace(",", "%2C")
