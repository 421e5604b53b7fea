"""Variants and unreached code with real git: the scratch copy, acceptances, stored snapshots and the hook."""

import json

import pytest
from repo import Repo

from graphdiff.git.checkout import check_out
from graphdiff.git.repository import Repository
from graphdiff.git.trees import of_working_tree
from graphdiff.record.confinement import can_confine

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
