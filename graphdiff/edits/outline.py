"""One model as a list of layers in forward order, which `graphdiff show` prints."""

from collections.abc import Iterator
from typing import NamedTuple

from graphdiff.edits.locator import Locator
from graphdiff.edits.place import Module, Place
from graphdiff.edits.steps import Steps, op_at, steps_of, units_of
from graphdiff.graph.idioms.idiom import SHAPING, Idiom, Kind, Walker
from graphdiff.graph.model import INPUT, OP, OUTPUT, PARAMETER, Graph, Shape
from graphdiff.graph.names import common_module
from graphdiff.graph.ops import CAT, ITEM, is_dropout, is_layout

_Unit = tuple[int, Idiom | None]  # an op, or an idiom at its first op


class OutlineItem(NamedTuple):
    where: Place
    steps: tuple[Steps, ...] = ()  # the layer, and then the plain ops that follow it, if any
    elements: int = 0  # trainable; a shared tensor counts for its first reader
    shape: Shape | None = None  # of an input or output


def outline(graph: Graph) -> Iterator[OutlineItem]:
    locator, nodes, counted = Locator(graph), graph.nodes, set[int]()
    for layer in _split_into_layers(graph, set(locator.layers)):
        index, idiom = layer[0]
        if nodes[index].role != OP:
            yield OutlineItem(locator.of(index), shape=nodes[index].shape)
        elif not graph.shows.ops:
            yield OutlineItem(op_at(graph, index))
        else:
            own = [*idiom.members, *idiom.around] if idiom else [index]
            tensors = {s for member in own for s in (member, *nodes[member].inputs) if nodes[s].trainable} - counted
            counted |= tensors
            steps = tuple(steps_of(graph, _members(units)) for units in (layer[:1], layer[1:]) if units)
            module = common_module(filter(None, (locator.module(i) for i in own if nodes[i].role == PARAMETER)))
            where = Module(module) if idiom and module else locator.of(index)
            yield OutlineItem(where, steps, sum(nodes[tensor].parameters for tensor in tensors))


def _members(units: list[_Unit]) -> list[int]:
    return [member for index, idiom in units for member in (sorted(idiom.members) if idiom else [index])]


def _split_into_layers(graph: Graph, layer_ops: set[int]) -> list[list[_Unit]]:
    """Return each layer or idiom with the plain ops that follow it. Inputs and outputs stand alone."""
    carries_data, nodes = Walker(graph).carries_data, graph.nodes
    shaping = SHAPING | {ITEM} if graph.shows.modules else set()
    layers: list[list[_Unit]] = []
    for index, idiom in units_of(graph, [i for i, node in enumerate(nodes) if node.role in (INPUT, OUTPUT, OP)]):
        node = nodes[index]
        is_op = node.role == OP and graph.shows.ops
        is_plumbing = not carries_data[index] or (index not in layer_ops and (is_layout(node) or node.op in shaping))
        is_of_cache = node.op == CAT and sum(bool(nodes[source].elements) for source in node.inputs) < 2  # an empty one
        if (
            is_op
            and not idiom
            and (
                is_plumbing or (is_of_cache and graph.shows.modules) or (is_dropout(node.op) and node.attr("p") == "0")
            )
        ):
            continue
        follows_an_op = is_op and layers and nodes[layers[-1][0][0]].role == OP
        if follows_an_op and (idiom.kind is Kind.ACTIVATION if idiom else index not in layer_ops):
            layers[-1].append((index, idiom))
        else:
            layers.append([(index, idiom)])
    return layers
