"""Edit YAML with ruamel.yaml, and leave the lines that the edit does not touch exactly as they are."""

import contextlib
import io
import re
from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from graphdiff.setup.text import append_lines, with_line_endings_of


def load_yaml(text: str) -> Any:
    return _library_for(text).load(text)


def edit_yaml(text: str, edit: Callable[[Any], None]) -> str:
    """Return the text after `edit` has changed its parsed document.

    ruamel.yaml keeps comments, but evens out indentation and wrapped lists. So only the lines that it writes
    differently after the edit are copied into the file. If those do not fit in, its whole output is taken.
    """
    document, before, after = load_yaml(text), io.StringIO(), io.StringIO()
    _library_for(text).dump(document, before)
    edit(document)
    _library_for(text).dump(document, after)
    for patched in _patched_texts(append_lines(text, ""), before.getvalue(), after.getvalue()):
        with contextlib.suppress(YAMLError):
            if load_yaml(patched) == document:
                return with_line_endings_of(text, patched)
    return with_line_endings_of(text, after.getvalue())


def _library_for(text: str) -> YAML:
    """Return a reader and writer that indents lists as the text's first list does."""
    yaml = YAML()
    yaml.preserve_quotes, yaml.allow_duplicate_keys, yaml.width = True, True, 10_000
    dash = re.search(r"(?m)^( *)- +", text)
    yaml.indent(offset=len(dash[1]) if dash else 2, sequence=len(dash[0]) if dash else 4)
    return yaml


def _patched_texts(text: str, before: str, after: str) -> Iterator[str]:
    """Yield the text with the difference between `before` and `after` applied, once for each likely indentation."""
    own, old, new = (version.splitlines(keepends=True) for version in (text, before, after))
    old_words, own_words = ([tuple(line.split()) for line in lines] for lines in (old, own))
    blocks = SequenceMatcher(None, old_words, own_words, autojunk=False).get_matching_blocks()
    own_line = {a + offset: b + offset for a, b, size in blocks for offset in range(size + 1)}
    hunks = [hunk[1:] for hunk in SequenceMatcher(None, old, new, autojunk=False).get_opcodes() if hunk[0] != "equal"]
    if all(start in own_line and stop in own_line for start, stop, _, _ in hunks):
        for shift in sorted(range(-8, 9), key=abs):
            lines = list(own)
            for start, stop, first, last in reversed(hunks):
                added = (" " * shift + line.removeprefix(" " * -shift) for line in new[first:last])
                lines[own_line[start] : own_line[stop]] = added
            yield "".join(lines)
