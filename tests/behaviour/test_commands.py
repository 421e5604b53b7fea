"""What `show`, `check`, `init` and the pytest fixture say of a model that has no old version."""

import json
import runpy
import textwrap

import jsonschema
import pytest
from helpers import ROOT
from repo import Repo

import graphdiff
from graphdiff.errors import GraphdiffWarning
from graphdiff.pytest_plugin import stored

MODEL = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(4, 2, 8)

    def forward(self, x):
        return self.layer(x).mean(1)

def example():
    return Net(), torch.randn(2, 8, 4)
"""
WARNING = "warning  batch-mixing  a sample's output depends on other samples, first in layer.self_attn"


@pytest.fixture
def project(tmp_path):
    repo = Repo(tmp_path / "project")
    repo.commit({".gitignore": "__pycache__"})
    repo.write({"model.py": MODEL})
    return repo


def test_each_command_warns_of_a_new_model(project):
    shown = project.run("show", "--model", "model:example")
    assert shown.returncode == 0 and "Behaviour: steady in eval" in shown.stdout and WARNING in shown.stdout

    data = json.loads(project.run("show", "--model", "model:example", "--format", "json").stdout)
    jsonschema.validate(data, json.loads((ROOT / "graphdiff" / "schema.json").read_text("utf-8")))
    assert data["behaviour"]["samples-apart"]["module"] == "layer.self_attn"
    assert [(each["rule"], each["severity"]) for each in data["violations"]] == [("batch-mixing", "warning")]

    checked = project.run("check", "--model", "model:example")
    assert checked.returncode == 0 and "A new model" in checked.stdout and WARNING in checked.stdout
    comment = project.run("check", "--model", "model:example", "--format", "markdown").stdout
    assert "Behaviour: steady in eval" in comment and "`batch-mixing`" in comment

    assert WARNING in project.run("init", "model:example", **project.env).stdout
    project.write({"graphdiff.toml": '[rules]\nbatch-mixing = "off"\n'})
    assert "batch-mixing" not in project.run("show", "model.dot").stdout


def test_the_fixture_warns_when_it_writes_a_first_snapshot(project):
    fresh = graphdiff.snapshot(runpy.run_path(project.path / "model.py")["example"], scenarios=False)
    with pytest.warns(GraphdiffWarning, match=WARNING):
        assert stored.update(str(project.path / "net.dot"), fresh)


def test_a_class_inside_a_new_recipe_is_a_new_model(project):
    start, _, rest = MODEL.partition("class ")
    inner = textwrap.indent("class " + rest.partition("def example")[0], "    ")
    project.write({"model.py": f"{start}def example():\n{inner}    return Net(), torch.randn(2, 8, 4)\n"})
    said = project.run("check", "--model", "model:example").stdout
    assert "A new model" in said and "Same results" not in said
