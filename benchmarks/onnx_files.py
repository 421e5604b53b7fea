"""Time and peak memory of a diff of two large ONNX files, against loading both with onnx.

With `--nodes [CHECKOUT]`, the CPU time of a diff of two files of 20,000 nodes, beside that of another checkout.
That needs torch and transformers.
"""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # an exporter may load ONNX Runtime

LAYERS, RUNS, NODES = 24, 3, 20_000
EXPORTED_LAYERS = {"bert": 250, "llama": 146}
LOAD = "import onnx, sys; models = [onnx.load(path) for path in sys.argv[1:]]"


def write(path: Path, width: int, last_activation: str, is_external: bool) -> None:
    import numpy as np
    import onnx
    from onnx import helper, numpy_helper

    nodes, weights, random = [], [], np.random.default_rng(0)
    for layer in range(LAYERS):
        name, activation = f"layers.{layer}.weight", last_activation if layer == LAYERS - 1 else "Relu"
        weights.append(numpy_helper.from_array(random.random((width, width), dtype=np.float32), name))
        nodes.append(helper.make_node("MatMul", [f"x{layer}", name], [f"h{layer}"]))
        nodes.append(helper.make_node(activation, [f"h{layer}"], [f"x{layer + 1}"]))
    first, last = (helper.make_tensor_value_info(f"x{n}", onnx.TensorProto.FLOAT, [1, width]) for n in (0, LAYERS))
    model = helper.make_model(helper.make_graph(nodes, "stack", [first], [last], weights))
    onnx.save(model, path, save_as_external_data=is_external, location=f"{path.name}.data")


def measured(arguments: list[str | Path], expected_code: int) -> str:
    """The best of a few runs, each in a process of its own."""
    runs = []
    for _ in range(RUNS):
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert os.waitstatus_to_exitcode(status) == expected_code, arguments
        runs.append((time.perf_counter() - start, usage.ru_maxrss >> (20 if sys.platform == "darwin" else 10)))
    return "{:.2f} s, {:,} MiB".format(*min(runs))


def write_deep(path: Path, kind: str, middle_activation: str) -> None:
    """Write `NODES` nodes in small blocks, each named as an exporter would name it."""
    import numpy as np
    import onnx
    from onnx import helper, numpy_helper

    nodes, weights, random, x = [], [], np.random.default_rng(0), "x"

    def op(name: str, *operands: str, **attributes: object) -> str:
        nodes.append(helper.make_node(name, operands, [f"t{len(nodes)}"], f"/layers.{layer}/{name}", **attributes))
        return nodes[-1].output[0]

    def weight(name: str, *shape: int) -> str:
        weights.append(numpy_helper.from_array(random.standard_normal(shape, np.float32), f"layers.{layer}.{name}"))
        return weights[-1].name

    def constant(value: object) -> str:
        return op("Constant", value=numpy_helper.from_array(np.array(value)))

    count = NODES // {"linear": 4, "convolution": 2, "attention": 20}[kind]
    for layer in range(count):
        activation = middle_activation if layer == count // 2 else "Relu"
        if kind == "convolution":
            x = op(activation, op("Conv", x, weight("weight", 4, 4, 3, 3), weight("bias", 4), pads=[1] * 4))
        elif kind == "linear":
            x = op("Add", x, op(activation, op("Add", op("MatMul", x, weight("weight", 16, 16)), weight("bias", 16))))
        else:
            normed = op("LayerNormalization", x, weight("norm.weight", 16), weight("norm.bias", 16))
            batch = op("Unsqueeze", op("Gather", op("Shape", normed), constant(0)), constant([0]))
            query = op("Add", op("MatMul", normed, weight("weight", 16, 16)), weight("bias", 16))
            query = op("Reshape", query, op("Concat", batch, constant([4, 4]), axis=0))
            scores = op("Div", op("MatMul", query, op("Transpose", query, perm=[0, 2, 1])), constant(np.float32(2)))
            x = op("Add", x, op(activation, op("Flatten", op("MatMul", op("Softmax", scores), query))))
    shape = {"convolution": [1, 4, 8, 8], "attention": ["batch", 16]}.get(kind, [1, 16])
    first, last = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name in ("x", x))
    graph = helper.make_graph(nodes, kind, [first], [last], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), path)


