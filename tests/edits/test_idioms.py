"""Edits are told in their author's words, whichever way the model is spelled."""

import math
import re

import pytest
import torch
import torch.nn.functional as F
import torchvision
import transformers
from decoder import by_hand, decoder, fused
from helpers import dump, kinds, notes, run, titles
from torch import nn
from toys import Three, rules, snap

import graphdiff


def band(q, back, ahead):
    return torch.ones(q.size(2), q.size(2), dtype=torch.bool).tril(ahead).triu(-back)


def with_einsum(q, k, v):
    is_past = torch.ones(q.size(2), q.size(2), dtype=torch.bool).tril()
    scores = torch.einsum("bhid,bhjd->bhij", q * q.size(-1) ** -0.5, k)
    return torch.einsum("bhij,bhjd->bhid", (scores + torch.where(is_past, 0, -math.inf)).softmax(-1), v)


@pytest.mark.parametrize("old", [by_hand, with_einsum])
@pytest.mark.parametrize(
    ("new", "title"),
    [
        (fused(is_causal=True), "attention now fused, in 2 places; same results"),
        (fused(), "attention now fused, and no longer causal, in 2 places"),
        (fused(is_causal=True, scale=1.0), "attention now fused, and scale 1/√d → 1, in 2 places"),
        (
            lambda q, k, v: fused(attn_mask=band(q, 2, 0))(q, k, v),
            "attention now fused, and sliding window none → 3, in 2 places",
        ),
        (
            lambda q, k, v: fused(is_causal=True)(q, k, v).mT.reshape(q.shape),
            "attention now fused, and blocks.0.attn gives other results, in 2 places",
        ),
    ],
)
def test_attention_in_any_spelling(old, new, title):
    assert titles(decoder(old, scenarios=True), decoder(new, scenarios=True)) == [f"blocks.{{0,1}}.attn: {title}"]


def language_model(family="llama", seed=0, **settings):
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "vocab_size": 20, "use_cache": False}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 4}
    torch.manual_seed(seed)
    model = transformers.AutoModel.from_config(
        transformers.AutoConfig.for_model(family, **{**sizes, **heads, **settings})
    )
    return graphdiff.snapshot(model, torch.randint(20, (2, 6)), scenarios=False)


EAGER, ROUTED = {"attn_implementation": "eager"}, {"family": "mixtral", "experts_implementation": "eager"}


@pytest.mark.parametrize(
    ("both", "edit", "title"),
    [
        ({}, {"num_key_value_heads": 2}, "grouped-query attention: key/value heads 4 → 2"),
        (EAGER, {"num_key_value_heads": 1}, "multi-query attention: key/value heads 4 → 1"),
        ({}, {"head_dim": 8}, "attention: head width 4 → 8"),
        ({}, {"rms_norm_eps": 1e-3}, "LlamaRMSNorm: variance_epsilon 1e-06 → 0.001"),
        ({"family": "mistral", "sliding_window": 4}, {"sliding_window": 2}, "attention: sliding window 4 → 2"),
        (ROUTED, {"num_local_experts": 6}, "routed experts: number 8 → 6"),
        (ROUTED, {"num_experts_per_tok": 3}, "routed experts: top-k 2 → 3"),
        (ROUTED, {"hidden_act": "gelu"}, "routed experts rewritten: now with gelu; without silu"),
    ],
)
def test_edits_to_a_language_model(both, edit, title):
    (found,) = titles(language_model(**both), language_model(**{**both, **edit}))
    assert re.fullmatch(rf".*?: {re.escape(title)}, in \d places", found)


@pytest.mark.filterwarnings("error::graphdiff.GraphdiffWarning")
def test_another_routing_is_no_change():
    old, new = (language_model(**ROUTED, num_local_experts=16, seed=seed) for seed in (1, 2))
    assert (titles(old, new), "routed to other experts" in notes(old, new)) == ([], True)
    assert not graphdiff.diff(old, new, strict=True).identical


def test_a_router_is_no_renamed_gate():
    old, new = (language_model(family, rms_norm_eps=1e-5) for family in ("mistral", "mixtral"))
    assert "layers.{0,1}.mlp: gated MLP (SwiGLU) of width 24 → 8 routed experts (top 2), in 2 places" in titles(
        old, new
    )
    assert graphdiff.diff(old, new).key_map() == {}


def test_the_key_map_holds_only_what_loads():
    old, new = (
        snap(Three(lambda m, x, n=name: getattr(m, n)(x), **{name: nn.Linear(4, width)}))
        for name, width in (("fc", 3), ("head", 5))
    )
    assert graphdiff.diff(old, new).key_map() == {}


@pytest.mark.parametrize(("use", "expected"), [(torch.mul, {"old.0": "new.0"}), (torch.div, {})])
def test_the_key_map_leaves_out_a_tensor_that_is_used_in_another_way(use, expected):
    def model(name, use):
        tensors = {name: nn.ParameterList([torch.ones(4)])}
        return snap(Three(lambda m, x: m.b(use(m.a(x), getattr(m, name)[0])), **tensors), probe=False)

    old, new = model("old", torch.mul), model("new", use)
    assert kinds(old, new)["renamed"] == 1
    assert graphdiff.diff(old, new).key_map() == expected


