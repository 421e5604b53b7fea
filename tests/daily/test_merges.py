"""Merges in a repository that `graphdiff init` set up, with real git, pre-commit, prek and torch."""

import shlex
import shutil
import sys
import tomllib

import pytest
import yaml
from helpers import ROOT
from repo import AFTER, Repo

from graphdiff.setup.clone import with_attributes
from graphdiff.setup.hook_files import HookFile
from graphdiff.setup.pre_commit import with_hooks

pytestmark = pytest.mark.xdist_group("merges")  # so that the branches are recorded once

MODEL = """\
import torch
from torch import nn

TEMP = 1.0

class Net(nn.Linear):
    def forward(self, x):
        x = x + x
        y = super().forward(x)
        y = y.tanh()
        return y

def example():
    return Net(4, 3), torch.ones(2, 4)
"""
SCALED = MODEL.replace("return y", "return y * TEMP")
HOTTER = MODEL.replace("TEMP = 1.0", "TEMP = 2.0")
REWRITTEN = "open('.git/ran', 'w')\n" + HOTTER.replace("x + x", "2 * x")
CONFIG = '[snapshots.model]\nmodel = "model:example"\noutput = "model.dot"\nscenarios = false\n'
DRIVER = f"{shlex.quote(sys.executable)} -P -m graphdiff merge-driver -- %A %B %P"


def at_home(repo):
    repo.env |= {"PRE_COMMIT_HOME": str(repo.path.with_name("a")), "PREK_HOME": str(repo.path.with_name("b"))}
    return repo


def init(repo):
    done = repo.run("init", **repo.env)
    assert done.returncode == 0 and "NOT known" not in done.stdout, done.stdout + done.stderr
    return done.stdout


def commit_unchecked(repo, files):
    repo.stage(files)
    repo.git("commit", "-nm", "edit")


@pytest.fixture(scope="module")
def branches(tmp_path_factory):
    """main scales the output by TEMP, and the others double TEMP. No branch changes the results by itself."""
    pytest.importorskip("torch")
    repo = at_home(Repo(tmp_path_factory.mktemp("merges") / "repo"))
    repo.commit({"model.py": MODEL, "graphdiff.toml": CONFIG, ".gitignore": "__pycache__\n"})
    init(repo)
    commit_unchecked(repo, {})
    repo.git("checkout", "-b", "hotter")
    commit_unchecked(repo, {"model.py": HOTTER})
    repo.git("checkout", "-b", "rewritten")
    for branch, code in (("rewritten", REWRITTEN), ("main", SCALED)):
        repo.git("checkout", branch)
        repo.write({"model.py": code})
        assert repo.run("snapshot").returncode == 0
        commit_unchecked(repo, {})
    (repo.path / ".git/ran").unlink(missing_ok=True)
    return repo.path


@pytest.fixture
def project(branches, tmp_path):
    return at_home(Repo(shutil.copytree(branches, tmp_path / "repo")))


def parents(repo):
    return len(repo.git("log", "-1", "--format=%P").split())


@pytest.mark.parametrize("command", ["merge", "rebase", "cherry-pick"])
def test_a_conflict_runs_no_code_and_names_the_command_that_resolves_it(project, command):
    assert project.shell("git", command, "rewritten").returncode == 1
    assert not (project.path / ".git/ran").exists()
    assert "run `graphdiff snapshot`" in project.run("show", "model.dot").stderr


def test_a_resolved_conflict_is_gated(project):
    project.shell("git", "merge", "rewritten")
    assert "model.dot: conflict resolved" in project.run("snapshot").stdout
    assert (project.path / ".git/ran").exists() and project.git("ls-files", "--unmerged") == ""
    stopped = project.shell("git", "commit", "--no-edit")
    assert (stopped.returncode, "results-changed" in stopped.stdout) == (1, True), stopped.stdout


@pytest.mark.parametrize("manager", ["pre-commit", "prek"])
def test_a_merge_without_conflicts_is_stopped_if_the_merged_code_differs(project, manager):
    project.shell(manager, "install", "--overwrite", "-t", "pre-commit", "-t", "pre-merge-commit")
    project.write({".gitignore": "__pycache__\nunstaged\n"})
    stopped = project.shell("git", "merge", "--no-edit", "hotter")
    assert (stopped.returncode, "results-changed" in stopped.stdout, parents(project)) == (1, True, 1), stopped.stdout
    assert "To finish the merge with it: git commit\n" in stopped.stdout
    if manager == "prek":
        project.git("merge", "--abort")
    else:
        assert project.run("accept", "--staged").returncode == 0
        project.git("commit", "--no-edit")
        assert parents(project) == 2
    assert project.git("status", "--short") == "M .gitignore"
    assert project.run("snapshot", "--check").returncode == 0


