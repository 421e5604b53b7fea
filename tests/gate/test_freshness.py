"""`check` passes no snapshot that its code has left behind, and says what it could not see."""

import json
import shutil

import pytest
from repo import BEFORE, Repo

from graphdiff.gate.scope import Scope
from graphdiff.record.recorder import Recorder

pytestmark = pytest.mark.xdist_group("freshness")  # so that the model is recorded once

MODEL = """\
import torch
from sizes import WIDTH

SPAN = 8

class Net(torch.nn.Module):
    def __init__(self, gain=1):
        super().__init__()
        self.fc = torch.nn.Linear(4, WIDTH)

    def forward(self, x):
        y = self.fc(x)
        return y + y.relu()

    def crop(self, x):
        return x[:SPAN]

def example():
    return Net(), torch.ones(2, 4)
"""
CONFIG = '[snapshots.net]\nmodel = "model:example"\nscenarios = false\n'
EDITED = MODEL.replace("relu", "tanh")
RESPELT = MODEL.replace("y + y.relu()", "torch.add(y, torch.relu(y))")
INSERTED = MODEL.replace("        return y +", "        y = y.contiguous()\n        return y +")
RENAMED = MODEL.replace("y = ", "out = ").replace("y + y", "out + out")


@pytest.fixture(scope="module")
def committed(tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("fresh"))
    repo.write({"model.py": MODEL, "sizes.py": "WIDTH = 3", "graphdiff.toml": CONFIG, "train.py": "import model"})
    assert repo.run("snapshot").returncode == 0
    repo.commit()
    return repo.path


@pytest.fixture
def project(committed, tmp_path, monkeypatch):
    repo = Repo(shutil.copytree(committed, tmp_path / "repo"))
    monkeypatch.chdir(repo.path)
    return repo


@pytest.fixture
def runs_nothing(monkeypatch):
    monkeypatch.setattr(Recorder, "_request", lambda *_, **__: pytest.fail("code was run"))


@pytest.fixture
def no_torch(monkeypatch, runs_nothing):
    monkeypatch.setattr(Recorder, "has_torch", False)


def verdict(base=None, staged=False, head=None):
    return Scope([], base, staged, None, None, None, head).verdict()


def test_a_stale_snapshot_fails_on_whichever_side_is_judged(project):
    project.stage({"sizes.py": "WIDTH = 5"})
    done = project.run("check")
    assert (done.returncode, "Failed: 1 stale snapshot" in done.stdout, "4→5" in done.stdout) == (1, True, True)
    assert "net.dot is stale" in project.run("accept").stderr
    project.write({"sizes.py": "WIDTH = 3"})
    assert (verdict().passed, verdict(staged=True).passed) == (True, False)
    project.git("commit", "-m", "edit")
    assert [stale.path for stale in verdict(head="HEAD").stale] == ["net.dot"]


def test_a_harmless_edit_passes_and_one_that_breaks_the_code_does_not(project):
    project.write({"model.py": RESPELT, "train.py": "epochs = 2"})
    assert project.run("check").stdout == "Passed: no model changed\n"
    project.write({"sizes.py": None})
    assert "could not be verified" in verdict().stale[0].cause


def test_code_that_never_ran_here_is_no_fault_of_the_change(project):
    project.commit({"sizes.py": "import absent_package\nassert absent_package.READY\nWIDTH = 3"})
    project.write({"sizes.py": "import absent_package\nassert absent_package.READY\nWIDTH = 5"})
    found = verdict()
    assert found.passed and "sizes.py changed" in found.unchecked[0] and "absent_package" in found.unchecked[0]


@pytest.mark.parametrize("files", [{}, {"README.md": "text", "model.py": f"# A comment.\n{MODEL}"}])
def test_no_code_is_run_while_none_changed(project, runs_nothing, files):
    project.write(files)
    found = verdict()
    assert (found.passed, found.has_news, found.untouched) == (True, False, ["net.dot"])


@pytest.mark.parametrize(
    ("files", "passes", "is_told"),
    [
        ({"model.py": EDITED}, False, False),
        ({"model.py": MODEL.replace("4, WIDTH", "4, 9")}, False, False),
        ({"model.py": INSERTED}, False, False),
        ({"model.py": MODEL.replace("gain=1", "gain=2")}, False, False),
        ({"model.py": MODEL.replace("SPAN = 8", "SPAN = 4")}, False, False),
        ({"model.py": RENAMED}, True, True),
        ({"model.py": "from layers import example", "layers.py": MODEL}, True, True),
        ({"sizes.py": "WIDTH = 5"}, True, True),
        ({"graphdiff.toml": CONFIG.replace("example", "other")}, True, True),
        ({"train.py": "import model\nepochs = 2", "data.csv": "1"}, True, False),
        ({"net.dot": None}, False, False),
    ],
)
def test_without_torch_the_code_is_read(project, no_torch, files, passes, is_told):
    project.stage(files)
    found = verdict(staged=True)
    assert (found.passed, bool(found.unchecked)) == (passes, is_told)


@pytest.mark.parametrize(("code", "said"), [(RESPELT, "refreshed"), (INSERTED, "refreshed"), (RENAMED, "up to date")])
def test_without_torch_a_harmless_edit_passes_after_snapshot(project, no_torch, code, said):
    project.commit({"model.py": code})
    assert project.run("snapshot", "--check").returncode == 0
    assert project.run("snapshot").stdout == f"net.dot: {said}\n"
    assert verdict("HEAD^").passed


def test_a_check_that_finds_no_model_says_so(tmp_path):
    repo = Repo(tmp_path)
    repo.commit({"model.py": MODEL, "LICENSE": "text"})
    repo.write({"model.py": EDITED})
    assert repo.run("check").stdout.startswith("Nothing was checked: no model was found\n")
    assert json.loads(repo.run("check", "--format", "json").stdout)["unchecked"] == ["no model was found"]
    assert repo.run("check", "--quiet").stdout == ""
    repo.commit({"dump": BEFORE})
    assert repo.run("check").stdout == "Passed: no model changed\n"
