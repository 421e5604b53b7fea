"""Two graphs to pairs of nodes. docs/method.md lists the phases.

1. `align` lays both graphs out in forward order and aligns them as sequences.
2. `leaves` pairs the parameters of the paired ops.
3. `symmetry` looks for an exact copy where the sequences disagreed.
4. `repair` tries local moves against the real cost, edges included.
5. `pins` holds on to names that no renumbering explains.
6. `accidents` gives up pairs that are cheaper only by accident.
7. `slide` moves an ambiguous insertion to a natural boundary.
8. `modules` moves a pair that crosses unrelated modules back into its own.

Every phase has a bound on its work. Hitting one gives a larger answer that is still correct.
"""

from collections.abc import Mapping
from typing import NamedTuple

from graphdiff.graph.model import Graph
from graphdiff.match.accidents import prefer_natural
from graphdiff.match.align import align
from graphdiff.match.cost import FORBIDDEN, UNIT, Pairing, Problem
from graphdiff.match.leaves import pair_leaves, pair_moved_layers
from graphdiff.match.modules import pair_within_modules
from graphdiff.match.order import by_structure, in_file_order
from graphdiff.match.pins import pairs_to_pin, renamed_tensors, unique_labels
from graphdiff.match.repair import repair
from graphdiff.match.slide import slide
from graphdiff.match.symmetry import exact_copy
from graphdiff.progress import announce

_SMALL = 5_000  # nodes; below this a second attempt costs little
_PIN_ROUNDS = 3


class Matching(NamedTuple):
    forward: list[int]  # for each old node, its new node or -1
    backward: list[int]
    bounded: bool  # a phase ran out of work, so a smaller answer may exist


def match(old: Graph, new: Graph, renames: Mapping[str, str] = {}) -> Matching:
    """Return the pairs. `renames` holds the new name of each tensor for which that is known."""
    announce("matching")
    if _comes_after(old, new):  # always solve in one direction, so that the answers mirror
        backward, forward, bounded = match(new, old, {after: before for before, after in renames.items()})
        return Matching(forward, backward, bounded)
    problem = Problem(old, new)
    problem.pin(renamed_tensors(problem, renames))
    problem.pin(unique_labels(problem))
    best = _cheapest(problem)
    for _ in range(_PIN_ROUNDS):
        if not (pairs := pairs_to_pin(best)):
            break
        problem.pin(pairs)
        best = _cheapest(problem)
    prefer_natural(best)
    slide(best)
    pair_within_modules(best)
    return Matching(best.forward, best.backward, best.bounded)


def _cheapest(problem: Problem) -> Pairing:
    """Return the cheapest pairing that aligning in either order, or pairing by node keys, finds."""
    orders = [in_file_order, by_structure] if problem.ordered else [by_structure, in_file_order]
    attempts: list[tuple[int, Pairing]] = []
    for order in orders:
        sequences = order(problem.old), order(problem.new)
        if attempts and sequences == attempts[0][1].sequences:
            continue
        pairing = Pairing(problem, sequences)
        align(pairing)
        pair_leaves(pairing)
        if pairing.is_perfect():
            return pairing
        if not attempts and (copy := exact_copy(problem)):
            return copy
        repair(pairing)
        if pair_moved_layers(pairing):
            repair(pairing)
        cost = pairing.cost()
        attempts.append((cost, pairing))
        slack = 2 * UNIT if len(pairing.forward) < _SMALL else 2 * problem.floor + 20 * UNIT
        if cost <= problem.floor + slack or (pairing.bounded and len(pairing.forward) >= _SMALL):
            break
    else:
        if all(side.graph.shows.modules or side.graph.has_names() for side in (problem.old, problem.new)):
            pairing = _by_keys(problem, attempts[0][1].sequences)
            attempts.append((pairing.cost(), pairing))
    return min(attempts, key=lambda attempt: attempt[0])[1]


def _by_keys(problem: Problem, sequences: tuple[list[int], list[int]]) -> Pairing:
    """Return the pairing by node keys. Keys come from names, so they hold where blocks changed places."""
    pairing, by_key = Pairing(problem, sequences), {problem.new.nodes[b].key: b for b in sequences[1]}
    for a in sequences[0]:
        b = by_key.pop(problem.old.nodes[a].key, -1)
        if b >= 0 and problem.node_cost(a, b) < FORBIDDEN:
            pairing.link(a, b)
    pair_leaves(pairing)
    repair(pairing)
    return pairing


def _comes_after(old: Graph, new: Graph) -> bool:
    """Return True if `old` sorts after `new`, in an order that only serves to pick one direction."""
    if len(old.nodes) != len(new.nodes):
        return len(old.nodes) > len(new.nodes)
    for a, b in zip(old.nodes, new.nodes, strict=True):
        if a.op != b.op or a.shape != b.shape or a.name != b.name or a.inputs != b.inputs:
            return str((a.op, a.shape, a.name, a.inputs)) > str((b.op, b.shape, b.name, b.inputs))
    return False