@pytest.mark.parametrize(
    ("old", "new", "title"),
    [
        (lambda x: x / (1 + (-x).exp()), F.silu, "written-out SiLU → fused silu; same results"),
        (lambda x: x * torch.sigmoid(1.702 * x), F.gelu, "written-out GELU (sigmoid approximation) → GELU (exact)"),
        (
            lambda x: F.layer_norm(x, (4,)),
            lambda x: (x - x.mean(1, True)) / (x.std(1, keepdim=True) + 1e-5),
            "layer_norm → written-out LayerNorm: eps now outside the root, variance now divided by n − 1",
        ),
        (F.relu, lambda x: x.relu().clamp(max=1e4), "clamp(max=10000) added"),
        (F.relu, lambda x: x.relu() / 8, "div by 8 added"),
        (lambda x: F.gelu(x, approximate="tanh"), F.gelu, "gelu: approximate tanh → none"),
    ],
)
def test_formulas_and_settings(old, new, title):
    assert titles(*(snap(lambda m, x, f=f: m.b(f(m.a(x)))) for f in (old, new))) == [f"after a: {title}"]


class Feed(nn.Module):
    def __init__(self, is_gated):
        super().__init__()
        self.up, self.gate, self.down = nn.Linear(4, 6), nn.Linear(4, 6) if is_gated else None, nn.Linear(6, 4)

    def forward(self, x):
        return self.down(F.silu(self.gate(x)) * self.up(x) if self.gate else F.gelu(self.up(x)))


@pytest.mark.parametrize(
    "record", [snap, lambda model, x: graphdiff.loads(dump(model, x))], ids=["snapshot", "torchviz"]
)
def test_gated_mlps_and_squeeze_and_excitation(record):
    old, new = (record(nn.Sequential(nn.Linear(4, 4), Feed(is_gated)), torch.ones(2, 4)) for is_gated in (False, True))
    assert titles(old, new) == ["module 1: MLP now gated (SwiGLU)"]
    middles = nn.Identity(), torchvision.ops.SqueezeExcitation(8, 2)
    old, new = (
        record(nn.Sequential(nn.Conv2d(3, 8, 1), m, nn.Conv2d(8, 8, 1)), torch.ones(2, 3, 4, 4)) for m in middles
    )
    assert titles(old, new) == ["module 1: squeeze-and-excitation of width 2 added"]


def test_another_patch_size_and_another_rank():
    old, new = (
        snap(torchvision.models.VisionTransformer(16, size, 1, 2, 8, 8), torch.ones(2, 3, 16, 16)) for size in (8, 4)
    )
    assert titles(old, new) == ["conv_proj: patch embedding: patch size 8×8 → 4×4"]
    old, new = (snap(Three(lambda m, x: m.a(x) + m.c(m.b(x)), b=nn.Linear(4, r), c=nn.Linear(r, 4))) for r in (1, 2))
    assert titles(old, new)[0].endswith("LoRA rank 1 → 2")


def test_rotary_embeddings_that_pair_other_features():
    def rotary(turn):
        angles = torch.arange(8.0).view(2, 4)
        return snap(lambda m, x: (h := m.a(x)) * angles.cos() + turn(h) * angles.sin())

    old = rotary(lambda x: torch.cat([-x[:, 2:], x[:, :2]], 1))
    (found,) = titles(old, rotary(lambda x: torch.stack([-x[:, 1::2], x[:, ::2]], 2).flatten(1)))
    assert found.endswith("rotary embedding (RoPE) now pairs neighbours, not halves")


def test_a_reshape_before_a_softmax_is_no_attention():
    old, new = (snap(Three(lambda m, x, n=n: m.a(x).view(2, n, 4).softmax(-1), a=nn.Linear(4, 4 * n))) for n in (3, 5))
    assert "heads" not in titles(old, new)[0]


def test_classes_and_attributes_alone_are_no_change_and_hold_no_text(tmp_path):
    class Renamed(Three):
        pass

    (model := Renamed()).__dict__.update(note=3, token="hf_secret", folder=tmp_path)
    graphdiff.save(snap(model), tmp_path / "model.dot")
    assert (titles(snap(Three()), tmp_path / "model.dot"), rules(snap(Three()), snap(model))) == ([], {})
    assert not re.search(f"hf_secret|{tmp_path.name}", (tmp_path / "model.dot").read_text())


def test_show_tells_a_llama_on_one_screen(tmp_path):
    graphdiff.save(language_model(num_hidden_layers=6, num_key_value_heads=2), tmp_path / "llama.dot")
    shown = run("show", tmp_path / "llama.dot").stdout
    assert len(shown.splitlines()) < 15
    assert re.search(r"(?s)6× .*RMSNorm.*causal grouped-query attention with RoPE.*RMSNorm.*gated MLP", shown)
