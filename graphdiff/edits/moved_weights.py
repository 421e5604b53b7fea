"""Tell each move of a conversion as one edit, with the ops that read its weights and cut up their results.

Where the results are the same, the other ops of the move's module were rewritten along with it, and belong to it too.
"""

from collections.abc import Collection, Iterable, Iterator

from graphdiff.compare.comparison import RENAMED, REWIRED, Change, Comparison, Version
from graphdiff.compare.outcomes import Answer
from graphdiff.edits.edit import Edit
from graphdiff.edits.facts.idioms import WeightsMoved
from graphdiff.edits.facts.remarks import SameResults
from graphdiff.edits.place import Module, Place
from graphdiff.graph import ops
from graphdiff.graph.model import OP, STATE_ROLES
from graphdiff.graph.names import common_module, is_within, parent, prefixes
from graphdiff.weights.move import Move, MoveKind, layer_of

_CARRYING = ops.REARRANGING | ops.SPLITS | ops.CONCATENATIONS | {ops.SLICE, ops.ITEM}
_AMONG_LAYERS = frozenset((MoveKind.FOLDED, MoveKind.FUSED, MoveKind.STACKED, MoveKind.REGROUPED))
_FOLDABLE = frozenset((ops.ADD, ops.MUL, ops.DIV, "dropout"))


def move_edits(comparison: Comparison) -> list[Edit]:
    moves = [move for move in comparison.moves if move.kind is not MoveKind.RENAMED]
    moves = [move for move in moves if not _is_deleted_norm(comparison, move)]
    old_owners, new_owners = dict[int, int](), dict[int, int]()
    for number, move in reversed(list(enumerate(moves))):
        old_owners |= dict.fromkeys(_nodes_of(comparison.old, move.old, move), number)
        new_owners |= dict.fromkeys(_nodes_of(comparison.new, move.new, move), number)

    is_same = comparison.results.answer is Answer.SAME
    for version, owners, side in ((comparison.old, old_owners, "old"), (comparison.new, new_owners, "new")):
        homes = {_home(getattr(move, side), move): number for number, move in reversed(list(enumerate(moves)))}
        if is_same:
            for index, home in _ops_within(version, homes.keys()):
                owners.setdefault(index, homes[home])

    def owner(change: Change) -> int | None:
        own = [new_owners.get(change.new), old_owners.get(change.old)]
        if change.kind == REWIRED and own == [None, None]:
            lost, gained = comparison.traded(change)
            own = [*map(new_owners.get, gained), *map(old_owners.get, lost)]
            return own[0] if own and None not in own else None
        return next((number for number in own if number is not None), None)

    claimed: dict[int | None, list[int]] = {}
    for index, change in enumerate(comparison.changes):
        claimed.setdefault(owner(change), []).append(index)
    for number, move in enumerate(moves):  # a lone layer's new name is left to the edit that tells all renames
        if (own := claimed.get(number)) and not told_locally(move)[0].old:
            own[:] = [index for index in own if comparison.changes[index].kind != RENAMED] or own
    remarks = (SameResults(),) if is_same else ()
    return [_edit(move, claimed[number], remarks) for number, move in enumerate(moves) if number in claimed]


def _is_deleted_norm(comparison: Comparison, move: Move) -> bool:
    """Return True for a norm that could be folded, where no tensor was added to show that its author meant that."""
    old, new = comparison.old, comparison.new
    if move.kind is not MoveKind.FOLDED:
        return False
    before, after = (
        [index for index, node in enumerate(version.nodes) if node.role in STATE_ROLES and node.name in names]
        for version, names in ((old, move.old), (new, move.new))
    )
    readers = {user for index in before if old.is_alone(index) for user in old.consumers[index]}
    are_norms = all(old.is_alone(user) and old.nodes[user].op in ops.NORMS for user in readers)
    return bool(readers) and are_norms and not any(map(new.is_alone, after))


