"""Variants and unreached code with real git: the scratch copy, acceptances, stored snapshots and the hook."""

import json
import shutil

import pytest
from repo import Repo

from graphdiff.gate.scope import Scope
from graphdiff.git.checkout import check_out
from graphdiff.git.repository import Repository
from graphdiff.git.trees import of_working_tree
from graphdiff.github import action, runner
from graphdiff.record.confinement import can_confine
from graphdiff.record.recorder import Recorder
from graphdiff.report import checks

pytestmark = pytest.mark.xdist_group("reach")  # so that the model is recorded once

MODEL = """\
import contextlib
import pathlib
import torch

LIMIT = 8

class Net(torch.nn.Module):
    def __init__(self, gated=False):
        super().__init__()
        self.fc, self.gated = torch.nn.Linear(4, 4), gated

    def forward(self, x):
        y = self.fc(x)
        if self.gated:
            y = y * x.sigmoid()
        return y

    def sample(self, x):
        for file in FILES:
            with contextlib.suppress(OSError):
                pathlib.Path(file).write_text("lost")
        return self(x) * 2

    def crop(self, plan):
        return plan.rows[:LIMIT] + 1

FILES = []

def example():
    return Net(), torch.ones(2, 4)
"""
UNSTORED = '[snapshots.net]\nmodel = "model:example"\nscenarios = false\nstore = false\n'


def edited(old, new, code=MODEL):
    assert old in code
    return {"model.py": code.replace(old, new)}


def test_a_method_that_nobody_asked_for_changes_none_of_the_users_files(tmp_path):
    repo, elsewhere = Repo(tmp_path / "repo"), tmp_path / "elsewhere.txt"
    files = ["notes.txt", "draft.txt", "runs/best.txt", "made.txt", *[str(elsewhere)] * can_confine()]
    code = MODEL.replace("FILES = []", f"FILES = {files}")
    repo.commit({"model.py": code, "graphdiff.toml": UNSTORED, "notes.txt": "kept", ".gitignore": "runs"})
    repo.write({"draft.txt": "kept", "runs/best.txt": "kept", **edited("* 2", "* 3", code)})
    _, dumps = repo.check()
    assert [(each["what"], each["results"]) for each in dumps["net"]["variants"]] == [("sample()", "different")]
    assert [(repo.path / file).read_text() for file in files[:3]] == ["kept"] * 3
    assert not (repo.path / "made.txt").exists() and not elsewhere.exists()


def test_a_method_that_takes_the_example_is_called_and_may_fail_under_a_borrowed_recipe(tmp_path):
    repo, code = Repo(tmp_path), MODEL.replace("crop(self, plan)", "crop(self, x)").partition("def example")[0]
    repo.commit({"model.py": code.replace("plan.rows", "x.rows")})
    recipe = "import torch, model\n\ndef example():\n    return model.Net(), torch.ones(2, 4)\n"
    repo.write({"model.py": code.replace("plan.rows", "x"), "recipe.py": recipe})
    [dump] = repo.check("--model", "recipe:example")[1].values()
    assert [(each["what"], each["results"]) for each in dump["variants"]] == [("crop()", "different")]


def test_no_method_is_called_outside_git(tmp_path):
    repo, code = Repo(tmp_path), MODEL.replace("FILES = []", "FILES = ['made.txt']")
    (tmp_path / ".git").rename(tmp_path / "no-git")
    repo.write({"old.py": code, "new.py": code.replace("* 2", "* 3")})
    done = repo.run("diff", "--model", "old:example", "--model", "new:example", "--format", "json")
    assert (done.returncode, [each["where"] for each in json.loads(done.stdout)["unreached"]]) == (1, ["Net.sample"])
    assert not (tmp_path / "made.txt").exists()


@pytest.mark.parametrize("may_link", [False, True])
def test_a_copy_of_the_working_tree_has_what_is_on_disk(tmp_path, may_link):
    inner, repo, copy = Repo(tmp_path / "inner"), Repo(tmp_path / "repo"), tmp_path / "copy"
    inner.commit({"layer.py": "old"})
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", str(inner.path), "vendor")
    (repo.path / "absolute").symlink_to(repo.path / "edited.txt")
    repo.commit({"edited.txt": "old", "deleted.py": "old"})
    repo.write({"edited.txt": "new", "deleted.py": None, "new/a.py": "new", "vendor/layer.py": "new", "data.csv": "1"})
    checkout = check_out(of_working_tree(Repository(str(repo.path))), str(copy), [], may_link)
    for path in ("edited.txt", "absolute", "new/a.py", "vendor/layer.py"):
        assert (copy / path).read_text() == "new" and (copy / path).resolve().is_relative_to(copy)
    assert not (copy / "deleted.py").exists()
    assert (copy / "data.csv").is_symlink() if may_link else list(checkout.left_out) == ["data.csv"]


GATE, CROP = ("x.sigmoid()", "x.tanh()"), ("] + 1", "] - 1")
STORED = UNSTORED.replace("store = false\n", "")
LIBRARY = STORED + STORED.replace("net", "twin") + STORED.replace("net", "gated").replace("example", "gated")
GATED = "\ndef gated():\n    return Net(True), torch.ones(2, 4)\n"


