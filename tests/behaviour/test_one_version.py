"""One version by itself: a contradiction gets its warning, and a model that means what it does gets none."""

import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import graphdiff
from graphdiff.analysis import analyse
from graphdiff.behaviour import behaviour_of
from graphdiff.formats import unboxed
from graphdiff.formats.digraph import from_digraph
from graphdiff.report import behaviour
from graphdiff.rules.judge import judge
from graphdiff.rules.policy import Policy


class Net(nn.Module):
    """A few layers, of which a test's `forward` gets those that it names."""

    def __init__(self, **layers):
        super().__init__()
        for name, layer in layers.items():
            setattr(self, name, layer)


def graph_of(forward, shape=(2, 8, 4), **layers):
    def recipe():
        model = type("Model", (Net,), {"forward": forward})(**{name: make() for name, make in layers.items()})
        return model, torch.randn(shape)

    scenarios = ["training", "gradients", "decoding", "padding", "precision", "history"]
    return unboxed(from_digraph(graphdiff.snapshot(recipe, scenarios=scenarios)))


def warnings(graph, **settings):
    found = judge(analyse(None, graph), Policy(**settings))
    return [f"{each.severity} {each.rule}: {each.message}" for each in found if each.rule != "graph-changed"]


def fc(width=4):
    return lambda: nn.Linear(4, width)


def encoder(**options):
    return lambda: nn.TransformerEncoderLayer(4, 2, 8, **options)


def attend(x, **options):
    return F.scaled_dot_product_attention(x, x, x, **options)


def written_out(x):
    scores = (x @ x.mT).masked_fill(torch.ones(x.size(1), x.size(1)).triu(1).bool(), -torch.inf)
    return scores.softmax(-1) @ x


def cached(is_right):
    def forward(self, x, cache=None):
        q = self.a(x)
        k = q if cache is None else torch.cat([cache, q], 1)
        mask = torch.ones(q.size(1), k.size(1), dtype=torch.bool).tril(k.size(1) - q.size(1) if is_right else 0)
        return F.scaled_dot_product_attention(q, k, k, attn_mask=mask), k

    return forward


def pooled(self, x, padding_mask=None):
    return self.a(x, src_key_padding_mask=padding_mask).mean(1)


def true_where_real(self, x, padding_mask=None):
    return attend(self.a(x), attn_mask=None if padding_mask is None else padding_mask[:, None])


def added_to_scores(self, x, attention_mask=None):
    scores = (self.a(x) @ x.mT)[:, None]
    scores = scores if attention_mask is None else scores + attention_mask
    return scores.softmax(-1)[:, 0] @ x


def keeps_its_weight(self, x):
    if not hasattr(self, "kept"):
        self.kept = self.a.weight.tanh()
    return x @ (self.a.weight.tanh() if self.training else self.kept) + self.a.bias


def sampled(self, x):
    return self.a(x) + torch.randn_like(x) * self.b(x).exp()


def sampled_in_training(self, x):
    mean, deviation = self.a(x), self.b(x).exp()
    return mean + torch.randn_like(mean) * deviation if self.training else mean


def with_loss(self, x):
    self.loss = self.b(x).square().mean()
    return self.a(x)


def decoder_beside_encoder(self, x):
    memory = attend(self.b(x))
    return F.scaled_dot_product_attention(attend(self.a(x), is_causal=True), memory, memory)


