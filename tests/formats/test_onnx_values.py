"""Edits of ONNX files that hide in values, old opsets and open sizes. ONNX Runtime says which of them are real."""

import copy
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import compare, notes, titles
from onnx_samples import parsed
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

import graphdiff
from graphdiff.formats.onnx.conventions import CONTRIB_DEFAULTS

STORED = Path(__file__).parent / "stored_onnx"  # written by the release that had no `FileDetails`
onnxruntime.set_default_logger_severity(4)


def noise(*shape, seed=0, dtype="float32"):
    return np.random.default_rng(seed).normal(0, 9, shape).astype(dtype)


def const(name, values, kind="int64"):
    values = np.asarray(values)
    sizes = f"[{','.join(map(str, values.shape))}]" if values.shape else ""
    return f"{name} = Constant<value = {kind}{sizes} {{{','.join(map(str, values.ravel().tolist()))}}}>()"


def outputs(model, length=40):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    feeds = {}
    for seed, given in enumerate(model.graph.input):
        tensor = given.type.tensor_type
        shape = [dim.dim_value or length + len(dim.dim_param) - 1 for dim in tensor.shape.dim]
        values = noise(*shape, seed=seed)
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        feeds[given.name] = np.asarray(abs(values) if dtype.kind == "u" else values).astype(dtype)
    return session.run(None, feeds)[0]


def compute_the_same(old, new):
    before, after = outputs(old), outputs(new)
    return before.shape == after.shape and np.allclose(before, after, atol=1e-5, equal_nan=True)


def figures(model):
    report = graphdiff.diff(model, model).to_dict()
    return {"parameters": report["parameters"]["new"], **{key: own["new"] for key, own in report["costs"].items()}}


IMAGE, ANY = "float[1,1,4,4] x", "float[] y"
SOBEL = np.array([[[[1, 0, -1], [2, 0, -2], [1, 0, -1]]]], "float32")
LENGTH = f"s = Shape(x) {const('one', 1)} {const('zero', 0)} n = Gather(s, one)"
SEQUENCE = "float[2,n] x"


def resize(opset, settings, op="Resize"):
    operands = "x, s" if opset < 11 else "x, , s"
    return parsed(f"{{ {const('s', [1, 1, 1.5, 2], 'float')} y = {op}<{settings}>({operands}) }}", IMAGE, ANY, opset)


def roi_align(opset, more=""):
    boxes = f"{const('r', [[0.5, 0.5, 3, 3]], 'float')} {const('b', [0])}"
    return parsed(f"{{ {boxes} y = RoiAlign<output_height = 2{more}>(x, r, b) }}", IMAGE, ANY, opset)


def softmax_after_contrib(opset, axis=1):
    return parsed(f"{{ h = com.microsoft.Gelu(x) y = Softmax<axis = {axis}>(h) }}", "float[2,3,4] x", ANY, opset)


def kernel(values):
    return parsed(f"{{ {const('k', values, 'float')} y = Conv(x, k) }}", IMAGE, ANY)


def bias(values):
    return parsed(f"{{ h = MatMul(x, w) {const('b', values, 'float')} y = Add(h, b) }}", gives=ANY, w=noise(4, 2))


def picking(indices, width=50300):
    return parsed(f"{{ {const('i', indices)} y = Gather<axis = 1>(x, i) }}", f"float[2,{width}] x", ANY)


def positions(cut, seed=0, rows=16):
    return parsed(f"{{ {cut} y = Add(x, p) }}", "float[1,8,4] x", ANY, pos=noise(1, rows, 4, seed=seed))


def sliced(start):
    return f"{const('a', [start])} {const('b', [start + 8])} {const('c', [1])} p = Slice(pos, a, b, c)"


def gathered(rows):
    return f"{const('i', rows)} p = Gather<axis = 1>(pos, i)"


def windowed(mask):
    scores = f"{const('lowest', -1e9, 'float')} h = Where(m, x, lowest) y = Softmax(h)"
    return parsed(f"{{ {LENGTH} {mask} {scores} }}", "float[n,n] x", ANY)


def triangle(size):
    ones = "o = ConstantOfShape<value = float[1] {1}>(s) l = Trilu<upper = 0>(o)"
    return windowed(f"{ones} {const('k', -size)} w = Trilu(l, k) m = Cast<to = 9>(w)")


