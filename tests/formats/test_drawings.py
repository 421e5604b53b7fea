"""The DOT of torchview, torch.fx, Keras and ONNX's net_drawer."""

import os

import pytest
import torch
from helpers import run, titles
from torch import nn
from torch.fx.passes.graph_drawer import FxGraphDrawer
from torchview import draw_graph

import graphdiff
from graphdiff.formats import read_data
from graphdiff.formats.dot import plain, stable_writer
from graphdiff.formats.dot.extract import parse_document


class Block(nn.Module):
    def __init__(self, act="ReLU", width=24, skip=True):
        super().__init__()
        self.up, self.act, self.down = nn.Conv1d(4, width, 1), getattr(nn, act)(), nn.Conv1d(width, 4, 1)
        self.head, self.skip = nn.Conv1d(4, 2, 1), skip

    def forward(self, x):
        y = self.down(self.act(self.up(x)))
        return self.head(x + y if self.skip else y)


def torchview(**edit):
    return draw_graph(Block(**edit), input_size=(2, 4, 6)).visual_graph.source


def torchview_nested(**edit):
    options = {"expand_nested": True, "hide_inner_tensors": False}
    return draw_graph(nn.Sequential(Block(**edit)), input_size=(2, 4, 6), **options).visual_graph.source


def fx(**edit):
    return FxGraphDrawer(torch.fx.symbolic_trace(Block(**edit)), "model").get_dot_graph().to_string()


def keras(act="ReLU", width=24, skip=True):
    """Each call numbers its layers anew."""
    os.environ["KERAS_BACKEND"] = "torch"
    from keras import Input, Model, layers, utils

    x = Input((6, 4))
    y = layers.Conv1D(4, 1)(layers.Conv1D(width, 1, activation=act.lower())(x))
    model = Model(x, layers.Conv1D(2, 1)(layers.Add()([x, y]) if skip else y))
    return utils.model_to_dot(model, show_shapes=True, show_layer_activations=True).to_string()


def net_drawer(act="ReLU", skip=True, start=0, bias="up.bias"):
    """Written here, since onnx no longer ships the tool."""
    a, b, c, d, e = (f"val_{start + n}" for n in range(5))
    steps = [("MatMul", ["x", f"onnx::MatMul_{start}"], a), ("Add", [bias, a], b)]
    if act == "SiLU":
        steps += [("Sigmoid", [b], "val_99"), ("Mul", [b, "val_99"], c)]
    else:
        steps += [(act.capitalize(), [b], c)]
    steps += [("Gemm", [c, "down.weight"], d), ("Add", ["x", d], e) if skip else ("Identity", [d], e)]
    lines = []
    for n, (op, sources, result) in enumerate([*steps, ("Gemm", [e, "head.weight"], "y")]):
        box = f'"{op} (op#{start + n})\\n output0 {result}"'
        lines += [f'"{value}0" [label="{value}", shape=octagon]' for value in (*sources, result)]
        lines += [f"{box} [shape=box]", *(f'"{source}0" -> {box}' for source in sources), f'{box} -> "{result}0"']
    return "digraph {\n" + "\n".join(lines) + "\n}\n"


TOOLS = [torchview, torchview_nested, keras, fx, net_drawer]
pytestmark = pytest.mark.xdist_group("drawings")  # Keras is slow to import


@pytest.mark.parametrize("draw", TOOLS)
def test_an_edit_is_told_once_in_plain_words(draw):
    def told(**edit):
        result = graphdiff.diff(graphdiff.loads(draw()), graphdiff.loads(draw(**edit)))
        (finding,) = result.to_dict()["findings"]
        return finding["title"], {found.rule for found in graphdiff.check(result, config={})} - {"graph-changed"}

    assert told(act="SiLU") == ("relu → silu", set())
    assert told(skip=False) == ("skip connection removed", {"skip-removed"})
    if draw is not net_drawer:
        assert told(width=40)[0] == "width 24 → 40"


@pytest.mark.parametrize("draw", TOOLS)
def test_a_loaded_drawing_has_a_node_for_each_box_and_compares_as_its_file_does(draw, tmp_path):
    (file := tmp_path / "model.dot").write_text(text := draw())
    loaded = graphdiff.load(file)
    assert len(loaded) == len(parse_document(text, "").nodes)
    graphdiff.save(loaded, stable := tmp_path / "stable.dot")
    assert titles(file, loaded) == titles(stable, graphdiff.loads(draw())) == []
    assert "Only what is drawn" in str(graphdiff.diff(file, stable))
    assert "relu" in run("show", stable).stdout


def test_how_a_tool_numbers_or_nests_its_boxes_is_no_change():
    assert titles(*map(graphdiff.loads, (torchview(), torchview_nested()))) == []
    assert titles(*map(graphdiff.loads, (net_drawer(), net_drawer(start=7, bias="t4711")))) == []


def test_a_drawing_is_gated_only_if_it_is_named(repo):
    repo.commit({"picture.dot": torchview()})
    repo.write({"picture.dot": torchview(act="Tanh")})
    assert (repo.check(), list(repo.check("picture.dot")[1])) == ((0, {}), ["picture.dot"])


def traced(forward):
    drawer = FxGraphDrawer(torch.fx.symbolic_trace(forward), "model", skip_node_names_in_args=False)
    return drawer.get_dot_graph().to_string()


@pytest.mark.parametrize(
    ("old", "new", "is_edit"),
    [
        (lambda c, h: torch.where(c, h, 0.0), lambda c, h: torch.where(c, 0.0, h), True),
        (lambda h, t: h.clamp(min=t), lambda h, t: h.clamp(max=t), True),
        (lambda h, t: h.clamp(t), lambda h, t: h.clamp(max=t), True),
        (lambda h, t: h.clamp(t), lambda h, t: h.clamp(min=t), False),
        (lambda h, t: torch.add(h, t), lambda h, t: torch.add(h, other=t), False),
        (lambda h: h * 2, lambda h: 2 * h, False),
    ],
)
def test_fx_shows_which_argument_a_tensor_is(old, new, is_edit):
    assert len(titles(traced(old), traced(new))) == is_edit


def test_the_number_of_a_keras_layer_that_is_an_activation_is_no_change():
    os.environ["KERAS_BACKEND"] = "torch"
    from keras import Input, Model, layers, utils

    def drawn(activation):
        x = Input((4,))
        model = Model(x, layers.Dense(3, activation=activation())(x))
        return utils.model_to_dot(model, show_layer_activations=True).to_string()

    assert titles(drawn(layers.LeakyReLU), drawn(layers.LeakyReLU)) == []
    assert len(titles(drawn(layers.LeakyReLU), drawn(layers.ELU))) == 1


@pytest.mark.parametrize("draw", TOOLS)
def test_a_drawing_that_was_stored_as_plain_dot_is_still_its_file(draw, tmp_path):
    (file := tmp_path / "model.dot").write_text(text := draw())
    (stored := tmp_path / "stored.dot").write_text(stable_writer.render(plain.read(parse_document(text, ""))))
    assert titles(stored, file) == titles(file, stored) == []
    file.write_text(draw(skip=False))
    assert titles(stored, file) != []


@pytest.mark.parametrize("draw", TOOLS)
def test_only_a_drawing_with_the_shapes_of_its_weights_has_a_count_of_them(draw):
    assert read_data(draw().encode(), "").shows_parameter_count() == (draw is fx)


def test_a_drawing_keeps_its_ops_against_unrelated_plain_dot():
    assert "<TABLE" not in " ".join(titles(torchview(), "digraph { a -> b }"))
