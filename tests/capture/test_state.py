"""All that a call leaves behind is compared, and a harmless way to keep something is no change."""

from functools import cache

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from toys import Three, snap

import graphdiff


class Layer(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.run, self.fc, self.kept, self.longest = forward, nn.Linear(4, 4), None, 32
        self.generator = torch.Generator().manual_seed(1)
        self.register_buffer("average", torch.ones(4))
        self.register_buffer("unsaved", torch.ones(4), persistent=False)

    def forward(self, x):
        return self.run(self, x)

    def train(self, mode=True):
        if self.run is renewed_by_train:
            self.kept = None
        return super().train(mode)


@cache
def snapshot(forward):
    return graphdiff.snapshot(nn.Sequential(Layer(forward)), torch.randn(2, 8, 4), scenarios=["training", "history"])


def plain(m, x):
    return m.fc(x)


def leaving(**attributes):
    def forward(m, x):
        y = m.fc(x)
        for name, make in attributes.items():
            setattr(m, name, make(y))
        return y

    return forward


def loss(y):
    return y.square().mean()


def only_in_eval(factor):
    def forward(m, x):
        if not m.training:
            m.scores = x * factor
        return m.fc(x)

    return forward


def bounded(m, x):
    return F.linear(x, m.fc.weight.tanh())


def never_renewed(m, x):
    if m.kept is None and not m.training:
        m.kept = m.fc.weight.tanh()
    return F.linear(x, m.fc.weight.tanh() if m.training else m.kept)


def renewed_by_train(m, x):
    return never_renewed(m, x)


def renewed_in_training(m, x):
    if m.training:
        m.kept = None
    return never_renewed(m, x)


def renewed_by_version(m, x):
    if m.longest != m.fc.weight._version:
        m.kept, m.longest = None, m.fc.weight._version
    return never_renewed(m, x)


def table(length, longest=32):
    return torch.arange(length)[:, None] / longest


def positions(m, x):
    return m.fc(x + table(x.size(1)))


def growing_table(m, x):
    if m.kept is None or len(m.kept) < x.size(1):
        m.kept = table(x.size(1))
    return m.fc(x + m.kept[: x.size(1)])


def growing_table_with_room(m, x):
    if m.kept is None or len(m.kept) < x.size(1):
        m.kept = table(2 * x.size(1))
    return m.fc(x + m.kept[: x.size(1)])


def table_built_once(m, x):
    if m.kept is None:
        m.kept = table(x.size(1))
    return m.fc(x + m.kept[: x.size(1)])


def scaled(m, x):
    return m.fc(x + table(x.size(1), max(32, x.size(1))))


def scaled_by_the_longest(m, x):
    m.longest = max(m.longest, x.size(1))
    return m.fc(x + table(x.size(1), m.longest))


def dropout(m, x):
    return F.dropout(m.fc(x), 0.25, m.training)


def masked(draw):
    def forward(m, x):
        return m.fc(x) * draw(m, x.shape) / 0.75 if m.training else m.fc(x)

    return forward


def drawn_once(m, shape):
    if m.kept is None:
        m.kept = torch.rand(shape) > 0.25
    return m.kept


def seeded_before(m, x):
    torch.manual_seed(3)
    return dropout(m, x)


def seeded_after(m, x):
    y = dropout(m, x)
    torch.manual_seed(3)
    return y


def decaying(buffer, factor):
    class Decay(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, state):
            ctx.state = state
            return x * 2

        @staticmethod
        def backward(ctx, gradient):
            ctx.state.mul_(factor)
            return gradient * 2, None

    return lambda m, x: Decay.apply(m.fc(x), getattr(m, buffer)) + getattr(m, buffer).clone()


with_loss = leaving(kl=loss)
fixed_seed = masked(lambda m, shape: torch.rand(shape, generator=torch.Generator().manual_seed(42)) > 0.25)
SAME_NOISE = "training has the same noise in every step, first in 0"


@pytest.mark.parametrize(
    ("old", "new", "rule", "message"),
    [
        (with_loss, leaving(kl=lambda y: y.square().sum()), "training-changed", "leaves other values in 0.kl"),
        (with_loss, leaving(kl=lambda y: (y * y.detach()).mean()), "training-changed", "0.kl gives other gradients"),
        (with_loss, leaving(kl=lambda y: loss(y).detach()), "training-changed", "0.kl gives other gradients"),
        (with_loss, plain, "training-changed", "no longer leaves the loss that was in 0.kl"),
        (leaving(all=lambda y: [loss(y)]), leaving(all=lambda y: [y.mean()]), "training-changed", "values in 0.all"),
        (leaving(unsaved=loss), leaving(unsaved=lambda y: y.mean()), "training-changed", "values in 0.unsaved"),
        (only_in_eval(2), only_in_eval(3), "state-changed", "leaves other values in 0.scores"),
        (bounded, never_renewed, "state-changed", "after a change of the weights no longer agrees with a fresh model"),
        (scaled, scaled_by_the_longest, "state-changed", "after a larger input no longer agrees with a fresh model"),
        (growing_table, table_built_once, "state-changed", "a call after a smaller input fails, first in 0"),
        (dropout, fixed_seed, "training-changed", SAME_NOISE),
        (dropout, masked(drawn_once), "training-changed", SAME_NOISE),
        (dropout, seeded_before, "training-changed", SAME_NOISE),
        (dropout, seeded_after, "training-changed", SAME_NOISE),
        (decaying("average", 1), decaying("average", 0.5), "training-changed", "backward pass writes other saved"),
        (decaying("unsaved", 1), decaying("unsaved", 0.5), "training-changed", "the second gives other outputs"),
    ],
)
def test_what_a_call_leaves_behind_is_compared(old, new, rule, message):
    change = graphdiff.diff(snapshot(old), snapshot(new))
    errors = {each.rule: each.message for each in graphdiff.check(change, config={}) if each.severity == "error"}
    assert (change.verdict, list(errors)) == ("different", [rule])
    assert message in errors[rule]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (with_loss, leaving(divergence=lambda y: (y * y).mean())),
        (plain, with_loss),
        (leaving(hidden=lambda y: y), plain),
        (leaving(size=lambda y: y.detach().norm()), leaving(norm=lambda y: y.detach().norm())),
        (leaving(keys=lambda y: y), leaving(keys=lambda y: y.mT)),
        (bounded, renewed_by_train),
        (bounded, renewed_in_training),
        (bounded, renewed_by_version),
        (positions, growing_table),
        (growing_table, growing_table_with_room),
        (dropout, masked(lambda m, shape: torch.rand(shape, generator=m.generator) > 0.25)),
    ],
)
def test_a_harmless_way_to_keep_something_is_the_same(old, new):
    change = graphdiff.diff(snapshot(old), snapshot(new))
    assert change.verdict == "same", str(change)


