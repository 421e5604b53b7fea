"""What torch.fx's `FxGraphDrawer` writes: a record for each node, parameter and buffer."""

import re

from graphdiff.formats.dot import fx_arguments
from graphdiff.formats.dot.drawing import SIZES, Boxes, most_are_true, shape_of, sources_of, with_unread
from graphdiff.formats.dot.statements import Dot, label_lines
from graphdiff.formats.dot.torch_names import op_name
from graphdiff.graph.model import BUFFER, INPUT, OP, OUTPUT, PARAMETER, Graph, Node
from graphdiff.graph.ops import CONSTANT, CONVOLUTIONS
from graphdiff.graph.visibility import Visibility

SHOWS = Visibility(ops=True, inputs=True, all_settings=True, file_details=True, layer_boxes=True, omissions=True)

_CALL = re.compile(r"\{name=%([^|]+)\|op_code=(\w+)(.*)\}", re.DOTALL)
_TENSOR = re.compile(
    r"\{(?:[^|]*\|op_code=get_(parameter)|buffer\\l)torch\.(\w+)\[((?:[0-9]{1,18}(?:, |(?=\])))*)\]\\n\}"
)
_FIELD_START = re.compile(r"\|(?=\w+=)")
_CONSTANT = re.compile(r"_(tensor|param)_constant\d+")
_ABOUT_THE_RUN = frozenset(("num_users", "requires_grad", "stride", "buf", "n_origin"))
# The shapes of a module's weights already show these settings.
_SHOWN_BY_WEIGHTS = frozenset(
    """in_features out_features in_channels out_channels num_features num_channels normalized_shape num_embeddings
    embedding_dim input_size hidden_size in1_features in2_features num_parameters affine elementwise_affine
    bias""".split()  # noqa: SIM905
)


def read(dot: Dot) -> Graph | None:
    declared = dot.merged()
    labels = {name: attrs.get("label", name) for name, (attrs, _) in declared.items()}
    calls = {name: found for name, label in labels.items() if (found := _CALL.fullmatch(label))}
    tensors = {name: found for name, label in labels.items() if (found := _TENSOR.fullmatch(label))}
    if not calls or not most_are_true(name in calls or name in tensors for name in declared):
        return None
    reader = _Reader(dot, tensors)
    for name, (_, lines) in declared.items():
        if name in calls:
            reader.add_call(name, calls[name], lines)
        elif name not in tensors:
            reader.boxes.add(Node(OP, " ".join(label_lines(labels[name])), lines=lines), name)
    for name, found in tensors.items():
        reader.add_tensor(name, found, declared[name][1])
    reader.connect()
    # Edges stand in the order that their tensors were made. Only names in the arguments tell the operands' order.
    return reader.boxes.graph("torch.fx", SHOWS, ordered=any(reader.operands.values()))


