"""Align the two rows of ops, as a text diff aligns lines.

    conv  norm  relu  -     -     linear
    conv  norm  gelu  conv  norm  linear

Long shared runs are taken as they are. What lies between them is aligned by dynamic programming,
with costs that estimate the real ones. A stretch too long for that is aligned a window at a time.
"""

from collections.abc import Hashable, Iterator
from itertools import pairwise
from typing import NamedTuple

from graphdiff.match.cost import FORBIDDEN, HINT, RENAMED, UNIT, Pairing, Side
from graphdiff.match.runs import Run, around_unique, fewest_edits, shared_length

_GAP_OPEN = 3 * UNIT // 2  # a gap in a chain breaks two edges; a whole branch breaks none
_MOST_CELLS = 600_000
_CELL_BUDGET = 5_000_000
_MARGIN = 24  # ops at the end of a run that the exact alignment may still move
_MOST_DEGREE = 4


class _Span(NamedTuple):
    old: range
    new: range

    @property
    def cells(self) -> int:
        return len(self.old) * len(self.new)


class _Row:
    """What the alignment knows about each op in one row."""

    def __init__(self, side: Side, sequence: list[int], codes: dict[Hashable, int]) -> None:
        self.side, self.sequence = side, sequence
        self.leaves = [side.leaves(index) for index in sequence]
        code, form_of, nodes = codes.setdefault, side.forms.__getitem__, side.nodes
        self.degrees = [
            (min(len(side.inputs[index]) - len(leaves), _MOST_DEGREE), min(len(side.consumers[index]), _MOST_DEGREE))
            for index, leaves in zip(sequence, self.leaves, strict=True)
        ]
        self.starts_branch = [before not in side.inputs[index] for before, index in pairwise([-1, *sequence])]
        self.kinds = [
            code((side.forms[index], degree, starts, *sorted(map(form_of, leaves))), len(codes))
            for index, degree, starts, leaves in zip(
                sequence, self.degrees, self.starts_branch, self.leaves, strict=True
            )
        ]
        self.names = [
            min((nodes[leaf].name or "" for leaf in leaves), default=nodes[index].name or nodes[index].module or "")
            for index, leaves in zip(sequence, self.leaves, strict=True)
        ]
        self.exact = [code(pair, len(codes)) for pair in zip(self.kinds, self.names, strict=True)]

    def tokens(self, level: int, span: range) -> list[int]:
        """Return the ops as tokens. Level 0 tells all apart, 1 ignores names, 2 shapes too, and 3 all but wiring."""
        if level < 2:
            return (self.exact, self.kinds)[level][span.start : span.stop]
        if level == 2:
            return [self.side.labels[self.sequence[place]] for place in span]
        return [hash((self.degrees[place], len(self.leaves[place]))) for place in span]

    def leaf_weight(self, leaf: int) -> int:
        """Return the cost of losing this operand: an edge, and the leaf too unless others use it."""
        return 2 * UNIT if len(self.side.consumers[leaf]) == 1 else UNIT

    def skip_cost(self, place: int) -> int:
        return UNIT + UNIT * sum(self.degrees[place]) // 2 + sum(map(self.leaf_weight, self.leaves[place]))


def align(pairing: Pairing) -> None:
    _Aligner(pairing).run()


