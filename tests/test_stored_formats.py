"""Every file in fixtures/formats/ opens whole."""

import json

import onnx
import pytest
import torch
from helpers import FIXTURES, NEW, OLD, titles
from models import ResNet, image
from toys import snap

import graphdiff
from graphdiff.formats import read_data, text_as_drawn
from graphdiff.formats.dot import stable_reader, stable_writer
from graphdiff.gate import acceptance_file
from graphdiff.graph.fingerprint import fingerprint
from graphdiff.graph.model import INPUT
from graphdiff.graph.versions import as_format_2

STORED = FIXTURES / "formats"
# `reading-TOOL-N.dot` is what `canon source-TOOL.*` wrote, with a new number for each release that wrote other bytes.
READINGS = sorted(STORED.glob("reading-*"))


def test_each_stored_file_has_a_test():
    kinds = {path.name.partition("-")[0] for path in STORED.iterdir()}
    assert kinds == {"snapshot", "accepted", "report", "reading", "source"}


@pytest.mark.parametrize("path", sorted(STORED.glob("snapshot-*")), ids=lambda path: path.name)
def test_a_snapshot_is_still_its_model_and_no_other(path):
    assert titles(path, snap(ResNet((1, 1, 1)), image())) == []
    assert titles(path, snap(ResNet((1, 1, 1), classes=3), image())) == ["fc: linear 64→100 becomes 64→3"]


@pytest.mark.parametrize("path", [*sorted(STORED.glob("snapshot-*")), *READINGS, OLD], ids=lambda path: path.name)
def test_any_graph_is_written_in_the_newest_format_and_loses_nothing(path):
    graph = read_data(path.read_bytes(), path.name)
    text = stable_writer.render(graph)
    assert f'graphdiff_format="{stable_reader.VERSION}"' in text
    again = read_data(text.encode(), "again")
    assert (again.shows, again.facts, again.glossary) == (graph.shows, graph.facts, graph.glossary)
    assert (again.probe, again.code, again.anchor_table()) == (graph.probe, graph.code, graph.anchor_table())
    assert fingerprint(again) == fingerprint(graph)
    assert stable_writer.render(again) == text


def source_of(reading):
    (source,) = STORED.glob(f"source-{reading.name.split('-')[1]}.*")
    return source


def with_tanh(source):
    """Return the file's bytes with another activation."""
    if source.suffix == ".dot":
        return source.read_bytes().replace(b"ReLU", b"Tanh").replace(b"inplace: False", b"")
    model = onnx.load(source)
    (node,) = (node for node in model.graph.node if node.op_type == "LeakyRelu")
    node.op_type = "Tanh"
    del node.attribute[:]
    return model.SerializeToString()


@pytest.mark.parametrize("path", READINGS, ids=lambda path: path.name)
def test_a_stored_reading_opens_whole(path):
    text = path.read_text()
    graph = text_as_drawn(text, path.name)
    assert len(graph.nodes) == text.count(" role=") > 3
    assert sum(len(node.inputs) for node in graph.nodes) == text.count('" -> "')
    assert sum(len(node.attrs or ()) for node in graph.nodes) == text.count(' "attr.')


@pytest.mark.parametrize("path", READINGS, ids=lambda path: path.name)
@pytest.mark.parametrize("is_saved_again", [False, True])
def test_a_stored_reading_is_still_its_file_and_no_other(path, is_saved_again, tmp_path):
    source = source_of(path)
    if is_saved_again:
        graphdiff.save(graphdiff.load(path), path := tmp_path / "again.dot")
    assert titles(path, source) == titles(source, path) == []
    (edited := tmp_path / source.name).write_bytes(with_tanh(source))
    found = graphdiff.diff(path, edited).to_dict()
    assert len(found["findings"]) == 1 and "tanh" in json.dumps(found["changes"]).lower()


@pytest.mark.parametrize("path", sorted(STORED.glob("reading-onnx-*")), ids=lambda path: path.name)
def test_a_stored_reading_of_an_onnx_file_holds_its_settings_and_constants(path):
    model = onnx.load(source_of(path))
    nodes = {node.output[0]: node for node in model.graph.node}
    nodes["f"].attribute[0].f = 0.3
    nodes["half"].attribute[0].t.float_data[3] = 7
    assert len(titles(path, graphdiff.load(model))) == 2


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


@pytest.mark.parametrize("version", [3, 4])
def test_a_snapshot_still_has_the_results_of_its_model(version):
    now = graphdiff.snapshot(lambda: (ResNet((1, 1, 1)), image()))
    assert graphdiff.diff(STORED / f"snapshot-{version}.dot", now).verdict == "same"
