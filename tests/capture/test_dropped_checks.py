"""No scenario or trial vanishes, and an error is the model's only if its own code raises it."""

import copy
from typing import NamedTuple

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import graphdiff


class Net(nn.Module):
    def __init__(self, body, is_new):
        super().__init__()
        self.body, self.is_new = body, is_new
        self.fc, self.table = nn.Linear(8, 8), nn.Embedding(50, 8)

    def layer(self, x):
        """The new version differs harmlessly here, in a way that the graph shows."""
        return self.fc(x / 2 + x / 2 if self.is_new else x)

    def forward(self, x):
        return self.body(self, x)


class Masked(Net):
    def forward(self, x, attention_mask=None):
        return self.body(self, x, torch.ones(x.shape[:2]) if attention_mask is None else attention_mask)


class AnyMask(Net):
    def forward(self, x, mask=None):
        return self.body(self, x, mask)


class Stepping(Net):
    def forward(self, x, cache=None):
        return self.body(self, x, cache)


def floats():
    return torch.randn(2, 9, 8)


def change(body, scenario, kind=Net, inputs=floats, **options):
    chosen = [scenario] if scenario else []
    return graphdiff.diff(
        *(
            graphdiff.snapshot(lambda new=new: (kind(body, new), inputs()), scenarios=chosen, **options)
            for new in (False, True)
        )
    )


def outcome(body, scenario, *args, **options):
    entry = change(body, scenario, *args, **options).to_dict().get("scenarios", {}).get(scenario)
    return (entry["results"], entry["message"] or "") if entry else ("inapplicable", "")


def assigned(ids):
    shifted = ids.clone() - 1
    shifted[ids < 1] = 0
    return shifted


@pytest.mark.parametrize("guard", [lambda ids: torch.where(ids >= 50, 0, ids), lambda ids: ids % 50, assigned])
def test_ids_behind_a_guard_still_get_other_sizes(guard):
    def body(net, ids):
        return net.table(guard(ids)) * (2 if net.is_new and ids.size(1) == 1 else 1)

    answer, message = outcome(body, "sizes", inputs=lambda: torch.randint(50, (2, 9)))
    assert answer == "different" and "length 1" in message


def test_an_image_of_bytes_gets_other_sizes():
    def body(net, image):
        return net.fc(image.float().mean((2, 3))) * (2 if net.is_new and len(image) == 1 else 1)

    assert outcome(body, "sizes", inputs=lambda: torch.randint(255, (2, 8, 6, 6), dtype=torch.uint8))[0] == "different"


def test_a_mask_is_varied_for_a_model_that_takes_its_length_from_the_longest_sample():
    def body(net, x, mask):
        x = x + torch.arange(int(mask.sum(1).max()))[:, None]
        return net.fc(x if net.is_new else x * mask[..., None]).sum(1)

    assert change(body, None, Masked, lambda: (floats(), torch.ones(2, 9, dtype=torch.bool))).results == "different"


class LogitsAndCache(NamedTuple):
    logits: torch.Tensor


@pytest.mark.parametrize("is_alone", [False, True])
def test_an_output_is_compared_whatever_its_class_is_called(is_alone):
    def body(net, x):
        named = LogitsAndCache(net.fc(x) * (5 if net.is_new else 2))
        return named if is_alone else (x.tanh(), named)

    assert change(body, None).results == "different"


def test_a_recipe_takes_keyword_arguments():
    graph = graphdiff.snapshot(lambda: nn.Linear(8, 8), kwargs={"input": floats()}, scenarios=[])
    assert graphdiff.diff(graph, graph).results == "same"


@pytest.mark.parametrize(
    ("dropped", "expected"),
    [
        (lambda ids: torch.where(torch.rand(ids.shape) >= 0.1, ids, 49), "same"),
        (lambda ids: torch.where(torch.rand(ids.shape) < 0.2, 49, ids), "different"),
        (lambda ids: torch.where(torch.rand(ids.shape) < 0.1, 48, ids), "different"),
    ],
)
def test_dropout_of_labels_is_compared_by_its_rate_and_its_label(dropped, expected):
    def body(net, ids):
        if net.training:
            ids = dropped(ids) if net.is_new else ids.masked_fill(torch.rand(ids.shape) < 0.1, 49)
        return net.table(ids)

    assert outcome(body, "training", inputs=lambda: torch.randint(48, (4,)))[0] == expected


