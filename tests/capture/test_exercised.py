"""A guard that cannot act leaves no doubt, and its sibling that can is never called the same."""

import random

import pytest
import torch
import torch.nn.functional as F
from helpers import titles
from torch import nn
from torch.distributions import Normal
from toys import Three, rules, snap

import graphdiff
from graphdiff.formats.digraph import from_digraph
from graphdiff.graph.ranges import value_ranges

X = torch.linspace(-2, 2, 64).view(2, 8, 4)
FAR = torch.tensor([1e4, 2e4, 3e4, 4e4])


def snapshots(*steps, **options):
    """Each step gets the result of a linear layer."""
    return [snap(lambda m, x, step=step: step(m.a(x)), X, **options) for step in steps]


def diff(old, new, **options):
    return graphdiff.diff(*snapshots(old, new, **options))


def same(h):
    return h


def length(h):
    return h.norm(dim=-1, keepdim=True)


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx, h):
        return h.view_as(h)

    @staticmethod
    def backward(ctx, gradient):
        return -0.5 * gradient


HARMLESS = {
    "sigmoid": (lambda h: h.sigmoid().clamp(0, 1), torch.sigmoid),
    "wider bound": (lambda h: h.tanh().clamp(-1, 1), lambda h: h.tanh().clamp(-2, 2)),
    "scaled tanh": (lambda h: ((h.tanh() + 1) / 2 * 255).clamp(0, 255), lambda h: (h.tanh() + 1) / 2 * 255),
    "sum of squares": (lambda h: (h * h).sum(-1).clamp_min(0).sqrt(), lambda h: (h * h).sum(-1).sqrt()),
    "relu twice": (lambda h: h.relu().mT.clamp(min=0), lambda h: h.relu().mT),
    "relu6 of a share": (lambda h: F.relu6(h.softmax(-1)), lambda h: h.softmax(-1)),
    "floor below an offset": (lambda h: (F.softplus(h) + 0.1).clamp(min=0.01), lambda h: F.softplus(h) + 0.1),
    "tensor above a share": (lambda h: torch.minimum(h.sigmoid(), torch.ones_like(h)), torch.sigmoid),
    "test that never holds": (lambda h: torch.where(h.sigmoid() > 1, 0, h), same),
    "tensor for a number": (lambda h: h.clamp(max=1e4), lambda h: torch.minimum(torch.full_like(h, 1e4), h)),
    "one tensor in other words": (lambda h: h.clamp(max=FAR), lambda h: torch.minimum(h, FAR)),
    "normalize": (lambda h: h / length(h).clamp_min(1e-12), lambda h: F.normalize(h, dim=-1)),
    "logit": (lambda h: (h / 99).sigmoid().clamp(1e-6, 1 - 1e-6).logit(), lambda h: (h / 99).sigmoid().logit(1e-6)),
    "distribution": (
        lambda h: h + (h.sigmoid() + 0.1) * torch.randn_like(h),
        lambda h: Normal(h, h.sigmoid() + 0.1).rsample(),
    ),
    "softmax before argmax": (lambda h: h.softmax(-1).argmax(-1), lambda h: h.argmax(-1)),
    "temperature before topk": (lambda h: (h / 2).log_softmax(-1).topk(2)[1], lambda h: h.topk(2)[1]),
    "root before argmin": (lambda h: h.square().sum(-1).sqrt().argmin(1), lambda h: (-h.square().sum(-1)).argmax(1)),
    "threshold on logits": (lambda h: h.sigmoid() > 0.5, lambda h: h > 0),
    "gradient reversal": (Reversal.apply, lambda h: h.detach() - 0.5 * (h - h.detach())),
}
HARMFUL = {
    "past the range": (lambda h: (h / 999).sigmoid().clamp(0, 0.999), lambda h: (h / 999).sigmoid()),
    "a sum of shares": (lambda h: (h / 999).sigmoid().sum(-1).clamp(max=3.9), lambda h: (h / 999).sigmoid().sum(-1)),
    "floor above zero": (lambda h: (h / 99).exp().clamp(min=1e-9), lambda h: (h / 99).exp()),
    "cosine": (lambda h: F.cosine_similarity(h, h.sin()).clamp(-1, 1), lambda h: F.cosine_similarity(h, h.sin())),
    "a tensor as limit": (same, lambda h: h.clamp(max=torch.tensor([1e4]))),
    "a filled limit": (same, lambda h: torch.minimum(h, torch.full_like(h, 1e4))),
    "the limit first": (same, lambda h: torch.maximum(-FAR, h)),
    "a computed limit": (same, lambda h: torch.minimum(h, h.sin() + 1e4)),
    "another tensor": (lambda h: h.clamp(max=FAR * 1), lambda h: torch.minimum(h, FAR.flip(0))),
    "a tensor as threshold": (same, lambda h: torch.where(h > FAR, FAR, h)),
    "another floor": (lambda h: h / length(h).clamp_min(1e-6), lambda h: F.normalize(h, dim=-1)),
    "no floor": (lambda h: h / length(h), lambda h: F.normalize(h, dim=-1)),
    "floor on the square": (
        lambda h: h / h.square().sum(-1, True).clamp_min(1e-12).sqrt(),
        lambda h: F.normalize(h, dim=-1),
    ),
    "a check of one's own": (same, lambda h: h if (h > -1e5).all() else -h),
    "softmax on another axis": (lambda h: h[:1, :2].softmax(1).argmax(-1), lambda h: h[:1, :2].argmax(-1)),
    "square before argmax": (lambda h: (h + 999).square().argmax(-1), lambda h: h.argmax(-1)),
    "another threshold": (lambda h: h.sigmoid() > 0.5001, lambda h: h > 0),
    "behind zeros": tuple(lambda h, f=f: h + (h - 1e4).relu() * f(h) for f in (torch.sin, torch.cos)),
}


