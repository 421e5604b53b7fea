"""The formats by name. Each is imported when it is asked for, since some need heavy libraries."""

import json
from typing import Any

from graphdiff.errors import GraphdiffError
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


def to_json(data: dict[str, Any]) -> str:
    """One item of each list a line: readable, and unlike `indent` it keeps json's fast encoder."""
    fields = (
        f"  {json.dumps(key)}: "
        + (
            "[\n    " + ",\n    ".join(map(json.dumps, value)) + "\n  ]"
            if value and isinstance(value, list)
            else json.dumps(value)
        )
        for key, value in data.items()
    )
    return "{\n" + ",\n".join(fields) + "\n}\n"


def render(summary: Summary, name: str, colour: bool = False, everything: bool = False, matches: bool = False) -> str:
    if name == "text":
        from graphdiff.report import text

        return text.render(summary, colour, everything)
    if name == "json":
        from graphdiff.report import data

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
