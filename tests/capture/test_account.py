"""A check that applies to a changed model and was not made never ends in "same"."""

from functools import cache

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import graphdiff
from graphdiff.graph.scenarios import Scenario
from graphdiff.record.torch import scenarios

RUNNING = [name for name in Scenario if name is not Scenario.INITIAL_WEIGHTS]


class Decoder(nn.Module):
    """Every scenario applies to it. `written_out` is a right rewrite."""

    def __init__(self, written_out, last_only=False, is_causal=False):
        super().__init__()
        self.written_out, self.last_only, self.is_causal = written_out, last_only, is_causal
        self.fc = nn.Linear(4, 4)

    def forward(self, x, attention_mask=None, cache=None):
        h = self.fc(x)
        self.hidden = h.detach()
        q = h * h.sigmoid() if self.written_out else F.silu(h)
        k = q if cache is None else torch.cat([cache, q], 1)
        mask = torch.ones(q.size(1), k.size(1), dtype=torch.bool).tril(0 if self.is_causal else k.size(1) - q.size(1))
        if attention_mask is not None:
            mask = mask & attention_mask[:, None].bool()
        y = F.scaled_dot_product_attention(q, k, k, mask)
        return (y[:, -1] if self.last_only and cache is not None else y), k


def snapshot(*form, **options):
    return graphdiff.snapshot(lambda: (Decoder(*form), torch.randn(2, 6, 4)), **options)


sound = cache(snapshot)


def fired(change):
    return [each.rule for each in graphdiff.check(change, config={}) if each.severity == "error"]


def assert_unverified(change, words=""):
    assert change.verdict == "unknown"
    assert fired(change) == ["results-unverified"]
    headline = str(change).splitlines()[1]
    assert "not checked" in headline or "Results unknown" in headline
    assert words in str(change)


def test_a_right_rewrite_earns_same_from_every_check():
    change = graphdiff.diff(sound(False), sound(True))
    assert (change.verdict, fired(change)) == ("same", [])
    assert list(change.to_dict()["scenarios"]) == list(Scenario)


@pytest.mark.parametrize("name", list(Scenario))
def test_a_fault_of_graphdiff_is_not_blamed_on_the_model(name, monkeypatch):
    old, new = sound(False), sound(True)
    monkeypatch.setitem(scenarios.RECORDERS, name, lambda stage: 1 / 0)
    assert_unverified(graphdiff.diff(old, snapshot(True)), "graphdiff itself failed")
    assert_unverified(graphdiff.diff(snapshot(False), new), "graphdiff itself failed")


def over_the_limit(record):
    def limited(stage):
        limit, stage.limit = stage.limit, 1
        stage.shared.clear()
        try:
            return record(stage)
        finally:
            stage.limit = limit

    return limited


@settings(max_examples=12)
@given(st.dictionaries(st.sampled_from(RUNNING), st.booleans(), min_size=1, max_size=2), st.booleans())
def test_no_check_that_fails_or_exceeds_its_limit_leaves_the_verdict_same(broken, on_both_sides):
    old = sound(False)
    with pytest.MonkeyPatch.context() as patch:
        for name, fails in broken.items():
            record = (lambda stage: 1 / 0) if fails else over_the_limit(scenarios.RECORDERS[name])
            patch.setitem(scenarios.RECORDERS, name, record)
        old, new = snapshot(False) if on_both_sides else old, snapshot(True)
    change = graphdiff.diff(old, new)
    assert_unverified(change)
    assert {name for name, entry in change.to_dict()["scenarios"].items() if entry["results"] != "same"} == set(broken)
    assert graphdiff.diff(new, new).verdict == "same"


@pytest.mark.parametrize("limit", ["probe_limit", "scenario_limit"])
def test_a_limit_does_not_turn_a_change_into_a_pass(limit):
    old, new = (snapshot(form, **{limit: 1}) for form in (False, True))
    assert_unverified(graphdiff.diff(old, new), "over the limit")
    assert fired(graphdiff.diff(old, old)) == []


def test_a_check_that_the_user_turned_off_breaks_no_rule():
    change = graphdiff.diff(sound(False), snapshot(True, scenarios=["sizes"]))
    assert (change.verdict, fired(change)) == ("same", [])
    change = graphdiff.diff(snapshot(False, probe=False), snapshot(True, probe=False))
    assert (change.verdict, fired(change)) == ("unknown", [])


def test_a_cached_step_that_returns_only_its_last_position_is_measured():
    change = graphdiff.diff(snapshot(False, True), snapshot(False, True, True))
    assert (change.verdict, fired(change)) == ("different", ["cache-mismatch"])


def test_the_same_numbers_in_another_shape_are_other_results():
    class Reshaped(nn.Linear):
        def forward(self, x):
            return super().forward(x).view(4, 2)

    change = graphdiff.diff(nn.Linear(4, 4), Reshaped(4, 4), example=torch.ones(2, 4))
    assert change.results == "different"
