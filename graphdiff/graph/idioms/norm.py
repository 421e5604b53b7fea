"""A norm, as one call or written out:

(x [- mean(x)]) / sqrt(mean(x²) or var(x) + eps) [* weight] [+ bias]
"""

from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from graphdiff.graph import ops
from graphdiff.graph.idioms.idiom import SHAPING, Idiom, Kind, Value, Walker
from graphdiff.graph.model import PARAMETER

BY_STD = "by_std"  # the type of a norm that divides by the standard deviation, but leaves the mean in

_ROOTS = {ops.RSQRT, ops.SQRT, ops.STD, ops.POW}
_AFTER_ROOT = SHAPING | ops.RECIPROCALS | {ops.ADD}


class Placement(StrEnum):
    PRE = "pre"  # x + f(norm(x))
    POST = "post"  # norm(x + f(x))
    BRANCH = "branch"  # x + norm(f(x))


class NormCall(NamedTuple):
    op: str
    source: int
    eps: str


def find(walker: Walker) -> Iterator[Idiom]:
    for index in walker.calls(ops.NORMS):
        settings: dict[str, Value] = {"type": walker.op(index)}
        if (eps := walker.number(index, "eps")) is not None:
            settings |= {"eps": eps, "eps_inside": True, "unbiased": False, "offset": False}
            settings["centred_spread"] = walker.op(index) != ops.RMS_NORM
        yield Idiom(Kind.NORM, index, frozenset([index]), settings, True, frozenset(walker.state(index)))
    for root in walker.calls(_ROOTS):
        if idiom := _written_out(walker, root):
            yield idiom


def as_one_op(walker: Walker, data: int, scale: int, is_product: bool, rank: int) -> NormCall | None:
    """Return the call that computes exactly `data / scale`, or `data * scale`, if that is a norm of the last axis."""
    *inverses, root = walker.up(scale, ops.RECIPROCALS)
    steps = _root_of_spread(walker, root)
    if [walker.op(index) for index in steps[:-1]] != [ops.SQRT, ops.ADD, ops.MEAN] or len(inverses) != int(is_product):
        return None
    _, add, mean, square = (walker.nodes[index] for index in steps)
    is_chain = all(len(set(walker.nodes[index].inputs)) == 1 for index in inverses + steps)
    is_square = walker.number(steps[-1], "exponent") == 2 or (square.op, len(square.inputs)) == (ops.MUL, 2)
    is_last_axis = mean.attrs in ({"dim": "-1"}, {"dim": str(rank - 1)})
    is_unscaled = all(walker.number(index) in (None, 1) for index in inverses)
    eps = add.attr("constant")
    if not (is_chain and is_square and is_last_axis and is_unscaled and eps) or square.inputs[0] != data:
        return None
    if _centring(walker, [data])[:1] == [data]:
        source, average = walker.nodes[data].inputs[0], walker.nodes[walker.nodes[data].inputs[1]]
        if (average.inputs, average.attrs) == ([source], mean.attrs):
            return NormCall(ops.LAYER_NORM, source, eps)
    return NormCall(ops.RMS_NORM, data, eps)


def _written_out(walker: Walker, root: int) -> Idiom | None:
    """Return the norm whose square root this is, or None."""
    above = _root_of_spread(walker, root)
    below = walker.down(root, _AFTER_ROOT) if above else []
    if not below or walker.op(scaled := below[-1]) not in (ops.MUL, ops.DIV):
        return None
    if not _divides_by_root(walker, [root, *below]):
        return None
    centring = _centring(walker, [s for s in walker.data(scaled) if s not in (root, *below)])
    affine, has_offset = _affine(walker, scaled)
    last = walker.nodes[above[-1]]
    centring_of_spread = [] if last.op in (ops.VAR, ops.STD) else _centring(walker, last.inputs)
    is_centred = last.op in (ops.VAR, ops.STD) or bool(centring_of_spread)
    members = [*above, *below, *centring, *centring_of_spread, *affine]
    settings: dict[str, Value] = {"type": ops.RMS_NORM}
    if centring:
        settings["type"] = ops.LAYER_NORM
    elif is_centred:
        settings["type"] = BY_STD
    if walker.graph.shows.all_settings:
        inside, outside = _eps_among(walker, above), _eps_among(walker, below)
        is_biased = last.attr("unbiased") == "False" or last.attr("correction") == "0"
        settings |= {
            "eps": inside or outside,
            "eps_inside": not outside,
            "unbiased": last.op in (ops.VAR, ops.STD) and not is_biased,
            "offset": has_offset,
            "centred_spread": is_centred,
        }
        if last.attr("unbiased") not in (None, "True", "False") or last.attr("correction") not in (None, "0", "1"):
            del settings["unbiased"]
    return Idiom(Kind.NORM, scaled, frozenset(members), settings, around=walker.state_of_all(members))


