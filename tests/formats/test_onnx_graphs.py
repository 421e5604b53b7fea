"""What counts as a change between two ONNX models."""

import random

import numpy as np
import onnx
import pytest
import torch
import transformers
from decoder import Decoder, fused
from helpers import titles
from models import ResNet
from onnx_exports import exported
from onnx_samples import parsed

import graphdiff
from graphdiff.formats.onnx.views import View


def rules(old, new):
    return {found.rule for found in graphdiff.check(graphdiff.diff(old, new), config={})} - {"graph-changed"}


TOKENS, IMAGE = torch.ones(2, 7, dtype=torch.long), torch.ones(2, 3, 16, 16)
CAUSAL = fused(is_causal=True)
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize(
    "options", [{"opset_version": 14}, {"opset_version": 20}, {"dynamo": True, "opset_version": 23}]
)
def test_the_exporter_the_opset_and_the_weights_are_no_change(options):
    old, new = exported(Decoder(CAUSAL), TOKENS, opset_version=17), exported(Decoder(CAUSAL), TOKENS, **options)
    random.Random(0).shuffle(nodes := list(new.graph.node))
    del new.graph.node[:]
    new.graph.node.extend(nodes)
    assert titles(old, new) == []
    assert "opset" in " ".join(graphdiff.diff(old, new).to_dict()["notes"])
    assert not graphdiff.diff(old, new, strict=True).identical


def test_edits_have_the_words_and_the_costs_of_a_snapshot():
    old, new = Decoder(CAUSAL), Decoder(CAUSAL, heads=4, eps=1e-3)
    of_code = graphdiff.diff(*(graphdiff.snapshot(model, TOKENS, probe=False) for model in (old, new)))
    of_files = graphdiff.diff(exported(old, TOKENS), exported(new, TOKENS))
    told = [[(found["where"], found["title"]) for found in diff.to_dict()["findings"]] for diff in (of_code, of_files)]
    assert told[0] == told[1] != []
    for report in (of_code.to_dict(), of_files.to_dict()):
        assert report["parameters"] == {"old": 3230, "new": 3230}
        assert [round(count, -2) for count in report["costs"]["flops"].values()] == [83_300, 83_300]
    assert of_files.results == "unknown"


def test_the_page_has_the_classes_that_an_exporter_recorded(page):
    old, new = exported(Decoder(CAUSAL), TOKENS), exported(Decoder(CAUSAL, heads=4), TOKENS, dynamo=True)
    page.set_content(graphdiff.diff(old, new).render("html"))
    page.keyboard.press("j")
    assert all(name in page.inner_text("#outline") for name in ("Decoder", "Block", "Attention", "LayerNorm"))
    assert page.locator("aside .differs").count() == 0


def test_a_module_is_not_new_because_only_one_exporter_names_its_class():
    capped = Decoder(lambda q, k, v: CAUSAL(q, k, v).sin().exp())
    old = exported(Decoder(CAUSAL), TOKENS)
    assert titles(old, exported(capped, TOKENS, dynamo=True)) == titles(old, exported(capped, TOKENS)) != []


def test_a_lost_causal_mask_is_named():
    (title,) = titles(exported(Decoder(CAUSAL), TOKENS), exported(Decoder(fused()), TOKENS))
    assert "no longer causal" in title


def test_conversions_are_one_finding_beside_other_edits():
    plain = exported(ResNet((1, 1, 1)), IMAGE, do_constant_folding=False)
    dynamic = exported(ResNet((1, 1, 1), classes=3), IMAGE, dynamic_axes={"x": {0: "batch"}})
    assert sorted(titles(plain, dynamic)) == [
        "fc: linear 64→100 becomes 64→3",
        "model: batch norms now folded into the layers before them",
        "model: now dynamic: batch (axis 0)",
    ]
    assert rules(plain, dynamic) == {"output-changed"}


def test_a_folded_norm_explains_other_weights():
    def export(folds):
        torch.manual_seed(0)
        return exported(ResNet((1, 1, 1)), IMAGE, do_constant_folding=folds)

    assert "other values" not in str(graphdiff.diff(export(False), export(True)))


def test_quantisation_names_what_it_left_out():
    def model(*quantised):
        layers = [
            f"q{n} = DequantizeLinear({name}, s) v{n + 1} = MatMul(v{n}, q{n})"
            if name in quantised
            else f"v{n + 1} = MatMul(v{n}, {name})"
            for n, name in enumerate(("a", "b", "head"))
        ]
        made = parsed(f"<float s = {{0.1}}> {{ {' '.join(layers)} }}", "float[2,4] v0", "float[2,4] v3")
        for name in ("a", "b", "head"):
            values = np.random.default_rng(0).uniform(2, 99, (4, 4)).astype("int8" if name in quantised else "float32")
            made.graph.initializer.append(onnx.numpy_helper.from_array(values, f"{name}.weight"))
            for node in made.graph.node:
                node.input[:] = [f"{name}.weight" if given == name else given for given in node.input]
        return made

    assert titles(model(), model("a", "b")) == ["model: weights quantised to int8, all but head"]


