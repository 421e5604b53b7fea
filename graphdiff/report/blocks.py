"""Find the blocks in a long row of items that no module divides.

A row is cut wherever only one value is handed on, so a skip stays whole. Pieces that repeat together are one block:

    conv │ conv relu conv add │ norm │ conv relu conv add │ norm │ linear
    conv [ conv relu conv add   norm ][ conv relu conv add   norm ] linear
"""

from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import NamedTuple

from graphdiff.report.repeats import find_repeats

_LONGEST_SKIP = 40  # items


class RowItem(NamedTuple):
    form: Hashable  # taken from the old version, so that an edited block is still like the others
    last_reader: int  # the position of the last item that reads this one
    is_activation: bool = False
    is_new: bool = False


def find_blocks(items: Sequence[RowItem]) -> list[range]:
    """Return ranges that cover the whole row. An item outside any block is a range of one."""
    pieces = _cut_into_pieces(items)
    forms = [_form_of_piece(items[piece.start : piece.stop]) for piece in pieces]
    found: list[range] = []
    done = 0
    for start, period, times in find_repeats(forms):
        if times == 1 or period == 1:
            continue
        end = start + period * times
        # A block starts with its branch, and not with the norm that ends the block before it.
        lead = next((n for n in range(period) if len(pieces[start + n]) > 1), 0)
        if forms[start : start + lead] == forms[end : end + lead]:
            start, end = start + lead, end + lead
        if start < done:
            start += period
        found += _unrepeated_blocks(pieces[done:start])
        found += [range(pieces[n].start, pieces[n + period - 1].stop) for n in range(start, end, period)]
        done = end
    return found + _unrepeated_blocks(pieces[done:])


def _form_of_piece(items: Sequence[RowItem]) -> tuple[Hashable, ...]:
    """Return what must be equal for two pieces to repeat. Added items do not count, unless all are."""
    return tuple(item.form for item in [item for item in items if not item.is_new] or items)


def _unrepeated_blocks(pieces: list[range]) -> list[range]:
    """Return pieces that do not repeat as blocks, and a very short one as its single items."""
    return [part for piece in pieces for part in ([piece] if len(piece) > 2 else (range(n, n + 1) for n in piece))]


def _cut_into_pieces(items: Sequence[RowItem]) -> list[range]:
    """Cut the row wherever only one value is handed on. An activation stays with the branch that it ends."""
    far = max(
        _LONGEST_SKIP, len(items) // 4
    )  # a mask or a long skip is carried past many blocks, and joins none of them
    cuts, reach = [0], 0
    for place, item in enumerate(items[:-1]):
        ends_a_branch = place > cuts[-1] and items[place + 1].is_activation
        if reach <= place and not ends_a_branch:
            cuts.append(place + 1)
        if item.last_reader - place <= far:
            reach = max(reach, item.last_reader)
    return [range(start, stop) for start, stop in pairwise([*cuts, len(items)])]