@pytest.mark.parametrize("manager", ["pre-commit", "prek"])
def test_init_gates_merges_against_both_parents(repo, manager):
    at_home(repo).shell(manager, "install")
    repo.write({".pre-commit-config.yaml": "repos: []\n"})
    assert f"ran      {manager} install --hook-type pre-merge-commit" in init(repo)
    commit_unchecked(repo, {})
    for branch, files in (("changed", {"model.dot": AFTER}), ("notes", {"notes": ""})):
        repo.git("checkout", "-b", branch, "main")
        commit_unchecked(repo, files)
    # What only the other side changed was judged there. That takes knowing the other parent.
    repo.git("merge", "--no-edit", "changed")
    assert parents(repo) == 2
    # This merge throws the other side's change away.
    repo.git("reset", "--hard", "HEAD^")
    stopped = repo.shell("git", "merge", "--no-edit", "--strategy", "ours", "changed")
    assert (stopped.returncode, "output-changed" in stopped.stdout) == (1, True), stopped.stdout


def test_a_script_that_hands_merges_to_the_commit_hook_is_kept(repo):
    script = repo.path / ".git/hooks/pre-merge-commit"
    repo.write({script: '#!/bin/sh\nexec "$(git rev-parse --git-dir)/hooks/pre-commit"\n'})
    script.chmod(0o755)
    assert "pre-merge-commit" not in init(at_home(repo)) and "exec" in script.read_text().splitlines()[1]


def test_a_hook_that_skips_merges_is_told(repo):
    entry = "entry: sh .graphdiff/run check --staged, pass_filenames: false"
    hook = f"{{id: graphdiff, name: graphdiff, language: system, {entry}}}"
    config = f"default_stages: [pre-commit]\nrepos:\n- repo: local\n  hooks:\n  - {hook}\n"
    at_home(repo).commit({".pre-commit-config.yaml": config})
    assert "NOT known to be in force: for a merge" in repo.run("init", **repo.env).stdout


def test_a_clone_that_names_a_merge_driver_loses_nothing_and_init_cleans_it_up(project):
    files = [project.path / name for name in (".gitattributes", ".pre-commit-config.yaml")]
    attributes, hooks = (file.read_text() for file in files)
    earlier = attributes + "/model.dot merge=graphdiff\n", hooks.replace("- pre-merge-commit\n", "# gone\n")
    assert earlier[1] != hooks
    commit_unchecked(project, dict(zip(files, earlier, strict=True)))
    project.git("config", "merge.graphdiff.driver", DRIVER)
    (project.path / ".git/hooks/pre-merge-commit").unlink()

    assert project.shell("git", "merge", "rewritten").returncode == 1
    assert not (project.path / ".git/ran").exists()
    sides = project.git("rev-parse", "main:model.dot", "rewritten:model.dot")
    assert project.git("rev-parse", ":2:model.dot", ":3:model.dot") == sides
    assert "model.dot: conflict resolved" in project.run("snapshot").stdout
    project.git("merge", "--abort")

    said = init(project)
    assert "removed  merge.graphdiff.driver" in said and "install --hook-type pre-merge-commit" in said
    assert "merge.graphdiff" not in project.git("config", "--local", "--list")
    assert files[0].read_text() == attributes and yaml.safe_load(files[1].read_text()) == yaml.safe_load(hooks)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('/a.dot merge=graphdiff\r\n"/b \\" c.dot" merge=graphdiff\r\n*.pt -text\r\n', "*.pt -text\r\n"),
        ("/a.dot merge=graphdiff -diff\n/b.dot -diff merge=graphdiff\n", "/a.dot -diff\n/b.dot -diff\n"),
        ("# merge=graphdiff\n/a merge=graphdiff2\n/b merge=graphdiff", "# merge=graphdiff\n/a merge=graphdiff2\n"),
    ],
)
def test_only_the_driver_leaves_the_attributes(old, new):
    launcher = "/.graphdiff/run text eol=lf\n"
    assert with_attributes(launcher + old) == launcher + new


def test_hooks_for_commits_get_the_stage_for_merges():
    hooks = "[{ id = 'graphdiff', stages = ['commit'] }, { id = 'other', stages = ['commit'] }]"
    old = f"[[repos]]\nrepo = 'x'\nhooks = {hooks} # why\n"
    new = with_hooks(old, False, HookFile("prek.toml"))
    stages = [hook["stages"] for hook in tomllib.loads(new)["repos"][0]["hooks"]]
    assert stages == [["commit", "pre-merge-commit"], ["commit"]] and new.endswith("# why\n")
    assert with_hooks(new, False, HookFile("prek.toml")) == new


def test_each_published_hook_runs_before_a_merge_commit():
    published = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    assert ["pre-merge-commit" in hook["stages"] for hook in published] == [True] * 3