ONE, TWO = {"a": fc()}, {"a": fc(), "b": fc()}
SMOOTH = {"a": lambda: nn.Conv1d(4, 4, 3, padding=1)}
CONTRADICTIONS = {
    "dropout": (lambda m, x: F.dropout(m.a(x), 0.2), ONE, "random-in-eval: two runs in eval mode differ"),
    "attention dropout": (lambda m, x: attend(m.a(x), dropout_p=0.3), ONE, "random-in-eval"),
    "stochastic depth": (lambda m, x: x + m.a(x) * (torch.rand(len(x), 8, 1) + 0.5).floor(), ONE, "random-in-eval"),
    "jitter": (lambda m, x: m.a(x + 0.1 * torch.randn_like(x)), ONE, "random-in-eval"),
    "python's random": (lambda m, x: m.a(x) * random.random(), ONE, "random-in-eval"),
    "leak": (lambda m, x: attend(m.a(x.mT).mT, is_causal=True), SMOOTH, "causality-lost: attention is causal"),
    "leak afterwards": (lambda m, x: m.a(written_out(x).mT).mT, SMOOTH, "of the input (axis 1), first in a"),
    "one mask forgotten": (lambda m, x: attend(attend(m.a(x), is_causal=True)), ONE, "causality-lost"),
    "sequence first": (lambda m, x: m.a(x).mean(1), {"a": encoder()}, "batch-mixing: a sample's output depends"),
    "recurrence over samples": (lambda m, x: m.a(x)[0][:, -1], {"a": lambda: nn.GRU(4, 3)}, "batch-mixing"),
    "cache": (cached(is_right=False), ONE, "cache-mismatch: decoding in single steps does not agree"),
    "pooled padding": (pooled, {"a": encoder(batch_first=True)}, "padding-leak: padding on the right changes"),
    "softmax of one": (lambda m, x: m.a(x) * m.b(x).softmax(-1), {"a": fc(), "b": fc(1)}, "no gradient reaches b"),
    "rounded": (lambda m, x: m.a(x) + m.b(x).round(), TWO, "gradient-lost: no gradient reaches b"),
    "rounded between ReLUs": (lambda m, x: (m.a(x.relu()).round() + x).relu(), ONE, "no gradient reaches a"),
    "normalised alone": (lambda m, x: m.a(x) + F.layer_norm(m.b(x), (1,)), {"a": fc(), "b": fc(1)}, "reaches b"),
    "detached": (lambda m, x: m.b(m.a(x).detach().relu()), TWO, "gradient-lost: no gradient reaches a"),
    "never called": (lambda m, x: m.a(x), TWO, "gradient-lost: nothing uses b"),
    "plain list": (lambda m, x: m.a(m.b[0](x)), {"a": fc(), "b": lambda: [nn.Linear(4, 4)]}, "parameter-unregistered"),
    "stale": (keeps_its_weight, ONE, "state-changed: a call after a change of the weights"),
    "overflow": (
        lambda m, x: (m.a(x) + 20).exp().log(),
        ONE,
        "precision-lost: outputs hold NaN or infinity in float16",
    ),
    "not finite": (lambda m, x: m.a(x) / (x - x), ONE, "not-finite"),
}
MEANT = {
    "encoder": (lambda m, x: m.a(x), {"a": encoder(batch_first=True)}, "causal", "lacking"),
    "sequence-first RNN": (lambda m, x: m.a(x)[0], {"a": lambda: nn.LSTM(4, 3)}, "samples-apart", "holds"),
    "bias before a norm": (
        lambda m, x: m.b(m.a(x)),
        {"a": lambda: nn.Conv1d(8, 8, 1), "b": lambda: nn.BatchNorm1d(8)},
        "trained",
        "holds",
    ),
    "key bias": (lambda m, x: F.scaled_dot_product_attention(m.a(x), m.b(x), x), TWO, "trained", "holds"),
    "bias before a softmax": (
        lambda m, x: x * m.a(x).softmax(1),
        {"a": lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4, 1))},
        "trained",
        "holds",
    ),
    "one length only": (lambda m, x: m.a(x), {"a": lambda: nn.Conv1d(8, 8, 1)}, "half-precision", "holds"),
    "dead ReLU": (lambda m, x: x + m.b((m.a(x) - 100).relu()), TWO, "trained", "lacking"),
    "one key": (
        lambda m, x: F.scaled_dot_product_attention(m.a(x), x[:, :1], m.b(x[:, :1])),
        TWO,
        "trained",
        "lacking",
    ),
    "VAE": (sampled, TWO, "steady", "lacking"),
    "VAE that is steady in eval": (sampled_in_training, TWO, "steady", "holds"),
    "policy": (lambda m, x: torch.normal(m.a(x).detach(), 1.0) + m.a(x), ONE, "steady", "lacking"),
    "layer of a kept loss": (with_loss, TWO, "steady", "holds"),
    "encoder and decoder": (decoder_beside_encoder, TWO, "causal", "lacking"),
    "cache": (cached(is_right=True), ONE, "cache", "holds"),
    "additive mask": (added_to_scores, ONE, "mask", "unknown"),
    "mask of another form": (true_where_real, ONE, "mask", "unknown"),
}


