"""Find the caveats that only the finished pairing shows."""

from collections import Counter

from graphdiff.compare.caveats import Caveat, Note
from graphdiff.compare.comparison import Comparison
from graphdiff.compare.runs.notes import example_notes, recording_notes
from graphdiff.compare.structure.common_ground import CommonGround
from graphdiff.graph import settings
from graphdiff.graph.idioms.routed import unrouted
from graphdiff.graph.model import OP, PARAMETER, Node

_LITTLE_SHARED = 0.2
_FEWEST_TO_JUDGE = 24  # nodes; in a smaller graph any edit is a large share


def notes_on(comparison: Comparison, ground: CommonGround, strict: bool, bounded: bool) -> list[Note]:
    """Return the comparison's caveats. `bounded` says that the matching ran out of work."""
    old, new, notes = comparison.old, comparison.new, []
    pairs = [(old.nodes[a], new.nodes[b]) for a, b in enumerate(old.partner) if b >= 0]
    ops = [(x, y) for x, y in pairs if x.role == OP and x.op == y.op]
    if not strict and not comparison.data_paths:
        if count := _layout_differences(pairs, ground):
            notes.append(Note(Caveat.LAYOUT_DIFFERS, number=count))
        if count := sum(x.spelling != y.spelling and bool(x.spelling and y.spelling) for x, y in ops):
            notes.append(Note(Caveat.SPELLING_DIFFERS, number=count))
    if count := sum(_has_cut_value(x) or _has_cut_value(y) for x, y in ops if x.attrs and y.attrs):
        notes.append(Note(Caveat.SETTINGS_CUT, number=count))
    if not comparison.changes and (count := sum(settings.differ(x.sizes, y.sizes) for x, y in ops)):
        notes.append(Note(Caveat.SIZES_DIFFER, number=count))
    notes += recording_notes(comparison)
    if comparison.changes and (varying := unrouted(new.graph) or unrouted(old.graph)):
        notes.append(Note(Caveat.VARIES, (", ".join(varying),)))
    notes += example_notes(comparison)
    if comparison.shows.omissions and not comparison.changes:
        notes.append(Note(Caveat.ONLY_DRAWN))
    if comparison.shares_little:
        notes.append(Note(Caveat.SHARES_LITTLE))
    if bounded and comparison.changes:
        notes.append(Note(Caveat.SEARCH_CUT))
    return notes


def _has_cut_value(node: Node) -> bool:
    return any(map(settings.is_cut, (node.attrs or {}).values()))


def _layout_differences(pairs: list[tuple[Node, Node]], ground: CommonGround) -> int:
    """Return the number of places in which the layout ops that were set aside differ."""
    if not any(ground.layout):
        return 0
    count = 0
    for x, y in pairs:
        before, after = ground.layout[0].get(x.key, []), ground.layout[1].get(y.key, [])
        if [node.op for node in before] == [node.op for node in after]:
            count += sum(settings.differ(a.attrs, b.attrs) for a, b in zip(before, after, strict=True))
        else:
            had, has = Counter(node.op for node in before), Counter(node.op for node in after)
            count += max((had - has).total(), (has - had).total(), 1)
    return count


def shares_little(comparison: Comparison) -> bool:
    """Return True if few nodes are the same on both sides, and hardly any weight is."""
    old, new = comparison.old, comparison.new
    if max(len(old.nodes), len(new.nodes)) < _FEWEST_TO_JUDGE:
        return False
    pairs = [(old.nodes[a], new.nodes[b]) for a, b in enumerate(old.partner) if b >= 0]
    weights, most_weights = sorted(
        sum(len(n.shape or ()) > 1 and n.role == PARAMETER for n in s.nodes) for s in (old, new)
    )
    same_weights = sum(
        x.role == PARAMETER
        and len(x.shape or ()) > 1
        and (x.name == y.name if x.name and y.name else x.shape == y.shape)
        for x, y in pairs
    )
    fewer, more = sorted(len(side.graph.having(OP)) for side in (old, new))
    same_ops = sum(x.role == OP and x.op == y.op for x, y in pairs)
    if not fewer:  # a blank dump has a note of its own
        return comparison.parameters_only and same_weights < _LITTLE_SHARED * weights
    same_shapes = sum(x.role == PARAMETER and len(x.shape or ()) > 1 and x.shape == y.shape for x, y in pairs)
    if weights and (same_weights >= 0.5 * weights or same_shapes >= 0.6 * most_weights):  # all may have been renamed
        return False
    return same_ops < (0.85 if weights else 0.5) * fewer or same_ops < _LITTLE_SHARED * more
