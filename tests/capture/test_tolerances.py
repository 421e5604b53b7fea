"""Each tolerance that the manual states, from either side. The numbers here are the manual's, and are not imported."""

from functools import cache

import pytest
import torch
from torch import nn

import graphdiff

EXAMPLE = torch.linspace(-1, 1, 2 * 9 * 4).reshape(2, 9, 4)


class Scaled(nn.Module):
    """Gives its input times 1 + `error` where `acts` holds. Recorded as opaque, it differs only in its results."""

    def __init__(self, error, acts=lambda x: True):
        super().__init__()
        self.scale = lambda x: x * (1 + error) if acts(x) else x * 1

    def forward(self, x):
        return self.scale(x)


class Table(nn.Module):
    def __init__(self, error):
        super().__init__()
        self.register_buffer("table", torch.linspace(0.1, 0.5, 4) * (1 + error), persistent=False)

    def forward(self, x):
        return x + 0 * self.table


def probed(*layers, example=EXAMPLE):
    """Return a snapshot of the layers in a row, of which all that scale are opaque."""
    opaque = [str(place) for place, layer in enumerate(layers) if isinstance(layer, Scaled)]
    return graphdiff.snapshot(nn.Sequential(*layers), example, opaque=opaque, scenarios=False)


def differ(old, new):
    results = graphdiff.diff(old, new).results
    assert results != "unknown"
    return results == "different"


def sides(within, beyond):
    return pytest.mark.parametrize(("error", "is_beyond"), [(within, False), (beyond, True)])


@sides(1e-6, 6e-6)
def test_the_first_run(error, is_beyond):
    assert differ(probed(Scaled(0)), probed(Scaled(error))) == is_beyond


@sides(5e-5, 3e-4)
def test_a_probe_in_float32(error, is_beyond):
    def refuses_float64(x):
        return x.view(torch.int32).view_as(x) is not None

    assert differ(probed(Scaled(0, refuses_float64)), probed(Scaled(error, refuses_float64))) == is_beyond


@sides(3e-5, 2e-4)  # a sketch holds logarithms, so it shows a third of the error in values of this size
def test_the_run_on_the_example(error, is_beyond):
    def is_example(x):
        return x.min() > 8 and x.max() < 12

    old, new = (probed(Scaled(each, is_example), example=EXAMPLE + 10) for each in (0, error))
    assert differ(old, new) == is_beyond


@sides(1e-4, 1e-3)  # and a quarter in these
def test_the_run_on_large_inputs(error, is_beyond):
    def is_large(x):
        return x.abs().max() > 16

    assert differ(probed(Scaled(0, is_large)), probed(Scaled(error, is_large))) == is_beyond


@sides(1e-4, 6e-4)
def test_constants_that_differ_in_their_last_bits_beside_an_edit(error, is_beyond):
    assert (
        differ(
            probed(Table(0), Scaled(0)), probed(Table(8e-6), Scaled(error), nn.Flatten(0, 1), nn.Unflatten(0, (2, 9)))
        )
        == is_beyond
    )


@sides(5e-4, 3e-3)
def test_constants_that_differ_in_their_last_bits_on_a_long_input(error, is_beyond):
    long = torch.linspace(-1, 1, 2 * 512 * 4).reshape(2, 512, 4)
    assert (
        differ(probed(Table(0), Scaled(0), example=long), probed(Table(8e-6), Scaled(error), example=long)) == is_beyond
    )


@pytest.mark.parametrize(("modules", "counts"), [(2, False), (3, True)])
def test_a_difference_that_fades(modules, counts):
    def fading(error):
        return probed(Scaled(error), *(Scaled(0) for _ in range(modules - 1)), Scaled(1 / (1 + error) - 1))

    assert differ(fading(0), fading(1e-4)) == counts


class Counts(Scaled):
    def __init__(self, offset):
        super().__init__(0)
        self.scale = lambda x: (x * 100).long() + (10**9 + offset)


@sides(0, 1)
def test_whole_numbers_must_be_equal(error, is_beyond):
    assert differ(probed(Counts(0)), probed(Counts(error))) == is_beyond


# Scenarios


@cache
def recorded(scenario, build, error):
    return graphdiff.snapshot(lambda: (build(error), EXAMPLE), scenarios=[scenario])


def fires(rule, scenario, build, old, new):
    change = graphdiff.diff(recorded(scenario, build, old), recorded(scenario, build, new))
    assert scenario in change.to_dict()["scenarios"]
    return rule in {violation.rule for violation in graphdiff.check(change, config={})}


def measured_start(error):
    """Return a layer whose 4,096 starting values are measured. The mean of each side is sure to 1/64."""
    layer = nn.Linear(4, 1024, bias=False)
    values = torch.special.ndtri((torch.randperm(4096) + 0.5) / 4096) + error
    layer.weight = nn.Parameter(values.view(1024, 4))
    return layer


@sides(5, 7)
def test_six_standard_errors_of_a_starting_value(error, is_beyond):
    assert fires("init-changed", "initial-weights", measured_start, 0, error * 2**0.5 / 64) == is_beyond


def noisy(error):
    """Return a dropout whose noise has the deviation 1 + `error`."""
    variance = (1 + error) ** 2
    return nn.Sequential(nn.Linear(4, 4), nn.Dropout(variance / (1 + variance)))


@sides(0.007, 0.014)
def test_the_amount_of_noise(error, is_beyond):
    assert fires("training-changed", "training", noisy, 0, error) == is_beyond


class Decoder(nn.Module):
    """Sums what it has seen, and is off by `error` when it has a cache."""

    def __init__(self, error):
        super().__init__()
        self.layer, self.scale = nn.Linear(4, 4), lambda y: y * (1 + error)

    def forward(self, x, cache=None):
        sums = self.layer(x).cumsum(1) + (0 if cache is None else cache)
        return sums if cache is None else self.scale(sums), sums[:, -1:]


class Pooler(nn.Module):
    """Takes the mean over the real positions, and is off by `error` when there are others."""

    def __init__(self, error):
        super().__init__()
        self.layer, self.scale = nn.Linear(4, 4), lambda y: y * (1 + error)

    def forward(self, x, attention_mask=None):
        if attention_mask is None:
            return self.layer(x).mean(1)
        real = attention_mask.to(x.dtype).unsqueeze(-1)
        mean = (self.layer(x) * real).sum(1) / real.sum(1)
        return mean if real.all() else self.scale(mean)


@pytest.mark.parametrize(
    ("rule", "scenario", "build"), [("cache-mismatch", "decoding", Decoder), ("padding-leak", "padding", Pooler)]
)
@pytest.mark.parametrize(
    ("old", "new", "is_beyond"), [(0, 7e-5, False), (0, 1.5e-4, True), (7e-5, 5e-4, False), (7e-5, 1e-3, True)]
)
def test_a_model_against_itself(rule, scenario, build, old, new, is_beyond):
    assert fires(rule, scenario, build, old, new) == is_beyond


def off_in_float16(error):
    return nn.Sequential(nn.Linear(4, 4), Scaled(error, lambda x: x.dtype == torch.float16))


@pytest.mark.parametrize(
    ("old", "new", "is_beyond"),
    [(0, 0.015, False), (0, 0.027, True), (0.01, 0.06, False), (0.01, 0.11, True), (0.08, 2, True), (0.13, 2, False)],
)
def test_the_error_in_half_precision(old, new, is_beyond):
    assert fires("precision-lost", "precision", off_in_float16, old, new) == is_beyond
