"""Each quick way to make or read a run gives what the plain way does."""

import random
import sys
from collections import OrderedDict, namedtuple
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import graphdiff
from graphdiff.compare.runs.divergence import LazyCallPair, first_divergence
from graphdiff.record.torch import values
from graphdiff.record.torch.frames import has_own_code
from graphdiff.record.torch.probe import planning
from graphdiff.record.torch.running import convolutions, noise
from graphdiff.record.torch.running.sketching import compressed
from graphdiff.record.torch.scenarios import stage
from graphdiff.record.weights import WeightDraw


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("groups", [1, 27])
def test_a_convolution_in_parts_has_torchs_values_layout_and_gradients(seed, groups, monkeypatch):
    monkeypatch.setattr(convolutions, "_MOST_COPIED", 500)
    chance, axes = random.Random(seed), seed % 3 + 1

    def drawn(low, high):
        return tuple(chance.randint(low, high) for _ in range(axes))

    data = torch.randn(2, 27, *drawn(5, 8), dtype=torch.float64)
    if axes < 3 and seed % 2:
        data = data.movedim(1, -1).contiguous().movedim(-1, 1)
    weight = torch.randn(27, 27 // groups, *drawn(2, 3), dtype=torch.float64, requires_grad=True)
    bias = torch.randn(27, dtype=torch.float64) if seed % 4 else None
    args = data.requires_grad_(), weight, bias, drawn(1, 3), drawn(0, 2), drawn(1, 2), groups
    func = getattr(torch, f"conv{axes}d")
    ours, theirs = convolutions.convolved(func, args), func(*args)
    torch.testing.assert_close(ours, theirs)
    assert ours.is_contiguous() or not theirs.is_contiguous()
    gradients = [torch.autograd.grad(each.square().sum(), (data, weight)) for each in (ours, theirs)]
    torch.testing.assert_close(*gradients)


def test_torch_is_left_to_refuse_an_image_that_is_smaller_than_its_kernel():
    data, weight = torch.randn(1, 9, 2, 2).double(), torch.randn(9, 1, 3, 3).double()
    with pytest.raises(RuntimeError, match="Kernel size"):
        convolutions.convolved(torch.conv2d, (data, weight, None, (1, 1), (0, 0), (1, 1), 9))


@pytest.mark.parametrize("count", [5, 2_000, 70_000])
def test_values_are_compressed_alike_in_a_tensor_of_any_size(count):
    data = torch.randn(count, dtype=torch.float64) * torch.logspace(-200, 3, count, dtype=torch.float64)
    for scale in (1, 1e-5, 1e-100):
        torch.testing.assert_close(compressed(data * scale), (data * scale).asinh(), rtol=1e-14, atol=1e-10 * scale)
    data[:4] = torch.tensor([torch.nan, torch.inf, -torch.inf, -1e4])
    torch.testing.assert_close(compressed(data)[:4], compressed(data[:4]))
    assert compressed(data).isfinite().all()


@pytest.mark.parametrize("seed", range(20))
def test_tensors_are_found_in_the_order_of_their_paths(seed):
    chance, pair = random.Random(seed), namedtuple("Pair", "a b")

    def nested(depth):
        if not depth:
            return chance.choice([torch.zeros(1), torch.ones(1), 3, None, "text", OrderedDict()])
        a, b = nested(depth - 1), nested(chance.randrange(depth))
        return chance.choice([(a, b), [a, b], {"z": a, 1: b}] * 4 + [pair(a, b), SimpleNamespace(z=a, y=b)])

    value = nested(seed % 10)
    assert list(map(id, values.tensors(value))) == [id(leaf) for _, leaf in values.leaves(value)]


def test_a_write_to_a_drawn_weight_does_not_reach_the_next_run():
    shared, draw = noise.SharedDraws(), WeightDraw("weight", (4, 4), 0, 1, False)
    for _ in range(3):
        weight = shared.drawn(draw, torch.float64, may_be_written=False)
        assert torch.equal(weight, noise.drawn(draw))
        weight.data.zero_()


def test_the_search_measures_no_call_after_the_first_that_diverges():
    def unasked():
        raise AssertionError

    calls = [
        LazyCallPair("a.x", unasked, lambda: 0.0),
        LazyCallPair("a.y", lambda: 0.0, lambda: 1.0),
        LazyCallPair("a", unasked, lambda: 1.0),
        LazyCallPair("b", unasked, unasked),
    ]
    assert first_divergence(calls, 0.1) == "a.y"


def test_own_code_is_told_from_a_librarys():
    assert not has_own_code([nn.Linear(2, 2), torch.relu, nn.functional.gelu, nn.ReLU, {}, sys, 3])
    assert has_own_code([lambda x: x])
    assert has_own_code([type("Own", (nn.Linear,), {"__module__": __name__})(2, 2)])


class Noting(nn.Module):
    """Notes the shapes that it is called with. Its fault is to mix the samples."""

    def __init__(self, layer, seen, mixes):
        super().__init__()
        self.layer, self.note, self.mixes = layer, seen.append, mixes

    def forward(self, x):
        self.note(tuple(x.shape))
        return self.layer(x - x.mean(0) if self.mixes else x).mean(-1)


@pytest.mark.parametrize(
    ("layer", "given", "short"),
    [
        (lambda: nn.Conv3d(1, 1, 1, 4), (2, 1, 40, 36, 34), (2, 1, 32, 32, 32)),
        (lambda: nn.Conv2d(1, 1, 1, 4), (2, 1, 70, 80), (2, 1, 64, 64)),
        (lambda: nn.Conv1d(1, 1, 9, 9), (2, 1, 9000), (2, 1, 4096)),
        (lambda: nn.Linear(3, 3), (2, 100, 3), (2, 32, 3)),
        (lambda: nn.Linear(4100, 3), (2, 33, 4100), (2, 32, 4100)),
    ],
)
def test_a_costly_example_is_shortened_and_a_fault_still_shows(layer, given, short, monkeypatch):
    monkeypatch.setattr(planning, "_MOST_UNSHORTENED", -1)
    monkeypatch.setattr(stage, "_COST_OF_A_CALL", 0)
    seen = []
    new, old = (
        graphdiff.snapshot(Noting(layer(), seen, mixes), torch.randn(given), scenarios=["training"])
        for mixes in (True, False)
    )
    assert seen[-1] == short
    assert seen[2:5].count(short) >= 2  # after the recording and the first run come those for the behaviour
    assert "batch-mixing" in [violation.rule for violation in graphdiff.check(graphdiff.diff(old, new))]
