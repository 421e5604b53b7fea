"""From `graphdiff init` to commits, with real git, pre-commit and torch, and no environment active."""

import shlex
import shutil
import sys
from pathlib import Path

import pytest
from repo import WITH_OUR_PROGRAMS, Repo

from graphdiff.record.interpreter import project_python

pytestmark = pytest.mark.xdist_group("daily-use")  # so that the project is set up once

MODEL = """\
import torch
from torch import nn

def example():
    first = nn.ReLU()
    width = int(open("width.txt").read())
    linear = nn.Linear(4, width)
    last = nn.Tanh()
    return nn.Sequential(first, linear, last), torch.zeros(2, 4)
"""
FIRST = MODEL.replace("ReLU", "GELU")
PROJECT = '# ours\n[project]\nname = "net" # short\n[tool.graphdiff.rules]\nresults-changed = "warning"\n'


@pytest.fixture(scope="module")
def initialised(tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("daily") / "repo")
    repo.env["PRE_COMMIT_HOME"] = str(repo.path.with_name("home"))
    repo.commit({"model.py": MODEL, "width.txt": "3", "pyproject.toml": PROJECT, "notes": "a\n"})
    done = repo.shell("graphdiff", "init", "model:example")
    assert done.returncode == 0, done.stdout
    repo.git(*shlex.split(done.stdout.rpartition("To commit it: git ")[2]))
    repo.git("commit", "-n", "-m", "init")
    return repo.path


@pytest.fixture
def project(initialised, tmp_path):
    repo = Repo(shutil.copytree(initialised, tmp_path / "repo"))
    repo.env |= {"PATH": "/usr/bin:/bin", "PRE_COMMIT_HOME": str(tmp_path / "a"), "PREK_HOME": str(tmp_path / "b")}
    return repo


def test_init_keeps_what_was_there_and_can_run_twice(project):
    assert (project.path / "pyproject.toml").read_text().startswith(PROJECT)
    assert project.shell("git", "grep", "-F", sys.prefix).returncode == 1
    assert Path(project_python(str(project.path))).parent == Path(sys.executable).parent
    project.env["PATH"] = WITH_OUR_PROGRAMS
    again = project.shell("graphdiff", "init", "model:example")
    assert {line.split()[0] for line in again.stdout.splitlines()} == {"kept"}
    assert project.git("status", "--short") == ""


def test_a_model_that_cannot_be_recorded_changes_nothing(repo):
    done = repo.run("init", "absent:example")
    assert (done.returncode, done.stderr.count("\n"), repo.git("status", "--short")) == (2, 1, "")


def test_a_fresh_clone_finds_its_own_environment(initialised, tmp_path):
    clone = Repo(tmp_path / "clone", str(initialised))
    clone.env["PATH"] = "/usr/bin:/bin"
    lost = clone.shell("sh", ".graphdiff/run", "--version")
    assert (lost.returncode, "graphdiff init" in lost.stdout, project_python(str(clone.path))) == (2, True, None)
    (clone.path / ".venv").symlink_to(sys.prefix)
    assert clone.shell("sh", ".graphdiff/run", "--version").returncode == 0
    assert project_python(str(clone.path)) == str(clone.path / ".venv/bin/python")


def test_the_hook_is_idle_until_something_that_was_read_changes(project):
    def hook():
        done = project.run("snapshot", "--hook", PYTHONPROFILEIMPORTTIME="1")
        return done.returncode, " graphdiff.record.worker_client\n" in done.stderr

    assert hook()[0] == 0
    project.stage({"README.md": "new", "train.py": ""})
    assert hook() == (0, False)
    project.stage({"width.txt": "5"})
    assert hook() == (1, True)
    project.git("checkout", "model.dot")
    assert hook() == (1, False)


@pytest.mark.parametrize(("how", "left"), [([], "M notes"), (["-a"], ""), (["model.py"], "M notes")])
def test_a_harmless_change_commits_at_once(project, how, left):
    project.stage({"model.py": FIRST})
    project.write({"notes": "unstaged\n"})
    assert "relu → gelu" in project.git("commit", "-m", "edit", *how)
    assert "gelu" in project.git("show", "HEAD:model.dot")
    assert project.git("status", "--short") == left


def test_a_mended_change_commits_at_once(project):
    project.stage({"width.txt": "5"})
    stopped = project.shell("git", "commit", "-m", "edit")
    assert stopped.returncode == 1 and "checkpoint-break" in stopped.stdout
    project.git("checkout", "HEAD", "width.txt")
    project.stage({"model.py": FIRST})
    project.git("commit", "-m", "edit")
    assert "gelu" in project.git("show", "HEAD:model.dot") and project.git("status", "--short") == ""


@pytest.mark.parametrize("manager", ["pre-commit", "prek"])
def test_unstaged_work_survives_when_the_snapshot_is_among_it(project, manager):
    project.shell(str(Path(sys.executable).with_name(manager)), "install", "--overwrite")
    project.stage({"model.py": FIRST})
    edited = (project.path / "model.dot").read_text().replace("relu", "silu")
    project.write({"notes": "unstaged\n", "model.dot": edited})
    stopped = project.shell("git", "commit", "-m", "edit")
    assert "Before you commit again: git add model.dot" in stopped.stdout
    assert [(project.path / name).read_text() for name in ("notes", "model.dot")] == ["unstaged\n", edited]
    project.git("add", "model.dot")
    project.git("commit", "-m", "edit")
    assert project.git("status", "--short") == "M notes"