def distances(size):
    grid = f"r = Range(zero, n, one) {const('ax', [1])} q = Unsqueeze(r, ax) {const('k', size)} f = Sub(q, k)"
    return windowed(f"{grid} near = Greater(r, f) past = LessOrEqual(r, q) m = And(near, past)")


def stored_window(size):
    table = np.triu(np.tri(64, dtype=int), -size)
    return windowed(f"{const('t', table, 'bool')} {const('z', [0, 0])} m = Slice(t, z, s)")


def truncated(end, given=SEQUENCE):
    cut = f"{const('a', [0])} {const('b', [end])} {const('c', [1])} h = Slice(x, a, b, c)"
    return parsed(f"{{ {cut} y = Relu(h) }}", given, ANY)


def branching(limit, op="Tanh"):
    branches = (
        f"then_branch = a () => (float[] p) {{ p = {op}(x) }}, else_branch = b () => (float[] q) {{ q = Neg(x) }}"
    )
    return parsed(f"{{ {LENGTH} {const('k', limit)} c = Greater(n, k) y = If(c) <{branches}> }}", SEQUENCE, ANY)


def resized_to(order):
    sizes = f"s = Shape(x) {const('i', order)} t = Gather(s, i) {const('k', [1, 1, 2, 2])} z = Mul(t, k)"
    return parsed(f"{{ {sizes} y = Resize(x, , , z) }}", "float[1,1,h,wide] x", ANY)


def local(body, head="", opset=18):
    function = f'<domain: "mine", opset_import: ["": {opset}]> f {head} (a) => (b) {{ b = {body}(a) }}'
    return parsed("{ y = mine.f(x) }", more=function)


def pixels(scale, zero):
    return parsed(
        "{ h = DequantizeLinear(x, s, z) y = Relu(h) }", "uint8[2,4] x", s=np.float32(scale), z=np.uint8(zero)
    )


