"""Every file in fixtures/formats/ opens whole."""

import json

import pytest
import torch
from helpers import FIXTURES, NEW, OLD, titles
from models import ResNet, image
from toys import snap

import graphdiff
from graphdiff.formats import read_data
from graphdiff.formats.dot import stable_reader, stable_writer
from graphdiff.gate import acceptance_file
from graphdiff.graph.fingerprint import fingerprint
from graphdiff.graph.model import INPUT
from graphdiff.graph.versions import as_format_2

STORED = FIXTURES / "formats"


def test_each_stored_file_has_a_test():
    assert {path.name.partition("-")[0] for path in STORED.iterdir()} == {"snapshot", "accepted", "report"}


@pytest.mark.parametrize("path", sorted(STORED.glob("snapshot-*")), ids=lambda path: path.name)
def test_a_snapshot_is_still_its_model_and_no_other(path):
    assert titles(path, snap(ResNet((1, 1, 1)), image())) == []
    assert titles(path, snap(ResNet((1, 1, 1), classes=3), image())) == ["fc: linear 64→100 becomes 64→3"]


@pytest.mark.parametrize("path", [*sorted(STORED.glob("*.dot")), OLD], ids=lambda path: path.name)
def test_any_graph_is_written_in_the_newest_format_and_loses_nothing(path):
    graph = read_data(path.read_bytes(), path.name)
    text = stable_writer.render(graph)
    assert f'graphdiff_format="{stable_reader.VERSION}"' in text
    again = read_data(text.encode(), "again")
    assert (again.shows, again.facts, again.glossary) == (graph.shows, graph.facts, graph.glossary)
    assert (again.probe, again.anchor_table()) == (graph.probe, graph.anchor_table())
    assert fingerprint(again) == fingerprint(graph)
    assert stable_writer.render(again) == text


def test_format_2_names_a_tensor_that_was_given_twice_by_its_last_keyword(tmp_path):
    x = torch.ones(2, 4)
    graphdiff.save(snap(torch.nn.Bilinear(4, 4, 3), {"input1": x, "input2": x}), path := tmp_path / "model.dot")
    graph = read_data(path.read_bytes(), path.name)
    older = as_format_2(graph)
    (only,) = older.having(INPUT)
    assert older.nodes[only].name == "input2"
    assert [node.inputs[:2] for node in older.nodes if node.op == "bilinear"] == [[only, only]]
    assert [graph.nodes[index].name for index in graph.having(INPUT)] == ["input1", "input2"]


@pytest.mark.parametrize("path", sorted(STORED.glob("accepted-*")), ids=lambda path: path.name)
def test_an_acceptance_still_names_its_violations(path):
    (stored,) = acceptance_file.parse(path.read_bytes(), path.name)
    found = [v for v in graphdiff.check(graphdiff.diff(OLD, NEW), config={}) if v.severity != "info"]
    assert set(stored.entries) == {entry for violation in found for entry in acceptance_file.entries_of(violation)}


def holds(now, stored):
    """Later releases may add fields, and reword what is for people."""
    if isinstance(stored, dict):
        return all(holds(now[key], value) for key, value in stored.items() if key not in ("title", "notes"))
    return len(now) == len(stored) and all(map(holds, now, stored)) if isinstance(stored, list) else now == stored


@pytest.mark.parametrize("path", sorted(STORED.glob("report-*")), ids=lambda path: path.name)
def test_json_keeps_its_fields(path):
    assert holds(graphdiff.diff(OLD, NEW).to_dict(), json.loads(path.read_text()))


def test_an_acceptance_keeps_its_reason():
    (stored,) = acceptance_file.parse((STORED / "accepted-2.toml").read_bytes(), "accepted-2.toml")
    assert stored.reason == "Ten classes are enough"