def test_an_error_of_both_versions_own_code_is_no_doubt():
    def body(net, x):
        assert not net.training
        return net.layer(x)

    assert outcome(body, "training") == ("inapplicable", "")


def test_a_scenario_that_does_not_run_in_float64_runs_in_float32():
    def body(net, x):
        if net.training:
            assert x.element_size() == 4
            x = x * (2 if net.is_new else 3)
        return net.fc(x)

    assert outcome(body, "training")[0] == "different"


@pytest.mark.parametrize("scenario", ["training", "sizes"])
def test_an_error_that_only_drawn_weights_cause_is_unknown(scenario):
    def body(net, x):
        if net.training or len(x) == 1:
            assert not net.fc.bias.any()
        return net.layer(x)

    def unbiased(*args):
        net = Net(*args)
        nn.init.zeros_(net.fc.bias)
        return net

    answer, message = outcome(body, scenario, unbiased)
    assert answer == "unknown" and "own weights and inputs" in message


def test_an_example_that_runs_only_on_its_own_weights_is_unknown():
    def body(net, x):
        assert x.max() < 100 or not net.fc.bias.any()
        return net.layer(x)

    def unbiased(*args):
        net = Net(*args)
        nn.init.zeros_(net.fc.bias)
        return net

    found = change(body, None, unbiased, lambda: floats() * 1000)
    assert found.verdict == "unknown" and "the example's own values" in str(found)


def test_a_trial_that_the_limit_cuts_is_unknown():
    class Wide(Net):
        def __init__(self, *args):
            super().__init__(*args)
            self.fc = nn.Linear(8, 4000)

    answers = [outcome(Net.layer, "precision", Wide, scenario_limit=limit) for limit in (2 * 10**8, 10**10)]
    assert answers[0][0] == "unknown" and "over the limit" in answers[0][1]
    assert answers[1][0] == "same"


def test_an_op_without_a_half_kernel_is_still_measured():
    assert outcome(lambda net, x: torch.fft.fft(net.layer(x)).real, "precision")[0] == "same"


def test_a_cache_that_no_call_can_use_is_unknown():
    def body(net, x, cache):
        assert cache is None
        return net.layer(x).cumsum(1), x

    answer, message = outcome(body, "decoding", Stepping)
    assert answer == "unknown" and "`cache`" in message


class FixedCache:
    def __init__(self, like):
        self.rows, self.filled = torch.zeros_like(like), 0

    def reset(self):
        self.rows.zero_()
        self.filled = 0


def test_a_cache_that_is_only_as_long_as_its_first_call_is_given_room():
    def body(net, x, cache):
        cache = cache or FixedCache(x)
        start, cache.filled = cache.filled, cache.filled + x.size(1)
        cache.rows[:, torch.arange(start, cache.filled)] = x
        return net.fc(x.cumsum(1) if net.is_new else cache.rows.cumsum(1)[:, start : cache.filled]), cache

    answer, message = outcome(body, "decoding", Stepping)
    assert answer == "different" and "no longer agrees" in message


def test_steps_that_mix_up_their_batch_are_measured_on_one_sample():
    def body(net, x, cache):
        sums = x.cumsum(1) if cache is None else x.cumsum(1) + (cache if x.size(1) == 1 else cache[:, None])
        return net.layer(sums), sums[:, -1]

    assert outcome(body, "decoding", Stepping)[0] == "same"


def test_the_cache_of_an_example_stays_empty():
    def body(net, x, cache):
        cache.filled += 1
        return net.fc(x) * cache.filled

    cache = FixedCache(floats())
    assert change(body, None, Stepping, lambda: (floats(), cache)).results == "same"
    assert cache.filled == 0


def attended(net, x, real):
    h = net.fc(x + torch.arange(x.size(1))[:, None].sin())  # left padding shifts these positions
    return F.scaled_dot_product_attention(h, h, h, None if real is None else real[:, None].bool())


def only_if_the_last_column_is_padded(net, x, mask):
    return attended(net, x, None if net.is_new and mask[:, -1].all() else mask)


def largest_value(net, x, mask):
    seen = x if net.is_new else x * mask[..., None]
    return net.fc(x) / seen.abs().amax((1, 2), True).clamp(min=6)


def further_loss(net, x, mask):
    y = net.fc(x)
    counted = torch.ones_like(mask) if net.is_new else mask
    return y, (y.square().mean(-1) * counted).sum() / counted.sum()