def write_export(folder: str, family: str) -> None:
    """Export a narrow transformer of about `NODES` nodes, and write a copy with another activation in one layer."""
    import onnx
    import torch
    import transformers

    class OfTokens(torch.nn.Module):
        def __init__(self, model: torch.nn.Module) -> None:
            super().__init__()
            self.model = model

        def forward(self, tokens: torch.Tensor) -> torch.Tensor:
            return self.model(tokens, attention_mask=torch.ones_like(tokens), use_cache=False)[0]

    sizes = {"vocab_size": 64, "hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(family, num_hidden_layers=EXPORTED_LAYERS[family], **sizes)
    model = OfTokens(transformers.AutoModel.from_config(config, attn_implementation="eager")).eval()
    options = {"input_names": ["tokens"], "dynamic_axes": {"tokens": {0: "batch", 1: "length"}}, "opset_version": 17}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (torch.zeros(2, 7, dtype=torch.long),), f"{folder}/old.onnx", dynamo=False, **options)
    edited = onnx.load(f"{folder}/old.onnx")
    activations = [node for node in edited.graph.node if node.op_type in ("Erf", "Sigmoid")]
    activations[len(activations) // 2].op_type = "Tanh"
    onnx.save(edited, f"{folder}/new.onnx")


def cpu_time(checkout: Path, folder: str) -> float:
    command, environment = [sys.executable, "-m", "graphdiff", "diff", "old.onnx", "new.onnx"], dict(os.environ)
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(checkout), os.environ.get("PYTHONPATH")]))
    _, status, usage = os.wait4(
        subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL).pid, 0
    )
    assert os.waitstatus_to_exitcode(status) == 1
    return usage.ru_utime + usage.ru_stime


def many_nodes(checkouts: list[Path]) -> None:
    """Run the checkouts in turns, so that they meet the same load, and print each one's best time."""
    print("| Model |", *(f"{checkout.name} |" for checkout in checkouts))
    for kind in (*EXPORTED_LAYERS, "convolution", "linear", "attention"):
        with tempfile.TemporaryDirectory() as folder:
            if kind in EXPORTED_LAYERS:
                write_export(folder, kind)
            else:
                write_deep(Path(folder, "old.onnx"), kind, "Relu")
                write_deep(Path(folder, "new.onnx"), kind, "Tanh")
            rounds = [[cpu_time(checkout, folder) for checkout in checkouts] for _ in range(RUNS)]
        print(f"| {kind} |", *(f"{min(times):.1f} s |" for times in zip(*rounds, strict=True)), flush=True)


def main() -> None:
    if sys.argv[1:2] == ["--nodes"]:
        many_nodes([Path(path).resolve() for path in (Path(__file__).parent.parent, *sys.argv[2:])])
        return
    print("| Weights of each model | `graphdiff diff` | `onnx.load` of both |\n| --- | ---: | ---: |")
    for width, is_external in ((2048, False), (2048, True), (204, True)):
        # A child's peak memory starts at its parent's, so the models are made elsewhere.
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as pool:
            old, new = Path(folder, "old.onnx"), Path(folder, "new.onnx")
            for path, activation in ((old, "Relu"), (new, "Tanh")):
                pool.submit(write, path, width, activation, is_external).result()
            ours, theirs = measured(["-m", "graphdiff", "diff", old, new], 1), measured(["-c", LOAD, old, new], 0)
        size = f"{LAYERS * width * width * 4 / 1e6:.0f} MB, {'external' if is_external else 'in the file'}"
        print(f"| {size} | {ours} | {theirs} |", flush=True)


if __name__ == "__main__":
    main()
