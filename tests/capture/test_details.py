"""What a snapshot records beside its calls: computed values, the form of the result, checkpoint keys."""

import dataclasses
import math

import pytest
import torch
import torch.nn.functional as F
import torchvision
from helpers import FIXTURES, notes, titles
from models import ResNet, image
from torch import nn
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from toys import Three, plain, rules, snap

import graphdiff


def holding(tensor, how="saved"):
    model = Three(lambda m, x: m.a(x) + m.table.float().flatten()[-4:].clamp(-9, 9))
    if how == "attribute":
        model.table = tensor
    else:
        model.register_buffer("table", tensor, persistent=how == "saved")
    return model


def positions(base):
    angles = torch.arange(50)[:, None] * base ** -(torch.arange(8) / 8)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)


COMPUTED = {
    "frequencies": lambda new: (5e5 if new else 1e4) ** -(torch.arange(8) / 8),
    "mask": lambda new: torch.ones(32, 32).tril(int(new)).view(1, 1, 32, 32),
    "small mask": lambda new: torch.full((6, 6), -math.inf).triu(1 + new),
    "boolean mask": lambda new: torch.ones(16, 16, dtype=torch.bool).triu(1 + new),
    "positions": lambda new: positions(100.0 if new else 1e4),
    "indices": lambda new: (torch.arange(7)[:, None] - torch.arange(7)).clamp(-2 - new, 2),
    "written numbers": lambda new: torch.tensor([0.485, 0.456, 0.406, 0.5 if new else 0.229]),
    "scalar": lambda new: torch.tensor(8.0 if new else 1.0),
}


@pytest.mark.parametrize("how", ["saved", "unsaved", "attribute"])
@pytest.mark.parametrize("kind", COMPUTED)
def test_computed_values_are_part_of_the_model(kind, how):
    old, again, new = (snap(holding(COMPUTED[kind](new), how)) for new in (False, False, True))
    (title,) = titles(old, new)
    assert ("table has other values" in title, titles(old, again)) == (True, [])


@pytest.mark.parametrize(
    ("draw", "how"),
    [
        (lambda: torch.randn(8, 8), "saved"),
        (lambda: torch.rand(12), "saved"),
        (lambda: torch.randn(()), "saved"),
        (lambda: (torch.rand(16, 16) > 0.5).float(), "saved"),
        (lambda: torch.randperm(32), "saved"),
    ],
)
def test_drawn_values_are_not(draw, how):
    graphs = [snap(holding(torch.manual_seed(seed) and draw(), how)) for seed in range(6)]
    assert all(graphdiff.diff(graphs[0], graph).identical for graph in graphs)


def test_statistics_and_counters_are_not():
    def forward(m, x):
        if m.training:
            m.steps += 1
        return m.norm(m.a(x)[..., None, None]) / (m.steps + 1)

    model = Three(forward, norm=torchvision.ops.FrozenBatchNorm2d(4))
    model.register_buffer("steps", torch.tensor(0.0))
    old = snap(model)
    model.load_state_dict(
        {key: value + torch.rand_like(value) for key, value in model.norm.state_dict(prefix="norm.").items()},
        strict=False,
    )
    model.train()(torch.ones(2, 4))
    change = graphdiff.diff(old, snap(model))
    assert (change.identical, change.results) == (True, "same")


class Two(nn.Module):
    def __init__(self, is_swapped):
        super().__init__()
        self.a, self.b, self.is_swapped = nn.Linear(4, 4), nn.Linear(4, 4), is_swapped

    def forward(self, first, second=None):
        first, second = first if second is None else (first, second)
        return self.a(second) - self.b(first) if self.is_swapped else self.a(first) - self.b(second)


@pytest.mark.parametrize(
    ("pack", "names"),
    [
        (tuple, "1 and 2"),
        (lambda both: (both,), "1 and 2"),
        (lambda both: dict(zip(("first", "second"), both, strict=True)), "first and second"),
    ],
)
def test_swapped_inputs(pack, names):
    old, new = (snap(Two(is_swapped), pack([torch.zeros(2, 4), torch.zeros(2, 4)])) for is_swapped in (False, True))
    assert (titles(old, new), list(rules(old, new))) == ([f"model: inputs {names} swapped"], ["results-changed"])