def blocks(size):
    body = f"{{ w = DequantizeLinear<axis = 0, block_size = {size}>(q, s) y = MatMul(x, w) }}"
    return parsed(body, "float[2,128] x", ANY, 21, q=noise(128, 4, dtype="int8"), s=abs(noise(128 // size, 4)))


def quantised_layer(of_weight=0.1, of_result=0.5, seed=0):
    layer = "w = DequantizeLinear(fc__weight, s) h = MatMul(x, w)"
    body = f"{{ {layer} q = QuantizeLinear(h, t, z) y = DequantizeLinear(q, t, z) }}"
    numbers = {"s": np.float32(of_weight), "t": np.float32(of_result), "z": np.int8(0)}
    return parsed(body, fc__weight=noise(4, 4, dtype="int8", seed=seed), **numbers)


def integer_product(end):
    body = (
        f"{{ q, s, z = DynamicQuantizeLinear(x) p = MatMulInteger(q, w, z) h = Cast<to = 1>(p) f = Mul(s, t) {end} }}"
    )
    return parsed(body, w=noise(4, 4, dtype="int8"), t=np.float32(0.01))


def sparse(indices):
    model = parsed("{ y = Add(x, t) }")
    parts = onnx.numpy_helper.from_array(noise(2), "t"), onnx.numpy_helper.from_array(np.array(indices))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [2, 4]))
    return model


def nested_loops(operands):
    def loop(name, start, step):
        head = f"{name} (int64 i{name}, bool c{name}, float[2,4] {name}) => (bool d{name}, float[2,4] r{name})"
        return f"Loop(n, , {start}) <body = {head} {{ d{name} = Identity(c{name}) r{name} = {step} }}>"

    return parsed(f"{{ {const('n', 2)} y = {loop('outer', 'x', loop('inner', 'x', f'Sub({operands})'))} }}")


def added_mask(level):
    return parsed("{ h = Add(x, m) y = Softmax(h) }", m=np.array([[0, level, 0, 0], [level] * 4], "float32"))


def square_layer(transposes, width):
    return parsed(f"{{ y = Gemm<transB = {transposes}>(x, w) }}", f"float[2,{width}] x", ANY, w=noise(width, width))


def rotary(base):
    angles = np.arange(1200)[:, None] * base ** -(np.arange(4) / 4)
    tables = {"cosines": np.cos(angles).astype("float32"), "sines": np.sin(angles).astype("float32")}
    body = f"{{ {const('p', [[5, 900]])} y = RotaryEmbedding(x, cosines, sines, p) }}"
    return parsed(body, "float[1,1,2,8] x", ANY, 23, **tables)


def centred(*mean):
    return parsed("{ y = Sub(x, average) }", "float[2,3] x", ANY, average=np.array(mean, "float32"))


def packed(bits=4, seed=0, more=""):
    body = f"{{ y = com.microsoft.MatMulNBits<K = 64, N = 8, bits = {bits}, block_size = 32{more}>(x, val_1, val_2) }}"
    tensors = {"val_1": abs(noise(8, 2, 4 * bits, seed=seed)).astype("uint8"), "val_2": noise(16, seed=seed)}
    return parsed(body, "float[2,64] x", ANY, **tensors)


def regressor(coefficients):
    return parsed(
        f"{{ y = ai.onnx.ml.LinearRegressor<coefficients = {coefficients}, intercepts = [0.5]>(x) }}", gives=ANY
    )


ASYMMETRIC = 'coordinate_transformation_mode = "asymmetric"'
LINEAR = 'mode = "linear"'
CLASSES = np.random.default_rng(0).permutation(999)[:200]

EDITS = {
    "resize opset": (resize(10, LINEAR), resize(13, LINEAR), "asymmetric → half_pixel"),
    "upsample opset": (resize(9, LINEAR, "Upsample"), resize(13, LINEAR), "asymmetric → half_pixel"),
    "nearest opset": (resize(10, 'mode = "nearest"'), resize(13, ASYMMETRIC), "nearest_mode floor"),
    "roi align opset": (roi_align(15), roi_align(16), "output_half_pixel → half_pixel"),
    "softmax opset": (softmax_after_contrib(12), softmax_after_contrib(13), "all later axes"),
    "constant kernel": (kernel(SOBEL), kernel(SOBEL.swapaxes(2, 3)), "other values"),
    "constant matrix": (
        *(parsed(f"{{ {const('m', m, 'float')} y = MatMul(x, m) }}") for m in (np.eye(4), np.eye(4)[::-1])),
        "other values",
    ),
    "constant bias": (bias([0, 0]), bias([0, -10000]), "-10000"),
    "table of whole numbers": (
        *(
            parsed(
                f"{{ {const('t', [[1, 2], [3, n], [5, 6]])} {const('k', 3)} i = Mod(x, k) y = Gather(t, i) }}",
                "int64[9] x",
                "int64[] y",
            )
            for n in (4, 7)
        ),
        "other values",
    ),
    "token id": (picking([9891, 50256]), picking([9891, 50257]), "50257"),
    "one of many classes": (picking(CLASSES, 1000), picking(CLASSES + (np.arange(200) == 150), 1000), "other values"),
    "large whole float": (
        *(
            parsed(f"{{ {const('k', n, 'float')} h = Sub(x, k) {const('j', 2e6, 'float')} y = Add(h, j) }}")
            for n in (2000001, 2000002)
        ),
        "2000001 → 2000002",
    ),
    "very negative table": (
        *(parsed(f"{{ {const('t', [0.5, n, 2, 3], 'float')} y = Mul(x, t) }}") for n in (-6000.5, -7000.5)),
        "-7000.5",
    ),
    "slice of a weight": (positions(sliced(0)), positions(sliced(2)), "[:, 0:8, :] → [:, 2:10, :]"),
    "slice of a longer weight": (positions(sliced(0), rows=2000), positions(sliced(2), 1, 2000), "2:10"),
    "rows of a weight": (positions(gathered(range(8))), positions(gathered(range(7, -1, -1))), "(7, 6, 5"),
    "window by triangles": (triangle(32), triangle(16), "-32 → -16"),
    "window by distances": (distances(32), distances(16), "32 → 16"),
    "window in a table": (stored_window(32), stored_window(16), "size limits"),
    "longest input": (truncated(32), truncated(16), "32 → 16"),
    "limit of a branch": (branching(32), branching(64), "64 inclusive"),
    "op in a branch": (branching(32), branching(32, "Sigmoid"), "tanh → sigmoid"),
    "sides swapped": (resized_to([0, 1, 2, 3]), resized_to([0, 1, 3, 2]), "scale_factor"),
    "default attribute": (
        *(local("LeakyRelu<alpha: float = @a>", f"<a: float = {a}>") for a in (0.1, 0.5)),
        "0.1 → 0.5",
    ),
    "function of another opset": (local("Tanh", opset=17), local("Sigmoid", opset=17), "tanh → sigmoid"),
    "scale of an input": (pixels(1 / 255, 0), pixels(1 / 127.5, 128), "zero point 128"),
    "block size": (blocks(32), blocks(128), "blocks of 128"),
    "scale of a weight": (quantised_layer(), quantised_layer(of_weight=0.001), "scale 0.001"),
    "scale of a result": (quantised_layer(), quantised_layer(of_result=0.005), "scale 0.005"),
    "scale left out": (integer_product("y = Mul(h, f)"), integer_product("y = Identity(h)"), "unscaled"),
    "sparse indices": (sparse([0, 5]), sparse([1, 5]), "indices (0, 5) → (1, 5)"),
    "variables of two loops": (nested_loops("inner, outer"), nested_loops("outer, inner"), "loop depth"),
    "value of a mask": (added_mask(-1e4), added_mask(-np.inf), "-10000 → -inf"),
    "square weight": (square_layer(0, 4), square_layer(1, 4), "order of values"),
    "large square weight": (square_layer(0, 80), square_layer(1, 80), "order of values"),
    "rotary base": (rotary(1e4), rotary(5e5), "other values"),
    "channel order": (centred(123.675, 116.28, 103.53), centred(103.53, 116.28, 123.675), "order of values"),
}


def variants(body, choices, *interface, **tensors):
    """Two models, with one of the choices each in the place of `@`."""
    return [parsed(f"{{ {body.replace('@', str(choice))} }}", *interface, **tensors) for choice in choices]


def by_length(body, choices):
    """`n` is the input's length, `r` its positions, and `f` is added to the input."""
    start = f"{LENGTH} {const('limit', 20)} r = Range(zero, n, one)"
    return variants(f"{start} {body} g = Cast<to = 1>(f) y = Add(x, g)", choices, SEQUENCE, ANY)


def nested_default(slope):
    body = "{ b = LeakyRelu<alpha: float = @a>(p) }"
    inner = f'<domain: "mine", opset_import: ["": 18]> f <a: float = {slope}> (p) => (b) {body}'
    outer = '<domain: "mine", opset_import: ["mine": 1]> g <k> (p) => (b) { b = mine.f<a: float = @k>(p) }'
    return parsed("{ y = mine.g(x) }", more=f"{inner} {outer}")


def large_constant(values):
    model = parsed("{ y = MatMul(x, w) }", gives=ANY)
    value = onnx.numpy_helper.from_array(values.astype("float32").reshape(4, 2000))
    model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["w"], value=value))
    return model


