"""A snapshot does not give back a small input's values, and still shows the edits that act in their range."""

import pytest
import torch
from msgspec.structs import replace
from torch import nn

import graphdiff
from graphdiff.compare.comparison import Version
from graphdiff.formats import read_data
from graphdiff.formats.digraph import from_digraph
from graphdiff.formats.dot import stable_writer
from graphdiff.gate.acceptance_file import entries_of, new_acceptance
from graphdiff.gate.weighing import apply_acceptances
from graphdiff.record.staleness import snapshot_text
from graphdiff.rules.results_changed import results_subject
from graphdiff.verdict import Checked

tensor = torch.tensor
AGES = tensor([47, 83]), tensor([52, 79])


class Risk(nn.Module):
    def __init__(self, feature):
        super().__init__()
        self.feature, self.table, self.small, self.head = (
            feature,
            nn.Embedding(200, 1),
            nn.Linear(1, 4),
            nn.Linear(4, 2),
        )
        self.register_buffer("steps", torch.linspace(0, 1, 100), persistent=False)

    def forward(self, x, extra):
        return self.head(x + self.small(self.feature(self, extra).reshape(2, -1, 1).float()).mean(1)), extra


def scaled(m, age):
    return age.float() / 100


def checked(m, age):
    assert bool(((age >= 18) & (age <= 120)).all())
    return age.float()


def snap(feature, extra, scenarios=False):
    torch.manual_seed(0)
    return graphdiff.snapshot(Risk(feature), (torch.randn(2, 4), extra), scenarios=scenarios)


def saved(graph, path):
    graphdiff.save(graph, path)
    return path


def as_format_3(graph, path):
    """Write a snapshot with the runs that format 3 stored: those on the example's own values."""
    graph = from_digraph(graph)
    further = {run: trace for run, trace in graph.probe.further.items() if run != "range"}
    graph.probe = replace(graph.probe, version=2, shareable=None, further=further)
    path.write_text(stable_writer.render(graph).replace('format="4"', 'format="3"'))
    return path


@pytest.mark.parametrize(
    "feature, first, second",
    [
        (scaled, *AGES),
        (checked, tensor([47, 83]), tensor([52, 79])),
        (scaled, tensor([47, 47]), tensor([20, 20])),
        (scaled, tensor([47.0, 83.0]), tensor([52.0, 200.0])),
        (scaled, tensor([[47.0, 52_000.0], [83.0, 31_000.0]]), tensor([[90.0, 18_000.0], [20.0, 60_000.0]])),
        (scaled, tensor([True, False]), tensor([False, True])),
        (lambda m, age: m.table(age), *AGES),
        (lambda m, age: m.steps[age], *AGES),
        (lambda m, age: (age > 80).float(), *AGES),
        (lambda m, age: age.clamp(max=80.0), tensor([47.0, 83.0]), tensor([52.0, 79.0])),
    ],
)
def test_other_values_of_the_same_magnitude_give_the_same_file(tmp_path, feature, first, second):
    has_scenarios = first is AGES[0] and feature is scaled
    one, other = (
        saved(snap(feature, extra, has_scenarios), tmp_path / "a.dot").read_text() for extra in (first, second)
    )
    assert one == other
    assert "probe.by_name" in one


@pytest.mark.parametrize("ages", [tensor([47, 83]), tensor([147.0, 283.0])])
def test_an_edit_in_the_range_of_the_data_shows_against_every_kind_of_snapshot(tmp_path, ages):
    limit = ages.max().item() - 3
    old, new = snap(scaled, ages), snap(lambda m, age: age.clamp(max=limit).float() / 100, ages)
    for before in (old, saved(old, tmp_path / "old.dot"), as_format_3(old, tmp_path / "earlier.dot")):
        same = graphdiff.diff(before, old)
        assert (same.identical, same.results) == (True, "same")
        assert graphdiff.diff(before, new).results == "different"
    assert graphdiff.diff(tmp_path / "old.dot", saved(new, tmp_path / "new.dot")).results == "different"

    earlier = read_data((tmp_path / "earlier.dot").read_bytes(), "earlier")
    (tmp_path / "next.dot").write_text(snapshot_text(from_digraph(new), earlier))
    assert graphdiff.diff(tmp_path / "earlier.dot", tmp_path / "next.dot").results == "different"
    assert "probe.shareable" not in snapshot_text(from_digraph(snap(scaled, ages + 1)), earlier)


def test_masks_and_lengths_stay_as_they_are():
    for extra in (tensor([[1, 1, 0], [1, 0, 0]]), tensor([4, 2])):
        probe = from_digraph(snap(scaled, extra)).probe
        assert probe.shareable.by_name == probe.by_name


def test_an_acceptance_tells_nothing_and_an_earlier_one_holds():
    def violation(ages):
        new = snap(lambda m, age: age.float() / 50, ages)
        found = graphdiff.check(graphdiff.diff(snap(scaled, ages), new), config={})
        return next(each for each in found if each.rule == "results-changed"), from_digraph(new)

    (first, new), (second, _) = map(violation, AGES)
    assert first.subjects == second.subjects
    on_own_values = results_subject(Version(new, [], 0, replace(new.probe, shareable=None)))
    assert on_own_values != first.subjects
    entries = [entry._replace(value=on_own_values["results"]) for entry in entries_of(first)]
    dump = Checked("model", "modified", violations=[first])
    apply_acceptances(dump, [new_acceptance("model", "", "", entries)], "error")
    assert dump.accepted == [first]