def running_mean(net, x, mask):
    if net.training:
        net.mean.lerp_((x if net.is_new else x[mask.bool()]).mean(), 0.1)
    return net.fc(x)


class MaskedWithMean(Masked):
    def __init__(self, *args):
        super().__init__(*args)
        self.register_buffer("mean", torch.zeros(()))


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (only_if_the_last_column_is_padded, "that holds other values"),
        (largest_value, "large values"),
        (further_loss, "the output #1"),
        (running_mean, "saved statistics"),
    ],
)
def test_padding_that_leaks_in_a_roundabout_way(body, words):
    answer, message = outcome(body, "padding", MaskedWithMean)
    assert answer == "different" and words in message


@pytest.mark.parametrize(
    "hide",
    [
        lambda scores, mask: scores.masked_fill(mask == 0, -1e9),
        lambda scores, mask: scores.masked_fill(mask[:, None], -1e9),
        lambda scores, mask: scores + mask,
    ],
)
@pytest.mark.parametrize("is_dropped", [False, True])
def test_the_form_of_a_mask_is_found_by_trying(hide, is_dropped):
    def body(net, x, mask):
        h = net.layer(x)
        is_used = mask is not None and not (net.is_new and is_dropped)
        return (hide(h @ h.mT, mask) if is_used else h @ h.mT).softmax(-1) @ h

    assert outcome(body, "padding", AnyMask)[0] == ("different" if is_dropped else "same")


@pytest.mark.parametrize(("divisor", "remainder"), [(4, 2), (16, 0), (64, 0), (3, 0)])
def test_a_length_that_matters_only_as_a_remainder(divisor, remainder):
    def body(net, x):
        return net.fc(x) * (2 if net.is_new and x.size(1) % divisor == remainder else 1)

    assert outcome(body, "sizes", inputs=lambda: torch.randn(2, 8, 8))[0] == "different"


@pytest.mark.parametrize(
    ("variance", "expected"),
    [
        (lambda x: ((x / 64).square().mean(-1, True) - (x / 64).mean(-1, True) ** 2).float() * 4096, "different"),
        (lambda x: (x - x.mean(-1, True)).float().square().mean(-1, True), "same"),
    ],
)
def test_a_variance_from_the_mean_of_squares(variance, expected):
    def body(net, x):
        if not net.is_new:
            return net.fc(F.layer_norm(x, (8,)))
        return net.fc(((x - x.mean(-1, True)) / (variance(x) + 1e-5).sqrt()).to(x.dtype))

    answer, message = outcome(body, "precision")
    assert answer == expected
    assert ("far from zero" in message) == (expected == "different")


def test_layers_that_start_from_the_same_numbers():
    def stack(_, is_new):
        first = nn.Linear(8, 8)
        return nn.Sequential(first, nn.Tanh(), copy.deepcopy(first) if is_new else nn.Linear(8, 8))

    answer, message = outcome(None, "initial-weights", stack)
    assert answer == "different" and "2.weight starts from the same numbers as 0.weight" in message


class Detector(Net):
    """It keeps the scores that a narrow format cannot tell from their rounding, so their number varies with it."""

    def forward(self, x):
        scores = self.layer(x).flatten()
        return scores[scores == scores.half()]


@pytest.mark.filterwarnings("ignore:the graph of")
def test_precision_is_measured_before_values_decide_the_size_of_the_output():
    old, new = (graphdiff.snapshot(Detector(None, is_new), torch.randn(2, 5, 8)) for is_new in (False, True))
    assert graphdiff.diff(old, new).to_dict()["scenarios"]["precision"]["results"] == "same"


def test_a_draw_that_decides_whether_a_layer_runs_leaves_training_checked():
    def layer_drop(m, x):
        return x if m.training and torch.rand([]) < 0.0 else m.layer(x)

    old, new = (graphdiff.snapshot(Net(layer_drop, is_new), torch.randn(2, 5, 8)) for is_new in (False, True))
    scenarios = graphdiff.diff(old, new).to_dict()["scenarios"]
    assert scenarios["training"]["results"] == scenarios["gradients"]["results"] == "same"


def test_a_large_model_is_compared_across_a_rename():
    def built(name):
        model = nn.Sequential()
        model.add_module(name, nn.Linear(2048, 2048))
        model.add_module("act", nn.ReLU() if name == "old" else nn.Threshold(0, 0))
        return graphdiff.snapshot(model, torch.randn(2, 2048), scenarios=False)

    assert graphdiff.diff(built("old"), built("new")).results == "same"