TWO = {"val_1": noise(4, 4), "val_2": noise(4, 4, seed=1)}
SCALES = {"s": np.float32(0.5), "t": np.float32(0.01), "z": np.int8(0)}
INTEGER, FLOAT = "k = Constant<value = int64 {@}>()", "k = Constant<value = float {@}>()"
CHAINS = [f"h = MatMul(x, val_{a}) r = Tanh(h) y = MatMul(r, val_{b})" for a, b in ("12", "21", "11")]
EXPANDED = "r = Constant<value = int64[2] {@}>() u = Reshape(t, r) b = Expand(u, s) y = MatMul(x, b)"
CHOICE = (
    "then_branch = a () => (int64[] p) { "
    + INTEGER
    + " p = Identity(k) }, else_branch = b () => (int64[] q) { q = Identity(one) }"
)

EDITS |= {
    "slope in a hardswish": (*variants("h = HardSigmoid<alpha = @>(x) y = Mul(x, h)", [0.2, 1 / 6]), "hard"),
    "limit in a silu": (
        *variants(
            f"{const('m', -4, 'float')} k = @ h = Sigmoid(k) y = Mul(x, h)",
            ["Clip(x, m)", "Identity(x)"],
            "float[9,9] x",
            ANY,
        ),
        "",
    ),
    "large id in a choice": (
        *variants(
            f"{INTEGER} {const('z', 0)} {const('j', 2)} m = Less(x, z) h = Where(m, k, x) y = Mod(h, j)",
            [1280001, 1280002],
            "int64[1,2] x",
            "int64[] y",
        ),
        "1280001 → 1280002",
    ),
    "weight through float16": (
        *variants("h = Cast<to = @>(val_1) v = Cast<to = 1>(h) y = MatMul(x, v)", [1, 10], **TWO),
        "float16",
    ),
    "layers swapped": (*variants("@", CHAINS[:2], **TWO), "holds the values of"),
    "layers tied": (*variants("@", CHAINS[::2], **TWO), "holds the values of"),
    "weights joined in another order": (
        *variants("w = Concat<axis = 0>(@) y = MatMul(x, w)", ["val_1, val_2", "val_2, val_1"], "float[2,8] x", **TWO),
        "order of values",
    ),
    "constant joined to a weight": (
        *variants(
            "k = Constant<value = float[2] {1, @}>() b = Concat<axis = 0>(t, k) y = Mul(x, b)", [2, 3], t=noise(2)
        ),
        "(1, 3)",
    ),
    "axis of an expansion": (
        *variants(f"{const('s', [100, 100])} {EXPANDED}", ["1, 100", "100, 1"], "float[2,100] x", ANY, t=noise(100)),
        "expanded from",
    ),
    "last position of the sample": (*variants(f"{INTEGER} y = Gather<axis = 1>(x, k)", [12, -1], SEQUENCE, ANY), "12"),
    "length at most": (*by_length(f"{INTEGER} f = Min(n, k)", [20, 30]), "20 → 30"),
    "length beyond": (*by_length(f"{INTEGER} d = Sub(n, k) f = Max(d, zero)", [20, 30]), "20 → 30"),
    "chunks": (*by_length(f"{INTEGER} f = Mod(r, k)", [20, 30]), "20 → 30"),
    "chunks in floats": (*by_length(f"{FLOAT} p = Cast<to = 1>(r) d = Div(p, k) f = Floor(d)", [20, 30]), "20 → 30"),
    "limit off by one": (*by_length("f = @(r, limit)", ["Less", "LessOrEqual"]), "20 → 20 inclusive"),
    "number beyond a limit": (*by_length(f"{INTEGER} m = Greater(n, limit) f = Where(m, k, one)", [2, 3]), "else 3"),
    "number in a branch": (*by_length(f"m = Greater(n, limit) f = If(m) <{CHOICE}>", [2, 3]), "other values"),
    "end of a table": (
        *by_length("@ f = Gather(t, r)", [const("t", np.minimum(np.arange(64) / 7, most), "float") for most in (3, 4)]),
        "a table of 64 values",
    ),
    "one value of a large constant": (
        *(large_constant(np.arange(8000) % 3 + (np.arange(8000) == n)) for n in (1, 2)),
        "other values",
    ),
    "two scales": (
        *variants("q = QuantizeLinear(x, s, z) h = DequantizeLinear(q, @, z) y = Abs(h)", "st", **SCALES),
        "0.01",
    ),
    "scale of a constant": (
        *variants(
            f"{const('k', [0.3, 0.6, 1.2, 7], 'float')} q = QuantizeLinear(k, @, z) "
            "h = DequantizeLinear(q, @, z) y = Mul(x, h)",
            "st",
            **SCALES,
        ),
        "0.01",
    ),
    "scaled twice": (integer_product("y = Mul(h, f)"), integer_product("g = Mul(h, f) y = Mul(g, f)"), "scaled again"),
    "one of two scales": (integer_product("y = Mul(h, f)"), integer_product("y = Mul(h, t)"), "quantised with"),
    "default of an inner function": (nested_default(0.1), nested_default(0.5), "0.1 → 0.5"),
}

