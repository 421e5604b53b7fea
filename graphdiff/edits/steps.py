"""Describe an op, a layer or a run of ops by what a title needs of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from graphdiff.compare.comparison import ADDED, REMOVED, REPLACED, Change, Comparison
from graphdiff.graph import ops
from graphdiff.graph.idioms import idioms_by_node
from graphdiff.graph.idioms.idiom import Idiom, Kind, Value
from graphdiff.graph.model import OP, Graph, Shape
from graphdiff.graph.operands import state_of, weight_of

_MOST_LISTED = 5
_LONGEST_LABEL = 60
_NAME_SETTINGS = {"type", "function", "gated", "causal", "rotary"}
_SIZE_SETTINGS = {"heads", "kv_heads", "back", "ahead", "experts", "top_k", "rank", "patch", "width"}
_UNLISTED_SETTINGS = {"padding", "eps", "momentum", "weight_transposed", "keepdim", "padding_idx"}


class Op(Struct, frozen=True):
    name: str  # the role, if the node is no op
    may_be_dropout: bool = False  # a backward pass shows dropout and scaling alike


class IdiomSummary(Struct, frozen=True):
    """An idiom's kind and chosen settings, without its place in the graph."""

    kind: Kind
    is_fused: bool
    settings: tuple[tuple[str, Value], ...]


class SizedOp(Struct, frozen=True):
    """An op with the sizes of its weight."""

    op: Op
    widths: tuple[int, int] | None = None  # in and out
    shape: Shape | None = ()  # of the kernel if there are widths, and else of the tensor
    operand: str | None = None  # the role of a tensor that is only an operand, as in `x + bias`
    settings: tuple[tuple[str, str], ...] = ()
    idiom: IdiomSummary | None = None  # if the op stands for a whole one


class Steps(Struct, frozen=True):
    """A few ops in order, with each idiom as one step. A long run is partial: it keeps only its most notable ops."""

    layers: tuple[SizedOp, ...] = ()
    is_partial: bool = False

    def __bool__(self) -> bool:
        return bool(self.layers)

    def without_sizes(self) -> Steps:
        layers = (
            SizedOp(
                layer.op,
                operand=layer.operand,
                shape=None if layer.operand else (),
                idiom=layer.idiom and _idiom_without_sizes(layer.idiom),
            )
            for layer in self.layers
        )
        return Steps(tuple(layers), self.is_partial)


def summary_of(idiom: Idiom, keys: Container[str]) -> IdiomSummary:
    """Return a summary of the idiom that holds only these settings."""
    return IdiomSummary(idiom.kind, idiom.is_fused, tuple(item for item in idiom.settings.items() if item[0] in keys))


def _idiom_without_sizes(look: IdiomSummary) -> IdiomSummary:
    return IdiomSummary(look.kind, look.is_fused, tuple(item for item in look.settings if item[0] in _NAME_SETTINGS))


def op_at(graph: Graph, index: int) -> Op:
    node = graph.nodes[index]
    if node.role != OP:
        return Op(node.role)
    return Op(
        " ".join((node.op or "").split())[:_LONGEST_LABEL],
        graph.shows.only_gradient_paths and len(node.inputs) == 1 and node.op == ops.MUL,
    )


def layer_at(graph: Graph, index: int) -> SizedOp:
    """Return the op with its widths and kernel, or with the shape of the tensor that it reads."""
    node, weight, op = graph.nodes[index], weight_of(graph, index), op_at(graph, index)
    shape = weight.shape if weight and weight.shape else ()
    if node.op == ops.LINEAR and len(shape) == 2:
        return SizedOp(op, (shape[0], shape[1]) if node.attr("weight_transposed") == "False" else (shape[1], shape[0]))
    if node.op in ops.CONVOLUTIONS and len(shape) > 2:
        groups = int(text) if (text := node.attr("groups") or "1").isdecimal() else 1
        transposed = ops.is_transposed_convolution(node)
        return SizedOp(op, (shape[0], shape[1] * groups) if transposed else (shape[1] * groups, shape[0]), shape[2:])
    if node.op in ops.NO_LAYERS and (state := state_of(graph, index)):
        return SizedOp(Op(op.name), shape=state[0].shape, operand=state[0].role)
    return SizedOp(op, shape=shape)