def test_inputs_inside_an_object_are_drawn_and_left_alone():
    batch = dataclasses.make_dataclass("Batch", ["x"])(torch.zeros(2, 4))
    old, new = (snap(lambda m, b, k=k: m.a(b.x.add_(1) ** k), batch) for k in (2, 3))
    assert (graphdiff.diff(old, new).results, batch.x.any()) == ("different", False)


@pytest.mark.parametrize(
    ("old", "new", "title"),
    [
        (lambda y: y, lambda y: (y,), "outputs: returns (tensor,), not tensor"),
        (lambda y: (y, None), lambda y: (None, y), "outputs: returns (None, tensor), not (tensor, None)"),
        (lambda y: y, lambda y: y.double(), "cast"),
    ],
)
def test_what_callers_unpack_is_output_changed(old, new, title):
    old, new = (snap(lambda m, x, pack=pack: pack(m.a(x))) for pack in (old, new))
    (found,) = titles(old, new)
    unverified = ["results-unverified"] if title == "cast" else []  # the probe runs in one dtype, where no cast acts
    assert (title in found, list(rules(old, new))) == (True, ["output-changed", *unverified])


def test_an_outputs_dtype_under_autocast():
    def inside(m, x):
        with torch.autocast("cpu"):
            return m.a(x)

    assert "float32 → bfloat16" in rules(snap(lambda m, x: m.a(x)), snap(inside))["output-changed"].message
    with torch.autocast("cpu"):
        old, new = snap(lambda m, x: m.a(x).float()), snap(lambda m, x: m.a(x))
    assert "under autocast float32 → bfloat16" in rules(old, new)["output-changed"].message


def test_two_entries_swapped_in_a_long_index_list():
    old, new = (
        snap(Three(lambda m, x, i=i: m.a(x)[:, [*i, *range(2, 20)]], a=nn.Linear(4, 20))) for i in ([0, 1], [1, 0])
    )
    assert titles(old, new) == ["after a: slice: other values in its list"]


def test_a_write_to_data():
    def scaled(m, x, factor):
        y = m.a(x)
        y.data = y.data * factor
        return y

    assert titles(*(snap(lambda m, x, k=k: scaled(m, x, k)) for k in (2, 3))) == ["after a: mul: constant 2 → 3"]


@pytest.mark.parametrize(("wrap", "key"), [(torch.compile, "b._orig_mod.weight"), (nn.DataParallel, "b.module.weight")])
def test_a_wrapped_child_has_other_keys(wrap, key):
    change = graphdiff.diff(snap(plain), snap(Three(b=wrap(nn.Linear(4, 4)))))
    assert (change.key_map()["b.weight"], change.results) == (key, "same")
    assert graphdiff.check(change, config={})[0].rule == "checkpoint-break"


def test_a_buffer_that_forward_fills_is_a_key():
    def filling(m, x):
        m.cache = torch.arange(4)
        return plain(m, x)

    (model := Three(filling)).register_buffer("cache", None)
    assert (list(rules(snap(plain), snap(model))["checkpoint-break"].subjects), model.cache) == (["cache"], None)


def test_an_unregistered_layer():
    (model := Three(lambda m, x: m.c(m.hidden[0](m.a(x).relu()).relu()), b=None)).hidden = [nn.Linear(4, 4)]
    assert "lacks 2 trainable tensors" in rules(snap(plain), snap(model))["parameter-unregistered"].message
    assert rules(snap(model), snap(model)) == {}


def test_a_layer_that_is_no_longer_used_loses_its_gradient_unless_training_uses_it():
    assert "gradient-lost" in rules(snap(plain), snap(lambda m, x: m.c(m.a(x).relu())))
    assert "gradient-lost" not in rules(snap(plain), snap(lambda m, x: plain(m, x) if m.training else m.c(m.a(x))))