@pytest.mark.parametrize("case", HARMLESS)
def test_a_guard_that_cannot_act_leaves_no_doubt(case):
    old, new = snapshots(*HARMLESS[case])
    for change in (graphdiff.diff(old, new), graphdiff.diff(new, old)):
        assert (change.results, "Not seen" in str(change)) == ("same", False), str(change)


@pytest.mark.parametrize("case", HARMFUL)
def test_a_guard_that_could_act_is_not_the_same_in_verdict_or_title(case):
    old, new = snapshots(*HARMFUL[case])
    for change in (graphdiff.diff(old, new), graphdiff.diff(new, old)):
        assert (change.results != "same", "same results" in str(change)) == (True, False), str(change)


def test_a_title_is_in_doubt_even_where_a_later_module_differs():
    def model(first, last):
        return snap(nn.Sequential(Three(lambda m, x: first(m.a(x))), last), X)

    old = model(lambda h: h * 2, nn.Tanh())
    assert "same results" in titles(old, model(lambda h: h + h, nn.GELU()))[0]
    assert "same results" not in str(titles(old, model(lambda h: (h + h).clamp(max=1e4), nn.GELU())))


def test_a_rewrite_that_drops_a_dropout_is_the_same_only_outside_training():
    old, new = (lambda m, x: F.dropout(m.a(x) * 2, 0.1, m.training)), (lambda m, x: (h := m.a(x)) + h)
    assert titles(snap(old), snap(new))[0].endswith("same results outside training")


STEPS = [
    *(torch.sigmoid, torch.tanh, torch.relu, torch.abs, torch.neg, torch.square, F.relu6, F.softplus, F.hardtanh),
    *(lambda h: h * -3, lambda h: 1 - h, lambda h: h / 4, lambda h: h + 2, lambda h: 2 / (h.abs() + 1)),
    *(lambda h: h.clamp(-0.5, 2).exp(), lambda h: h.cumsum(0), lambda h: h * h.sin(), lambda h: h.log_softmax(0)),
]


def test_no_value_lies_outside_its_range():
    chooser, inputs, bounded = random.Random(0), torch.linspace(-3, 3, 61) ** 5, 0
    for _ in range(40):
        steps = chooser.choices(STEPS, k=4)

        def chain(m, h, steps=steps):
            for step in steps:
                h = step(h)
            return h

        graph = from_digraph(snap(chain, inputs, probe=False))
        (output,) = graph.having("output")
        low, high = value_ranges(graph)[graph.nodes[output].inputs[0]]
        values = chain(None, inputs.double())
        assert low - 1e-9 <= values.min() <= values.max() <= high + 1e-9
        bounded += high - low < float("inf")
    assert bounded > 10


IN_TRAINING = {
    "float16": lambda h: h.half().to(h.dtype),
    "bfloat16": lambda h: h.to(torch.bfloat16).float(),
    "10000": lambda h: h.clamp(max=1e4),
    "nan_to_num": torch.nan_to_num,
}


@pytest.mark.parametrize("named", IN_TRAINING)
def test_a_guard_that_only_training_meets_leaves_training_unknown(named):
    old = snap(lambda m, x: m.a(x), X, scenarios=True)
    new = snap(lambda m, x: IN_TRAINING[named](m.a(x)) if m.training else m.a(x), X, scenarios=True)
    change = graphdiff.diff(old, new)
    assert (change.to_dict()["verdict"], change.to_dict()["scenarios"]["training"]["results"]) == ("unknown",) * 2
    assert named in str(change)
    assert "results-unverified" in rules(old, new)
    assert graphdiff.diff(new, new).to_dict()["verdict"] == "same"


@pytest.mark.parametrize("case", ["sigmoid", "wider bound", "normalize", "distribution", "gradient reversal"])
def test_a_harmless_rewrite_is_the_same_in_every_scenario(case):
    change = diff(*HARMLESS[case], scenarios=True)
    assert (change.to_dict()["verdict"], "outside training" in str(change)) == ("same", False), str(change)