@pytest.mark.parametrize("name", CONTRADICTIONS)
def test_a_contradiction_gets_one_warning(name):
    forward, layers, text = CONTRADICTIONS[name]
    [warning] = warnings(graph_of(forward, **layers))
    assert warning.startswith("warning ") and text in warning


@pytest.mark.parametrize("name", MEANT)
def test_what_is_meant_gets_none(name):
    forward, layers, trait, status = MEANT[name]
    graph = graph_of(forward, **layers)
    assert warnings(graph) == []
    assert {fact.trait: fact.status for fact in behaviour_of(graph)}[trait] == status


@pytest.mark.parametrize("layer", [lambda: nn.Conv1d(4, 4, 1), lambda: nn.TransformerEncoderLayer(6, 2, 8)])
def test_an_input_without_a_batch_axis_mixes_no_samples(layer):
    assert warnings(graph_of(lambda m, x: m.a(x), (4, 6), a=layer)) == []


def test_a_layer_that_other_code_may_use_is_only_named():
    def forward(self, x, extra=None):
        return self.a(x) if extra is None else self.b(extra)

    graph = graph_of(forward, **TWO)
    assert warnings(graph) == []
    assert "The example does not use b" in behaviour.text_lines(graph, Policy())


def test_the_configuration_can_lower_a_warning_and_cannot_raise_it():
    graph = graph_of(lambda m, x: m.b(m.a(x).detach()), **TWO)
    assert warnings(graph, rules={"gradient-lost": "error"}) == ["warning gradient-lost: no gradient reaches a"]
    assert warnings(graph, rules={"gradient-lost": "off"}) == warnings(graph, ignore_modules=("a",)) == []


def test_an_old_fault_is_no_warning_for_a_later_change():
    graph = graph_of(lambda m, x: F.dropout(m.a(x), 0.2), **ONE)
    assert judge(analyse(graph, graph), Policy()) == []


def test_another_function_is_not_called_mended():
    def first(layer):
        return graphdiff.snapshot(lambda: (nn.Sequential(layer(4), nn.Linear(4, 4)), torch.randn(2, 8, 4)))

    change = graphdiff.diff(first(nn.LayerNorm), first(nn.Identity))
    assert change.results == "different" and "mended" not in str(change).lower()


def test_other_outputs_in_training_explain_the_gradients():
    def doubled(factor):
        def forward(self, x):
            return self.a(x) * factor if self.training else self.a(x)

        return graphdiff.snapshot(lambda: (type("Model", (Net,), {"forward": forward})(a=fc()()), torch.randn(2, 4)))

    text = str(graphdiff.diff(doubled(1), doubled(2)))
    assert "but not in training" in text and "not checked" not in text.lower()


def test_settings_that_raise_for_an_unknown_name_do_not_stop_a_snapshot():
    class Settings(dict):
        __getattr__ = dict.__getitem__

    def build(settings):
        return nn.Linear(4, settings.width)

    graph = graph_of(lambda m, x: m.a(x), a=lambda: build(Settings(width=3)))
    assert graph.trainable_elements() == 15
