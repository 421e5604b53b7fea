"""Places as text. The subjects of stored acceptances hold `place_text`, so what it gives must never change."""

import re
from collections.abc import Iterable, Sequence

from graphdiff.edits.place import After, Before, End, Fixed, Mention, Module, NthLayer, Place, Span
from graphdiff.edits.steps import Op
from graphdiff.graph.names import common_module, numbers, stem
from graphdiff.wording.counts import listing, ordinal, plural
from graphdiff.wording.ops import op_text

_FIXED = {Fixed.MODEL: "model", Fixed.START: "at the start", Fixed.OUTPUTS: "outputs", Fixed.UNUSED: "unused"}
_AFTER = "after "
_COUNTED = re.compile(r"(after the )?(\d+)(?:st|nd|rd|th) (.+)")
_BARE_NUMBER = re.compile(r"^(after |)(?=\{|\d+(?:[., ]|$))")  # a Sequential's child, which reads badly alone
_LONGEST = 48


def place_text(place: Place) -> str:
    match place:
        case Module(path):
            return path
        case End(key):
            return key.replace("#", " ").replace(":", " ")
        case NthLayer(number, op):
            return f"{ordinal(number)} {op}"
        case After(landmark):
            return _AFTER + mention_text(Mention(landmark))
        case Before(node):
            return f"before {mention_text(node)}"
        case Span(first, final):
            return f"{place_text(first)} … {place_text(final)}"
        case Op():
            return op_text(place)
    return _FIXED[place]


def mention_text(mention: Mention) -> str:
    place, text = mention.place, place_text(mention.place)
    if mention.op:
        return f"the {op_text(mention.op)} {'in ' if isinstance(place, Module) else ''}{text}"
    return f"the {text}" if isinstance(place, NthLayer) or (isinstance(place, End) and place.is_input) else text


def fold_places(places: Iterable[Place]) -> str:
    """Return many places as one short pattern.

    >>> fold_places(Module(f"encoder.layer.{number}.attn") for number in range(3))
    'encoder.layer.{0..2}.attn'
    """
    return _BARE_NUMBER.sub(r"\1module ", _fold_texts(list(dict.fromkeys(map(place_text, places)))))


def _fold_texts(unique: list[str]) -> str:
    """Return the shortest form that fits: a set of numbers, path patterns, a common module, or a list."""
    if len(unique) == 1:
        return unique[0]
    counted = [found for place in unique if (found := _COUNTED.fullmatch(place))]
    if len(counted) == len(unique) and len({(found[1], found[3]) for found in counted}) == 1:
        folded = f"{_AFTER if counted[0][1] else ''}{counted[0][3]} {_number_set([found[2] for found in counted])}"
        return folded if len(folded) <= _LONGEST else f"{unique[0]} and {len(unique) - 1:,} more"
    if not counted:
        lead = _AFTER if all(place.startswith(_AFTER) for place in unique) else ""
        paths = [place.removeprefix(_AFTER) for place in unique]
        patterns = _patterns(paths if lead else unique)
        if len(short := lead + ", ".join(patterns)) <= _LONGEST or len(patterns) == 1:
            return short
        if shared := common_module(map(stem, paths)):
            depth = len(shared.split("."))
            return _patterns([".".join(path.split(".")[:depth]) for path in paths])[0] + ".*"
    listed = listing(unique)
    return listed if len(listed) <= _LONGEST else f"{unique[0]} and {plural(len(unique) - 1, 'other')}"


def _patterns(paths: Sequence[str]) -> list[str]:
    """Return one pattern for paths that differ only in their numbers. `*` stands for numbers that form no grid."""
    by_stem: dict[str, list[list[str]]] = {}
    for path in dict.fromkeys(paths):
        by_stem.setdefault(re.sub(r"\d+", "\0", path), []).append(numbers(path))
    patterns = []
    for pattern, rows in by_stem.items():
        columns = [list(dict.fromkeys(column)) for column in zip(*rows, strict=True)]
        grid, filled = 1, pattern
        for count, column in enumerate(columns, 1):
            grid *= len(column)
            text = _number_set(column)
            fits = grid == len({tuple(row[:count]) for row in rows}) and len(text) <= _LONGEST // 2
            filled = filled.replace("\0", text if fits or len(column) == 1 else "*", 1)
        exact = [pattern.replace("{", "{{").replace("}", "}}").replace("\0", "{}").format(*row) for row in rows[:3]]
        patterns += exact if len(rows) == 2 and grid != 2 else [filled]
    return patterns


def _number_set(texts: Sequence[str]) -> str:
    """Return numbers as `{0..2,5}`."""
    if len(texts) == 1:
        return texts[0]
    runs: list[list[int]] = []
    for value in sorted({int(text[:18]) for text in texts}):
        if runs and runs[-1][-1] == value - 1:
            runs[-1].append(value)
        else:
            runs.append([value])
    return "{" + ",".join(f"{run[0]}..{run[-1]}" if len(run) > 2 else ",".join(map(str, run)) for run in runs) + "}"
