"""Edits that the example hides: behind the pattern of its indices, or inside NumPy code."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from toys import rules, snap

import graphdiff
from graphdiff.record.torch.probe.index_patterns import _other_pattern

RING = torch.tensor([[0, 1, 1, 2, 2, 3, 3, 0], [1, 0, 2, 1, 3, 2, 0, 3]])
ORDER = torch.tensor([2, 0, 3, 1])


class Indexed(nn.Module):
    def __init__(self, run):
        super().__init__()
        self.run, self.fc = run, nn.Linear(4, 4)

    def forward(self, x, indices):
        return self.run(self.fc(x), indices)


def messages(h, edges):
    return torch.zeros_like(h).index_add(0, edges[1], h[edges[0]])


def scattered(h, edges):
    return torch.zeros_like(h).scatter_add(0, edges[1, :, None].expand(-1, 4), h.index_select(0, edges[0]))


def summed(h, order):
    return torch.zeros_like(h).index_add(0, order, h)


@pytest.mark.parametrize(
    ("old", "new", "indices", "results"),
    [
        (messages, lambda h, edges: messages(h, edges.flip(0)), RING, "different"),
        (summed, lambda h, order: torch.zeros_like(h).index_copy(0, order, h), ORDER, "different"),
        (summed, lambda h, order: torch.zeros_like(h).index_copy(0, order, h), torch.arange(4), "different"),
        (
            lambda h, order: torch.zeros_like(h).index_copy(0, order, h),
            lambda h, order: torch.empty_like(h).index_copy(0, order, h),
            ORDER,
            "different",
        ),
        (messages, scattered, RING, "same"),
    ],
)
def test_indices_get_another_pattern(old, new, indices, results):
    change = graphdiff.diff(*(snap(Indexed(run), (torch.randn(4, 4), indices)) for run in (old, new)))
    assert change.results == results
    assert ("when indices repeat" in str(change)) == (results == "different")


@given(st.lists(st.integers(0, 6), min_size=2, max_size=12).filter(lambda values: len(set(values)) > 1))
def test_other_indices_are_valid_repeat_and_leave_out_a_row(values):
    other = _other_pattern(torch.tensor(values), "seed").tolist()
    assert set(other) < set(values)
    assert (len(other), max(other)) == (len(values), max(values))


def clipped(m, x):
    array = m.a(x).detach().numpy()
    array = np.clip(array, -1e6, 1e6)
    return m.b(torch.from_numpy(array)).relu()


def clipped_sooner(m, x):
    array = m.a(x).detach().numpy()
    array = np.clip(array, -1e6, 1e5)
    return m.b(torch.from_numpy(array)).relu()


def clipped_alike(m, x):
    values = m.a(x).detach().numpy()
    values = np.clip(values, -1e6, 1e6)  # another name and a comment
    return m.b(torch.from_numpy(values)).relu()


def test_an_edit_in_numpy_code_is_not_called_the_same():
    old, new = snap(clipped), snap(clipped_sooner)
    change = graphdiff.diff(old, new)
    assert (change.results, list(rules(old, new))) == ("unknown", ["results-unverified"])
    assert "other NumPy code" in str(change)
    assert graphdiff.diff(old, snap(clipped_alike)).verdict == "same"


def test_the_functions_that_numpy_code_calls_count_too(monkeypatch):
    def forward(m, x):
        return m.b(torch.from_numpy(limited(m.a(x).detach().numpy())))

    old = snap(forward)
    monkeypatch.setitem(globals(), "limited", np.nan_to_num)
    assert graphdiff.diff(old, snap(forward)).results == "unknown"


def limited(array):
    return np.minimum(array, 1e6)