class _Reader:
    def __init__(self, dot: Dot, tensors: dict[str, re.Match[str]]) -> None:
        self.boxes, self.sources, self.tensors = Boxes(), sources_of(dot), tensors
        self.operands: dict[str, list[str]] = {}
        self.modules: dict[str, str] = {}  # by node: the node of the module's first call
        self.bodies: dict[str, tuple[str, ...]] = {}

    def add_call(self, name: str, call: re.Match[str], lines: tuple[int, ...]) -> None:
        kind, body = call[2], call[3].partition("|file=")[0].replace("\\{", "{").replace("\\}", "}")
        head, *rest = _FIELD_START.split(body)
        fields: dict[str, list[str]] = {}
        for key, _, value in (text.partition("=") for text in rest):
            if key not in _ABOUT_THE_RUN:
                fields.setdefault(key, []).append(" ".join(label_lines(value)))
        target, args, kwargs = ("".join(fields.pop(key, ())) for key in ("target", "args", "kwargs"))
        positional, keywords = (fx_arguments.split(text[1:-1]) for text in (args, kwargs))
        self.operands[name] = fx_arguments.NODE.findall(f"{args} {kwargs}")
        node, dtypes = Node(OP, lines=lines), fields.pop("dtype", [])
        if len(shapes := fields.get("shape", [])) == 1 and (sizes := re.fullmatch(SIZES, shapes[0])):
            node.shape = shape_of(sizes[1])
        if node.shape is not None or len(shapes) > 1:  # several results show in the nodes that pick them
            del fields["shape"]
        settings = {key: "; ".join(values) for key, values in fields.items()}
        if kind == "call_module":
            settings |= self._module(name, node, head)
        elif kind == "placeholder":
            node.role, node.name = INPUT, target
            settings |= {"dtype": dtypes[0].removeprefix("torch.")} if dtypes else {}
            settings |= {"default": args[1:-1].strip(", ")} if args else {}
        elif kind == "output":
            node.role = OUTPUT
        elif kind == "get_attr" and _CONSTANT.fullmatch(target):
            node.op = CONSTANT
        elif kind == "get_attr":
            node.role, node.name = PARAMETER, target
        else:
            spelling = _function_name(target)
            node.op = with_unread(op_name(spelling), label_lines(head))
            settings |= fx_arguments.of_call(spelling, node.op, positional, keywords)
            node.add_file_settings(fx_arguments.tensor_places(node.op, positional, keywords))
        node.attrs = settings or None
        self.boxes.add(node, name)

    def _module(self, name: str, node: Node, text: str) -> dict[str, str]:
        """Fill in the node of a module's call, and return the module's settings."""
        title, _, constants = text.partition("|")
        kind, lines = "".join(label_lines(title)), label_lines(constants)
        self.bodies[name] = (kind, *lines)
        stem = re.sub(r"_\d+$", "", name)  # the second call of `fc` is `fc_1`
        self.modules[name] = stem if self.bodies.get(stem) == self.bodies[name] else name
        node.op, node.module = op_name(kind.rpartition(".")[2]), _module_path(self.modules[name])
        settings = fx_arguments.without_defaults(node.op, fx_arguments.of_module(lines))
        if not any(source in self.tensors and self.tensors[source][1] for source in self.sources[name]):
            return settings
        echoes = _SHOWN_BY_WEIGHTS | {"kernel_size"} if node.op in CONVOLUTIONS else _SHOWN_BY_WEIGHTS
        return {key: value for key, value in settings.items() if key not in echoes}

    def add_tensor(self, name: str, found: re.Match[str], lines: tuple[int, ...]) -> None:
        owner, _, own = name.partition(".")
        path = f"{_module_path(self.modules.get(owner, owner))}.{own}"
        role = PARAMETER if found[1] else BUFFER
        self.boxes.add(Node(role, None, path, shape_of(found[3]), {"dtype": found[2]}, lines), name)

    def connect(self) -> None:
        for name, sources in self.sources.items():
            drawn = set(sources)
            named = [operand for operand in self.operands.get(name, ()) if operand in drawn]
            others = sorted((s for s in sources if s not in named), key=self.tensors.__contains__)
            node = self.boxes[name]
            node.inputs += [self.boxes.index[source] for source in named + others]
            if node.role == OUTPUT and len(node.inputs) == 1:
                node.shape = self.boxes.nodes[node.inputs[0]].shape


def _function_name(target: str) -> str:
    """Return `add` for `torch.ops.aten.add.Tensor`, `torch.add` and `_operator.add`. Others keep their module."""
    parts = target.split(".")
    if parts[:3] == ["torch", "ops", "aten"] and len(parts) > 3:
        return parts[3]
    is_standard = parts[0] in ("torch", "_operator", "operator", "builtins", "math")
    is_other_space = len(parts) > 2 and parts[1] in ("ops", "linalg", "fft", "special")
    return parts[-1] if is_standard and not is_other_space else target.removeprefix("torch.")


def _module_path(name: str) -> str:
    """Restore the dots that fx wrote as underscores. Only those beside a number can be told from the author's."""
    return re.sub(r"_(\d+)(?=_|$)", r".\1.", name).replace("._", ".").replace("..", ".").strip(".")
