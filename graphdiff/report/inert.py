"""Escape names from a dump, which are untrusted, so that they stay plain text wherever they are shown."""

import re

from graphdiff.redaction import redacted

# Control characters, line separators, lone surrogates, and marks that turn the text's direction.
_UNPRINTABLE = re.compile(r"[\0-\x1f\x7f-\x9f\u200b-\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff\ufffe\uffff]")


def printable(text: str, most: int | None = None) -> str:
    """Return the text as one line without secrets or terminal escapes, cut to `most` characters."""
    text = redacted(text)
    if most is not None and len(text) > most:
        text = text[: most - 1] + "…"
    return one_line(text)


def one_line(text: str) -> str:
    """Return the text with each unprintable character escaped."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def code_span(text: str, most: int = 200, in_table: bool = False) -> str:
    """Return the text as inline Markdown code, in which GitHub makes no mention, link or tag of anything."""
    text = printable(text, most).strip() or "·"
    if in_table:  # a bar ends a cell even inside code, and a backslash before it would undo the escape
        text = re.sub(r"\\(?=\|)", "\u29f5", text).replace("|", "\\|")
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def code_block(lines: list[str], language: str = "") -> str:
    lines = list(map(redacted, lines))
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`+", "`\n" + "\n".join(lines))))
    return "\n".join([fence + language, *lines, fence])


def mermaid_text(text: str, most: int = 60) -> str:
    """Return the text with each character that could be Mermaid syntax or HTML written as a code, such as `#35;`."""
    return re.sub(r"[^\w .,()→×−…+~=/-]|_(?=_)|(?<!\w)_", lambda found: f"#{ord(found[0])};", printable(text, most))