def _divides_by_root(walker: Walker, steps: list[int]) -> bool:
    """Return True if these ops, from a root to the op that applies it, divide by the root rather than multiply."""
    root, *between, scaled = steps
    exponent = walker.number(root, "exponent") if walker.op(root) == ops.POW else 0.5
    is_division = walker.op(scaled) == ops.DIV
    if is_division and walker.graph.ordered and walker.nodes[scaled].inputs[-1] != steps[-2]:
        return False
    inversions = [walker.op(root) == ops.RSQRT, (exponent or 0) < 0, is_division]
    return sum(inversions + [walker.op(index) in ops.RECIPROCALS for index in between]) % 2 == 1


def _root_of_spread(walker: Walker, root: int) -> list[int]:
    """Return the ops from a square root up to the variance or the square under it, or [] for any other op."""
    if walker.op(root) == ops.STD:
        return [root]
    is_other_power = walker.op(root) == ops.POW and abs(walker.number(root, "exponent") or 0) != 0.5
    if walker.op(root) not in _ROOTS or is_other_power:
        return []
    steps = [root, *walker.above(root, {ops.ADD, ops.CLAMP, ops.CAST})]
    if walker.op(steps[-1]) != ops.MEAN:
        return steps if walker.op(steps[-1]) in (ops.VAR, ops.STD) else []
    steps += walker.above(steps[-1], SHAPING)
    return steps if _is_square(walker, steps[-1]) else []


def _eps_among(walker: Walker, steps: list[int]) -> float:
    return next(filter(None, (walker.number(index) or walker.number(index, "min") for index in steps)), 0)


def _is_square(walker: Walker, index: int) -> bool:
    node = walker.nodes[index]
    is_product = node.op == ops.MUL and len(node.inputs) == 2 and len(set(node.inputs)) == 1
    return is_product or node.op == ops.SQUARE or (node.op == ops.POW and walker.number(index, "exponent") in (2, None))


def _centring(walker: Walker, numerators: list[int]) -> list[int]:
    """Return the subtraction of a mean that gives one of the numerators, with that mean, or []."""
    for index in map(walker.source, numerators):
        means = [s for s in walker.nodes[index].inputs[1:] if walker.op(s) == ops.MEAN]
        if walker.op(index) == ops.SUB and means:
            return [index, *means]
    return []


def _affine(walker: Walker, index: int) -> tuple[list[int], bool]:
    """Return the ops that scale and shift a norm's result, and whether the scale is `1 + weight`."""
    members: list[int] = []
    has_offset = False
    for wanted in (ops.MUL, ops.ADD):
        chain = walker.down(members[-1] if members else index)
        others = [s for s in walker.nodes[chain[-1]].inputs if s not in (index, *members, *chain)] if chain else []
        made = walker.up(others[0], SHAPING | {ops.ADD, ops.SLICE}) if len(others) == 1 else []
        if made and walker.op(chain[-1]) == wanted and walker.nodes[made[-1]].role == PARAMETER:
            offsets = [walker.number(step) for step in made if walker.op(step) == ops.ADD]
            if all(len(walker.nodes[step].inputs) == 1 for step in made[:-1]) and offsets in ([], [1], [None]):
                members += made[:-1] + chain
                has_offset |= bool(offsets)
    return members, has_offset


def placement(walker: Walker, norm: Idiom) -> Placement | None:
    """Return where a norm stands in a residual block, or None if it is in none."""

    def is_join(index: int) -> bool:
        return walker.op(index) == ops.ADD and len(walker.data(index)) == 2

    sources = {walker.source(s) for index in norm.members for s in walker.data(index) if s not in norm.members}
    if len(sources) != 1:
        return None
    source, after = sources.pop(), walker.down(max(norm.members), SHAPING | {ops.DROPOUT})
    readers = list(walker.users[source])
    for index in readers:
        readers += walker.users[index] if walker.op(index) in SHAPING and len(readers) < 32 else []
    if any(is_join(user) and user not in norm.members for user in readers):
        return Placement.PRE
    if is_join(source):
        return Placement.POST
    return Placement.BRANCH if after and is_join(after[-1]) else None