class _Aligner:
    def __init__(self, pairing: Pairing) -> None:
        codes: dict[Hashable, int] = {}
        self.pairing, self.problem = pairing, pairing.problem
        self.old = _Row(pairing.old, pairing.sequences[0], codes)
        self.new = _Row(pairing.new, pairing.sequences[1], codes)
        self._kind_costs: dict[tuple[int, int], int] = {}

    def run(self) -> None:
        old, new = self.old, self.new
        if old.exact == new.exact:
            self._link_run((0, 0, len(old.exact)))
            return
        spans = list(self._open_spans(_Span(range(len(old.exact)), range(len(new.exact)))))
        length = sum(len(span.old) + len(span.new) for span in spans)
        affordable = sum(span.cells for span in spans if span.cells <= _MOST_CELLS) <= _CELL_BUDGET
        window = max(16, min(400, _CELL_BUDGET // max(length, 1)))
        for span in spans:
            if span.cells <= (_MOST_CELLS if affordable else 4 * window**2):
                self._link(self._best_path(span))
            else:
                self._by_windows(span, window)

    def _open_spans(self, whole: _Span) -> Iterator[_Span]:
        """Link the middle of each long run, and give the stretches that are left."""
        todo = [(whole, 0)]
        while todo:
            span, level = todo.pop()
            if span.cells <= _MOST_CELLS or level > 3:
                yield span
                continue
            i, j = span.old.start, span.new.start
            for start_i, start_j, length in _long_runs(
                self.old.tokens(level, span.old), self.new.tokens(level, span.new)
            ):
                run = span.old.start + start_i, span.new.start + start_j, length
                todo.append((_Span(range(i, run[0]), range(j, run[1])), level + 1))
                self._link_run(run)
                i, j = run[0] + length, run[1] + length
            todo.append((_Span(range(i, span.old.stop), range(j, span.new.stop)), level + 1))

    def _by_windows(self, span: _Span, size: int) -> None:
        """Align the next `size` ops of each row, keep the first half of the path, and go on."""
        self.pairing.bounded = True
        i, j = span.old.start, span.new.start
        while i < span.old.stop and j < span.new.stop:
            window = _Span(range(i, min(i + size, span.old.stop)), range(j, min(j + size, span.new.stop)))
            is_last = (window.old.stop, window.new.stop) == (span.old.stop, span.new.stop)
            path = self._best_path(window, open_ended=not is_last)
            kept = [(x, y) for x, y in path if is_last or x - i + y - j <= size] or path[:1]
            self._link(kept)
            if is_last:
                return
            i, j = (kept[-1][0] + 1, kept[-1][1] + 1) if kept else (i + size // 2, j + size // 2)

    def _link_run(self, run: Run) -> None:
        i, j, length = run
        self._link(list(zip(range(i, i + length), range(j, j + length), strict=True)))

    def _link(self, path: list[tuple[int, int]]) -> None:
        old, new, pairing = self.old, self.new, self.pairing
        for i, j in path:
            a, b = old.sequence[i], new.sequence[j]
            if (old.kinds[i] == new.kinds[j] and not self.problem.pinned) or self.problem.node_cost(a, b) < FORBIDDEN:
                pairing.link(a, b)

    def _best_path(self, span: _Span, open_ended: bool = False) -> list[tuple[int, int]]:
        """Gotoh's alignment, with one state for "just paired" and one for "in a gap"."""
        if not span.cells:
            return []
        skips = [self.new.skip_cost(j) for j in span.new]
        paired, gapped = [[0] + [FORBIDDEN] * len(skips)], [[FORBIDDEN]]
        for count, skip in enumerate(skips):
            gapped[0].append((gapped[0][-1] if count else _GAP_OPEN) + skip)
        for i, costs in zip(span.old, self._cost_rows(span), strict=True):
            drop, above_paired, above_gapped = self.old.skip_cost(i), paired[-1], gapped[-1]
            now_paired = [FORBIDDEN]
            now_paired += [(p if p < g else g) + c for p, g, c in zip(above_paired, above_gapped, costs, strict=False)]
            down = [
                (p + _GAP_OPEN if p + _GAP_OPEN < g else g) + drop
                for p, g in zip(above_paired, above_gapped, strict=True)
            ]
            gap = down[0]
            for place, (left, skip) in enumerate(zip(now_paired, skips, strict=False), 1):
                left += _GAP_OPEN
                gap = (left if left < gap else gap) + skip
                if gap < down[place]:
                    down[place] = gap
                else:
                    gap = down[place]
            paired.append(now_paired)
            gapped.append(down)
        return self._trace(span, paired, gapped, open_ended)

    def _trace(
        self, span: _Span, paired: list[list[int]], gapped: list[list[int]], open_ended: bool
    ) -> list[tuple[int, int]]:
        i, j = len(span.old), len(span.new)
        if open_ended:  # the rows go on, so the path may leave the window anywhere on its far edges
            ends = [(i, y) for y in range(j + 1)] + [(x, j) for x in range(i + 1)]
            i, j = min(ends, key=lambda end: min(paired[end[0]][end[1]], gapped[end[0]][end[1]]) / (sum(end) or 1))
        in_gap, path = gapped[i][j] <= paired[i][j], []
        while i and j:
            if not in_gap:
                i, j = i - 1, j - 1
                path.append((span.old[i], span.new[j]))
                in_gap = gapped[i][j] <= paired[i][j]
                continue
            before = gapped[i][j] - self.old.skip_cost(span.old[i - 1])
            if min(gapped[i - 1][j], paired[i - 1][j] + _GAP_OPEN) == before:
                i -= 1
            else:
                j -= 1
            in_gap = gapped[i][j] <= paired[i][j] + _GAP_OPEN
        return path[::-1]

    def _cost_rows(self, span: _Span) -> Iterator[list[int]]:
        """For each old op, the cost of pairing it with each new op."""
        old, new = self.old, self.new
        places: dict[str, list[int]] = {}
        for place, j in enumerate(span.new):
            places.setdefault(new.names[j], []).append(place)
        rows: dict[tuple[int, bool], list[int]] = {}
        examples = {new.kinds[j]: j for j in span.new}
        for i in span.old:
            name = old.names[i]
            if (key := (old.kinds[i], bool(name))) not in rows:
                costs = {kind: self._kind_cost(i, j) for kind, j in examples.items()}
                rows[key] = [
                    costs[new.kinds[j]] + (self._rename_cost(i, j) if name and new.names[j] else 0) for j in span.new
                ]
            row = rows[key]
            if self.problem.pinned:
                a, breaks_pin = old.sequence[i], self.problem.breaks_pin
                row = [cost + FORBIDDEN * breaks_pin(a, new.sequence[j]) for cost, j in zip(row, span.new, strict=True)]
            if name and name in places:
                row = row.copy()
                for place in places[name]:
                    row[place] -= self._rename_cost(i, span.new[place])
            yield row

    def _rename_cost(self, i: int, j: int) -> int:
        if not (count := min(len(self.old.leaves[i]), len(self.new.leaves[j]))):
            return HINT
        old, new = self.old.side, self.new.side
        # Another name and another shape at once is more likely another layer.
        reshaped = old.forms[old.weight[self.old.sequence[i]]] != new.forms[new.weight[self.new.sequence[j]]]
        return RENAMED * count + 3 * UNIT * reshaped

    def _kind_cost(self, i: int, j: int) -> int:
        old, new = self.old, self.new
        key = old.kinds[i], new.kinds[j]
        if key not in self._kind_costs:
            wiring = sum(abs(x - y) for x, y in zip(old.degrees[i], new.degrees[j], strict=True))
            if old.starts_branch[i] != new.starts_branch[j]:
                wiring += 2
            own = self.problem.form_cost(old.sequence[i], new.sequence[j])
            self._kind_costs[key] = own + wiring * UNIT // 2 + self._leaves_cost(old.leaves[i], new.leaves[j])
        return self._kind_costs[key]

    def _leaves_cost(self, before: list[int], after: list[int]) -> int:
        """Return the cost of two lists of leaves, which pair up by form, then by rank at the price of a reshape."""
        old, new = self.old, self.new
        unpaired: dict[int, list[int]] = {}
        for leaf in after:
            unpaired.setdefault(new.side.forms[leaf], []).append(leaf)
        left = []
        for leaf in before:
            if counterparts := unpaired.get(old.side.forms[leaf]):
                counterparts.pop()
            else:
                left.append(leaf)
        by_rank: dict[int, list[int]] = {}
        for leaf in (leaf for leaves in unpaired.values() for leaf in leaves):
            by_rank.setdefault(len(new.side.nodes[leaf].shape or ()), []).append(leaf)
        cost = 0
        for leaf in left:
            others = by_rank.get(len(old.side.nodes[leaf].shape or ()))
            cost += min(self.problem.form_cost(leaf, others.pop()), 3 * UNIT) if others else old.leaf_weight(leaf)
        return cost + sum(new.leaf_weight(leaf) for leaves in by_rank.values() for leaf in leaves)


def _long_runs(old: list[int], new: list[int]) -> list[Run]:
    """Return the shared runs, without a margin at each end that faces an edit."""
    runs = fewest_edits(old, new) or around_unique(old, new)
    if not runs:
        head = shared_length(old, new, 0, 0)
        tail = shared_length(old[head:][::-1], new[head:][::-1], 0, 0)
        runs = [(0, 0, head), (len(old) - tail, len(new) - tail, tail)]
    trimmed = []
    for i, j, length in runs:
        lead = _MARGIN if i or j else 0
        trail = _MARGIN if (i + length, j + length) != (len(old), len(new)) else 0
        if length > lead + trail:
            trimmed.append((i + lead, j + lead, length - lead - trail))
    return trimmed
