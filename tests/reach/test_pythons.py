"""Code is described alike on every Python and beside other tools, and no source can crash a recording or a diff."""

import json
import os
import subprocess
import sys
import types
from pathlib import Path

import pytest
from described import described
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

import graphdiff
from graphdiff.analysis import analyse
from graphdiff.formats import read_data
from graphdiff.graph.code import Gap, Unrun
from graphdiff.report import formats
from graphdiff.report.summary import Summary

HERE = Path(__file__).parent.parent
# Stored snapshots hold such digests, so a change to how they are made is a change of format.
DIGESTS = {
    "Odd.matched": (
        "a25ab0:8719ca 238544:316b88 6499ae:6499ae e9d4b7:e9d4b7 - 025ba3:025ba3 09c711:09c711 "
        "- c82eb8:c82eb8 dc6988:dc6988 - e29219:e29219 48b0f5:400ff6 f421bf:7960b6 "
        "3c431f:3c431f 59f746:59f746 - - -"
    ),
    "Odd.nested": ("69ce30:f654a6 ef761e:ef761e cd3450:cd3450 fa56d1:e33b89 - 38d653:0eb75c 23a4c9:e72205 -"),
    "Odd.streamed": ("468ce4:c14c16 0c9cec:e3f151 bf167d:e00ab6 - -"),
}


def described_by(*command, cwd):
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [HERE, HERE.parent]))}
    done = subprocess.run([*command, HERE / "described.py"], input="", cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines() if line.startswith('{"file"')], done.stdout


@pytest.fixture(scope="module")
def plain():
    return json.loads(json.dumps(described()))


def test_digests_are_those_that_snapshots_hold(plain):
    assert {each["name"]: each["digests"] for each in plain if each["name"] in DIGESTS} == DIGESTS


def test_a_test_in_a_hot_loop_is_not_taken_to_have_gone_both_ways(plain):
    [looped] = [each for each in plain if each["name"] == "Odd.looped"]
    assert [gap for _, gap, *_ in looped["unrun"][-3:]] == ["one way", "never ran", "never ran"]


@pytest.mark.parametrize("python", os.environ.get("PYTHONS", sys.executable).split())
def test_another_python_describes_it_alike(python, plain, tmp_path):
    assert described_by(python, cwd=tmp_path)[0] == plain


def test_coverage_and_graphdiff_both_count(plain, tmp_path):
    import coverage

    assert described_by(sys.executable, "-m", "coverage", "run", "--branch", cwd=tmp_path)[0] == plain
    measured = coverage.CoverageData(str(tmp_path / ".coverage"))
    measured.read()
    lines = (HERE / "odd_source.py").read_text(encoding="utf-8").splitlines()
    ran = {lines[number - 1].strip() for number in measured.lines(str(HERE / "odd_source.py"))}
    assert {"result = 0", "rest = -1", "return rest"} <= ran and "value = None" not in ran


def test_a_debugger_stops_at_its_breakpoint(plain, tmp_path):
    line = (HERE / "odd_source.py").read_text(encoding="utf-8").splitlines().index("            result = 0") + 1
    (tmp_path / ".pdbrc").write_text(
        f"break {HERE / 'odd_source.py'}:{line}\ncontinue\np 'at', value\ncontinue\ncontinue\n"
    )
    found, output = described_by(sys.executable, "-m", "pdb", cwd=tmp_path)
    assert "('at', 0)" in output and found == plain


MODEL = """\
import odd_source
import torch

TOKEN = "ghp_" + "a1B2" * 9

class Net(torch.nn.Module):
    def __init__(self, password="hunter2hunter2", kind="plain"):
        super().__init__()
        self.fc, self.kind, self.password, self.gain = torch.nn.Linear(2, 2), kind, password, 2

    def forward(self, x):
        odd_source.Odd().matched([1]), odd_source.Odd().guarded(0), odd_source.Odd().nested()
        if self.password == "swordfish99" or self.kind == "hf_abcdefghijklmnopqrstuvwxyzABCDEFGH":
            return x * len(TOKEN) + self.gain
        return self.fc(x)

def example():
    return Net(), torch.ones(2, 2)
"""


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def imported(code=MODEL, file=None):
        (tmp_path / "net.py").write_text(code)
        module = types.ModuleType("net")
        module.__file__ = file or str(tmp_path / "net.py")
        monkeypatch.setitem(sys.modules, "net", module)
        exec(compile(code, module.__file__, "exec"), vars(module))
        return module.example

    return imported


def stored(example):
    graphdiff.save(graphdiff.snapshot(example, scenarios=False), "net.dot")
    return Path("net.dot").read_text()


def test_a_snapshot_holds_no_secret(recipe):
    text = stored(recipe())
    assert '"code.' in text and not [word for word in ("hunter2", "swordfish", "a1B2", "hf_abc") if word in text]


ON_DISK = {
    "shorter": "class Net:\n    def forward(self): ...\n",
    "another kind": "class Net:\n    forward = __init__ = None\n\nclass example: ...\n",
    "only a docstring": 'def example():\n    """Text."""\n',
    "broken": "def (",
    "empty": "",
}


@pytest.mark.parametrize("name", ON_DISK)
def test_a_file_that_changed_after_its_import_crashes_nothing(recipe, name):
    old, example = graphdiff.loads(stored(recipe())), recipe()
    Path("net.py").write_text(ON_DISK[name])
    change = graphdiff.diff(old, graphdiff.loads(stored(example)))
    assert change.results == "same" and "Same results" in str(change)


@pytest.mark.parametrize("file", ["<ipython-input-3-1f2e>", "ipykernel_12/345.py"])
def test_a_model_in_a_notebook_is_recorded(recipe, file):
    old, new = (graphdiff.loads(stored(recipe(code, file))) for code in (MODEL, MODEL.replace("fc(x)", "fc(-x)")))
    assert graphdiff.diff(old, new).verdict == "different"


def test_a_damaged_description_is_refused_with_its_file(recipe):
    Path("net.dot").write_text(stored(recipe()).replace("digests", "digests%22:", 1))
    with pytest.raises(graphdiff.GraphdiffError, match=r"net\.dot.*description of the code is damaged"):
        graphdiff.load("net.dot")


def test_a_description_that_does_not_fit_together_crashes_no_diff(recipe):
    texts = [stored(recipe(code)).encode() for code in (MODEL, MODEL.replace("* len", "/ len").replace("er2h", "er3h"))]
    unrun = st.lists(st.builds(Unrun, st.integers(-30, 30), st.sampled_from(Gap)), max_size=4).map(tuple)
    damage = st.fixed_dictionaries(
        {}, optional={"digests": st.text("a:- ", max_size=9), "unrun": unrun, "name": st.sampled_from(["", "Net"])}
    )

    @settings(max_examples=40)
    @given(st.integers(0, 1), st.sampled_from(["Net.forward", "Net.__init__", "TOKEN"]), damage)
    def diff(side, name, fields):
        graphs = [read_data(text, "net.dot") for text in texts]
        code = graphs[side].code
        damaged = tuple(structs.replace(each, **fields) if each.name == name else each for each in code.definitions)
        assert code.attributes
        graphs[side].code = structs.replace(code, definitions=damaged)
        assert "Same results" in formats.render(Summary(analyse(*graphs)), "text")

    diff()