@pytest.mark.parametrize(("old", "new"), [(never_renewed, bounded), (fixed_seed, dropout)])
def test_a_mending_breaks_no_rule(old, new):
    change = graphdiff.diff(snapshot(old), snapshot(new))
    assert "Mended: " in str(change)
    assert not [each for each in graphdiff.check(change, config={}) if each.severity == "error"]


def streaming(m, x):
    m.kept = m.fc(x if m.kept is None else x + m.kept.mean().detach())
    return m.kept


def test_a_stream_that_forgets_its_state_is_not_mended():
    change = graphdiff.diff(snapshot(streaming), snapshot(plain))
    assert change.results == "different"
    assert "mended" not in str(change).lower()


def test_where_weights_were_only_removed_the_rest_are_judged():
    old, new = snap(lambda m, x: m.c(m.a(x) + m.b(x))), snap(Three(lambda m, x: m.c(m.a(x)), b=None))
    change = graphdiff.diff(old, new)
    assert (change.results, graphdiff.diff(new, old).results) == ("different", "unknown")
    assert "on the weights that remain, without b.weight, b.bias" in str(change)


def test_a_bias_without_effect_may_be_removed():
    def centred(m, x):
        return m.a(x) - m.a(x).mean(0)

    assert graphdiff.diff(snap(centred), snap(Three(centred, a=nn.Linear(4, 4, bias=False)))).results == "same"


def projecting(draw, kind):
    def recipe():
        model = Three(lambda m, x: m.a(x) @ m.projection)
        if kind == "attribute":
            model.projection = draw()
        else:
            model.register_buffer("projection", draw(), persistent=kind == "saved")
        return model, torch.randn(2, 4)

    return graphdiff.snapshot(recipe, scenarios=["initial-weights"])


@pytest.mark.parametrize(("kind", "results"), [("saved", "same"), ("unsaved", "different"), ("attribute", "different")])
def test_a_random_tensor_that_no_checkpoint_restores_is_part_of_the_results(kind, results):
    old = projecting(lambda: torch.randn(4, 16), kind)
    assert graphdiff.diff(old, projecting(lambda: torch.randn(4, 16) * 10, kind)).results == results
    assert graphdiff.diff(old, projecting(lambda: torch.empty(4, 16).normal_(), kind)).verdict == "same"
