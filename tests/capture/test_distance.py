"""One rule for shapes, NaN, infinities, masks and unlike scales, in NumPy and in torch."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from graphdiff.graph.distance import Incomparable, distance

INF, NAN = math.inf, math.nan


@pytest.fixture(params=[np.array, torch.tensor], ids=["numpy", "torch"])
def measure(request):
    return lambda old, new: distance(request.param(np.array(old, "f8")), request.param(np.array(new, "f8")))


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ([3, 4], [3, 4.5], 0.1),
        (2, 3, 0.5),
        ([0, 0], [0, 0], 0),
        ([0, 0], [0, 1e-3], 1),
        ([], [], 0),
        ([3e200, 4e200], [3e200, 4.5e200], 0.1),
        ([3, 4, NAN, INF, -INF], [3, 4.5, NAN, INF, -INF], 0.1),
        ([3, 4, -1e4], [3, 4.5, -1e4], 0.1),
        ([3, 4, -65504], [3, 4.5, -INF], 0.1),
        ([-30000, -40000], [-30000, -45000], 0.1),
        ([30000, -40000], [30000, -45000], 0.1),
        ([[1, 2]], [[1], [2]], Incomparable.OTHER_SHAPE),
        ([1, -INF], [1, INF], Incomparable.NOT_FINITE),
        ([1, INF], [1, NAN], Incomparable.NOT_FINITE),
        ([1, 2], [1, -INF], Incomparable.NOT_FINITE),
        ([NAN], [NAN], Incomparable.NO_VALUES),
    ],
)
def test_the_distance(measure, old, new, expected):
    assert measure(old, new) == (expected if isinstance(expected, Incomparable) else pytest.approx(expected))


@pytest.mark.parametrize("axis", [0, 1])
def test_large_channels_do_not_drown_small_ones(measure, axis):
    boxes, scores = np.full((4, 4), 320.0), np.full((4, 4), 0.5)
    assert measure(np.concatenate([boxes, scores], axis), np.concatenate([boxes, scores * 0], axis)) == pytest.approx(1)


@given(st.integers(0, 2**32), st.lists(st.integers(1, 9), min_size=1, max_size=3))
def test_rounding_stays_small_and_the_arguments_stay_as_they_were(seed, shape):
    generator = np.random.default_rng(seed)
    old = generator.standard_normal(shape)
    new, kept = old * (1 + 1e-7 * generator.uniform(-1, 1, shape)), old.copy()
    assert distance(old, new) <= 1e-7
    assert distance(torch.from_numpy(old), torch.from_numpy(new)) == pytest.approx(distance(old, new))
    assert (old == kept).all()
