"""Choosing and limiting the scenarios, and what they leave behind in the snapshot and in the model."""

import json
import random
import re

import jsonschema
import numpy as np
import pytest
import torch
from helpers import ROOT
from repo import Repo
from toys import rules

import graphdiff

ALL = ["initial-weights", "training", "gradients", "decoding", "padding", "sizes", "precision"]
SOURCE = """
import torch
from torch import nn


class Net(nn.Module):
    '''A model to which every scenario applies.'''

    def __init__(self, start):
        super().__init__()
        self.norm, self.drop = nn.BatchNorm1d(4), nn.Dropout(0.25)
        self.head = nn.Linear(4, 4)
        nn.init.constant_(self.head.bias, start)

    def forward(self, x, cache=None, attention_mask=None):
        x = self.drop(self.norm(x.mT).mT)
        x = x if attention_mask is None else x * attention_mask.unsqueeze(-1)
        sums = x.cumsum(1) if cache is None else x.cumsum(1) + cache
        return self.head(sums.tanh()), sums[:, -1:]


def example(start=0):
    return Net(start), torch.ones(2, 6, 4)
"""
CONFIG = '[tool.graphdiff.snapshots.net]\nmodel = "model:example"\noutput = "model.dot"\n'


@pytest.fixture(scope="module")
def example():
    exec(SOURCE, names := {"__name__": "model"})
    return names["example"]


@pytest.fixture(scope="module")
def old(example):
    return graphdiff.snapshot(example)


@pytest.fixture(scope="module")
def new(example):
    return graphdiff.snapshot(lambda: example(start=1))


@pytest.fixture
def project(tmp_path):
    repo = Repo(tmp_path / "project")
    repo.write({"model.py": SOURCE, "pyproject.toml": CONFIG})
    return repo


def entries(old, new):
    return graphdiff.diff(old, new).to_dict().get("scenarios", {})


def answers(old, new):
    return {name: entry["results"] for name, entry in entries(old, new).items()}


def test_every_scenario_runs_by_default_and_only_the_one_at_fault_differs(old, new):
    assert answers(old, new) == dict.fromkeys(ALL, "same") | {"initial-weights": "different"}
    assert "Same results in one pass, but not in its initial weights" in str(graphdiff.diff(old, new))
    assert list(rules(old, new)) == ["init-changed"]


@pytest.mark.parametrize("config", [{"rules": {"init-changed": "off"}}, {"ignore-modules": ["head"]}])
def test_a_scenarios_rule_can_be_silenced(old, new, config):
    assert "init-changed" not in [each.rule for each in graphdiff.check(graphdiff.diff(old, new), config=config)]


def test_without_scenarios_the_bug_is_not_seen(example, old, new):
    bare = graphdiff.snapshot(lambda: example(start=1), scenarios=False)
    assert (entries(old, bare), entries(bare, old), entries(bare, new)) == ({}, {}, {})
    assert (graphdiff.diff(old, bare).results, rules(old, bare)) == ("same", {})


def test_only_the_chosen_scenarios_run(example, old):
    chosen = graphdiff.snapshot(example, scenarios=["sizes", "training"])
    assert answers(old, chosen) == {"training": "same", "sizes": "same"}
    assert answers(chosen, old) == answers(old, chosen)


def test_an_unknown_scenario_is_refused(example):
    with pytest.raises(graphdiff.GraphdiffError, match="there is no scenario 'cache'; choose from initial-weights"):
        graphdiff.snapshot(example, scenarios=["cache"])


def test_a_scenario_over_the_limit_is_unknown_and_names_a_limit_that_is_enough(example, old):
    limited = graphdiff.snapshot(lambda: example(start=1), scenario_limit=1)
    expected = dict.fromkeys([*ALL, "history"], "unknown") | {"initial-weights": "different"}  # which runs nothing
    assert answers(old, limited) == answers(limited, old) == expected
    assert all("over the limit" in entries(old, limited)[name]["message"] for name in ALL[1:])
    (note,) = (note for note in graphdiff.diff(old, limited).to_dict()["notes"] if note.startswith("Not checked"))
    enough = int(re.search(r"--scenario-limit (\d+)G", note)[1]) * 10**9
    assert answers(old, graphdiff.snapshot(example, scenario_limit=enough)) == dict.fromkeys(ALL, "same")


