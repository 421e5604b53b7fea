"""The probe tells a right rewrite from a wrong one, says where they part, and never guesses."""

import math
import os
import subprocess
import sys

import numpy
import pytest
import torch
import torch.nn.functional as F
from decoder import Decoder, by_hand, decoder, fused
from helpers import NEW, OLD, ROOT, notes, titles
from hypothesis import given, settings
from hypothesis import strategies as st
from models import ResNet, image
from torch import nn
from toys import Three, plain, rules, snap

import graphdiff


def verdict(old, new):
    report = graphdiff.diff(old, new).to_dict()
    assert (report["results"] == "unknown") == any(note.startswith("Results are unknown") for note in report["notes"])
    return report["results"], report["diverges_at"]


@pytest.mark.parametrize(
    ("attend", "results", "broken"),
    [
        (fused(is_causal=True), "same", []),
        (fused(), "different", ["causality-lost", "results-changed"]),
        (fused(is_causal=True, scale=1.0), "different", ["results-changed"]),
        (fused(is_causal=True, dropout_p=0.1), "different", ["random-in-eval", "results-changed"]),
        (lambda q, k, v: by_hand(q, k - k.mean(0), v), "different", ["batch-mixing", "results-changed"]),
        (lambda q, k, v: by_hand(q, k, v).sqrt(), "different", ["not-finite", "results-changed"]),
    ],
)
def test_rewrites_of_attention(attend, results, broken):
    old, new = decoder(), decoder(attend)
    assert verdict(old, new) == (results, "blocks.0.attn" if broken else None)
    found = rules(old, new)
    assert list(found) == broken
    assert all(violation.message.endswith("first in blocks.0.attn") for violation in found.values())


def test_the_answer_heads_every_report(tmp_path):
    graphdiff.save(decoder(), tmp_path / "old.dot")
    change = graphdiff.diff(tmp_path / "old.dot", decoder(fused()))
    assert change.results == "different"
    assert change.render().splitlines()[1].startswith("Results differ, first in blocks.0.attn")
    assert change.render("markdown").startswith("### Results differ, first in `blocks.0.attn`")
    assert "<h1>Results differ, first in blocks.0.attn" in change.render("html")


def renamed(forward=plain):
    return nn.Sequential(Three(forward))


def test_results_carry_over_a_rename():
    assert verdict(snap(plain), snap(renamed())) == ("same", None)
    other = snap(renamed(lambda m, x: m.c(m.b(m.a(x).tanh()).relu())))
    assert (verdict(snap(plain), other)[0], list(rules(snap(plain), other))) == ("different", ["checkpoint-break"])


def test_layers_that_change_places_give_other_results():
    assert verdict(snap(plain), snap(lambda m, x: m.c(m.a(m.b(x).relu()).relu())))[0] == "different"


def test_modules_are_compared_up_to_weights_that_cannot_be_carried_over():
    old, new = decoder(), decoder(fused(), words=9)
    assert verdict(old, new) == ("unknown", None)
    assert "Results unknown, but blocks.0.attn gives other outputs" in str(graphdiff.diff(old, new))
    assert "causality-lost" in rules(old, new)


def only_on_its_example(m, x):
    assert (x == 1).all()
    return m.a(x)


def on_meta():
    with torch.device("meta"):
        model = Three(lambda m, x: m.a(x) * m.scale)
        model.register_buffer("scale", torch.arange(4.0), persistent=False)
    return model


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: snap(plain, probe=False), "with the probe off"),
        (lambda: snap(plain, probe_limit=10), "Record it with `--probe-limit 20B`"),
        (lambda: snap(only_on_its_example), "AssertionError in the model"),
        (lambda: snap(on_meta()), "values of scale"),
        (lambda: snap(Three(b=torch.jit.script(nn.Linear(4, 4)))), "b is TorchScript"),
        (lambda: snap(lambda m, x: m.a(x) + torch.from_numpy(numpy.random.default_rng().random(4))), "on every run"),
        (lambda: graphdiff.load(OLD), "only two snapshots"),
    ],
)
def test_unknown_comes_with_its_reason(make, reason):
    old, new = make(), make()
    assert (verdict(old, new), reason in notes(old, new), titles(old, new)) == (("unknown", None), True, [])


def test_another_example_or_an_edited_graph_is_unknown():
    assert verdict(decoder(), decoder(shape=(2, 9)))[0] == verdict(OLD, NEW)[0] == "unknown"
    edited = snap(plain)
    next(data for _, data in edited.nodes(data=True) if data["op"] == "relu")["op"] = "tanh"
    assert "edited after it was probed" in notes(snap(plain), edited)


def test_outputs_that_hide_a_difference_are_not_called_the_same():
    old, new = (snap(lambda m, x, f=f: m.b(f(m.a(x))) > 1e9) for f in (torch.relu, torch.tanh))
    assert verdict(old, new)[0] == "unknown"


