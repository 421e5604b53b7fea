"""`convert`, ports on the command line, and the gate's verdict on weights that moved."""

import json
import runpy
import shlex

import pytest
import torch
from helpers import run
from repo import Repo

from graphdiff.analysis import analyse
from graphdiff.gate.dumps import ModelChange
from graphdiff.github import handover
from graphdiff.graph.recording import Recording
from graphdiff.record import live

MODEL = """import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        {layers}

    def forward(self, x):
        gate, up = {parts}
        return gate.{act}() * up

def example():
    return Net(), torch.randn(2, 4)

def fuse(state):
    return {{f"both.{{p}}": torch.cat([state[f"gate.{{p}}"], state[f"up.{{p}}"]]) for p in ("weight", "bias")}}
"""
APART = MODEL.format(
    layers="self.gate, self.up = nn.Linear(4, 3), nn.Linear(4, 3)", parts="self.gate(x), self.up(x)", act="sigmoid"
)
FUSED = MODEL.format(layers="self.both = nn.Linear(4, 6)", parts="self.both(x).chunk(2, -1)", act="sigmoid")
PORT = ("--model", "old.py:example", "--model", "new.py:example")


def built(path):
    return runpy.run_path(str(path))["example"]()


def assert_same_outputs(old, path, state):
    new, x = built(path)
    new.load_state_dict(state)
    torch.testing.assert_close(new(x), old(x))


@pytest.fixture
def old(tmp_path):
    """The old model, with its code, the new code and a checkpoint in a folder outside git."""
    (tmp_path / "old.py").write_text(APART)
    (tmp_path / "new.py").write_text(FUSED)
    model, _ = built(tmp_path / "old.py")
    torch.save({"state_dict": model.state_dict(), "epoch": 3}, tmp_path / "old.pt")
    return model


@pytest.mark.parametrize(
    ("options", "told"), [((), "gate and up fused into both"), (("--converter", "new.py:fuse"), "with your converter")]
)
def test_a_port_is_converted_outside_git(tmp_path, old, options, told):
    done = run("convert", "old.pt", "-o", "new.pt", *PORT, *options, cwd=tmp_path)
    assert (done.returncode, told in done.stdout, "optimiser" in done.stdout) == (0, True, True), done
    written = torch.load(tmp_path / "new.pt")
    assert written["epoch"] == 3
    assert_same_outputs(old, tmp_path / "new.py", written["state_dict"])


def test_diff_verifies_a_port_outside_git(tmp_path, old):
    report = json.loads(run("diff", *PORT, "--format", "json", cwd=tmp_path).stdout)
    assert (report["results"], [each["kind"] for each in report["findings"]]) == ("same", ["fused"])


def test_nothing_is_written_unless_it_was_verified(tmp_path, old):
    (tmp_path / "new.pt").write_text("precious")
    torch.save(old.state_dict() | {"up.weight": torch.ones(3, 9)}, tmp_path / "wide.pt")
    done = run("convert", "wide.pt", "-o", "new.pt", "--force", *PORT, cwd=tmp_path)
    assert (done.returncode, "wide.pt" in done.stderr, "only the configuration" in done.stderr) == (2, True, True)
    assert run("convert", "old.pt", "-o", "./old.pt", *PORT, cwd=tmp_path).returncode == 2
    (tmp_path / "new.py").write_text(FUSED.replace("sigmoid", "tanh"))
    done = run("convert", "old.pt", "-o", "new.pt", *PORT, cwd=tmp_path)
    assert (done.returncode, "--force" in done.stderr) == (2, True)
    done = run("convert", "old.pt", "-o", "new.pt", "--force", *PORT, cwd=tmp_path)
    assert (done.returncode, "Nothing was written" in done.stdout) == (1, True), done
    assert (tmp_path / "new.pt").read_text() == "precious"


def test_check_verifies_stored_snapshots_and_names_a_command_that_works(tmp_path, old):
    repo = Repo(tmp_path / "repo")
    config = '[snapshots.net]\nmodel = "model:example"\noutput = "net.dot"\n'
    repo.write({"model.py": APART, "graphdiff.toml": config, "old.pt": (tmp_path / "old.pt").read_bytes()})
    assert repo.run("snapshot").returncode < 2
    repo.commit()
    repo.write({"model.py": FUSED})
    assert repo.run("snapshot").returncode < 2
    report = repo.run("check").stdout
    assert "Same results, with converted weights" in report
    command = shlex.split(report.partition("need converting: graphdiff ")[2].splitlines()[0])
    assert repo.run(*command).returncode == 0
    assert_same_outputs(old, repo.path / "model.py", torch.load(repo.path / "new.pt")["state_dict"])

    repo.write({"model.py": "import a_library_that_this_machine_lacks as it\nassert it.works()\n" + FUSED})
    report = repo.run("check").stdout
    assert "Results unknown" in report and "graphdiff diff --model net" in report


def test_the_action_hands_a_port_over(tmp_path, old):
    sides = [live.captured(*built(tmp_path / name), None, Recording()) for name in ("old.py", "new.py")]
    port, options = live.ported(*sides, Recording(), None).port, ("--model", "net")
    handover.write(
        str(tmp_path), ModelChange("net", "net", *(side.graph for side in sides), port=port, options=options)
    )
    read = handover.read(str(tmp_path), "net")
    assert (read.error, read.options) == (None, options)
    assert analyse(read.old, read.new, port=read.port).comparison.port == port