def test_a_bare_module_has_no_initial_weights_to_judge(example):
    graph = graphdiff.snapshot(*example(), scenarios=["initial-weights"])
    change = graphdiff.diff(graph, graph)
    assert change.verdict == "same" and "scenarios" not in change.to_dict()


@pytest.mark.parametrize("is_training", [False, True])
def test_the_model_and_the_random_state_are_left_as_they_were(example, is_training):
    model, inputs = example()
    model(torch.randn(2, 6, 4))[0].sum().backward()
    model.head.bias.grad = None
    model.norm.weight.requires_grad_(False)
    model.train(is_training).drop.train(not is_training)

    def state():
        tensors = {**model.state_dict(keep_vars=True), "inputs": inputs}
        return {
            "values": {name: (id(t), t.dtype, t.requires_grad, t.tolist()) for name, t in tensors.items()},
            "grads": {name: None if t.grad is None else t.grad.tolist() for name, t in tensors.items()},
            "modes": [module.training for module in model.modules()],
            "hooks": [(len(each._forward_hooks), len(each._forward_pre_hooks)) for each in model.modules()],
            "random": (torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist()),
            "torch": (torch.get_default_dtype(), torch.is_grad_enabled(), torch.nn.functional.dropout),
        }

    before = state()
    graph = graphdiff.snapshot(model, inputs)
    assert state() == before
    assert [name for name, answer in answers(graph, graph).items() if answer == "same"] == ALL[1:]


def test_a_snapshot_is_steady_and_survives_writing_and_reading(example, old, new, tmp_path):
    first, again, copied, changed = (tmp_path / f"{name}.dot" for name in ("first", "again", "copied", "changed"))
    graphdiff.save(old, first)
    torch.rand(3)  # the caller's random state must not matter
    graphdiff.save(graphdiff.snapshot(example), again)
    graphdiff.save(graphdiff.load(first), copied)
    assert first.read_bytes() == again.read_bytes()
    assert copied.read_bytes() == first.read_bytes()
    graphdiff.save(new, changed)
    assert entries(first, changed) == entries(old, new) != {}


def test_a_batch_norm_trains_the_same_on_the_meta_device():
    def recorded(device):
        with torch.device(device):
            return graphdiff.snapshot(torch.nn.BatchNorm1d(4), torch.zeros(3, 4), scenarios=["training"])

    assert answers(recorded("cpu"), recorded("meta")) == {"training": "same"}


def test_the_json_follows_the_schema(example, old, new):
    schema = json.loads((ROOT / "graphdiff" / "schema.json").read_text())
    limited = graphdiff.snapshot(example, scenarios=["sizes"], scenario_limit=1)
    for other in (limited, new):
        report = json.loads(graphdiff.diff(old, other).render("json"))
        jsonschema.validate(report, schema)
    report["scenarios"]["sizes"]["results"] = "perhaps"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(report, schema)


def test_the_configuration_chooses_and_limits_and_the_flags_override_it(project, old):
    stored = project.path / "model.dot"
    project.write({"pyproject.toml": CONFIG + 'scenarios = ["sizes"]\nscenario-limit = 1\n'})
    assert project.run("snapshot").returncode == 0
    assert answers(old, stored) == {"sizes": "unknown"}
    assert (
        project.run("snapshot", "--rewrite", "--scenarios", "padding,sizes", "--scenario-limit", "5G").returncode == 0
    )
    assert answers(old, stored) == {"padding": "same", "sizes": "same"}


@pytest.mark.parametrize(
    ("flags", "setting", "message"),
    [
        (["--scenarios", "sizes,cache"], "", "there is no scenario 'cache'"),
        (["--scenario-limit", "lots"], "", "--scenario-limit cannot be 'lots'"),
        ([], 'scenarios = ["cache"]', "there is no scenario 'cache'"),
        ([], "scenarios = 3", "there is no scenario '3'"),
        ([], "scenario-limit = -1", "scenario-limit"),
    ],
)
def test_a_bad_value_is_one_message(project, flags, setting, message):
    project.write({"pyproject.toml": CONFIG + setting})
    done = project.run("snapshot", *flags)
    assert (done.returncode, done.stderr.count("\n"), (project.path / "model.dot").exists()) == (2, 1, False)
    assert message in done.stderr
