"""Find the ops that changed their place in the forward order, and say what they passed.

norm  attention  add      The longest row that kept its order stayed.
attention  add  norm      The rest moved: here the norm, past the add.
"""

from bisect import bisect_left
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from graphdiff.compare.comparison import Version
from graphdiff.edits.edit import EditDraft
from graphdiff.edits.facts.wiring import OpMove, Reordered
from graphdiff.edits.locator import Locator
from graphdiff.edits.place import Mention, Module, Place, modules
from graphdiff.edits.steps import op_at
from graphdiff.graph.model import OP
from graphdiff.graph.names import common_module, last, parent, prefixes
from graphdiff.graph.operands import weight_of
from graphdiff.graph.ops import PASS_THROUGH
from graphdiff.match.runs import longest_rising

_LONGEST_PATH = 2_000  # nodes that are searched for a path between two ops
_MOST_LAYERS = 8  # how many layers are searched for a block's name


class _MovedSpan(NamedTuple):
    ops: range  # in the new graph
    is_earlier: bool
    passed: range
    farthest: int  # the farthest op that it passed, not counting layout ops


class OpMoves:
    def __init__(self, old: Version, new: Version, places: Locator) -> None:
        self.old, self.new, self.places = old, new, places

    def draft(self, rewired: Iterable[int]) -> EditDraft | None:
        """Return the edit that reorders these rewired nodes, or None if they all kept their place in the order."""
        moves = sorted({self._moves[b] for b in rewired if b in self._moves}, key=lambda move: move.ops[0])
        if not moves or not any(map(self._is_on_one_path, moves)):
            return None
        general = set(map(self._block_relative_move, moves))
        fact = Reordered(tuple(map(self._named_move, moves)), general.pop() if len(general) == 1 else None)
        return EditDraft(fact, list(map(self._place, moves)))

    @cached_property
    def _moves(self) -> dict[int, _MovedSpan]:
        """For each op that moved, its move. Ops that moved together share one."""
        partner, nodes = self.new.partner, self.new.nodes
        kept = [
            b for b, a in enumerate(partner) if a >= 0 and nodes[b].role == OP and self.old.nodes[a].op == nodes[b].op
        ]
        stayed = [kept[place] for place in longest_rising([partner[b] for b in kept])]
        old_rank = {b: rank for rank, b in enumerate(sorted(kept, key=partner.__getitem__))}
        runs: list[list[int]] = []
        for b in sorted(set(kept) - set(stayed)):
            if runs and old_rank[b] == old_rank[runs[-1][-1]] + 1:
                runs[-1].append(b)
            else:
                runs.append([b])
        moves = {}
        for run in runs:
            now, was = bisect_left(stayed, run[0]), bisect_left(stayed, partner[run[0]], key=partner.__getitem__)
            if now != was:
                passed = range(stayed[min(now, was)], stayed[max(now, was) - 1] + 1)
                farthest = self._first_computing_op(passed if now < was else passed[::-1])
                move = _MovedSpan(range(run[0], run[-1] + 1), now < was, passed, farthest)
                moves.update(dict.fromkeys(run, move))
        return moves

    def _is_on_one_path(self, move: _MovedSpan) -> bool:
        """Return True if data flows between the ops that moved and those they passed, unlike parallel branches."""
        first, second = (move.ops, move.passed) if move.is_earlier else (move.passed, move.ops)
        if second.stop - first.start > _LONGEST_PATH:
            return True
        reached = set(first)
        for index in range(first.stop, second.stop):
            if not reached.isdisjoint(self.new.nodes[index].inputs):
                reached.add(index)
        return not reached.isdisjoint(second)

    def _first_computing_op(self, span: range) -> int:
        """Return the first op in the span that does more than pass values on, or else the span's first node."""
        nodes = self.new.nodes
        return next((b for b in span if nodes[b].role == OP and nodes[b].op not in PASS_THROUGH), span[0])

    def _layer_positions(self, span: range) -> range:
        """Return the positions, in the list of layers, of the layers within a span of nodes."""
        return range(bisect_left(self.places.layers, span.start), bisect_left(self.places.layers, span.stop))

    def _block_relative_move(self, move: _MovedSpan) -> OpMove | None:
        """Return the move in words that fit every repeated block, or None if there are no such words."""
        own, other = (
            Mention(op_at(self.new.graph, index)) for index in (self._first_layer_or_op(move.ops), move.farthest)
        )
        if len(self._layer_positions(move.ops)) > 1:
            blocks = self._block_names(move)
            if not blocks or parent(blocks[0]) != parent(blocks[1]) or any(last(b).isdecimal() for b in blocks):
                return None
            own, other = (Mention(Module(last(block))) for block in blocks)
        return OpMove(own, move.is_earlier, other)

    def _first_layer_or_op(self, span: range) -> int:
        layers = self._layer_positions(span)
        return self.places.layers[layers[0]] if layers else span[0]

    def _named_move(self, move: _MovedSpan) -> OpMove:
        ends = self._first_layer_or_op(move.ops), move.farthest
        names = modules(self._block_names(move) or []) or [self._short_name(end) for end in ends]
        own, other = map(Mention, names)
        if own == other:
            own, other = map(self.places.mention, ends)
        return OpMove(own, move.is_earlier, other)

    def _place(self, move: _MovedSpan) -> Place:
        blocks = self._block_names(move)
        return Module(blocks[0]) if blocks else self.places.of(self._first_layer_or_op(move.ops))

    def _block_names(self, move: _MovedSpan) -> list[str] | None:
        """For a move of several layers, return the outermost module that moved and the one that it passed."""
        own, passed = self._layer_positions(move.ops), self._layer_positions(move.passed)
        if len(own) < 2 or not passed:
            return None
        if not move.is_earlier:
            passed = passed[::-1]  # the farthest first
        rows = (own[:_MOST_LAYERS], passed[:_MOST_LAYERS])
        homes = [self.places.module(self.places.layers[row[0]]) or "" for row in rows]
        if not all(homes):
            return None
        shared = common_module(homes)
        depth = len(prefixes(shared)) if shared else 0
        return [self._first_module_with_matrix(row, depth) for row in rows]

    def _first_module_with_matrix(self, row: range, depth: int) -> str:
        """Return the module, `depth` levels down, of the first layer with a matrix, so that no norm names a block."""
        layers = [self.places.layers[place] for place in row]
        telling = next((index for index in layers if weight_of(self.new.graph, index)), layers[0])
        module = self.places.module(telling) or self.places.module(layers[0]) or ""
        return prefixes(module)[: depth + 1][-1]

    def _short_name(self, index: int) -> Place:
        module = self.places.module(index)
        is_named = module and not last(module).isdecimal() and self._layer_positions(range(index, index + 1))
        return Module(module) if module and is_named else op_at(self.new.graph, index)
