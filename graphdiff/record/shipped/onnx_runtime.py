"""Run an ONNX file in ONNX Runtime."""

import os
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import onnx
import onnxruntime

from graphdiff.formats.onnx.interface import declared_shape, type_text
from graphdiff.formats.onnx.modules import ModulePaths
from graphdiff.graph.names import is_within, parent
from graphdiff.graph.probe import digest
from graphdiff.record.shipped.runner import Activation, Array, Arrays, RunError, Trial, adopted, marks_of
from graphdiff.record.shipped.trials import InputForm

_PASSING_IDS = frozenset(("Reshape", "Cast", "Squeeze", "Unsqueeze", "Identity", "Slice", "Expand", "Flatten"))
_TABLES_AND_IDS = {  # the place of each table among an op's inputs, and that of its ids
    "Gather": ((0, 1),),
    "GatherBlockQuantized": ((0, 1),),
    "EmbedLayerNormalization": ((2, 0), (4, 1), (3, 8)),
}
_OF_SIZES = frozenset(("Shape", "Size"))


class OnnxRunner:
    def __init__(self, path: str) -> None:
        self._path, self._model = path, onnx.load(path, format="protobuf", load_external_data=False)
        graph = self._model.graph
        self._stored = {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
        self._inputs = [given for given in graph.input if given.name not in self._stored]

    @cached_property
    def forms(self) -> list[InputForm]:
        return [
            InputForm(given.name, type_text(given.type), declared_shape(given) or (), self._choices(given.name))
            for given in self._inputs
        ]

    def outputs(self, trial: Trial) -> Arrays:
        results = _run(self._plain_session, self._feed(trial))
        return {f"{name}{suffix}": part for name, value in results.items() for suffix, part in _arrays(value)}

    def activations(self, trial: Trial, forced: Arrays | None = None) -> list[Activation]:
        model, feed, forced = onnx.ModelProto(), self._feed(trial), forced or {}
        model.CopyFrom(self._model)
        graph, places, found, paths = model.graph, {given.name: -1 for given in self._inputs}, [], ModulePaths()
        for node in graph.node:
            read = [name for name in _names_read(node) if name in places]
            module = self._module_of(node, paths)
            for name in filter(None, node.output if read and node.op_type not in _OF_SIZES else ()):
                found.append(
                    Activation(module, tuple(places[own] for own in read if places[own] >= 0), 0, None, "", name)
                )
                places[name] = len(found) - 1
            node.input[:] = [f"{name} (forced)" if name in forced else name for name in node.input]
        for name, values in forced.items():
            feed[f"{name} (forced)"] = values
            kind = onnx.helper.np_dtype_to_tensor_dtype(values.dtype)
            graph.input.append(onnx.helper.make_tensor_value_info(f"{name} (forced)", kind, values.shape))
        returned = {output.name for output in graph.output}
        graph.output.extend(onnx.ValueInfoProto(name=each.name) for each in found if each.name not in returned)
        results = _run(self._session(model), feed)
        return [_with_values(each._replace(is_output=each.name in returned), results[each.name]) for each in found]

    @cached_property
    def _plain_session(self) -> Any:
        return self._session(None)

    def _session(self, changed: onnx.ModelProto | None) -> Any:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        if changed:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
            folder = os.path.dirname(os.path.abspath(self._path))
            options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
        try:
            source = changed.SerializeToString() if changed else self._path
            return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
        except Exception as error:  # the runtime's errors share no base class
            raise RunError(_reason(error).replace(self._path, "the file")) from None

    def _feed(self, trial: Trial) -> dict[str, Array]:
        inputs = adopted(trial.inputs, [form.name for form in self.forms])
        numeric = (form for form in self.forms if form.dtype.startswith(("float", "int", "uint", "bool")))
        return inputs | {form.name: np.asarray(inputs[form.name], form.dtype, order="C") for form in numeric}

    def _module_of(self, node: Any, paths: ModulePaths) -> str:
        """Return a node's module. Where a norm was folded into a layer, the weight's name still says which."""
        module = paths.of_node(node)
        owners = [parent(name) for name in node.input if len(self._stored.get(name, ())) > 1 and parent(name)]
        is_layer = node.op_type.endswith("Conv") or not module
        return owners[0] if owners and is_layer and is_within(owners[0], parent(module)) else module

    def _choices(self, name: str) -> int:
        ids, shapes, sizes = {name}, dict(self._stored), []
        for node in self._model.graph.node:
            if node.op_type in _PASSING_IDS and node.input[0] in ids:
                ids.update(node.output)
            if node.op_type in ("DequantizeLinear", "Cast", "Identity") and node.input[0] in shapes:
                shapes[node.output[0]] = shapes[node.input[0]]
            for table, index in _TABLES_AND_IDS.get(node.op_type, ()):
                if index < len(node.input) and node.input[index] in ids and shapes.get(node.input[table]):
                    sizes.append(shapes[node.input[table]][0])
        return min(sizes, default=0)


def _run(session: Any, feed: Arrays) -> dict[str, Any]:
    try:
        return dict(zip((output.name for output in session.get_outputs()), session.run(None, feed), strict=True))
    except Exception as error:
        raise RunError(_reason(error)) from None


def _reason(error: Exception) -> str:
    return " ".join(str(error).rpartition(" : ")[2].split())[:300]


def _names_read(node: Any) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        yield from (name for inner in attribute.g.node for name in _names_read(inner))


def _with_values(activation: Activation, values: Any) -> Activation:
    if not isinstance(values, np.ndarray) or (marks := marks_of(values)) is None:
        return activation
    return activation._replace(size=values.size, marks=marks, dtype=str(values.dtype), values=values)


def _arrays(value: Any) -> Iterator[tuple[str, Array]]:
    """Yield the numbers in an output, which may be a sequence, a list of maps as from a classifier, or text."""
    if isinstance(value, list) and value and all(isinstance(each, dict) for each in value):
        yield "", np.array([list(each.values()) for each in value])
    elif isinstance(value, list):
        yield from ((f".{place}{rest}", part) for place, each in enumerate(value) for rest, part in _arrays(each))
    elif value is not None:
        array = np.asarray(value)
        yield "", np.array([int(digest(str(text)), 16) for text in array.flat]) if array.dtype.kind in "OSU" else array
