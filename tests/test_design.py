"""Facts first, words last."""

import re

import pytest
import torch
from helpers import NEW, OLD, ROOT, dump, random_model, titles, written
from torch import nn
from toys import Three, plain, snap

import graphdiff
from graphdiff import formats
from graphdiff.edits import recognisers
from graphdiff.edits.edit import EditDraft
from graphdiff.edits.facts.base import Fact
from graphdiff.graph.model import Graph, Node
from graphdiff.graph.visibility import Visibility
from graphdiff.rules import judge
from graphdiff.wording import titles as wording


def pairs():
    frozen_bias, tied = Three(), Three()
    frozen_bias.b.bias.requires_grad_(False)
    tied.b.weight = tied.a.weight
    models = [Three(), frozen_bias, tied, Three(a=nn.Linear(4, 4).requires_grad_(False))]
    models += [Three(lambda m, x: m.c(m.b(h := m.a(x)) + h)), Three(lambda m, x: plain(m, m.a(x).detach()))]
    for graphs in ([graphdiff.loads(dump(model, torch.ones(2, 4))) for model in models], list(map(snap, models))):
        yield from ((old, new) for old in graphs for new in graphs)
    yield from ([graphdiff.loads(written(*random_model(seed, n))) for n in (0, 3)] for seed in range(40))
    yield OLD, NEW


def test_rewording_every_title_changes_no_violation(monkeypatch):
    def outcome():
        diffs = [graphdiff.diff(*pair) for pair in graphs]
        found = [graphdiff.check(diff, config={"protected-modules": ["b*"], "max-growth": 0}) for diff in diffs]
        words = {finding["title"] for diff in diffs for finding in diff.to_dict()["findings"]}
        return [[(v.rule, v.severity, v.subjects, v.line) for v in violations] for violations in found], words

    graphs = list(pairs())
    violations, words = outcome()
    assert "bias unfrozen" in words and len({v[0] for found in violations for v in found}) >= 9
    monkeypatch.setattr(wording, "sentence", lambda fact: "something unfrozen")
    reworded_violations, other_words = outcome()
    assert reworded_violations == violations and not words & other_words


def test_findings_do_not_depend_on_where_two_graphs_came_from():
    for pair in pairs():
        old, new = map(graphdiff.load, pair)
        expected = graphdiff.diff(old, new).to_dict()["findings"]
        old.graph["origin"] = new.graph["origin"] = "another tool"
        assert graphdiff.diff(old, new).to_dict()["findings"] == expected


def test_a_relabelled_origin_hides_no_setting():
    old, new = (snap(Three(b=nn.GELU(form))) for form in ("none", "tanh"))
    expected = titles(old, new)
    old.graph["origin"] = new.graph["origin"] = "another tool"
    assert titles(old, new) == expected != []


def test_a_format_is_one_reader(monkeypatch, tmp_path):
    class Lines:
        def accepts(self, head, name):
            return name.endswith(".ops")

        def read(self, file, source):
            nodes = [Node("op", op, inputs=[n - 1] * (n > 0)) for n, op in enumerate(file.read().decode().split())]
            return Graph(nodes, "lines", Visibility(ops=True), ordered=True)

    monkeypatch.setattr(formats, "READERS", [Lines(), *formats.READERS])
    for name in ("relu", "gelu"):
        (tmp_path / f"{name}.ops").write_text(f"linear {name} linear")
    assert titles(tmp_path / "relu.ops", tmp_path / "gelu.ops") == ["at the start: relu → gelu"]


def test_a_recogniser_is_one_function(monkeypatch):
    class LostJoin(Fact):
        KIND = "lost-join"

    def recognise(part):
        return None if part.is_new else EditDraft(LostJoin(), part.where())

    monkeypatch.setattr(recognisers, "OF_PARTS", [recognise, *recognisers.OF_PARTS])
    assert "after layer2.1.bn2: lost join" in titles(OLD, NEW)


@pytest.mark.parametrize("rule", judge.RULES, ids=lambda rule: rule.id)
def test_each_rule_is_documented(rule):
    assert re.search(f"`{rule.id}` . {rule.severity} .*{re.escape(rule.reason)}", (ROOT / "docs/rules.md").read_text())