def steps_of(graph: Graph, indices: Sequence[int], sized: bool = True) -> Steps:
    """Return these ops as steps. Without `sized`, the steps hold no widths or settings."""
    nodes = graph.nodes
    units = units_of(graph, indices)
    if graph.shows.modules:  # picking a call's results is no step of the author's
        units = [(index, idiom) for index, idiom in units if idiom or nodes[index].op != ops.ITEM] or units
    steps = Steps(tuple(_step_at(graph, index, idiom) for index, idiom in units))
    if len(units) <= _MOST_LISTED:
        return steps if sized else steps.without_sizes()
    weighted = tuple(layer for layer in steps.layers if layer.widths or layer.idiom)
    if sized and 0 < len(weighted) <= 3 and all(layer.widths for layer in weighted):
        return Steps(weighted, is_partial=True)
    plain = steps.without_sizes().layers
    ranked = sorted(zip(units, plain, strict=True), key=lambda pair: _rank(graph, *pair[0]))
    notable = list(dict.fromkeys(layer for _, layer in ranked))[:4]
    return Steps(tuple(layer for layer in dict.fromkeys(plain) if layer in notable), is_partial=True)


def _rank(graph: Graph, index: int, idiom: Idiom | None) -> tuple[bool, ...]:
    """Return a sort key that puts idioms first, then layers, then other ops, and layout ops last."""
    is_plain_op = not idiom and not state_of(graph, index)
    return not idiom, is_plain_op, is_plain_op and graph.nodes[index].op in ops.PASS_THROUGH


def units_of(graph: Graph, indices: Sequence[int]) -> list[tuple[int, Idiom | None]]:
    """Return these ops, each with the idiom that starts at it. The other ops of such an idiom are left out."""
    left, by_node = set(indices), idioms_by_node(graph)
    idioms = {(i.kind, i.anchor): i for index in indices for i in by_node.get(index, ()) if _is_worth_a_name(i)}
    starts = {}
    for idiom in sorted(idioms.values(), key=lambda idiom: -len(idiom.members | idiom.around)):
        if idiom.members <= left:
            starts[min(idiom.members)] = idiom
            left -= idiom.members | idiom.around
    return [(index, starts.get(index)) for index in indices if index in left or index in starts]


def _is_worth_a_name(idiom: Idiom) -> bool:
    if idiom.kind in (Kind.NORM, Kind.ACTIVATION):
        return not idiom.is_fused
    return idiom.kind is not Kind.MLP or bool(idiom.settings["gated"])


def _step_at(graph: Graph, index: int, idiom: Idiom | None) -> SizedOp:
    """Return one step: the idiom, or else the op with up to three of its settings."""
    if idiom:
        return SizedOp(Op(idiom.kind), idiom=summary_of(idiom, _NAME_SETTINGS | _SIZE_SETTINGS))
    layer, node = layer_at(graph, index), graph.nodes[index]
    if not graph.shows.all_settings or node.op in ops.REARRANGING - {ops.CAST, ops.SLICE}:
        return layer
    settings = [(key, value) for key, value in (node.attrs or {}).items() if not _is_unlisted(key, value)]
    return replace(layer, settings=tuple(sorted(settings, key=lambda item: item[1] in ("True", "False"))[:3]))


def _is_unlisted(key: str, value: str) -> bool:
    return key in _UNLISTED_SETTINGS or (key in ("stride", "dilation") and value == "1")


def traded_ops(comparison: Comparison, changes: Iterable[Change]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the kinds of op that were removed and added, with layout ops last. An op that only moved is in neither."""
    pairs = [comparison.nodes_of(change) for change in changes if change.kind in (ADDED, REMOVED, REPLACED)]
    old, new = (
        Counter(node.op for pair in pairs if (node := pair[side]) and node.op and node.op != ops.ITEM)
        for side in (0, 1)
    )
    gone, come = (tuple(sorted(names, key=ops.PASS_THROUGH.__contains__)) for names in (old - new, new - old))
    return gone, come
