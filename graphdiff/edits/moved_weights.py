"""Tell each move of a conversion as one edit, with the ops that read its weights and cut up their results."""

from collections.abc import Collection, Iterable

from graphdiff.compare.comparison import REWIRED, Change, Comparison, Version
from graphdiff.compare.scenario_results import Answer
from graphdiff.edits.edit import Edit
from graphdiff.edits.facts.idioms import WeightsMoved
from graphdiff.edits.facts.remarks import SameResults
from graphdiff.edits.place import Fixed, Module
from graphdiff.graph import ops
from graphdiff.graph.model import OP, STATE_ROLES
from graphdiff.graph.names import common_module, is_within, parent
from graphdiff.weights.move import Move, MoveKind, layer_of

_CARRYING = ops.REARRANGING | ops.SPLITS | ops.CONCATENATIONS | {ops.SLICE, ops.ITEM}
_FOLDABLE = frozenset((ops.ADD, ops.MUL, ops.DIV, "dropout"))


def move_edits(comparison: Comparison) -> list[Edit]:
    moves = [move for move in comparison.moves if move.kind is not MoveKind.RENAMED]
    old_owners, new_owners = dict[int, int](), dict[int, int]()
    for number, move in reversed(list(enumerate(moves))):
        old_owners |= dict.fromkeys(_nodes_of(comparison.old, move.old, move), number)
        new_owners |= dict.fromkeys(_nodes_of(comparison.new, move.new, move), number)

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
    remarks = (SameResults(),) if comparison.results.answer is Answer.SAME else ()
    return [_edit(move, claimed[number], remarks) for number, move in enumerate(moves) if number in claimed]


def _edit(move: Move, changes: list[int], remarks: tuple[SameResults, ...]) -> Edit:
    old, new = (list(dict.fromkeys(map(layer_of, names))) for names in (move.old, move.new))
    home = common_module(map(parent, new)) if len(old) > 1 or len(new) > 1 else new[0]
    if len(old) > 1 and all(is_within(name, new[0]) for name in old):  # a wrapper such as LoRA's became its layer
        home = new[0]
    fact = WeightsMoved(move._replace(old=_short_names(old), new=_short_names(new)))
    return Edit(fact, (Module(home) if home else Fixed.MODEL,), tuple(changes), remarks=remarks)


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
            is_inner = is_folded and nodes[user].op in _FOLDABLE and all(source in found for source in nodes[user].inputs)
            if nodes[user].op in _CARRYING or is_inner:
                found[user] = None
                todo.append(user)
    counters = (i for i, node in enumerate(nodes) if node.role in STATE_ROLES and parent(node.name or "") in layers)
    return [*found, *(index for index in counters if is_folded and nodes[index].attr("dtype") == "int64")]
