"""Reduce a graph to the steps that its data takes, in a form that a model shares with its export.

linear → reshape → transpose → matmul → mul → add(mask) → softmax → dropout → matmul        is        linear → attention

An exporter works out masks and tables, rewrites reshapes, and folds norms and biases, so those are left out.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from msgspec import structs

from graphdiff.graph import ops
from graphdiff.graph.details import NO_DETAILS
from graphdiff.graph.idioms import activation, attention, norm, rotary
from graphdiff.graph.idioms.idiom import Idiom, Kind, Walker
from graphdiff.graph.model import INPUT, OUTPUT, PARAMETER, STATE_ROLES, Graph, Node, Shape, post_order
from graphdiff.graph.probe import Sketch

_ROTARY = "rotary_embedding"
ATTENTION = "dot_product_attention"  # no idiom reads this op, whose operands no longer show their heads
_SYNONYMS = {"bmm": ops.MATMUL, "square": ops.POW, "sync_batch_norm": ops.BATCH_NORM}
_SYNONYMS |= {"clamp_min": ops.CLAMP, "clamp_max": ops.CLAMP, ops.STACK: ops.CAT}
_MOVING = (ops.REARRANGING | ops.SPLITS | {"flatten", "unflatten", "movedim", "moveaxis", "move_axes"}) - {
    "flip",
    "roll",
}
_MOVING |= {"contiguous", "repeat", "repeat_interleave", ops.DETACH, ops.IDENTITY}
_WITH_MATRIX = ops.LINEAR_MAPS | ops.LOOK_UPS
_NEUTRAL = {ops.ADD: "0", ops.SUB: "0", ops.MUL: "1", ops.DIV: "1"}
_RECURRENT = {"lstm": "lstm", "gru": "gru", "rnn": "rnn", "rnn_tanh": "rnn", "rnn_relu": "rnn"}
_INDEX_TYPES = ("int64", "int32", "bool")
_OF_ATTENTION = ("heads", "kv_heads", "scale", "causal", "back", "capped")


@dataclass(frozen=True)
class DataPath:
    graph: Graph
    origins: list[int]  # for each node, the one of the whole graph that gives the same result
    tables: dict[int, Sketch]  # by node: the values of the one constant that it reads, where they are known


def data_path(graph: Graph, joins_projections: bool, keeps_inputs: bool) -> DataPath:
    """Return the graph's data path.

    With `joins_projections`, an attention includes the linear layers around it. With `keeps_inputs`, inputs that
    nothing reads are part of the path.
    """
    return _Reduction(graph, joins_projections).path(keeps_inputs)


class _Reduction:
    """Nodes go by their index in the whole graph."""

    def __init__(self, graph: Graph, joins_projections: bool) -> None:
        self._graph, self._nodes, self._joins_projections = graph, graph.nodes, joins_projections
        self._walker = Walker(graph)
        found = (idiom for finder in (activation, norm, rotary, attention) for idiom in finder.find(self._walker))
        self._idioms = {max(idiom.members): idiom for idiom in found}
        self._steps: dict[int, Node] = {}
        self._step_of: dict[int, int] = {}  # for each node that holds data
        self._inputs_of: dict[int, frozenset[int]] = {}  # for masks, positions and constants
        self._tables: dict[int, Sketch] = {}

    def path(self, keeps_inputs: bool) -> DataPath:
        first_of: dict[object, int] = {}  # exporters merge an op that is computed twice
        first: dict[int, int] = {}
        for index in self._graph.forward_order():
            node = self._nodes[index]
            key = node.op, node.shape, *(first.get(s, s) for s in node.inputs), frozenset((node.attrs or {}).items())
            first[index] = first_of.setdefault(key, index) if node.op and not self._is_live_dropout(node) else index
            if first[index] in self._step_of:
                self._step_of[index] = self._step_of[first[index]]
            else:
                self._visit(index, node)
        ends = self._graph.having(OUTPUT) + (self._graph.having(INPUT) if keeps_inputs else [])
        order = sorted(post_order(ends, lambda i: self._steps[i].inputs, len(self._nodes)))
        nodes = [self._steps.get(index, node) for index, node in enumerate(self._nodes)]
        tables = {place: self._tables[index] for place, index in enumerate(order) if index in self._tables}
        return DataPath(replace(self._graph, nodes=nodes, probe=None).keeping(order), order, tables)

    def _visit(self, index: int, node: Node) -> None:
        if node.role == INPUT:
            self._add(index, None, [], {"dtype": node.attr("dtype") or ""})
            if node.attr("dtype") in _INDEX_TYPES:
                del self._step_of[index]
                self._inputs_of[index] = frozenset([index])
            return
        data = [source for source in node.inputs if source in self._step_of]
        inputs = frozenset[int]().union(*(self._inputs_of.get(source, ()) for source in node.inputs))
        if node.role == OUTPUT:
            self._add(index, None, self._operands(node.inputs))
        elif node.shape and not node.elements:
            self._inputs_of[index] = frozenset()
        elif not data and not (inputs and (node.op in ops.WEIGHTED or self._looks_up(node))):
            self._inputs_of[index] = inputs
        elif idiom := self._idioms.get(index):
            self._add_idiom(index, idiom)
        elif len(data) == 1 and not inputs and self._passes_on(node, data[0]):
            self._step_of[index] = self._step_of[data[0]]
        else:
            self._add_op(index, node)

    def _looks_up(self, node: Node) -> bool:
        """Return True if an op picks rows of a weight."""
        table = self._nodes[node.inputs[0]]
        return node.op in (ops.SLICE, "index_select") and table.role == PARAMETER and len(table.shape or ()) == 2

    def _passes_on(self, node: Node, source: int) -> bool:
        """Return True if an op keeps all of its operand's values, or is a part of the layer before it."""
        before = self._steps[self._step_of[source]]
        if ops.is_dropout(node.op):
            return not self._is_live_dropout(node)
        if node.op == ops.CAT:  # with tensors that are empty
            return node.shape is not None and node.shape == self._nodes[source].shape
        if node.op in _MOVING:
            while self._nodes[source].shape is None and self._nodes[source].op in _MOVING:
                source = self._nodes[source].inputs[0]
            return node.shape is None or node.elements >= self._nodes[source].elements
        if node.op == "pad" or node.attr("constant"):
            is_neutral = node.op == "pad" or node.attr("constant") == _NEUTRAL.get(node.op or "")
            return is_neutral and node.shape == self._nodes[source].shape
        is_by_tensor = len(node.inputs) == 2
        if before.op in ops.NORMS:
            return is_by_tensor and node.op in (ops.MUL, ops.ADD)
        is_layer = before.op in ops.LINEAR_MAPS or (before.op == ATTENTION and self._joins_projections)
        return is_layer and is_by_tensor and node.op == ops.ADD

    def _is_live_dropout(self, node: Node) -> bool:
        if not ops.is_dropout(node.op) or node.attr("p") == "0":
            return False
        flag = node.attr("training") or node.attr("train")
        return self._graph.shows.conversions or (flag or str(self._graph.facts.mode == "train")) == "True"

    def _add_op(self, index: int, node: Node) -> None:
        op, attrs, inputs = _SYNONYMS.get(node.op or "", node.op), dict(node.attrs or {}), node.inputs
        if op == "addmm" and not self._graph.shows.conversions:
            inputs = inputs[1:]
        matrix = next((s for s in inputs[:2] if self._is_matrix(s)), None)
        if op in (ops.MATMUL, "addmm") and matrix == inputs[1]:
            op = ops.LINEAR
        elif self._looks_up(node):
            op, attrs = ops.EMBEDDING, {}
        elif op in _MOVING and len(self._operands(inputs)) == 1:
            return self._add_pick(index, node)
        elif op == ops.DIV and (divisor := self._walker.number(index)):
            op, attrs = ops.MUL, {"constant": f"{1 / divisor:.7g}"}
        elif op in _RECURRENT:
            return self._add_recurrence(index, node)
        elif op == ops.CAT and self._joins_states(node):
            return self._pass_on(index, self._operands(inputs)[0])
        elif op == _ROTARY:
            inputs, attrs = inputs[:1], {"pairs": "neighbours" if node.attr("interleaved") else "halves"}
        elif op in ("adaptive_avg_pool1d", "adaptive_avg_pool2d") and set((node.shape or ())[2:]) == {1}:
            op, attrs = ops.MEAN, {}
        elif op in ("adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_max_pool1d", "adaptive_max_pool2d"):
            op, attrs = op.removeprefix("adaptive_"), {}
        operands = self._operands(inputs)
        if op == ops.LINEAR and self._is_output_projection(operands):
            return self._pass_on(index, operands[0])
        if op in ops.CONVOLUTIONS:
            if self._steps[operands[0]].op == "pad":  # the reader of files moves it into the convolution
                operands[:1] = self._steps[operands[0]].inputs[:1]
                attrs.pop("padding", None)
            attrs = {"stride": "1", "dilation": "1", "groups": "1", **attrs}
        if op in _WITH_MATRIX:
            operands += [self._add_weight(matrix)] if matrix is not None else []
        elif len(constants := [self._nodes[s] for s in inputs if s not in self._step_of]) == 1:
            if values := constants[0].details.values if constants[0].role in STATE_ROLES else None:
                self._tables[index] = values
        return self._add(index, op, operands, attrs)

    def _is_matrix(self, index: int) -> bool:
        return self._inputs_of.get(index) == frozenset() and len(self._nodes[index].shape or ()) > 1

    def _is_output_projection(self, operands: list[int]) -> bool:
        """Return True for the first linear layer after an attention that includes it, and note that it was met."""
        step = self._steps[operands[0]]
        if not self._joins_projections or step.op != ATTENTION or step.attr("projected"):
            return False
        step.attrs = {**(step.attrs or {}), "projected": "True"}
        return True

    def _add_recurrence(self, index: int, node: Node) -> None:
        """Add a recurrent layer. A file has an op for each layer of a stack, so those in a row are one."""
        op, operands = _RECURRENT[node.op or ""], self._operands(node.inputs[:1])
        layers = int(node.attr("num_layers") or 1)
        if operands and (before := self._steps[operands[0]]).op == op:
            before.attrs = {"layers": str(int(before.attr("layers") or 1) + layers)}
            return self._pass_on(index, operands[0])
        return self._add(index, op, operands, {"layers": str(layers)})

    def _joins_states(self, node: Node) -> bool:
        steps = set(self._operands(node.inputs))
        return len(steps) == 1 and self._steps[steps.pop()].op in _RECURRENT

    def _pass_on(self, index: int, step: int) -> None:
        self._step_of[index] = step

    def _add_pick(self, index: int, node: Node) -> None:
        """Add an op that takes a part of its operand. Several in a row are one."""
        (source,) = self._operands(node.inputs)
        if self._steps[source].op == ops.SLICE:
            return self._add(index, ops.SLICE, self._steps[source].inputs)
        start = _start_of_pick(node.attr("at") or "", self._nodes[node.inputs[0]].shape or ())
        return self._add(index, ops.SLICE, [source], {} if start is None else {"start": str(start)})

    def _add_idiom(self, index: int, idiom: Idiom) -> None:
        node, settings = self._nodes[index], idiom.settings
        outside = [s for member in sorted(idiom.members) for s in self._nodes[member].inputs if s not in idiom.members]
        operands = list(dict.fromkeys(self._operands(outside)))
        if idiom.kind is Kind.ATTENTION:
            self._add_attention(index, idiom)
        elif idiom.kind is Kind.ROTARY:
            source = rotary.source_of(self._walker, idiom)
            self._add(index, _ROTARY, self._operands([source]), {key: str(value) for key, value in settings.items()})
        elif node.op == "hardtanh":
            limits = {"min": node.attr("min_val") or "-1", "max": node.attr("max_val") or "1"}
            self._add(index, ops.RELU6 if limits == {"min": "0", "max": "6"} else ops.CLAMP, operands, limits)
        elif idiom.kind is Kind.ACTIVATION:
            self._add(index, str(settings["function"]), operands, node.attrs if idiom.is_fused else None)
        elif settings["type"] == ops.BATCH_NORM and self._steps[operands[0]].op in ops.LINEAR_MAPS:
            self._step_of[index] = operands[0]
        else:
            attrs = {"eps": str(settings["eps"])} if "eps" in settings else {}
            self._add(
                index, str(settings["type"]), operands, {**(node.attrs or {}), **attrs} if idiom.is_fused else attrs
            )

    def _add_attention(self, index: int, idiom: Idiom) -> None:
        """Add an attention that reads its query, key and value, and then whatever its mask depends on."""
        node, members = self._nodes[index], sorted(idiom.members)
        outside = [s for member in members for s in self._nodes[member].inputs if s not in idiom.members]
        parts = node.inputs[:3]
        if not idiom.is_fused:
            products = [self._nodes[member] for member in members if self._nodes[member].op in ops.PRODUCTS]
            parts = [*products[0].inputs[-2:], *(s for s in products[-1].inputs if s not in idiom.members)]
        scalings = {i: self._step_of.get(self._nodes[i].inputs[0]) for i in members if self._nodes[i].inputs}
        scalings = {i: source for i, source in scalings.items() if self._nodes[i].op in (ops.MUL, ops.DIV)}
        main = [scalings.get(step) or step for step in self._operands(parts)]
        if self._joins_projections and node.op != ops.ATTENTION_LAYER:
            main = [self._before_projection(step) for step in main]
        known = {*self._operands(parts), *main, *scalings.values()}
        masks = sorted({step for step in self._operands(outside) if step not in known and step not in members})
        attrs = {key: str(idiom.settings[key]) for key in _OF_ATTENTION if key in idiom.settings}
        if idiom.is_fused and len(node.inputs) > 3 and not node.details.window and node.attr("is_causal") != "True":
            attrs = {key: value for key, value in attrs.items() if key not in ("causal", "back")}
        if node.attr("is_causal") == "1":
            attrs["causal"] = "True"
        is_live = idiom.settings.get("dropout") or any(self._is_live_dropout(self._nodes[i]) for i in members)
        attrs |= {
            "live dropout": str(bool(is_live)),
            **({"projected": "True"} if node.op == ops.ATTENTION_LAYER else {}),
        }
        self._add(index, ATTENTION, main + masks, attrs)

    def _before_projection(self, step: int) -> int:
        for op in (ops.SLICE, ops.LINEAR):
            step = self._steps[step].inputs[0] if self._steps[step].op == op else step
        return step

    def _operands(self, sources: Iterable[int]) -> list[int]:
        """Return the steps that these nodes stand for. A mask stands for the inputs that it is made from."""
        steps = ([self._step_of[s]] if s in self._step_of else sorted(self._inputs_of.get(s, ())) for s in sources)
        return [step for own in steps for step in own]

    def _add_weight(self, index: int) -> int:
        """Add a layer's weight, once for each layer, since exporters merge equal weights and copy tied ones."""
        node = self._nodes[index]
        self._steps[index] = Node(PARAMETER, name=node.name, shape=node.shape, key=node.key, lines=node.lines)
        return index

    def _add(self, index: int, op: str | None, operands: list[int], attrs: Mapping[str, str] | None = None) -> None:
        node = self._nodes[index]
        self._steps[index] = structs.replace(
            node, op=op, inputs=operands, attrs=attrs, spelling=None, details=NO_DETAILS, stored=None
        )
        self._step_of[index] = index


def _start_of_pick(subscript: str, shape: Shape) -> int | None:
    """Return the first place that a subscript such as `[:, -1]` takes, or None unless it cuts exactly one axis."""
    parts = [part for part in subscript.strip("[]").split(", ") if part != "None"]
    if "…" in parts:
        parts[parts.index("…") : parts.index("…") + 1] = [":"] * (len(shape) - len(parts) + 1)
    cuts = [(part, size) for part, size in zip(parts, shape, strict=False) if part != ":" and size > 1]
    start = re.fullmatch(r"(-?\d+)?(:-?\d*)*", cuts[0][0]) if len(cuts) == 1 and subscript else None
    return int(start[1] or 0) % cuts[0][1] if start else None