REWRITES = {
    "resize": (resize(10, LINEAR), resize(13, f"{LINEAR}, {ASYMMETRIC}")),
    "nearest": (resize(10, 'mode = "nearest"'), resize(13, f'nearest_mode = "floor", {ASYMMETRIC}')),
    "roi align": (roi_align(15), roi_align(16, ', coordinate_transformation_mode = "output_half_pixel"')),
    "softmax of the last axis": (softmax_after_contrib(12, -1), softmax_after_contrib(13, -1)),
    "grid sample": tuple(parsed("{ y = GridSample(x, g) }", f"{IMAGE}, float[1,2,2,2] g", ANY, n) for n in (16, 20)),
    "clip": (
        parsed("{ y = Clip<min = 0.5>(x) }", opset=7),
        parsed(f"{{ {const('m', 0.5, 'float')} y = Clip(x, m) }}", opset=13),
    ),
    "default of a contrib op": tuple(
        parsed(f"{{ y = com.microsoft.QuickGelu{a}(x) }}") for a in ("", "<alpha = 1.702>")
    ),
    "default accuracy": (packed(), packed(more=", accuracy_level = 0")),
    "slice or gather": (positions(sliced(2)), positions(gathered(range(2, 10)))),
    "part stored by itself": (
        positions(sliced(2)),
        parsed("{ y = Add(x, p) }", "float[1,8,4] x", ANY, p=noise(1, 16, 4)[:, 2:10]),
    ),
    "no end": (truncated(2**63 - 1), parsed("{ y = Relu(x) }", SEQUENCE, ANY)),
    "end beyond a fixed axis": (truncated(32, "float[n,4] x"), truncated(16, "float[n,4] x")),
    "constant or initialiser": (kernel(SOBEL), parsed("{ y = Conv(x, k) }", IMAGE, ANY, k=SOBEL)),
    "table as constant or initialiser": (
        parsed(f"{{ {const('t', noise(2, 4), 'float')} y = Mul(x, t) }}"),
        parsed("{ y = Mul(x, val_1) }", val_1=noise(2, 4)),
    ),
    "transposed copy": (square_layer(1, 80), parsed("{ y = MatMul(x, w) }", "float[2,80] x", ANY, w=noise(80, 80).T)),
}


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_is_told(name):
    old, new, words = EDITS[name]
    assert not compute_the_same(old, new)
    assert titles(old, copy.deepcopy(old)) == []
    found = titles(old, new)
    assert found and all(words in title for title in found)


