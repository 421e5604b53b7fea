"""Find the long stretches that two token sequences share, in close to linear time.

a b c d e f g h        runs: (0, 0, 3) and (3, 4, 5)
a b c X d e f g h
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence

Run = tuple[int, int, int]  # start in the old sequence, start in the new one, length
Tokens = Sequence[int]

_MOST_EDITS = 500
_GRAM = 4


def shared_length(old: Tokens, new: Tokens, i: int, j: int) -> int:
    """Return how many tokens agree from these two places on. Whole slices are compared, for speed."""
    length, step, most = 0, 1, min(len(old) - i, len(new) - j)
    if most <= 0 or old[i] != new[j]:
        return 0
    while step:
        end = min(length + step, most)
        if end > length and old[i + length : i + end] == new[j + length : j + end]:
            length, step = end, min(step * 2, 4096)
        else:
            step //= 2
    return length


def fewest_edits(old: Tokens, new: Tokens) -> list[Run] | None:
    """Return the runs that the fewest edits keep, by Ukkonen's O(nd) method, or None beyond a few hundred edits."""
    goal, size = len(new) - len(old), len(old)
    if abs(goal) > _MOST_EDITS or (Counter(old) - Counter(new)).total() > _MOST_EDITS:
        return None
    # For each number of edits, and each diagonal j - i: where its run starts, ends, and came from.
    rounds = [{0: (0, shared_length(old, new, 0, 0), 0)}]
    work = 0
    while rounds[-1].get(goal, (0, -1, 0))[1] < size:
        edits, before, now = len(rounds), rounds[-1], {}
        spare = _MOST_EDITS - edits
        if spare < 0 or work > 400 * (size + len(new)):
            return None
        for diagonal in range(max(-edits, goal - spare), min(edits, goal + spare) + 1):
            start, origin = -1, 0
            for previous, step in ((diagonal, 1), (diagonal + 1, 1), (diagonal - 1, 0)):
                if previous in before and start < (i := before[previous][1] + step) <= size:
                    if 0 <= i + diagonal <= len(new):
                        start, origin = i, previous
            if start >= 0:
                length = shared_length(old, new, start, start + diagonal)
                now[diagonal] = (start, start + length, origin)
                work += length
        rounds.append(now)
    runs, diagonal = [], goal
    for reached in reversed(rounds):
        start, end, origin = reached[diagonal]
        runs.append((start, start + diagonal, end - start))
        diagonal = origin
    return runs[::-1]


def around_unique(old: Tokens, new: Tokens) -> list[Run]:
    """Return the runs grown from the short stretches that each side has exactly once, as patience diff does."""
    in_old, in_new = _unique_grams(old), _unique_grams(new)
    anchors = [(i, in_new[gram]) for gram, i in in_old.items() if gram in in_new]
    runs: list[Run] = []
    done_i = done_j = 0
    for i, j in (anchors[place] for place in longest_rising([j for _, j in anchors])):
        if i < done_i or j < done_j:
            continue
        while i > done_i and j > done_j and old[i - 1] == new[j - 1]:
            i, j = i - 1, j - 1
        length = shared_length(old, new, i, j)
        runs.append((i, j, length))
        done_i, done_j = i + length, j + length
    return runs


def longest_rising(values: Sequence[int]) -> list[int]:
    """Return the places of a longest rising subsequence."""
    tails: list[int] = []
    places: list[int] = []
    before = []
    for place, value in enumerate(values):
        length = bisect_left(tails, value)
        before.append(places[length - 1] if length else -1)
        tails[length : length + 1], places[length : length + 1] = [value], [place]
    chain, place = [], places[-1] if places else -1
    while place >= 0:
        chain.append(place)
        place = before[place]
    return chain[::-1]


def _unique_grams(tokens: Tokens) -> dict[tuple[int, ...], int]:
    """Return the place of each stretch of a few tokens that occurs only once."""
    grams = list(zip(*(tokens[shift:] for shift in range(_GRAM)), strict=False))
    uses = Counter(grams)
    return {gram: place for place, gram in enumerate(grams) if uses[gram] == 1}
