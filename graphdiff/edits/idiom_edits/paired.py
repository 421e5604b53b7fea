"""Find each idiom again in the other version, and say how its spelling and its settings differ."""

from collections.abc import Container, Iterator

from graphdiff.compare.comparison import ADDED, KINDS, MODIFIED, REMOVED, RENAMED, REPLACED, RESHAPED, REWIRED, Version
from graphdiff.compare.structure.routing import op_kinds
from graphdiff.edits.context import Context
from graphdiff.edits.edit import EditDraft
from graphdiff.edits.facts.base import Fact
from graphdiff.edits.facts.idioms import IdiomChanged
from graphdiff.edits.idiom_edits.claims import claim
from graphdiff.edits.place import Module, Place
from graphdiff.edits.steps import summary_of
from graphdiff.graph.idioms import idioms_by_node, idioms_of
from graphdiff.graph.idioms.idiom import Idiom, Kind
from graphdiff.graph.idioms.routed import routed
from graphdiff.graph.model import PARAMETER, STATE_ROLES
from graphdiff.graph.names import common_module, is_within, stem
from graphdiff.graph.operands import weight_of
from graphdiff.graph.ops import ITEM, LINEAR_MAPS, MEAN, SOFTMAX, STD, VAR
from graphdiff.graph.sizes import resizes

_STRUCTURE = (ADDED, REMOVED, REPLACED, REWIRED, MODIFIED)
_ALL_BUT_NAMES = tuple(kind for kind in KINDS if kind != RENAMED)
_SIZES = {"heads", "kv_heads", "head_width"}
# Only a difference in one of these is an edit of the idiom. Others follow from a width, or have an edit of their own.
# The larger kinds come first, and claim what is inside them.
_COMPARED_SETTINGS = {
    Kind.EXPERTS: {"experts", "top_k"},
    Kind.MLP: {"gated"},
    Kind.ATTENTION: {*_SIZES, "scale", "causal", "back", "ahead", "padding", "irregular", "dropout", "bias", "capped"},
    Kind.NORM: {"type", "eps", "eps_inside", "centred_spread", "unbiased", "offset"},
    Kind.ACTIVATION: {"function"},
    Kind.ROTARY: {"pairs"},
    Kind.LORA: {"rank", "scale"},
    Kind.PATCHES: {"patch"},
}
_NAME_SETTINGS = {"type", "function"}


def recognise(context: Context) -> list[EditDraft]:
    drafts: list[EditDraft] = []
    first: dict[Fact, EditDraft] = {}
    for old, new in sorted(idiom_pairs(context), key=lambda pair: list(_COMPARED_SETTINGS).index(pair[1].kind)):
        if (draft := _idiom_edit(context, old, new)) and draft.changes:
            drafts.append(draft)
            first.setdefault(draft.fact, draft)
        elif draft and draft.fact in first:  # they share what changed, such as a mask
            first[draft.fact].where += draft.where
    return drafts


def idiom_pairs(context: Context) -> Iterator[tuple[Idiom, Idiom]]:
    """Yield each old idiom with its new one, matched by their paired ops, or else by their neighbours and module."""
    before = [idiom for idiom in idioms_of(context.old.graph) if idiom.kind in _COMPARED_SETTINGS]
    after = [idiom for idiom in idioms_of(context.new.graph) if idiom.kind in _COMPARED_SETTINGS]
    for keys in (_member_keys, _neighbour_keys):
        known: dict[object, Idiom] = {}
        for idiom in before:
            for key in keys(context.old, idiom, False):
                known.setdefault((idiom.kind, key), idiom)
        taken: set[tuple[Kind, int]] = set()
        left = []
        for idiom in after:
            counterparts = (known.get((idiom.kind, key)) for key in keys(context.new, idiom, True))
            if counterpart := next(
                (
                    counterpart
                    for counterpart in counterparts
                    if counterpart and (counterpart.kind, counterpart.anchor) not in taken
                ),
                None,
            ):
                taken.add((counterpart.kind, counterpart.anchor))
                yield counterpart, idiom
            else:
                left.append(idiom)
        before, after = [idiom for idiom in before if (idiom.kind, idiom.anchor) not in taken], left


