"""Attention, as one call or written out:

product(query, key) → scale, bias, mask → softmax → dropout → product(·, value)
"""

import math
from collections.abc import Iterator

from graphdiff.graph import ops
from graphdiff.graph.idioms import rotary
from graphdiff.graph.idioms.idiom import SHAPING, Idiom, Kind, Value, Walker
from graphdiff.graph.masks import AttentionWindow
from graphdiff.graph.model import INPUT

USUAL_SCALE = "1/√d"

_ON_SCORES = SHAPING | ops.ON_ATTENTION_SCORES
_ON_WEIGHTS = SHAPING | ops.ON_ATTENTION_WEIGHTS
_ON_OPERANDS = SHAPING | ops.ON_ATTENTION_OPERANDS


def find(walker: Walker) -> Iterator[Idiom]:
    rotations = {idiom.anchor: idiom for idiom in rotary.find(walker)}
    for index in walker.calls(ops.ATTENTION):
        if walker.op(index) == ops.ATTENTION_LAYER:
            yield _whole_layer(walker, index)
        elif walker.op(index) == ops.FUSED_ATTENTION and len(walker.nodes[index].inputs) >= 3:
            yield _fused(walker, index, rotations)
        elif idiom := _written_out(walker, index, rotations):
            yield idiom


def kv_cache_values(idioms: list[Idiom]) -> list[tuple[int, int]]:
    """Return each causal attention's node, with the number of values that its cache holds for a token."""
    causal = (idiom for idiom in idioms if idiom.kind is Kind.ATTENTION and idiom.settings.get("causal"))
    sizes = ((idiom.anchor, idiom.settings.get("kv_heads"), idiom.settings.get("head_width")) for idiom in causal)
    return [(anchor, 2 * heads * width) for anchor, heads, width in sizes if type(heads) is int and type(width) is int]