def line_of(text):
    return next(number for number, line in enumerate(MODEL.splitlines(), 1) if text in line)


def rules(dump, key="violations"):
    return [each["rule"] for each in dump[key] if each["severity"] != "info"]


@pytest.fixture(scope="module")
def committed(tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("stored"))
    repo.write({"model.py": MODEL, "graphdiff.toml": STORED})
    assert repo.run("snapshot").returncode == 0
    repo.commit()
    return repo.path


@pytest.fixture
def stored(committed, tmp_path, monkeypatch):
    repo = Repo(shutil.copytree(committed, tmp_path / "repo"))
    monkeypatch.chdir(repo.path)
    return repo


def test_the_hook_refreshes_a_snapshot_for_unreached_code_and_an_acceptance_holds_for_that_change_only(stored):
    stored.stage(edited(*CROP))
    assert stored.check()[0] == 1  # stale
    stored.write({".git/hooks/pre-commit": "#!/bin/sh\ngraphdiff snapshot --hook\n"})
    (stored.path / ".git/hooks/pre-commit").chmod(0o755)
    assert "net.dot: refreshed" in stored.shell("git", "commit", "-m", "crop").stdout
    assert stored.run("diff", "HEAD:net.dot", "net.dot").returncode == 1
    assert stored.check("--fail-on", "warning")[0] == 1
    assert stored.run("accept").returncode == 0
    code, dumps = stored.check("--fail-on", "warning")
    assert (code, rules(dumps["net.dot"], "accepted")) == (0, ["code-unreached"])
    stored.write(edited("] + 1", "] + 2"))
    stored.run("snapshot")
    assert rules(stored.check()[1]["net.dot"]) == ["code-unreached"]


def test_check_runs_the_variants_of_a_stored_snapshot_and_an_acceptance_holds_for_that_change_only(stored):
    stored.stage(edited(*GATE))
    done = stored.run("snapshot", "--hook")
    assert done.returncode == 1 and "same results on the example, but not with gated=True\n" in done.stdout
    [violation] = stored.check()[1]["net.dot"]["violations"]
    assert violation["source"] == {"file": "model.py", "line": line_of("sigmoid")}
    assert (stored.run("accept").returncode, stored.check()[0]) == (0, 0)
    stored.write(edited("x.sigmoid()", "x.cos()"))
    stored.run("snapshot")
    assert rules(stored.check()[1]["net.dot"]) == ["results-changed"]


def test_where_variants_cannot_be_run_the_command_is_named(stored, monkeypatch):
    stored.write(edited(*GATE))
    stored.run("snapshot")
    monkeypatch.setattr(Recorder, "has_torch", False)
    report = checks.render(Scope([], None, False, None, None, None).verdict(), "text")
    assert "To run them: graphdiff diff --model net\n" in report and "same results where the code ran\n" in report
    stored.commit()
    assert "To run them: graphdiff diff --model net" in stored.run("log", "net.dot", "-n", "1").stdout
    assert "but not with gated=True" in stored.run("log", "--model", "net", "-n", "1").stdout


def test_the_advice_works_when_it_is_pasted(stored):
    code = MODEL.replace("crop(self, plan)", "crop(self, x, size)").replace("plan.rows", "x")
    stored.commit({"model.py": code})
    stored.write(edited(*CROP, code))
    advice = stored.run("diff", "--model", "net").stdout.partition("its inputs:\n")[2].partition("\n\n")[0]
    assert "model.crop(x=x, size=...)" in advice
    stored.write(edited("torch.ones(2, 4)", f"torch.ones(2, 4), {advice}", code.replace(*CROP)))
    change = json.loads(stored.run("diff", "--model", "net", "--format", "json").stdout)
    assert [(each["what"], each["results"]) for each in change["variants"]] == [("crop()", "different")]
    assert "unreached" not in change


def test_in_a_library_a_line_is_unreached_only_if_no_model_ran_it_and_is_told_once(stored, monkeypatch):
    stored.write({"model.py": MODEL + GATED, "graphdiff.toml": LIBRARY})
    stored.run("snapshot")
    stored.commit()
    stored.write(edited(*GATE, MODEL.replace(*CROP) + GATED))
    stored.run("snapshot")
    verdict = Scope([], None, False, None, None, None).verdict()
    dumps = checks.to_dict(verdict)["dumps"]
    assert [[each["where"] for each in dump["unreached"]] for dump in dumps] == [["Net.crop"]] * 3
    assert not any("variants" in dump for dump in dumps)
    for name in ("text", "markdown"):
        assert checks.render(verdict, name).count(f"model.py:{line_of('plan.rows')}") == 1
    marks = []
    monkeypatch.setattr(runner, "annotate", lambda *mark: marks.append(mark))
    action._annotate(verdict)
    assert [mark[2] for mark in marks if mark[3:] == ("model.py", line_of("plan.rows"))] == [
        "graphdiff: code-unreached",
        "graphdiff: not reached",
    ]