@pytest.mark.parametrize("name", REWRITES)
def test_a_rewrite_is_no_change(name):
    old, new = REWRITES[name]
    assert compute_the_same(old, new)
    report = graphdiff.diff(old, new).to_dict()
    assert report["identical"]
    assert report["parameters"]["old"] == report["parameters"]["new"] or name == "part stored by itself"
    assert "other values" not in notes(old, new) and "differ." not in notes(old, new)


@pytest.mark.parametrize("name", ["constant kernel", "token id", "slice of a weight", "longest input", "block size"])
def test_stable_dot_keeps_what_shows_an_edit(name, tmp_path):
    old, new, _ = EDITS[name]
    graphdiff.save(old, stored := tmp_path / "old.dot")
    assert (titles(stored, old), titles(stored, new)) == ([], titles(old, new))


def half_norm(seed, dtype):
    weight = (1 + noise(768, seed=seed) / 900).astype("float16").astype(dtype)
    assert (weight == 1).any()
    kind = "float16" if dtype == "float16" else "float"
    body = "{ y = com.microsoft.SkipSimplifiedLayerNormalization(x, x, norm__weight) }"
    return parsed(body, f"{kind}[2,768] x", f"{kind}[2,768] y", norm__weight=weight)


def pruned(seed):
    return parsed("{ w = Transpose(fc__weight) y = MatMul(x, w) }", fc__weight=np.tril(noise(4, 4, seed=seed)))


def in_constant_nodes(seed):
    model = parsed(f"{{ {const('w', noise(4, 4, seed=seed), 'float')} y = MatMul(x, w) }}")
    model.graph.node[0].output[0] = model.graph.node[1].input[1] = "linear_0.w_0"
    return model


def integer_convolution(seed):
    numbers = {
        "val_0": np.float32(0.5),
        "val_1": np.float32(0.1 + seed),
        "val_2": np.uint8(3),
        "val_3": abs(noise(2, 1, 3, 3, seed=seed)).astype("uint8"),
    }
    body = "{ y = QLinearConv(x, val_0, val_2, val_3, val_1, val_2, val_1, val_2, val_4) }"
    return parsed(body, "uint8[1,1,4,4] x", "uint8[] y", val_4=noise(2, seed=seed, dtype="int32"), **numbers)


