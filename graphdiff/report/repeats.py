"""Runs that repeat in a sequence."""

from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from graphdiff.match.runs import shared_length

_LONGEST_PERIOD = 64


class Repeat(NamedTuple):
    start: int
    period: int
    times: int


def find_repeats(items: Iterable[Hashable]) -> Iterator[Repeat]:
    """Split the sequence into repeats, each as long as possible. An item outside any is a repeat of one."""
    codes: dict[Hashable, int] = {}
    tokens = [codes.setdefault(item, len(codes)) for item in items]
    start = 0
    while start < len(tokens):
        period, times = 1, 1
        for size, token in enumerate(tokens[start + 1 : start + _LONGEST_PERIOD + 1], 1):
            if token == tokens[start] and (size % period or times == 1 or size >= period * times):
                count = 1 + shared_length(tokens, tokens, start, start + size) // size
                if count > 1 and count * size > period * times:
                    period, times = size, count
        yield Repeat(start, period, times)
        start += period * times