def _whole_layer(walker: Walker, index: int) -> Idiom:
    """Return the idiom of a call that includes the four projections."""
    node, settings = walker.nodes[index], {}
    if heads := int(walker.number(index, "num_heads") or 0):
        width = (walker.nodes[node.inputs[0]].shape or (0,))[-1] if node.inputs else 0
        settings = {"heads": heads, "kv_heads": heads, "head_width": width // heads}
    rate = walker.number(index, "dropout_p") if _is_training(walker, index) else 0
    found = {**settings, **_fused_window(walker, index), "dropout": rate or 0}
    found["padding"] = bool(found.get("padding") or node.attr("key_padding_mask"))
    return Idiom(Kind.ATTENTION, index, frozenset([index]), found, True, frozenset(walker.tables_of([index])))


def _fused(walker: Walker, index: int, rotations: dict[int, Idiom]) -> Idiom:
    node = walker.nodes[index]
    query = walker.nodes[node.inputs[0]].shape
    scale = walker.number(index, "scale") or (query[-1] ** -0.5 if query and query[-1] else None)
    settings = _fused_window(walker, index)
    if walker.graph.shows.all_settings or node.attr("dropout_p"):
        settings["dropout"] = walker.number(index, "dropout_p") or 0
    if walker.graph.shows.all_settings:
        settings |= {"bias": any(walker.carries_data[s] for s in node.inputs[3:]), "capped": False}
    return _with_operand_settings(walker, index, [index], node.inputs[:3], query, scale, settings, rotations)


def _fused_window(walker: Walker, index: int) -> dict[str, Value]:
    node = walker.nodes[index]
    if node.attr("is_causal") == "True" and not node.details.window:
        return _window_settings(AttentionWindow(ahead=0))
    is_bare = node.attr("attn_mask") != "given" and (walker.graph.shows.all_settings or node.attr("is_causal"))
    return _window_settings(AttentionWindow() if is_bare else node.details.window)


def _window_settings(window: AttentionWindow | None) -> dict[str, Value]:
    if not window:
        return {}
    is_causal = window.ahead is not None and window.ahead <= 0
    return {
        "causal": is_causal,
        "back": window.back,
        "ahead": window.ahead,
        "padding": window.is_padded,
        "irregular": window.is_irregular,
    }


def _written_out(walker: Walker, softmax: int, rotations: dict[int, Idiom]) -> Idiom | None:
    """Return the attention around this softmax, or None if it stands between no two products."""
    scores = walker.path(softmax, walker.data, _ON_SCORES, ops.PRODUCTS)
    weights = walker.path(softmax, walker.users.__getitem__, _ON_WEIGHTS, ops.PRODUCTS)
    if not scores or not weights or len(operands := walker.nodes[scores[-1]].inputs[-2:]) < 2:
        return None
    operands += [source for source in walker.nodes[weights[-1]].inputs if source != weights[-2]][:1]
    steps = [walker.op(index) for index in scores]
    unmasked = AttentionWindow() if ops.MASKING.isdisjoint(steps) else None
    # An older snapshot read its window from the scores, where uninitialised weights can look like a mask.
    is_plain = unmasked and len(walker.nodes[scores[-1]].inputs) == 2
    is_plain = is_plain and all(len(walker.nodes[index].inputs) == 1 for index in scores[:-1])
    settings = _window_settings(unmasked if is_plain else walker.nodes[softmax].details.window or unmasked)
    if walker.graph.shows.all_settings:
        rates = [walker.number(i, "p") for i in weights if walker.op(i) == ops.DROPOUT and _is_training(walker, i)]
        has_bias = any(
            walker.op(i) == ops.ADD and len(set(filter(walker.carries_data.__getitem__, walker.nodes[i].inputs))) > 1
            for i in scores
        )
        settings |= {"dropout": next(filter(None, rates), 0), "bias": has_bias, "capped": ops.TANH in steps}
    scale, shape = _total_factor(walker, scores), walker.nodes[softmax].shape
    query = walker.nodes[operands[0]].shape
    query = shape and query and (*shape[:-1], query[-1])
    return _with_operand_settings(walker, softmax, scores + weights, operands, query, scale, settings, rotations)


def _with_operand_settings(
    walker: Walker,
    anchor: int,
    members: list[int],
    operands: list[int],
    query: tuple[int, ...] | None,
    scale: float | None,
    settings: dict[str, Value],
    rotations: dict[int, Idiom],
) -> Idiom:
    """Return the idiom, with the heads, scale and rotation that the query, key and value show."""
    chains = [_up_to_projection(walker, operand, rotations) for operand in operands]
    settings["rotary"] = any(index in rotations for index in chains[0])
    scaling = [i for chain in chains[:2] for i in chain[:-1] if walker.op(i) in (ops.MUL, ops.DIV)]
    if query and len(query) > 1 and all(query):
        settings["head_width"] = query[-1]
        if heads := _head_count(walker, query, max(members)):
            settings["heads"] = heads
            shared = {heads // _repeats(walker, query, members, chain) or 1 for chain in chains[1:]}
            if len(shared) == 1:  # keys and values agree
                settings["kv_heads"] = shared.pop()
        if scale is not None and (more := _total_factor(walker, scaling)) is not None:
            is_usual = math.isclose(scale * more, query[-1] ** -0.5, rel_tol=1e-5)
            settings["scale"] = USUAL_SCALE if is_usual else float(f"{scale * more:.6g}")
    beside = [*(index for chain in chains for index in chain), *walker.down(max(members))]
    layers = [index for index in beside if walker.weight_shape(index)]
    around = {i for i in beside if walker.op(i) in _ON_OPERANDS and not walker.state(i)} | walker.tables_of(members)
    around |= {*layers, *walker.state_of_all(layers)}
    around |= {member for index in beside if index in rotations for member in rotations[index].members}
    return Idiom(Kind.ATTENTION, anchor, frozenset(members + scaling), settings, len(members) == 1, frozenset(around))


def _up_to_projection(walker: Walker, index: int, rotations: dict[int, Idiom]) -> list[int]:
    """Return the chain from an operand up to its projection, past any rotation."""
    chain = [index]
    while len(chain) < 32:
        node = walker.nodes[chain[-1]]
        if chain[-1] in rotations:
            chain.append(rotary.source_of(walker, rotations[chain[-1]]))
        elif node.op in _ON_OPERANDS and len(node.inputs) == 1:
            chain.append(node.inputs[0])
        else:
            break
    return chain


def _head_count(walker: Walker, query: tuple[int, ...], result: int) -> int | None:
    """Return the number of heads, or None if the shapes do not show it.

    Code may fold heads into the batch axis, or split them over several axes. The output layer's width shows them all.
    """
    after, shape = walker.down(result), walker.nodes[result].shape
    weight = walker.weight_shape(after[-1]) if after else ()
    if len(weight) == 2 and shape and shape[-1]:
        heads, rest = divmod(weight[1], shape[-1])
        if heads and not rest and math.prod(query[:-2]) % heads == 0:
            return heads
    if len(query) > 3:
        sizes = [size for size in query[1:-2] if size > 1]
        return math.prod(sizes) if len(sizes) < 2 else None
    batch = next((node.shape[0] for node in walker.nodes if node.role == INPUT and node.shape), 0)
    return query[0] // batch if len(query) == 3 and batch and query[0] % batch == 0 else 1


def _repeats(walker: Walker, query: tuple[int, ...], members: list[int], chain: list[int]) -> int:
    """Return how many query heads share one head of the keys or values that this chain leads up from."""
    sizes = [size for index in chain if (size := walker.nodes[index].elements)]
    copies, shape = sizes[0] // min(sizes) if sizes else 1, walker.nodes[chain[0]].shape or ()
    is_einsum = any(walker.op(index) == ops.EINSUM for index in members)  # its axes may be in any order
    if is_einsum or len(shape) != len(query) or not all(shape):
        return copies
    return copies * max(math.prod(query[1:-2]) // math.prod(shape[1:-2]), 1)  # the product itself may broadcast them


def _total_factor(walker: Walker, indices: list[int]) -> float | None:
    """Return the product of these ops' factors, or None if one is no plain number."""
    factor = 1.0
    for index in indices:
        if walker.op(index) in (ops.MUL, ops.DIV):
            if not (number := walker.number(index)):
                return None
            factor *= number if walker.op(index) == ops.MUL else 1 / number
        elif walker.op(index) in ops.PRODUCTS:
            factor *= walker.number(index, "alpha") or 1
    return factor


def _is_training(walker: Walker, index: int) -> bool:
    node = walker.nodes[index]
    return (node.attr("training") or node.attr("train") or str(walker.graph.facts.mode == "train")) == "True"