RETRAINED = {
    "norm in float16": (lambda seed: half_norm(seed, "float16"), 768),
    "norm cast from float16": (lambda seed: half_norm(seed, "float32"), 768),
    "part of a weight": (lambda seed: positions(sliced(2), seed), 64),
    "pruned weight": (pruned, 16),
    "weights in Constant nodes": (in_constant_nodes, 16),
    "large weight": (lambda seed: parsed("{ y = MatMul(x, w) }", gives=ANY, w=noise(4, 2000, seed=seed)), 8000),
    "quantised layer": (lambda seed: quantised_layer(0.1 + seed, 0.5 + seed, seed), 16),
    "packed weight": (lambda seed: packed(seed=seed), 512),
    "integer convolution": (integer_convolution, 20),
    "linear regression": (lambda seed: regressor(noise(4, seed=seed).tolist()), 5),
}


@pytest.mark.parametrize("name", RETRAINED)
def test_training_is_no_edit_and_is_told(name):
    build, parameters = RETRAINED[name]
    assert titles(build(0), build(1)) == []
    assert "other weights" in str(compare(build(0), build(1))) and "No changes" in str(compare(build(0), build(0)))
    assert figures(build(0))["parameters"] == parameters


def test_values_that_may_be_constants_are_named_in_a_note():
    scaled = [parsed("{ y = Div(x, temperature) }", temperature=np.float32(n)) for n in (11.3137, 8)]
    assert "The values of temperature differ" in notes(*scaled)
    assert "The values of average differ" in notes(centred(0.4914, 0.4822, 0.4465), centred(123.675, 116.28, 103.53))


def test_one_other_value_in_a_large_weight_is_told():
    before, after = noise(4, 5000), noise(4, 5000)
    after[0, 1] += 1
    assert "other weights" in str(compare(*(parsed("{ y = MatMul(x, w) }", gives=ANY, w=w) for w in (before, after))))


def test_a_part_of_a_quantised_table_is_still_that_weight():
    rows = f"{const('i', [0, 0])} p = Gather(types__weight, i)"
    plain = parsed(f"{{ {rows} y = Add(x, p) }}", types__weight=noise(2, 4))
    body = f"{{ {rows} q = DequantizeLinear(p, s, z) y = Add(x, q) }}"
    rounded = parsed(body, types__weight=noise(2, 4, dtype="int8"), **SCALES)
    assert titles(plain, rounded) == ["model: weights quantised to int8"]


def test_an_if_that_only_squeezes_is_worked_out():
    squeezing = f"a () => (float[] p) {{ {const('axis', [1])} p = Squeeze(x, axis) }}"
    choice = f"h = If(c) <then_branch = {squeezing}, else_branch = b () => (float[] q) {{ q = Identity(x) }}>"
    old = parsed(f"{{ {LENGTH} c = Equal(n, one) {choice} y = Relu(h) }}", SEQUENCE, ANY)
    assert titles(old, parsed("{ y = Relu(x) }", SEQUENCE, ANY)) == []


def test_branches_that_changed_places_are_no_change():
    assert titles(*variants("a = MatMul(x, val_1) b = MatMul(x, val_2) y = Add(@)", ["a, b", "b, a"], **TWO)) == []


def test_a_large_constant_that_another_machine_rounded_is_no_change():
    old, new = (large_constant(np.cos(np.arange(8000)) * factor) for factor in (1, 1 + 1e-7))
    assert titles(old, new) == [] and "but for rounding" in notes(old, new)


@pytest.mark.parametrize("path", sorted(STORED.glob("*.dot")), ids=lambda path: path.stem)
def test_what_an_earlier_release_stored_is_still_its_model(path):
    old, _, _ = EDITS[path.stem.replace("-", " ")]
    assert titles(path, old) == titles(old, path) == []
    assert titles(path, parsed("{ y = Erf(x) }")) != []


def test_a_constant_is_no_parameter():
    models = kernel(SOBEL), bias([0, -10000]), rotary(1e4)
    assert [figures(model)["parameters"] for model in models] == [0, 8, 0]


@pytest.mark.parametrize("stored", [noise(1, 1, 8), np.zeros((1, 1, 8), "float32"), noise(1, 1, 8).repeat(3, 0)])
def test_an_expanded_token_counts_once(stored):
    body = f"{{ {const('s', [3, 1, 8])} t = Expand(token, s) y = Concat<axis = 1>(t, x) }}"
    assert figures(parsed(body, "float[3,4,8] x", ANY, token=stored))["parameters"] == 8