def told_locally(move: Move) -> tuple[Move, Place]:
    """Return a move by its layers' own names, and the module that holds them. A lone layer needs no name."""
    old, new = (list(dict.fromkeys(map(layer_of, names))) for names in (move.old, move.new))
    if move.kind is MoveKind.NORM_ADDED:
        return move._replace(old=(), new=()), Module(old[0])
    if len(new) == 1 and (len(old) == 1 or move.kind not in _AMONG_LAYERS):
        return move._replace(old=(), new=()), Module(new[0])
    if len(new) == 1 and all(is_within(name, new[0]) for name in old):  # as when LoRA is merged
        inner = (name.removeprefix(f"{new[0]}.").partition(".")[0] for name in old if name != new[0])
        return move._replace(old=tuple(sorted(set(inner))), new=()), Module(new[0])
    if move.kind is MoveKind.FOLDED:  # a layer that only took something in is not among what was folded
        old = [name for name in old if name not in new] or [name for name in move.old if name not in move.new] or old
        new = [name for name in new if name not in map(parent, old)] or new  # nor is one that only gave a tensor up
    home = common_module(map(parent, new)) or min(new, old, key=len)[0]  # in the root, the one layer of the two sides
    return move._replace(old=_short_names(old), new=_short_names(new)), Module(home)


def _edit(move: Move, changes: list[int], remarks: tuple[SameResults, ...]) -> Edit:
    local, place = told_locally(move)
    return Edit(WeightsMoved(local), (place,), tuple(changes), remarks=remarks)


def _home(names: Collection[str], move: Move) -> str:
    """Return the module whose computation a move rewrites: the one around its layers, or else the layer itself."""
    is_local = (
        move.kind not in (MoveKind.FUSED, MoveKind.SPLIT, MoveKind.STACKED, MoveKind.UNSTACKED) and not move.orders
    )
    return common_module(parent(name if is_local else layer_of(name)) for name in names)


def _ops_within(version: Version, homes: Collection[str]) -> Iterator[tuple[int, str]]:
    """Yield each op in these modules with the innermost of them, unless it acts only in training."""
    for index in version.graph.having(OP):
        home = next((own for own in reversed(prefixes(version.nodes[index].module or "")) if own in homes), None)
        if home is not None and not ops.effect_in_training(version.nodes[index]):
            yield index, home


def _short_names(layers: list[str]) -> tuple[str, ...]:
    """Return the layers' names without the module that they share. A bare number keeps the name before it."""
    shared = common_module(map(parent, layers))
    while shared and any(name.removeprefix(f"{shared}.")[0].isdigit() for name in layers):
        shared = parent(shared)
    return tuple(name.removeprefix(f"{shared}.") for name in layers)


def _nodes_of(version: Version, names: Collection[str], move: Move) -> Iterable[int]:
    """Return these tensors, the ops on the way from them to the data, and the ops that only carry on the results."""
    nodes, layers = version.nodes, set(map(parent, names))
    weights = [i for i, node in enumerate(nodes) if node.role in STATE_ROLES and node.name in names]
    found = dict.fromkeys(weights)
    for index in weights:
        for user in version.consumers[index]:
            is_on_weights = all(source in weights for source in nodes[user].inputs)
            weights += [user] if is_on_weights and user not in found else []
            found[user] = None
    is_folded = move.kind in (MoveKind.FOLDED, MoveKind.SCALED)
    todo = list(found)
    for index in todo:
        for user in (user for user in version.consumers[index] if user not in found and nodes[user].role == OP):
            is_inner = (
                is_folded and nodes[user].op in _FOLDABLE and all(source in found for source in nodes[user].inputs)
            )
            if nodes[user].op in _CARRYING or is_inner:
                found[user] = None
                todo.append(user)
    counters = (i for i, node in enumerate(nodes) if node.role in STATE_ROLES and parent(node.name or "") in layers)
    return [
        *found,
        *(index for index in counters if len(move.old) != len(move.new) and nodes[index].attr("dtype") == "int64"),
    ]