def test_a_masked_logit_does_not_drown_the_rest():
    def masked(activation):
        return snap(lambda m, x: activation(m.a(x)).masked_fill(torch.arange(4) == 0, -1e30))

    assert verdict(masked(F.gelu), masked(lambda x: F.gelu(x, approximate="tanh")))[0] == "different"


def test_a_lost_padding_mask_shows_though_the_ids_are_drawn():
    def pooled(pad):
        def forward(m, ids):
            return m.b(m.a(ids) * (ids != pad)[..., None] if pad is not None else m.a(ids)).sum(1)

        return snap(Three(forward, a=nn.Embedding(50, 4), c=None), torch.randint(50, (2, 9)))

    assert [verdict(pooled(0), pooled(pad))[0] for pad in (0, 1, None)] == ["same", "different", "different"]
    assert verdict(pooled(17), pooled(None))[0] != "same"


def test_a_table_has_the_same_rows_however_it_is_read():
    old, new = (
        snap(Three(f, a=nn.Embedding(50, 4)), torch.zeros(2, 5).long())
        for f in (lambda m, i: m.a(i), lambda m, i: m.a.weight[i])
    )
    assert verdict(old, new)[0] == "same"


def test_a_mask_keeps_its_values():
    class Pool(nn.Linear):
        def forward(self, x, mask):
            scores = super().forward(x)[..., 0]
            return (scores.masked_fill(mask == 0, -1e9) if self.fills else scores + (1 - mask) * -1e9).softmax(1)

    def pool(fills):
        (model := Pool(4, 1)).fills = fills
        return snap(model, (torch.zeros(2, 3, 4), torch.tensor([[1.0, 1, 0], [1, 1, 1]])))

    assert verdict(pool(True), pool(False))[0] == "same"


def test_inputs_that_must_be_positive_raise_no_alarm():
    old, new = (snap(lambda m, x, f=f: m.a(f(x)), torch.rand(2, 4) + 1) for f in (torch.tanh, torch.log))
    assert "not-finite" not in rules(old, new)


def deep(first, last=nn.ReLU):
    middle = (layer for _ in range(98) for layer in (nn.Linear(16, 16), nn.ReLU()))
    return snap(nn.Sequential(nn.Linear(4, 16), first, *middle, nn.Linear(16, 16), last(), nn.Linear(16, 4)))


def test_a_hundred_layers_neither_drown_nor_overflow():
    old = deep(nn.GELU())
    assert verdict(old, deep(nn.GELU("tanh"))) == ("different", "1")
    assert verdict(old, deep(nn.GELU(), nn.GELU)) == ("different", "199")
    old = decoder(depth=100)
    assert verdict(old, decoder(fused(is_causal=True), depth=100)) == ("same", None)
    assert "causality-lost" in rules(old, decoder(fused(), depth=100))


@pytest.mark.parametrize(
    ("guarded", "named"),
    [
        (lambda x: x.clamp(max=1e4), "clamp"),
        (lambda x: x.half().float(), "cast"),
        (lambda x: x / (x.abs() + 1e-12) * x.abs(), "add"),
        (torch.nan_to_num, "nan_to_num"),
    ],
)
def test_what_the_probe_did_not_reach_is_named_and_not_verified(guarded, named):
    for attend in (by_hand, fused(is_causal=True)):
        old = decoder(scenarios=True)
        new = decoder(lambda q, k, v, attend=attend: guarded(attend(q, k, v)), scenarios=True)
        assert (verdict(old, new)[0], f"{named} in blocks.0.attn" in notes(old, new)) == ("unknown", True)
        # A result that is always float32 no longer fits the next layer of a half-precision model.
        assert list(rules(old, new)) == ["results-unverified", *(["precision-lost"] if named == "cast" else [])]


def test_with_the_same_results_rewrites_fold_and_break_no_rule():
    old = snap(lambda m, x: m.c(F.layer_norm(m.b((h := m.a(x)) + h), (4,))))
    new = snap(
        lambda m, x: m.c((y := (g := m.b(m.a(x) * 2)) - g.mean(1, True)) / (y.square().mean(1, True) + 1e-5).sqrt())
    )
    (finding,) = graphdiff.diff(old, new).to_dict()["findings"]
    assert (finding["same_results"], rules(old, new)) == (True, {})


def test_other_results_on_equal_graphs_are_a_change():
    old, new = (
        snap(lambda m, x, f=f: m.b(torch.from_numpy(f(m.a(x).detach().numpy())))) for f in (numpy.sin, numpy.cos)
    )
    assert (graphdiff.diff(old, new).identical, "results-changed" in rules(old, new)) == (False, True)


def test_a_model_that_never_mixed_positions_has_no_causality_to_lose():
    assert list(rules(decoder(lambda q, k, v: q * k + v), decoder(fused()))) == ["results-changed"]


