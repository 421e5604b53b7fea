"""A model on the meta device, or one that is too large for memory, gets the snapshot that it would get on the CPU."""

import copy
from pathlib import Path

import pytest
import torch
import transformers
from torch import nn

import graphdiff
from graphdiff.graph.recording import Recording
from graphdiff.record.torch.entry import record_recipe
from graphdiff.record.torch.tracing import weightless

WIDTH, IDS = 260, torch.arange(12).view(2, 6)  # a square of that width is just too large to be computed at once


class Net(nn.Module):
    def __init__(self, base=100.0, start=nn.init.trunc_normal_, scale=2.0):
        super().__init__()
        self.embed = nn.Embedding(WIDTH, WIDTH, padding_idx=0)
        self.layers = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(2))
        start(self.layers[1].weight)
        self.rates = torch.linspace(0.5, 1, 2).tolist()
        self.scale = torch.tensor([scale])
        self.register_buffer("mask", torch.ones(WIDTH, WIDTH).tril(), persistent=False)
        angles = torch.arange(WIDTH)[:, None] / base ** torch.linspace(0, 1, WIDTH)
        self.places = nn.Parameter(torch.zeros(WIDTH, WIDTH), requires_grad=False)
        self.places[:, ::2] = angles[:, ::2].sin()

    def forward(self, ids):
        count = ids.size(1)
        x = self.mask[:count, :count] @ (self.embed(ids) * self.scale + self.places[:count])
        for layer, rate in zip(self.layers, self.rates, strict=True):
            x = x + rate * layer(x).tanh()
        return x


@pytest.fixture
def no_budget(monkeypatch):
    monkeypatch.setattr(weightless, "BUDGET", 0)


def recipe(device="cpu", build=Net, **options):
    def example():
        with torch.device(device):
            return build(**options), IDS

    return example


def snapshot(example):
    return graphdiff.snapshot(example, scenarios=["initial-weights"])


def on_meta(example, **options):
    captured, _ = record_recipe(lambda: example, Recording(scenarios=()), **options)
    return [name for name, tensor in captured.inventory.root.named_parameters() if tensor.is_meta]


def assert_same(old, new):
    diff = graphdiff.diff(old, new)
    assert (diff.verdict, diff.to_dict()["changes"], graphdiff.check(diff, config={})) == ("same", [], []), diff


def test_meta_and_a_full_budget_give_the_snapshot_of_the_cpu(monkeypatch):
    real = graphdiff.snapshot(recipe())
    assert_same(real, graphdiff.snapshot(recipe("meta")))
    assert not on_meta(recipe())
    monkeypatch.setattr(weightless, "BUDGET", 9 * WIDTH**2)
    assert on_meta(recipe()) == ["layers.1.weight"]
    assert not on_meta(recipe(), needs_weights=True)
    assert_same(real, graphdiff.snapshot(recipe()))


@pytest.mark.parametrize("edit", [{"base": 101.0}, {"scale": 2.5}])
def test_what_the_code_computes_is_compared(edit):
    assert graphdiff.diff(snapshot(recipe("meta")), snapshot(recipe("meta", **edit))).results == "different"


@pytest.mark.parametrize(
    "start",
    [
        lambda weight: nn.init.trunc_normal_(weight, a=-1, b=1),
        nn.init.zeros_,
        nn.init.xavier_uniform_,
        lambda weight: nn.init.trunc_normal_(weight).data[:, :100].zero_(),
    ],
)
def test_initial_weights_are_compared(start):
    edited = snapshot(recipe("meta", start=start))
    assert (
        graphdiff.diff(snapshot(recipe("meta")), edited).to_dict()["scenarios"]["initial-weights"]["results"]
        == "different"
    )
    assert_same(snapshot(recipe(start=start)), edited)


def test_terabytes_of_copied_layers_are_built_at_no_cost(no_budget):
    def example():
        layer = nn.Linear(10**6, 10**6, bias=False)
        return nn.Sequential(layer, copy.deepcopy(layer)).to("cpu").bfloat16(), torch.randn(1, 10**6).bfloat16()

    assert graphdiff.snapshot(example, probe=False).nodes["1.weight"]["shape"] == (10**6, 10**6)


