"""Edits that people make to the code of a block, as a snapshot and as a torchviz dump tell them."""

from collections import OrderedDict

import pytest
import torch
import torch.nn.functional as F
import transformers
from helpers import dump, titles
from torch import nn
from torch.nn.utils import parametrizations
from toys import rules, snap

import graphdiff


class RootMeanSquare(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * self.weight


class Attention(nn.Module):
    def __init__(self, edit):
        super().__init__()
        self.edit = edit
        if edit == "split qkv":
            self.q, self.k, self.v = (nn.Linear(8, 8) for _ in range(3))
        else:
            self.qkv = nn.Linear(8, 24)
        self.register_buffer("mask", torch.ones(6, 6).tril())

    def forward(self, x):
        parts = (self.q(x), self.k(x), self.v(x)) if self.edit == "split qkv" else self.qkv(x).split(8, 2)
        q, k, v = (part.view(2, 6, 2, 4).transpose(1, 2) for part in parts)
        if self.edit == "fused attention":
            return F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).reshape(2, 6, 8)
        scores = q @ k.transpose(2, 3) * 0.5
        if self.edit != "no mask":
            scores = scores.masked_fill(self.mask == 0, -1e9)
        return (scores.softmax(-1) @ v).transpose(1, 2).reshape(2, 6, 8)


class Block(nn.Module):
    def __init__(self, edit):
        super().__init__()
        norm = RootMeanSquare if edit == "rms norm" else nn.LayerNorm
        self.edit, self.norm1, self.attn, self.norm2 = edit, norm(8), Attention(edit), norm(8)
        self.mlp = nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 8))

    def forward(self, x):
        if self.edit == "post-norm":
            x = self.norm1(x + self.attn(x))
            return self.norm2(x + self.mlp(x))
        if self.edit == "mlp first":
            x = x + self.mlp(self.norm2(x))
            return x + self.attn(self.norm1(x))
        mixed = x if self.edit == "no attention" else x + self.attn(self.norm1(x))
        norm = self.norm1 if self.edit == "one norm twice" else self.norm2
        y = self.mlp(norm(x if self.edit == "parallel" else mixed))
        return mixed - y if self.edit == "minus" else mixed + (y * 0.5 if self.edit == "halved" else y)


class Decoder(nn.Module):
    def __init__(self, edit):
        super().__init__()
        blocks = [Block(edit)] * 3 if edit == "one block thrice" else [Block(edit) for _ in range(3)]
        self.edit, self.embed = edit, nn.Embedding(20, 8)
        self.blocks = blocks if edit == "plain list" else nn.ModuleList(blocks)
        self.head = nn.Linear(8, 20)
        if edit in ("weight_norm", "spectral_norm"):
            getattr(parametrizations, edit)(self.head)

    def forward(self, tokens):
        x = self.embed(tokens)
        for index in {"last block skipped": (0, 1), "blocks swapped": (0, 2, 1)}.get(self.edit, (0, 1, 2)):
            x = self.blocks[index](x)
        return self.head(x)


def graph(edit, origin):
    model, tokens = Decoder(edit), torch.zeros(2, 6, dtype=torch.long)
    return snap(model, tokens) if origin == "snapshot" else graphdiff.loads(dump(model, tokens))


BOTH = {
    "split qkv": "fused qkv (linear 8→24) split into q, k and v, in 3 places",
    "fused attention": "attention now fused, in 3 places",
    "rms norm": "layer_norm → written-out RMSNorm",
    "post-norm": "blocks.{0..2}.norm{1,2}: pre-norm → post-norm",
    "parallel": "layer_norm reads an earlier result, not the add, in 3 places",
    "mlp first": "order changed: mlp now comes before attn, in 3 places",
    "no attention": "residual branch",
    "one norm twice": "weights tied: shares the weight of norm1, in 3 places",
    "minus": "add → sub, in 3 places",
    "one block thrice": "weights tied: shares the weight of blocks.0",
    "blocks swapped": "order changed: blocks.2 now comes before blocks.1",
    "weight_norm": "head: weight is now computed by weight_norm",
    "spectral_norm": "head: weight is now computed by mv + vdot + div",
}
SNAPSHOT_ONLY = {
    "no mask": "attention no longer causal, in 3 places",
    "halved": "scaling by 0.5 added, in 3 places",
    "plain list": "no longer registered with the model",
    "last block skipped": "blocks.2: block no longer reaches the output, but is still in the model",
}
CASES = [(edit, origin) for edit in BOTH for origin in ("snapshot", "torchviz")]


@pytest.mark.parametrize(("edit", "origin"), CASES + [(edit, "snapshot") for edit in SNAPSHOT_ONLY])
def test_a_rewrite_and_its_undoing_are_one_finding_each(edit, origin):
    old, new = graph(None, origin), graph(edit, origin)
    (found,) = titles(old, new)
    assert (BOTH | SNAPSHOT_ONLY)[edit] in found
    assert len(titles(new, old)) == 1


@pytest.mark.parametrize("origin", ["snapshot", "torchviz"])
@pytest.mark.parametrize("edit", ["fused attention", "post-norm", "parallel", "minus", "blocks swapped"])
def test_a_rewrite_that_keeps_every_weight_and_path_breaks_no_rule_on_structure(edit, origin):
    gives_other_results = origin == "snapshot" and edit != "fused attention"
    assert list(rules(graph(None, origin), graph(edit, origin))) == ["results-changed"] * gives_other_results


@pytest.mark.parametrize("origin", ["snapshot", "torchviz"])
def test_using_an_idle_layer_again_unties_it(origin):
    assert list(rules(graph("one norm twice", origin), graph(None, origin))) == ["results-changed"] * (
        origin == "snapshot"
    ) + ["weight-tying-changed"]


def test_other_groups_are_not_told_as_another_width():
    old, new = (graphdiff.snapshot(nn.Sequential(nn.Conv2d(8, 8, 1, groups=n)), torch.ones(1, 8, 2, 2)) for n in (1, 4))
    assert titles(old, new) == ["module 0: conv: groups 1 → 4"]


def language_model(family, **options):
    sizes = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "vocab_size": 20, "use_cache": False}
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(family, **sizes, **options))
    return snap(model, torch.ones(1, 4, dtype=torch.long))


def test_a_removed_layer_does_not_hide_a_change_of_order_beside_it():
    old, new = (language_model("opt", do_layer_norm_before=before) for before in (True, False))
    assert titles(old, new) == [
        "decoder.layers.{0..2}.*: pre-norm → post-norm",
        "decoder.final_layer_norm: layer_norm removed",
    ]


def test_an_add_is_not_taken_for_that_of_the_next_block():
    old, new = (language_model("gpt_neox", intermediate_size=32, use_parallel_residual=each) for each in (True, False))
    assert (titles(old, new), list(rules(old, new))) == (
        ["layers.{0..2}: GPTNeoXLayer: use_parallel_residual True → False"],
        ["results-changed"],
    )


def test_a_stem_in_the_place_of_another_is_one_finding():
    stems = {"plain": nn.Conv2d(3, 8, 3), "deep": nn.Sequential(nn.Conv2d(3, 4, 1), nn.ReLU(), nn.Conv2d(4, 8, 3))}
    models = [nn.Sequential(OrderedDict({name: stem, "norm": nn.BatchNorm2d(8)})) for name, stem in stems.items()]
    assert len(titles(*(graphdiff.snapshot(model, torch.ones(1, 3, 4, 4)) for model in models))) == 1
