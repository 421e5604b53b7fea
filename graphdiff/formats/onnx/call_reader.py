"""Read a node as a call. Models repeat their layers, so each kind of call has its result types worked out once."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import onnx

from graphdiff.formats.onnx import inference
from graphdiff.formats.onnx.call import OnnxCall, TensorType, Value
from graphdiff.formats.onnx.settings import defaults_of, schema_of


class PlainNode:
    """A node's fields as Python values. Protobuf builds a list anew at each access, which takes microseconds."""

    __slots__ = ("attribute", "domain", "input", "metadata_props", "name", "op_type", "output", "proto", "written")

    def __init__(self, proto: Any) -> None:
        self.proto, self.op_type, self.domain, self.name = proto, proto.op_type, proto.domain, proto.name
        self.input, self.output = proto.input[:], proto.output[:]
        self.attribute, self.metadata_props = proto.attribute[:], proto.metadata_props[:]
        # The bytes of the attributes are a key to what was found out before. None stands for a node with a subgraph.
        self.written: tuple[bytes, ...] | None = ()
        for attribute in self.attribute:
            if attribute.HasField("g"):
                self.written = None
                break
            self.written += (attribute.SerializeToString(),)


class CallReader:
    def __init__(self, imports: Iterable[Any]) -> None:
        self._imports = list(imports)
        self._known: dict[Hashable, OnnxCall] = {}

    def call(
        self, node: Any, domain: str, opset: int, operands: list[Value | None], declared: Mapping[str, Any]
    ) -> OnnxCall:
        """Return the call, which the caller may change. `declared` holds the graph's value infos by name."""
        op = node.op_type
        schema = schema_of(op, opset, domain)
        if not schema or op == "Constant" or node.written is None:
            # Other declared types are not trusted, since only some exporters write them.
            types = [inference.type_of(declared[name]) if name in declared else TensorType() for name in node.output]
            return _call(node, domain, opset, operands, types)
        key = (
            op,
            domain,
            opset,
            node.written,
            *[inference.operand_key(op, v) for v in operands],
            *map(bool, node.output),
        )
        if not (known := self._known.get(key)):
            types = inference.result_types(node.proto, schema, operands, self._imports)
            if types and types[0].shape is None and schema.has_function:  # older versions leave it to their bodies
                newest = schema_of(op, onnx.defs.onnx_opset_version(), domain)
                types = inference.result_types(node.proto, newest, operands, self._imports)
            known = self._known[key] = _call(node, domain, opset, operands, types)
        return OnnxCall(known.op, opset, operands, known.slots[:], known.attributes.copy(), known.results[:], known)


def _call(node: Any, domain: str, opset: int, operands: list[Value | None], results: list[TensorType]) -> OnnxCall:
    op = node.op_type
    schema = operands and schema_of(op, opset, domain)
    formal = [slot.name for slot in schema.inputs] if schema else []
    slots = [formal[place] if place < len(formal) else f"operand {place}" for place in range(len(operands))]
    attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    while len(results) > 1 and not node.output[len(results) - 1]:
        results.pop()
    attributes = defaults_of(op, opset, domain) | attributes
    return OnnxCall(f"{domain}.{op}" if domain else op, opset, operands, slots, attributes, results or [TensorType()])