def _member_keys(version: Version, idiom: Idiom, is_new: bool) -> list[object]:
    """Return keys that are equal in both versions for the idiom's paired ops."""
    indices = [idiom.anchor] if idiom.kind is Kind.MLP else [idiom.anchor, *sorted(idiom.members)]
    module = version.nodes[idiom.anchor].module
    return [(index if is_new else version.partner[index], module) for index in indices if not version.is_alone(index)]


def _neighbour_keys(version: Version, idiom: Idiom, is_new: bool) -> list[object]:
    """Return keys that are equal in both versions for the idiom's anchor, readers, sources and module."""
    nodes, inside = version.nodes, idiom.members
    sources = sorted({s for index in inside for s in nodes[index].inputs} - inside)
    readers = sorted({user for index in inside for user in version.consumers[index]} - inside)
    keys: list[object] = []
    for side, indices in (("anchor", [idiom.anchor]), ("reader", readers), ("source", sources)):
        keys += [
            (side, index if is_new else version.partner[index]) for index in indices if not version.is_alone(index)
        ]
    return [*keys, *filter(None, [nodes[idiom.anchor].module])]


def _idiom_edit(context: Context, old: Idiom, new: Idiom) -> EditDraft | None:
    """Return the edit between two versions of an idiom, or None if there is none to tell at this level."""
    shown = _COMPARED_SETTINGS[new.kind] & old.settings.keys() & new.settings.keys()
    differing = {key for key in shown if old.settings[key] != new.settings[key]}
    if new.kind is Kind.ATTENTION and _has_other_model_width(context, new):
        differing -= _SIZES  # the width's edit tells them
    is_respelled = old.is_fused != new.is_fused
    traded = _traded_expert_ops(context, old, new)
    if not (differing or is_respelled or any(traded)):
        return None
    if old.is_fused and new.is_fused and new.kind in (Kind.NORM, Kind.ACTIVATION):
        return None  # the plain swap of one op for another is clearer
    changes, effects = _claim_changes(context, old, new, differing)
    kept = differing | _NAME_SETTINGS | ({"heads", "kv_heads"} if differing & _SIZES else set())
    kept |= {"causal", "back", "ahead"} if differing & {"causal", "back", "ahead", "irregular"} else set()
    where = _place(context, new)
    culprit = (
        "" if differing or any(traded) else _differing_sibling(context, context.new.nodes[new.anchor].module or "")
    )
    fact = IdiomChanged(summary_of(old, kept), summary_of(new, kept), culprit, traded)
    return EditDraft(fact, [where], changes or effects, effects if changes else [])


def _differing_sibling(context: Context, module: str) -> str:
    """Return the first differing module among the repeats of this one. Later ones get other inputs anyway."""
    results, pattern = context.comparison.results, stem(module)
    like = sorted(other for other in results.differing if stem(other) == pattern)
    return like[0] if like and module not in results.agreeing else ""


def _has_other_model_width(context: Context, attention: Idiom) -> bool:
    """Return True if a projection of the attention changed both its input and its output width."""
    old, new = context.old, context.new
    near = attention.around | set(new.nodes[attention.anchor].inputs)
    weights = (b for b in near if new.nodes[b].role == PARAMETER and not new.is_alone(b))
    pairs = [(old.nodes[new.partner[b]].shape or (), new.nodes[b].shape or ()) for b in weights]
    return any(len(x) == len(y) == 2 and x[0] != y[0] and x[1] != y[1] for x, y in pairs)


def _traded_expert_ops(context: Context, old: Idiom, new: Idiom) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the kinds of op that routed experts lost and gained. The routing decides how often each one runs."""
    if new.kind is not Kind.EXPERTS or not (routed(context.old.graph) or routed(context.new.graph)):
        return (), ()
    if old.settings != new.settings or op_kinds(context.old.graph, old) == op_kinds(context.new.graph, new):
        return (), ()
    before, after = (
        {side.nodes[index].op or "" for index in idiom.members}
        for side, idiom in ((context.old, old), (context.new, new))
    )
    if before == after:
        return (), ("",)  # the same kinds of op have other settings, so there is no name to list
    return tuple(sorted(before - after)), tuple(sorted(after - before))


def _claim_changes(context: Context, old: Idiom, new: Idiom, differing: set[str]) -> tuple[list[int], list[int]]:
    """Claim and return the idiom's own changes, and the changes around it that follow from them."""
    is_resized = bool(differing & {*_SIZES, "experts", "top_k", "rank", "patch"}) or new.kind is Kind.EXPERTS
    unexplained = set() if is_resized else _with_other_axes(context, new) - context.claimed
    context.claimed |= unexplained
    own = claim(context, old.members, new.members, _ALL_BUT_NAMES if is_resized else _STRUCTURE)
    context.claimed -= unexplained
    sides = (context.old, old), (context.new, new)
    around = [
        [i for i in idiom.around if _belongs_to_edit(version, idiom, i, differing, old.is_fused != new.is_fused)]
        for version, idiom in sides
    ]
    kinds: Container[str] = _STRUCTURE
    if is_resized:
        kinds = _ALL_BUT_NAMES
    elif new.kind is Kind.MLP:
        kinds = (*_STRUCTURE, RENAMED)
    effects = claim(context, around[0], around[1], kinds)
    if new.kind is Kind.ATTENTION and differing & _SIZES:
        effects += claim(context, (), _up_to_projections(context.new, new), [RESHAPED])
    if "patch" in differing:
        effects += claim(context, (), _position_tables(context, old, new), [RESHAPED])
    return own, effects


