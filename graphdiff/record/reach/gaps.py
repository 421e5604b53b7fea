"""Tell for each piece of a definition whether the runs say anything about it."""

import ast
from collections.abc import Callable, Sequence
from itertools import pairwise

from graphdiff.graph.code import Gap
from graphdiff.graph.pieces import Piece, Role, is_assigned_name
from graphdiff.record.reach.unseen import unwatched_limits

RunsOf = Callable[[Sequence[ast.AST]], int]
_ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)


def gaps_in(pieces: Sequence[Piece], runs_of: RunsOf) -> dict[Piece, Gap]:
    """Return the pieces that have a gap. The end of a block has that of the piece before it, if that never ran."""
    if not runs_of(pieces[0].if_true):
        return dict.fromkeys(pieces, Gap.NOT_CALLED)
    gaps: dict[Piece, Gap] = {}
    for before, piece in zip([None, *pieces], pieces, strict=False):
        if piece.role is Role.END:
            gap = Gap.NEVER_RAN if before and gaps.get(before) is Gap.NEVER_RAN else None
        elif piece.statement:  # the compiler may give the entries of a table no instructions of their own
            gap = gaps.get(piece.statement)
        else:
            gap = _gap(piece, runs_of)
        if gap:
            gaps[piece] = gap
    gaps = dict.fromkeys(unwatched_limits(pieces), Gap.UNSEEN) | gaps
    while unused := _unused_assignments(pieces, gaps):
        gaps |= dict.fromkeys([*unused, *(each for each in pieces if each.statement in unused)], Gap.UNUSED)
    return gaps


def never_taken(test: Piece, outcome: bool, runs_of: RunsOf) -> bool:
    """Return True if a test never had this outcome."""
    if not test.if_true:  # the first operand of `a or b`
        return True
    times_true = runs_of(test.if_true)
    return not times_true if outcome else times_true >= runs_of(test.parts)


def _gap(piece: Piece, runs_of: RunsOf) -> Gap | None:
    if piece.role is Role.CHECK:
        return Gap.CHECK
    is_placed = piece.role is not Role.HEADER and any(hasattr(part, "lineno") for part in piece.parts)
    if not runs_of(piece.parts if is_placed else piece.if_true):
        return Gap.NEVER_RAN
    if piece.role is Role.TEST and not _went_both_ways(piece.parts[0], runs_of(piece.if_true), runs_of):
        return Gap.ONE_WAY
    if piece.role is Role.TEST and any(isinstance(node, _ORDERINGS) for node in piece.nodes()):
        return Gap.BOUND
    return None


def _went_both_ways(test: ast.AST, times_true: int, runs_of: RunsOf) -> bool:
    """Return True if a test, and each operand of its `and` or `or`, was both true and false."""
    if not isinstance(test, ast.BoolOp):
        return 0 < times_true < runs_of([test])
    reached = [runs_of([value]) for value in test.values]
    reached.append(times_true if isinstance(test.op, ast.And) else reached[0] - times_true)
    return reached[-1] > 0 and all(before > after for before, after in pairwise(reached))


def _unused_assignments(pieces: Sequence[Piece], gaps: dict[Piece, Gap]) -> list[Piece]:
    """Return the assignments that ran, and whose locals only pieces with a gap read."""

    def read_by(readers: list[Piece]) -> set[str]:
        names = (node for piece in readers for node in piece.nodes() if isinstance(node, ast.Name))
        return {node.id for node in names if not is_assigned_name(node)}

    sound = [piece for piece in pieces if piece not in gaps]
    # What only an assertion reads, such as a size, would make every tidying of it a doubt.
    doubted = [piece for piece in pieces if gaps.get(piece) not in (None, Gap.CHECK, Gap.UNSEEN)]
    only_in_gaps = read_by(doubted) - read_by(sound)
    unused = []
    for piece in sound:
        if piece.parts and isinstance(assignment := piece.parts[0], ast.Assign):
            if all(getattr(target, "id", "") in only_in_gaps for target in assignment.targets):
                unused.append(piece)
    return unused