@pytest.mark.parametrize("samples", [2, 5])
def test_a_recurrent_layer_that_runs_along_the_batch(samples):
    old, new = (
        snap(Three(lambda m, x: m.a(x)[0], a=nn.GRU(4, 6, batch_first=f)), torch.ones(samples, 3, 4))
        for f in (True, False)
    )
    assert rules(old, new)["batch-mixing"].message.endswith("first in a")


def test_with_the_sequence_first_the_batch_is_the_second_axis():
    def model(centre):
        return snap(Three(lambda m, x: m.a(x - centre(x))[0], a=nn.GRU(4, 6)), torch.ones(5, 3, 4))

    old = model(lambda x: x.mean(2, True))
    assert "batch-mixing" in rules(old, model(lambda x: x.mean(1, True)))
    assert list(rules(old, model(lambda x: x.mean(0, True)))) == ["causality-lost", "results-changed"]


def test_a_lone_sample_or_position_is_said_to_be_unprobed():
    said = notes(decoder(shape=(1, 1)), decoder(fused(), shape=(1, 1)))
    assert "whether samples mix was not probed" in said and "causality was not probed" in said


def test_in_training_dropout_counts_and_is_no_fault():
    def dropping(attend):
        return graphdiff.snapshot(Decoder(attend), torch.zeros(2, 7).long(), mode="train")

    old = dropping(fused(is_causal=True, dropout_p=0.1))
    assert verdict(old, dropping(fused(is_causal=True, dropout_p=0.1)))[0] == "same"
    assert list(rules(old, dropping(fused(is_causal=True, dropout_p=0.4)))) == ["results-changed"]


def test_training_and_other_seeds_change_no_byte_of_the_probe():
    model = ResNet((1, 1, 1))
    before = snap(model, image()).graph["probe"]
    model.train()(torch.randn(4, 3, 16, 16)).square().mean().backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    assert snap(model, image(), seed=5).graph["probe"] == before


STEADY = """
import sys, torch, graphdiff, transformers
torch.manual_seed(ord(sys.argv[1][-1]))  # each run has its own weights and tokens
config = transformers.LlamaConfig(vocab_size=50, hidden_size=32, intermediate_size=32, num_hidden_layers=2,
    num_attention_heads=2, attention_dropout=0.1, use_cache=False)
graph = graphdiff.snapshot(transformers.LlamaModel(config), torch.randint(50, (2, 9)), mode="train")
graphdiff.save(graph, sys.argv[1])
"""


def test_other_kernels_and_threads_are_no_change(tmp_path):
    for name, variables in (
        ("a", {"OMP_NUM_THREADS": "2"}),
        ("b", {"ATEN_CPU_CAPABILITY": "default", "OMP_NUM_THREADS": "1"}),
    ):
        subprocess.run(
            [sys.executable, "-c", STEADY, tmp_path / name], env={**os.environ, **variables}, cwd=ROOT, check=True
        )
    change = graphdiff.diff(tmp_path / "a", tmp_path / "b")
    assert (change.identical, change.results) == (True, "same")


# Each row holds spellings of one function, and no two rows agree.
FUNCTIONS = [
    [F.silu, lambda x: x * x.sigmoid(), lambda x: x / (1 + (-x).exp())],
    [F.gelu, lambda x: 0.5 * x * (1 + (x / math.sqrt(2)).erf())],
    [lambda x: F.gelu(x, approximate="tanh"), lambda x: x / 2 * (1 + (0.7978845608 * (x + 0.044715 * x**3)).tanh())],
    [lambda x: x.softmax(1), lambda x: x.exp() / x.exp().sum(1, True)],
    [lambda x: x.softmax(0)],
    [lambda x: x.flip(1), lambda x: x[:, [3, 2, 1, 0]]],
    [lambda x: x * 1.001, lambda x: x.float() * float(torch.tensor(1.001))],
]


@settings(max_examples=40)
@given(
    st.lists(st.sampled_from([(row, f) for row, forms in enumerate(FUNCTIONS) for f in forms]), min_size=2, max_size=2)
)
def test_results_are_the_same_exactly_for_one_function(pair):
    old, new = (snap(lambda m, x, f=f: m.b(f(m.a(x)))) for _, f in pair)
    assert verdict(old, new)[0] == ("same" if pair[0][0] == pair[1][0] else "different")


def test_a_small_difference_shows_between_equal_graphs_with_constants():
    def model(factor):
        made = Three(lambda m, x: m.b(m.a(x) + m.table), b=Three(lambda m, x: m.a(x) * factor))
        made.register_buffer("table", torch.arange(4.0), persistent=False)
        return snap(made, opaque=["b"])

    assert verdict(model(1.0), model(1.01)) == ("different", "b")


def test_a_damaged_probe_is_refused(tmp_path):
    graphdiff.save(snap(plain), path := tmp_path / "model.dot")
    path.write_text(path.read_text().replace("sketches", "sketch"))
    with pytest.raises(graphdiff.GraphdiffError, match="probe is damaged"):
        graphdiff.load(path)