def test_what_acts_only_in_training_gets_a_hint():
    model = snap(Three(b=Three(lambda m, x: F.dropout(m.a(x), 0.1 if m.training else 0))))
    assert "what b would do in training" in notes(model, model)
    assert "training" not in notes(*[snap(Three(b=nn.Dropout()))] * 2)


def test_lazy_modules_stay_lazy():
    model = Three(b=nn.Sequential(nn.LazyLinear(4), nn.LazyBatchNorm1d()))
    change = graphdiff.diff(snap(Three(b=nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)))), snap(model))
    assert (change.identical, change.results, model.b[0].has_uninitialized_params()) == (True, "same", True)


@pytest.mark.parametrize(
    "transform",
    [torch.vmap, lambda f: torch.func.grad(lambda x: f(x).sum()), lambda f: torch.vmap(torch.func.jacrev(f))],
    ids=["vmap", "grad", "jacobian"],
)
def test_ops_inside_a_transform_are_seen(transform):
    old, new = (snap(lambda m, x, f=f: m.b(transform(lambda row: f(m.a(row)))(x))) for f in (torch.tanh, torch.sin))
    assert ["tanh → sin" in title for title in titles(old, new)] == [True]
    assert list(rules(old, new)) == ["results-changed"]


def test_flex_attention():
    def flex(mask, score_mod=None):
        def forward(m, x):
            blocks = create_block_mask(mask, None, None, 6, 6, device="cpu")
            return flex_attention(m.a(x), m.b(x), m.c(x), score_mod, blocks)

        return snap(Three(forward), torch.ones(2, 3, 6, 4))

    causal = flex(lambda b, h, i, j: i >= j)
    fused = snap(
        lambda m, x: F.scaled_dot_product_attention(m.a(x), m.b(x), m.c(x), is_causal=True), torch.ones(2, 3, 6, 4)
    )
    assert graphdiff.diff(causal, fused).results == "same"
    assert "causality-lost" in rules(causal, flex(lambda b, h, i, j: i + 1 >= j))
    assert list(rules(causal, flex(lambda b, h, i, j: i >= j, lambda s, b, h, i, j: s + j - i))) == ["results-changed"]


def test_a_method_can_be_the_model():
    class Coder(Three):
        def encode(self, x):
            return self.run(self, x)

    old, new = (graphdiff.snapshot(Coder(f).encode, torch.ones(2, 4)) for f in (plain, lambda m, x: -plain(m, x)))
    assert list(rules(old, new)) == ["results-changed"]


def test_a_detector_may_find_any_number_of_boxes():
    def detect(m, x):
        boxes = m.a(x)[m.b(x)[:, 0] > 0]
        return boxes[torchvision.ops.nms(boxes, boxes[:, 0], 0.5)]

    with pytest.warns(graphdiff.GraphdiffWarning, match="can vary"):
        graphs = [snap(Three(detect), torch.manual_seed(seed) and torch.randn(40, 4)) for seed in range(3)]
    assert len({graph.nodes["output"]["shape"] for graph in graphs}) > 1
    assert all(graphdiff.diff(graphs[0], graph).identical for graph in graphs)


def test_a_custom_function_may_come_last_and_be_defined_late():
    def forward(m, x, factor):
        class Scale(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x, factor):
                return x

        return Scale.apply(m.a(x), factor)

    old, new = (snap(lambda m, x, k=k: forward(m, x, k)) for k in (2, 3))
    assert "Scale: argument 1 2 → 3" in titles(old, new)[0]


def test_format_1_compares_what_it_has_and_keeps_its_fingerprints():
    stored, now = FIXTURES / "formats" / "snapshot-1.dot", snap(ResNet((1, 1, 1)), image())
    assert "snapshot --rewrite" in notes(stored, now)
    config, other = {"protected-modules": ["fc"]}, snap(ResNet((1, 1, 1), classes=3), image())
    before, after = (
        [v.subjects for v in graphdiff.check(graphdiff.diff(other, new), config=config)] for new in (stored, now)
    )
    assert before == after