def _with_other_axes(context: Context, idiom: Idiom) -> set[int]:
    """Return the changes of the axis that a softmax or a mean works on, which no setting of an idiom tells."""
    reductions = (b for b in idiom.members if context.new.nodes[b].op in (SOFTMAX, MEAN, VAR, STD))
    numbers = (number for b in reductions for number in context.by_new_node.get(b, ()))
    changed = (number for number in numbers if any(s.key == "dim" for s in context.changes[number].settings))
    ranks = {
        n: {len(node.shape or ()) for node in context.comparison.nodes_of(context.changes[n]) if node} for n in changed
    }
    return {number for number, found in ranks.items() if len(found) == 1}


def _belongs_to_edit(version: Version, idiom: Idiom, index: int, differing: set[str], is_respelled: bool) -> bool:
    """Return True if a change of this neighbouring node is part of the idiom's edit."""
    node = version.nodes[index]
    if idiom.kind is Kind.EXPERTS:
        return "experts" in differing
    if idiom.kind is Kind.ATTENTION and node.role == PARAMETER and version.is_alone(index):
        return all(map(version.is_alone, version.consumers[index])) and bool(differing & _SIZES)  # not a new bias
    if idiom.kind is not Kind.ATTENTION or differing & _SIZES:
        return True
    if node.role == PARAMETER or node.op in LINEAR_MAPS or node.op == ITEM:
        return False
    if node.role in STATE_ROLES:  # a stored mask
        return is_respelled or not differing.isdisjoint({"causal", "back", "ahead", "irregular"})
    is_rotary = any(other.kind is Kind.ROTARY for other in idioms_by_node(version.graph).get(index, ()))
    return not is_rotary and (is_respelled or not differing <= {"dropout", "scale"})


def _up_to_projections(version: Version, attention: Idiom) -> set[int]:
    """Return the nodes from an attention up to its projections, such as a cache or a norm, with their tensors."""
    nodes = version.nodes
    module = common_module(nodes[index].module or "" for index in attention.members)
    found, todo = set(attention.members), sorted(attention.members)
    for index in todo:
        is_projection = weight_of(version.graph, index) and index not in attention.members
        for source in nodes[index].inputs:
            is_inside = not is_projection and module and is_within(nodes[source].module or "", module)
            if source not in found and (is_inside or nodes[source].role == PARAMETER):
                found.add(source)
                todo.append(source)
    return found


def _position_tables(context: Context, old: Idiom, new: Idiom) -> list[int]:
    """Return the reshaped tensors whose length changed by as much as the number of patches did."""
    more = int(new.settings["tokens"] or 0) - int(old.settings["tokens"] or 0)
    tables = []
    for change in context.changes:
        x, y = context.comparison.nodes_of(change)
        if change.kind == RESHAPED and x and y and y.role in STATE_ROLES:
            if [b - a for a, b in resizes(x.shape, y.shape)] == [more]:
                tables.append(change.new)
    return tables


def _place(context: Context, idiom: Idiom) -> Place:
    nodes = context.new.nodes
    named = [
        context.new_places.module(index) or ""
        for index in idiom.members
        if nodes[index].module or not context.new.graph.shows.modules
    ]
    module = common_module(filter(None, named)) if len(named) == len(idiom.members) else ""
    return Module(module) if module else context.new_places.of(idiom.anchor)
