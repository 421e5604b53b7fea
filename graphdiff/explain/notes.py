"""What a comparison left out or could not tell, said aloud."""

from collections import Counter

from graphdiff.explain.comparison import ADDED, REPLACED, RESHAPED, Comparison
from graphdiff.graph import settings
from graphdiff.graph.common_ground import CommonGround
from graphdiff.graph.model import OP, Node

_LITTLE_SHARED = 0.2
_FEWEST_TO_JUDGE = 10  # nodes; in a smaller graph any edit is a large share


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith(("s", "ch")) else "s")


def add_notes(comparison: Comparison, ground: CommonGround, strict: bool, bounded: bool) -> None:
    old, new, notes = comparison.old, comparison.new, comparison.notes
    pairs = [(old.nodes[a], new.nodes[b]) for a, b in enumerate(old.partner) if b >= 0]
    ops = [(x, y) for x, y in pairs if x.role == OP and x.op == y.op]
    if not strict:
        if count := _layout_differences(pairs, ground):
            notes.append(f"Layout-only ops (view, clone, expand...) differ in {plural(count, 'place')}; see --strict.")
        if count := sum(x.spelling != y.spelling and bool(x.spelling and y.spelling) for x, y in ops):
            notes.append(f"PyTorch spells {plural(count, 'op')} differently in the two dumps; see --strict.")
    if count := sum(_has_cut_value(x) or _has_cut_value(y) for x, y in ops if x.attrs and y.attrs):
        notes.append(f"Settings of {plural(count, 'op')} are cut short (max_attr_chars) and were compared in part.")
    if not comparison.changes and (count := sum(settings.differ(x.sizes, y.sizes) for x, y in ops)):
        notes.append(f"The tensors at {plural(count, 'op')} have other sizes or strides; was the input another?")
    for fact in ("mode", "seed"):
        before, after = old.graph.facts.get(fact), new.graph.facts.get(fact)
        if before and after and before != after:
            notes.append(f"The snapshots were taken with another {fact}: {before}, then {after}.")
    for version in (old, new):
        if (unseen := version.graph.facts.get("unseen")) and (note := f"Not seen: {unseen}.") not in notes:
            notes.append(note)
    comparison.shares_little = _shares_little(comparison)
    if comparison.shares_little:
        notes.append("These graphs share little; they may be different models.")
    if bounded and comparison.changes:
        notes.append("The search was cut short. The changes are correct, but a shorter list may exist.")


def _has_cut_value(node: Node) -> bool:
    return any(map(settings.is_cut, (node.attrs or {}).values()))


def _layout_differences(pairs: list[tuple[Node, Node]], ground: CommonGround) -> int:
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


def _shares_little(comparison: Comparison) -> bool:
    """Whether few ops kept their kind and their inputs, or few did and almost no parameter did."""
    new, sizes = comparison.new, (len(comparison.old.nodes), len(comparison.new.nodes))
    if min(sizes) < _FEWEST_TO_JUDGE and max(sizes) < 4 * _FEWEST_TO_JUDGE:
        return False
    other = {change.new for change in comparison.changes if change.kind in (ADDED, REPLACED)}
    reshaped = {change.new for change in comparison.changes if change.kind == RESHAPED}
    kept_ops = sum(
        node.role == OP and index not in other and other.isdisjoint(node.inputs) for index, node in enumerate(new.nodes)
    )
    share = kept_ops / max(min(len(version.graph.having(OP)) for version in (comparison.old, new)), 1)
    weights = [i for i, node in enumerate(new.nodes) if node.trainable and len(node.shape or ()) > 1]
    same_weights = sum(index not in other and index not in reshaped for index in weights)
    if comparison.parameters_only:
        return same_weights < _LITTLE_SHARED * len(weights) and len(other) > len(new.nodes) / 2
    return share < _LITTLE_SHARED or (share < 0.7 and same_weights < _LITTLE_SHARED * len(weights))
