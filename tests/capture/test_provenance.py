"""A recipe shows where each tensor's values come from. A bare module leaves only their look."""

import math
import random

import numpy
import pytest
import torch
from helpers import notes, titles
from torch import nn
from toys import Three, rules, snap

import graphdiff

CIFAR, CLIP = (0.4914, 0.4822, 0.4465), (0.48145466, 0.4578275, 0.40821073)


def holding(tensor, how="saved"):
    model = Three(lambda m, x: m.a(x) + m.table.float().flatten().cumsum(0).mean())
    if how == "frozen":
        model.table = nn.Parameter(tensor, requires_grad=False)
    elif how == "attribute":
        model.table = tensor
    else:
        model.register_buffer("table", tensor, persistent=how == "saved")
    return model


def recipe(make, how="saved", **options):
    return graphdiff.snapshot(lambda: (holding(make(), how), torch.zeros(2, 4)), **options)


def rotary(base):
    angles = torch.arange(16)[:, None] * base ** -(torch.arange(4) / 4)
    return torch.stack([angles.cos(), angles.sin()], -1).bfloat16()


def piecewise(scale):
    table = torch.randn(6, 2)
    table[:, 0], table[:, 1] = (torch.arange(6.0) ** 2 * scale).sin(), 1
    return table


@pytest.mark.parametrize("how", ["saved", "unsaved", "attribute", "frozen"])
@pytest.mark.parametrize(
    "make",
    [
        lambda new: torch.tensor(CLIP if new else CLIP[::-1]),
        lambda new: (torch.arange(40.0) ** 2 * (1 + new)).sin(),
        lambda new: torch.from_numpy(numpy.sin(numpy.arange(40.0) ** 2 * (1 + new))).float(),
        lambda new: rotary(1e4 if new else 5e5),
        lambda new: piecewise(1 + new),
    ],
)
def test_what_a_recipe_computes_is_compared_whatever_it_looks_like(make, how):
    old, new = (recipe(lambda new=new: make(new), how) for new in (0, 1))
    assert (graphdiff.diff(old, new).results, "table has other values" in titles(old, new)[0]) == ("different", True)


@pytest.mark.parametrize("how", ["saved", "unsaved", "frozen"])
@pytest.mark.parametrize(
    "draw",
    [
        lambda: torch.rand(12).sort().values,
        lambda: torch.tensor(numpy.random.default_rng().random(12)).float(),
        lambda: torch.full((3,), random.random()),
        lambda: torch.arange(3) * torch.rand(()).item(),
        lambda: torch.empty(12),
    ],
)
def test_what_a_recipe_draws_is_not(draw, how):
    change = graphdiff.diff(*(recipe(draw, how, seed=seed) for seed in (1, 2)))
    assert (change.identical, change.results) == (True, "same")


def test_a_checkpoint_that_a_recipe_loads_changes_nothing():
    def loading(table):
        def build():
            model = holding(torch.ones(12))
            model.register_buffer("mask", torch.ones(4, 4).tril())
            model.run = lambda m, x: m.a(x) @ m.mask * m.table[:4]
            model.load_state_dict({**model.state_dict(), **table})
            return model, torch.zeros(2, 4)

        return graphdiff.snapshot(build)

    fresh = loading({})
    for table in (torch.rand(12), torch.rand(12)):
        change = graphdiff.diff(fresh, loading({"table": table}))
        assert (change.identical, change.results) == (True, "same")


@pytest.mark.parametrize("take", [lambda build: graphdiff.snapshot(build), lambda build: graphdiff.snapshot(*build())])
def test_a_saved_mask_that_loses_its_tril(take):
    def attend(m, x):
        return (m.a(x) @ m.b(x).mT).masked_fill(m.bias == 0, -math.inf).softmax(-1) @ x

    def build(shape):
        (model := Three(attend)).register_buffer("bias", shape(torch.ones(8, 8)))
        return model, torch.zeros(2, 8, 4)

    old, new = (take(lambda shape=shape: build(shape)) for shape in (torch.tril, torch.clone))
    assert list(rules(old, new)) == ["causality-lost", "results-changed"]


def test_a_bare_module_compares_what_it_can_and_says_when_it_guessed():
    cifar, clip, other = (snap(holding(torch.tensor(mean))) for mean in (CIFAR, CLIP, CLIP[::-1]))
    assert "table has other values" in titles(cifar, clip)[0]
    assert (titles(clip, other), "by their look alone" in notes(clip, other)) == ([], True)
    assert graphdiff.diff(clip, recipe(lambda: torch.tensor(CLIP))).identical
    (title,) = titles(*(snap(holding(rotary(base), "attribute")) for base in (5e5, 1e4)))
    assert "table has other values" in title


def test_whole_numbers_are_compared_exactly():
    def stopping(ids):
        model = holding(torch.tensor(ids))
        model.run = lambda m, x: m.a(x) * torch.isin(x.long(), m.table).logical_not()
        return snap(model)

    old, new = stopping([128001, 128008, 128009]), stopping([128001, 128007, 128009])
    assert ("128008" in titles(old, new)[0], list(rules(old, new))) == (True, ["results-unverified"])


def test_a_table_that_fills_an_empty_tensor_from_its_own_half_is_code():
    def table(base):
        values = torch.empty(6, 8)
        values[:, :4] = (torch.arange(6.0)[:, None] * base ** -(torch.arange(4) / 4)).sin()
        values[:, 4:] = values[:, :4].flip(1)
        return values

    old, new = (recipe(lambda base=base: table(base), "unsaved") for base in (100.0, 1e4))
    assert graphdiff.diff(old, new).results == "different"


@pytest.mark.parametrize(
    ("make", "how"),
    [(lambda scale: torch.tensor(scale), "frozen"), (lambda scale: torch.randn(8) * scale, "unsaved")],
    ids=["a frozen number", "random features"],
)
def test_the_scale_of_a_drawn_tensor_is_an_initial_weight(make, how):
    assert "init-changed" in rules(*(recipe(lambda scale=scale: make(scale), how) for scale in (0.5, 2.0)))
