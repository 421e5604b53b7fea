import json

import jsonschema
import pytest
import torch
from helpers import NEW, OLD, ROOT, dump, notes
from torch import nn
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode
from toys import Three, snap

import graphdiff
from graphdiff.config.loading import from_table
from graphdiff.formats.digraph import from_digraph
from graphdiff.gate.weakening import weakenings
from graphdiff.wording.costs import model_costs_text, quantity


def costs(model, inputs=None, **options):
    graph = snap(model, inputs, probe=False, **options)
    return {name: sides["new"] for name, sides in graphdiff.diff(graph, graph).to_dict()["costs"].items()}


def ones(*shape):
    return torch.ones(shape)


def mlp(width):
    return nn.Sequential(nn.Linear(4, width), nn.ReLU(), nn.Linear(width, 4))


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (nn.Conv2d(4, 6, 3, stride=2, groups=2), (2, 4, 9, 9)),
        (nn.ConvTranspose1d(4, 6, 3, stride=2, groups=2), (2, 4, 9)),
        (Three(lambda m, x: x @ x.mT), (2, 3, 5, 4)),
        (Three(lambda m, x: torch.baddbmm(x[..., :1], x, x.mT)), (3, 5, 4)),
        (Three(lambda m, x: torch.addmm(x, x, m.a.weight)), (5, 4)),
        (Three(lambda m, x: torch.einsum("...id,...jd->...ij", x, x)), (2, 3, 5, 4)),
        (Three(lambda m, x: torch.einsum("bi,ij,jk", x, m.a.weight, m.b.weight)), (5, 4)),
        (Three(lambda m, x: torch.tensordot(x, m.a.weight[:, :3], 1)), (2, 5, 4)),
        (nn.GRU(4, 6, 2, bidirectional=True), (5, 2, 4)),
        (nn.LSTMCell(4, 6), (5, 4)),
        (
            Three(lambda m, x: m.a(x, x[:3, :, :6], x[:3, :, :2])[0], a=nn.MultiheadAttention(8, 2, kdim=6, vdim=2)),
            (5, 2, 8),
        ),
    ],
)
def test_flops_agree_with_torchs_own_counter(model, shape):
    with FlopCounterMode(display=False) as counter:
        model(ones(*shape))
    assert costs(model, ones(*shape))["flops"] == counter.get_total_flops() > 0


def test_products_that_torchs_counter_lacks():
    assert costs(nn.Bilinear(4, 5, 3), (ones(2, 4), ones(2, 5)))["flops"] == 2 * 2 * 3 * 4 * 5
    assert costs(nn.LSTM(4, 6), ones(5, 2, 4))["flops"] == 2 * 10 * 24 * (4 + 6)


def test_fused_attention_costs_as_much_as_the_written_one_and_has_a_cache():
    def grouped(m, x):
        return F.scaled_dot_product_attention(x, x[:, :2], x[:, :2], is_causal=True, enable_gqa=True)

    fused, written = costs(grouped, ones(3, 4, 5, 8)), costs(lambda m, x: (x @ x.mT).softmax(-1) @ x, ones(3, 4, 5, 8))
    assert fused["flops"] == written["flops"]
    assert (fused["kv_cache_bytes"], written["kv_cache_bytes"]) == (2 * 2 * 8 * 4, 0)


def test_bytes_follow_dtypes_and_leave_views_out():
    assert costs(mlp(8)) == {"flops": 256, "activation_bytes": 160, "parameter_bytes": 304, "kv_cache_bytes": 0}
    half = costs(mlp(8).bfloat16(), ones(2, 4).bfloat16())
    assert (half["activation_bytes"], half["parameter_bytes"]) == (80, 152)
    assert costs(lambda m, x: x.reshape(4, 2).T[0] > 0)["activation_bytes"] == 4


@pytest.mark.filterwarnings("ignore:the graph of")
def test_routing_changes_no_flops():
    def routed(m, x):
        choice, y = (x + 0 * m.c(x)).argmax(-1), torch.zeros_like(x)
        for number in choice.unique().tolist():
            rows = torch.where(choice == number)[0]
            y = y.index_add(0, rows, (m.a, m.b)[number](x[rows]))
        return y

    assert {costs(routed, torch.eye(4)[choices])["flops"] for choices in ([0, 0, 0], [0, 1, 1], [1, 0, 0])} == {192}


def test_findings_share_out_the_whole_change_in_every_format():
    def net(kernel, width):
        return nn.Sequential(nn.Conv1d(2, 2, kernel, padding="same"), nn.ReLU(), *mlp(width))

    diff = graphdiff.diff(snap(net(1, 8), ones(1, 2, 4)), snap(net(3, 16), ones(1, 2, 4)))
    data = diff.to_dict()
    jsonschema.validate(data, json.loads((ROOT / "graphdiff/schema.json").read_text()))
    assert [finding["costs"]["flops"] for finding in data["findings"]] == [64, 256]
    for name in ("activation_bytes", "parameter_bytes"):
        assert (
            sum(f["costs"][name] for f in data["findings"]) == data["costs"][name]["new"] - data["costs"][name]["old"]
        )
    for name in ("text", "markdown", "html"):
        assert "288 → 608 FLOPs" in diff.render(name) and "+256 FLOPs, +128 B activations" in diff.render(name)


def test_an_unknown_cost_is_told():
    graph = snap(Three(), opaque="b")
    assert "The cost of opaque is not known" in (page := graphdiff.diff(graph, graph).render("html"))
    assert "at least 128 FLOPs" in page
    assert model_costs_text(from_digraph(graph)).endswith("(not counted: opaque)")


def test_a_backward_pass_shows_no_costs():
    assert graphdiff.diff(OLD, NEW).to_dict()["costs"]["flops"] == {"old": None, "new": None}
    assert model_costs_text(from_digraph(graphdiff.load(OLD))) == ""
    mixed = graphdiff.diff(graphdiff.loads(dump(mlp(8), ones(2, 4))), snap(mlp(8)))
    assert mixed.to_dict()["costs"]["flops"] == {"old": None, "new": 256}


def test_a_damaged_shape_makes_a_cost_unknown():
    graph = snap(nn.Sequential(nn.Linear(4, 4)))
    graph.nodes["input"]["shape"] = ()
    assert "The cost of linear is not known" in notes(graph, graph)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({}, None),
        ({"max-flops": 512, "max-flops-growth": "100%"}, None),
        ({"max-flops": "0.5K"}, "512 FLOPs, over the budget of 500 FLOPs"),
        ({"max-flops-growth": "50%"}, "grew by 256 FLOPs, more than the 50% (128 FLOPs) allowed"),
        ({"max-flops-growth": 255}, "grew by 256 FLOPs, more than the 255 FLOPs allowed"),
    ],
)
def test_compute_budget(config, message):
    violations = graphdiff.check(graphdiff.diff(snap(mlp(8)), snap(mlp(16))), config=config)
    assert {v.rule: v.message for v in violations}.get("compute-budget") == message


def test_a_looser_budget_is_a_weakening():
    strict, loose = from_table({"max-flops": "1G", "max-flops-growth": "5%"}), from_table({"max-flops": "2G"})
    assert weakenings(strict, loose) == ["max-flops: 1,000,000,000 → 2,000,000,000", "max-flops-growth: 5% → none"]
    assert weakenings(loose, strict) == []


def test_three_digits():
    assert [quantity(n, "B") for n in (999, 9_996, 999_600, 16_140_000_000)] == [
        "999 B",
        "10.0 kB",
        "1.00 MB",
        "16.1 GB",
    ]