@pytest.mark.parametrize(
    ("second", "values", "count"),
    [("w", noise(4, 4), 16), ("v", noise(4, 4), 32), ("w", np.zeros((4, 4), "float32"), 32)],
)
def test_a_shared_weight_counts_once_unless_an_exporter_merged_it(second, values, count):
    model = parsed(f"{{ v = Identity(w) h = MatMul(x, w) y = MatMul(h, {second}) }}", w=values)
    assert figures(model)["parameters"] == count


@pytest.mark.parametrize(
    ("model", "flops"),
    [
        (
            parsed(
                "{ y = LSTM<hidden_size = 64>(x, w, r, b) }",
                "float[10,1,32] x",
                ANY,
                w=noise(1, 256, 32),
                r=noise(1, 256, 64),
                b=noise(1, 512),
            ),
            491_520,
        ),
        (
            parsed("{ y = RNN<hidden_size = 3>(x, w, r) }", "float[5,2,4] x", ANY, w=noise(1, 3, 4), r=noise(1, 3, 3)),
            420,
        ),
        (parsed("{ y = Gemm(x, z) }", "float[2,100] x, float[100,3] z", ANY), 1200),
        (parsed("{ y = Gemm<transA = 1>(x, z, c) }", "float[100,2] x, float[100,3] z, float[3] c", ANY), 1200),
        (
            parsed(
                "{ y = Attention<q_num_heads = 8, kv_num_heads = 2>(x, k, k) }",
                "float[1,4,64] x, float[1,4,16] k",
                ANY,
                23,
            ),
            4096,
        ),
        (packed(), 2048),
    ],
    ids=["lstm", "rnn", "gemm", "gemm with a bias", "attention", "packed"],
)
def test_flops(model, flops):
    assert figures(model)["flops"] == flops and "at least" not in str(graphdiff.diff(model, model))


def test_a_lower_bound_leaves_out_the_branches():
    branches = ", ".join(
        f"{name}_branch = g () => (float[2,4] p) {{ p = {op}(h, w) }}"
        for name, op in (("then", "MatMul"), ("else", "Gemm"))
    )
    model = parsed(
        f"{{ h = MatMul(x, v) y = If(c) <{branches}> }}", "float[2,4] x, bool c", v=noise(4, 4), w=noise(4, 4)
    )
    assert "at least 64 FLOPs" in graphdiff.diff(model, model).render("html")


def test_packed_weights_have_their_bits_and_their_count():
    plain = parsed("{ y = MatMul(x, w) }", "float[2,64] x", ANY, w=noise(64, 8))
    assert titles(plain, packed()) == ["model: weights quantised to int4"]
    found = [figures(model) for model in (plain, packed(8), packed(4))]
    assert [(own["parameters"], own["parameter_bytes"]) for own in found] == [(512, 2048), (512, 512), (512, 256)]


def test_a_file_with_all_its_tensors_outside_opens_and_says_what_was_not_read(tmp_path):
    cut = {"a": np.array([1]), "b": np.array([3]), "c": np.array([1])}
    model = parsed("{ h = Slice(x, a, b, c) y = MatMul(h, w) }", gives=ANY, w=noise(2, 2), **cut)
    onnx.save(
        copy.deepcopy(model), file := tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0, location="w"
    )
    assert titles(model, file) == [] and "external data" not in notes(file, file)
    (tmp_path / "w").unlink()
    assert titles(file, file) == titles(model, file) == []
    assert "a, b, c are in external data" in notes(file, file)
    assert figures(file)["parameters"] == 4


def test_a_data_type_that_onnx_does_not_know_yet_is_compared_by_its_number():
    old, new = (parsed("{ y = mine.Scale(x, w) }", w=noise(4)) for _ in range(2))
    old.graph.initializer[0].data_type, new.graph.initializer[0].data_type = 140, 141
    assert titles(old, old) == []
    assert "type 140 to type 141" in " ".join(titles(old, new))


def test_the_defaults_of_contrib_ops_are_the_runtimes():
    compared = 0
    for schema in runtime.get_all_operator_schema():
        for name, value in CONTRIB_DEFAULTS.get(schema.name, {}).items() if schema.domain == "com.microsoft" else ():
            default = onnx.AttributeProto.FromString(schema.attributes[name]._default_value)
            if default.type:
                assert onnx.helper.get_attribute_value(default) == pytest.approx(value)
                compared += 1
    assert compared > 20