@pytest.mark.parametrize("assign", [False, True])
def test_a_recipe_may_load_a_checkpoint(assign, tmp_path, monkeypatch):
    torch.save(Net().state_dict(), tmp_path / "net.pt")

    def example():
        model = Net()
        model.load_state_dict(torch.load(tmp_path / "net.pt"), assign=assign)
        return model, IDS

    real = snapshot(example)
    monkeypatch.setattr(weightless, "BUDGET", 0)
    assert_same(real, snapshot(example))


def test_code_that_needs_the_weights_gets_them(no_budget):
    def through_numpy(weight):
        weight.detach().numpy()[:] = 0.5

    assert not on_meta(recipe(start=through_numpy))


def test_routed_experts_run_without_weights(monkeypatch):
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 1, "vocab_size": 600}
    for way in ("eager", "grouped_mm"):
        config = transformers.MixtralConfig(**sizes, num_attention_heads=8, experts_implementation=way)
        example = recipe(build=transformers.MixtralForCausalLM, config=config)
        real = snapshot(example)
        with monkeypatch.context() as patches:
            patches.setattr(weightless, "BUDGET", 0)
            assert on_meta(example)
            assert_same(real, snapshot(example))


def test_a_pretrained_model_loads_as_ever(tmp_path, monkeypatch):
    config = transformers.LlamaConfig(
        hidden_size=128, intermediate_size=600, num_hidden_layers=1, num_attention_heads=4, vocab_size=600
    )
    saved = transformers.LlamaForCausalLM(config)
    saved.save_pretrained(tmp_path)
    built = snapshot(lambda: (type(saved)(config), IDS))
    monkeypatch.setattr(weightless, "BUDGET", 0)
    assert_same(built, snapshot(lambda: (saved.from_pretrained(tmp_path), IDS)))


class Adapted(nn.Module):
    def __init__(self, has_adapter):
        super().__init__()
        self.embed, self.has_adapter = nn.Embedding(12, WIDTH), has_adapter
        self.base = nn.Linear(WIDTH, WIDTH)
        if has_adapter:
            self.down, self.up = nn.Linear(WIDTH, 300, bias=False), nn.Linear(300, WIDTH, bias=False)
            nn.init.zeros_(self.up.weight)

    def forward(self, ids):
        x = self.embed(ids)
        return self.base(x) + self.up(self.down(x)) if self.has_adapter else self.base(x)


def test_a_conversion_gives_new_weights_their_starting_values(no_budget):
    old, new = Adapted(False), Adapted(True)
    diff = graphdiff.diff(*(recipe(build=Adapted, has_adapter=each) for each in (False, True)))
    new.load_state_dict(diff.convert(old.state_dict()))
    torch.testing.assert_close(new(IDS), old(IDS))
    assert float(new.down.weight.detach().std()) == pytest.approx((3 * WIDTH) ** -0.5, rel=0.02)


def test_a_run_on_the_models_own_weights_has_them(no_budget):
    assert graphdiff.diff(recipe(), recipe(), run=True).results == "same"


class N(nn.Module):
    """The model of `meta_format_3.dot`."""

    def __init__(self, head_scale=1.0):
        super().__init__()
        self.e, self.l = nn.Embedding(100, 1024, padding_idx=0), nn.Linear(1024, 128)
        self.n, self.h = nn.LayerNorm(128), nn.Linear(128, 4)
        nn.init.trunc_normal_(self.l.weight, std=0.02)
        self.h.weight.data *= head_scale

    def forward(self, ids):
        return self.h(self.n(self.l(self.e(ids)) * 2))


@pytest.mark.parametrize(("head_scale", "expected"), [(1.0, "same"), (2.0, "different")])
def test_a_snapshot_of_format_3_from_meta_still_holds(head_scale, expected):
    now = snapshot(recipe("meta", N, head_scale=head_scale))
    diff = graphdiff.diff(Path(__file__).with_name("meta_format_3.dot"), now)
    assert (diff.results, diff.to_dict()["scenarios"]["initial-weights"]["results"]) == ("same", expected)


def test_an_orthogonal_start_is_seen_without_weights():
    def started(gain, device):
        return snapshot(recipe(device, start=lambda weight: nn.init.orthogonal_(weight, gain)))

    on_the_cpu = started(1, "cpu")
    assert_same(on_the_cpu, started(1, "meta"))
    found = graphdiff.check(graphdiff.diff(on_the_cpu, started(2, "meta")), config={})
    assert "init-changed" in [violation.rule for violation in found]