BRANCH = """{{ y = If(c) <then_branch = a () => (float[2,4] p) {{ p = {}(x) }},
    else_branch = b () => (float[2,4] q) {{ q = Neg(x) }}> }}"""
FUNCTION = '<domain: "mine", opset_import: ["": 18]> Step (a) => (b) {{ b = {}(a) }}'
CUBE = {"given": "float[2,2,2] x", "gives": "float[2,2,2] y"}


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (*(parsed(BRANCH.format(op), "float[2,4] x, bool c") for op in ("Relu", "Tanh")), "relu → tanh"),
        (*(parsed("{ y = mine.Step(x) }", more=FUNCTION.format(op)) for op in ("Relu", "Tanh")), "relu → tanh"),
        (*(parsed(f"{{ y = mine.Warp<depth = {n}>(x) }}") for n in (1, 2)), "depth 1 → 2"),
        (*(parsed("{ y = Softmax(x) }", **CUBE, opset=n) for n in (11, 13)), "dim 1 → 2"),
        (*(parsed(f"{{ y = Transpose<perm = {p}>(x) }}", **CUBE) for p in ([1, 0, 2], [0, 2, 1])), "(0, 2, 1)"),
        (*(parsed(f"<float val_1 = {{{n}}}> {{ y = Mul(x, val_1) }}") for n in (2.0, 3.0)), "2 → 3"),
        (*(parsed(f"<float[4] m = {{0.485, 0.456, 0.406, {n}}}> {{ y = Sub(x, m) }}") for n in (0.5, 0.2)), "0.2"),
        (parsed("{ y = Relu(x) }"), parsed("{ y = Relu(image) }", "float[2,4] image"), "image"),
        (parsed("{ y = Relu(x) }"), parsed("{ z = Relu(x) }", gives="float[2,4] z"), "z"),
        (parsed("{ y = Relu(x) }"), parsed("{ y = Relu(x) }", "double[2,4] x", "double[2,4] y"), "float64"),
        (*(parsed("{ y = Relu(x) }", f"float[{n},4] x", f"float[{n},4] y") for n in ("batch", 2)), "no longer dynamic"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_no_change_is_missed(old, new, said):
    assert said in " ".join(titles(old, new))


@pytest.mark.parametrize("op", ["Sub", "Div", "Pow", "Greater", "Less", "GreaterOrEqual", "LessOrEqual"])
def test_the_side_on_which_a_number_stands_counts(op):
    gives = "bool[2,4] y" if op[0] in "GL" else "float[2,4] y"
    old, new = (parsed(f"<float val_1 = {{3}}> {{ y = {op}({s}) }}", gives=gives) for s in ("x, val_1", "val_1, x"))
    assert len(titles(old, new)) == 1


def test_one_minus_x_is_not_x_minus_one():
    graphs = (graphdiff.load(parsed(f"<float val_1 = {{1}}> {{ y = Sub({s}) }}")) for s in ("val_1, x", "x, val_1"))
    assert [[op for _, op in graph.nodes(data="op") if op] for graph in graphs] == [["rsub"], ["sub"]]


def test_a_damaged_graph_gets_a_message():
    for body, cause in ("{ y = Relu(z) }", "nothing gives"), ("{ y = Relu(z) z = Relu(y) }", "circle"):
        with pytest.raises(graphdiff.GraphdiffError, match=cause):
            graphdiff.load(parsed(body))


@pytest.mark.parametrize("seed", range(5))
def test_a_run_of_reshapes_keeps_its_values_in_their_order(seed):
    rng = random.Random(seed)

    def shape():
        sizes = [1] * rng.randint(1, 4)
        for factor in (2, 2, 2, 3, 3):
            sizes[rng.randrange(len(sizes))] *= factor
        return tuple(sizes)

    for _ in range(100):
        source = values = np.arange(72).reshape(shape())
        view = View(0, source.shape)
        for _ in range(4):
            axes = rng.sample(range(values.ndim), values.ndim)
            if rng.random() < 0.4:
                view, values = view.reshaped(sizes := shape()), values.reshape(sizes)
            elif turned := view.transposed(axes):
                view, values = turned, values.transpose(axes)
        for sizes, axes in view.steps(source.shape):
            source = source.reshape(sizes) if axes is None else source.transpose(axes)
        assert np.array_equal(source, values)


def test_a_llama_with_a_padding_mask_is_the_same_from_both_exporters():
    class Masked(torch.nn.Module):
        def __init__(self):
            super().__init__()
            sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
            self.model = transformers.LlamaModel(transformers.LlamaConfig(**sizes, vocab_size=9, use_cache=False))

        def forward(self, tokens):
            return self.model(tokens, (tokens > 0).long())[0]

    assert (
        titles(exported(Masked(), TOKENS, opset_version=14), exported(Masked(), TOKENS, dynamo=True, opset_version=23))
        == []
    )
