"""The backend that runs an ONNX file in ONNX Runtime."""

import contextlib
import os
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from graphdiff.formats.onnx.call_reader import PlainNode
from graphdiff.formats.onnx.modules import ModulePaths
from graphdiff.formats.onnx.walk import names_read, topologically_sorted
from graphdiff.graph.names import is_within, parent
from graphdiff.graph.probe import digest
from graphdiff.record.backend import Activation, Conditions, Inputs, ModelError
from graphdiff.record.shipped.activations import Array, ArrayObservation, Arrays, linear_sketch
from graphdiff.record.shipped.onnx_inputs import OF_SIZES, input_forms, tables_of
from graphdiff.record.shipped.tables import Corners, corners_of, row_marks
from graphdiff.record.shipped.trials import input_names
from graphdiff.record.weights import Weights

_HALF = onnx.TensorProto.FLOAT16
_HALF_TO_FLOAT_RANGE = 2.0**112  # float32 overflows at 2**128, and float16 at 2**16


class OnnxBackend:
    """Runs a file with its own weights and dtypes."""

    def __init__(self, path: str) -> None:
        self._path, self._folder = path, os.path.dirname(os.path.abspath(path))
        self._model = onnx.load(path, format="protobuf", load_external_data=False)
        nodes = topologically_sorted(list(map(PlainNode, self._model.graph.node)))  # converters append their casts
        self._model.graph.ClearField("node")
        self._model.graph.node.extend(node.proto for node in nodes)
        self._stored = {tensor.name: tuple(tensor.dims) for tensor in self._model.graph.initializer}
        self.forms = input_forms(self._model.graph)
        self.is_loaded = False  # the runtime has accepted the file

    def run(self, weights: Weights, inputs: Inputs, conditions: Conditions) -> ArrayObservation:
        """Return the outputs. An input that is named like an op's result takes its place, if ops are noted."""
        if weights:
            raise ValueError("an ONNX file runs only with its own weights")
        onnxruntime.set_seed(conditions.salt)
        inner = {name for node in self._model.graph.node for name in node.output} if conditions.notes_ops else set()
        forced = {name: values for name, values in inputs.items() if name in inner}
        feed = self._feed({name: values for name, values in inputs.items() if name not in forced})
        if not conditions.notes_ops:
            return ArrayObservation(self._outputs(self._results(self._shipped_session, feed)))
        feed |= {_forced_name(name): values for name, values in forced.items()}
        model = self._changed_model([each.name for each in self._activations], forced, self._halves)
        results = self._results(self._session(model), feed)
        activations = [_with_values(each, results[each.name]) for each in self._activations]
        return ArrayObservation(self._outputs(results), activations)

    @cached_property
    def tables(self) -> Arrays:
        """The marks of each table's rows. A table whose data is missing is left out, and stops the run itself."""
        marks = {}
        for tensor in tables_of(self._model.graph):
            with contextlib.suppress(OSError, ValueError, onnx.checker.ValidationError):
                table = self._values_of(tensor)
                marks[tensor.name] = row_marks(table[0] if len(table) == 1 else table)
        return marks

    @cached_property
    def corners(self) -> list[Corners]:
        found = []
        for tensor in self._model.graph.initializer:
            if len(tensor.dims) > 1 and all(tensor.dims) and tensor.data_type in (onnx.TensorProto.FLOAT, _HALF):
                found.append(corners_of(self._values_of(tensor)))
        return found

    def _values_of(self, tensor: onnx.TensorProto) -> Array:
        own = onnx.TensorProto()
        own.CopyFrom(tensor)  # reading external data would put it into the model
        return numpy_helper.to_array(own, self._folder)

    @cached_property
    def _activations(self) -> list[Activation]:
        """Each result that depends on the inputs, as yet without values."""
        found: list[Activation] = []
        places, paths = {form.name: -1 for form in self.forms}, ModulePaths()
        returned = {output.name for output in self._model.graph.output}
        for node in self._model.graph.node:
            read = [places[name] for name in names_read(node) if name in places]
            module = self._module_of(node, paths)
            if not read or node.op_type in OF_SIZES:
                continue
            sources = tuple(place for place in read if place >= 0)
            for name in filter(None, node.output):
                places[name] = len(found)
                found.append(Activation(module, sources, name=name, is_output=name in returned))
        return found

    @cached_property
    def _halves(self) -> set[str]:
        """The names of the results in float16. Only the runtime knows the types that its own ops give."""
        graph = self._model.graph
        types = [tensor.data_type for tensor in graph.initializer]
        types += [given.type.tensor_type.elem_type for given in graph.input]
        types += [each.i for node in graph.node for each in node.attribute if each.name == "to"]
        if _HALF not in types:
            return set()
        session = self._session(self._changed_model([each.name for each in self._activations], {}, set()))
        return {output.name for output in session.get_outputs() if output.type == "tensor(float16)"}

    @cached_property
    def _shipped_session(self) -> Any:
        return self._session(self._changed_model([], {}, self._halves) if self._halves else None)

    def _changed_model(self, shown: list[str], forced: Arrays, halves: set[str]) -> onnx.ModelProto:
        """Return a copy that also gives the `shown` results, reads the `forced` ones, and lets `halves` overflow."""
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        graph, nodes = model.graph, []
        for node in graph.node:
            node.input[:] = [_forced_name(name) if name in forced else name for name in node.input]
            nodes.append(node)
            for place, name in enumerate(node.output):
                if name in halves:
                    node.output[place] = f"{name} (0)"
                    nodes += _overflowing(name)
        graph.ClearField("node")
        graph.node.extend(nodes)
        for name, values in forced.items():
            kind = helper.np_dtype_to_tensor_dtype(values.dtype)
            graph.input.append(helper.make_tensor_value_info(_forced_name(name), kind, values.shape))
        returned = {output.name for output in graph.output}
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in shown if name not in returned)
        return model

    def _session(self, changed: onnx.ModelProto | None) -> Any:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        if changed:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.add_session_config_entry("session.model_external_initializers_file_folder_path", self._folder)
        source = changed.SerializeToString() if changed else self._path
        with self._blaming_the_file():
            # This optimiser also removes a dropout that is in training mode, which other runtimes would apply.
            session = onnxruntime.InferenceSession(
                source, options, ["CPUExecutionProvider"], disabled_optimizers=["EliminateDropout"]
            )
        self.is_loaded = True
        return session

    def _results(self, session: Any, feed: Arrays) -> dict[str, Any]:
        with self._blaming_the_file():
            results = session.run(None, feed)
        return dict(zip((output.name for output in session.get_outputs()), results, strict=True))

    @contextlib.contextmanager
    def _blaming_the_file(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the runtime's errors share no base class
            reason = str(error).rpartition(" : ")[2].replace(self._path, "the file")
            raise ModelError(type(error).__name__, "", _without_source_code(reason)) from None

    def _outputs(self, results: dict[str, Any]) -> Arrays:
        names = [output.name for output in self._model.graph.output]
        return {f"{name}{suffix}": part for name in names for suffix, part in _arrays(results[name])}

    def _feed(self, inputs: Arrays) -> dict[str, Array]:
        names = input_names(inputs, [form.name for form in self.forms])
        feed = {name: inputs[given] for name, given in names.items()}
        numeric = (form for form in self.forms if form.can_be_drawn)
        return feed | {form.name: np.asarray(feed[form.name], form.dtype, order="C") for form in numeric}

    def _module_of(self, node: Any, paths: ModulePaths) -> str:
        """Return a node's module. Where a norm was folded into a layer, the weight's name still says which."""
        module = paths.of_node(node)
        owners = [parent(name) for name in node.input if len(self._stored.get(name, ())) > 1 and parent(name)]
        is_layer = node.op_type.endswith("Conv") or not module
        return owners[0] if owners and is_layer and is_within(owners[0], parent(module)) else module


def _forced_name(name: str) -> str:
    return f"{name} (forced)"


def _overflowing(name: str) -> list[onnx.NodeProto]:
    """Return nodes that pass a float16 result on, and make it infinite if it is too large for that format.

    On a CPU the runtime computes most such ops in float32, and drops the casts between them.
    """
    steps = [f"{name} ({step})" for step in range(5)]
    scale = numpy_helper.from_array(np.array(_HALF_TO_FLOAT_RANGE, np.float32))
    return [
        helper.make_node("Constant", [], [steps[1]], value=scale),
        helper.make_node("Cast", [steps[0]], [steps[2]], to=onnx.TensorProto.FLOAT),
        helper.make_node("Mul", [steps[2], steps[1]], [steps[3]]),
        helper.make_node("Div", [steps[3], steps[1]], [steps[4]]),
        helper.make_node("Cast", [steps[4]], [name], to=_HALF),
    ]


def _without_source_code(reason: str) -> str:
    """Return the runtime's message in one short line, without the file, function and condition of its own check."""
    said = re.sub(r"\S+\.(?:cc|h):\d+ .*? was false\. ", "", reason)
    said = re.sub(r"Non-zero status code returned while running (\S+) node\. .*?Status Message:", r"\1:", said)
    return textwrap.shorten(said, 300, placeholder=" …")


def _with_values(activation: Activation, values: Any) -> Activation:
    if not isinstance(values, np.ndarray):
        return activation
    return activation._replace(sketch=linear_sketch(values), dtype=str(values.dtype), values=values)


def _arrays(value: Any) -> Iterator[tuple[str, Array]]:
    """Yield the numbers in an output, which may be a sequence, a list of maps as from a classifier, or text."""
    if isinstance(value, list) and value and all(isinstance(each, dict) for each in value):
        yield "", np.array([list(each.values()) for each in value])
    elif isinstance(value, list):
        yield from ((f".{place}{rest}", part) for place, each in enumerate(value) for rest, part in _arrays(each))
    elif value is not None:
        array = np.asarray(value)
        yield "", np.array([int(digest(str(text)), 16) for text in array.flat]) if array.dtype.kind in "OSU" else array
