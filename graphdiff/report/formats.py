"""Render a report in the format of a given name. The formats that draw are imported only when they are asked for."""

import json
from typing import Any

from graphdiff.errors import GraphdiffError
from graphdiff.redaction import look_at_environment, redacted, redacted_data
from graphdiff.report import data, text
from graphdiff.report.summary import Summary

EXTENSIONS = {
    "": "text",
    ".txt": "text",
    ".json": "json",
    ".md": "markdown",
    ".markdown": "markdown",
    ".html": "html",
    ".htm": "html",
    ".dot": "dot",
    ".gv": "dot",
    ".svg": "svg",
}


def to_json(document: dict[str, Any]) -> str:
    """Return JSON with one item of each list a line. Unlike `indent`, this keeps json's fast encoder."""
    fields = []
    for key, value in document.items():
        is_listed = value and isinstance(value, list)
        encoded = "[\n    " + ",\n    ".join(map(_encoded, value)) + "\n  ]" if is_listed else _encoded(value)
        fields.append(f"  {json.dumps(key)}: {encoded}")
    return "{\n" + ",\n".join(fields) + "\n}\n"


def _encoded(value: Any) -> str:
    """Return a value's JSON. Only one that holds a secret is searched text by text, which is slow."""
    encoded = json.dumps(value)
    return encoded if redacted(encoded) == encoded else json.dumps(redacted_data(value))


def render(summary: Summary, name: str, colour: bool = False, everything: bool = False, matches: bool = False) -> str:
    look_at_environment()
    if name == "text":
        return text.render(summary, colour, everything)
    if name == "json":
        return to_json(data.to_dict(summary, matches))
    if name == "markdown":
        from graphdiff.report import markdown

        return markdown.render(summary)
    if name == "html":
        from graphdiff.report import html

        return html.render(summary)
    if name in ("dot", "svg"):
        from graphdiff.report import picture

        return picture.render_dot(summary) if name == "dot" else picture.render_svg(summary)
    raise GraphdiffError(f"unknown format {name!r}; choose from {', '.join(dict.fromkeys(EXTENSIONS.values()))}")
