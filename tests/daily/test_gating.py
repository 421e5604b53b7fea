"""`graphdiff init` gates a repository however its hooks are laid out, with real git, pre-commit and prek."""

import shlex
import shutil

import pytest
from repo import BEFORE, Repo

pytestmark = pytest.mark.xdist_group("gating")  # so that the models are recorded once

MODEL = """\
import torch
from torch import nn

class Attention(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.qkv = nn.Linear(8, 24)

    def forward(self, x):
        q, k, v = self.qkv(x).chunk(3, -1)
        scores = q @ k.transpose(-1, -2) / 4
        scores = scores.masked_fill(torch.ones(x.shape[1], x.shape[1]).triu(1).bool(), float("-inf"))
        return scores.softmax(-1) @ v
"""
UNMASKED = "".join(line for line in MODEL.splitlines(keepends=True) if "masked_fill" not in line)
REFACTORED = MODEL.replace("q @ k.transpose(-1, -2) / 4", "(q * 0.25) @ k.transpose(-1, -2)")
RESCALED = MODEL.replace("/ 4", "/ 2")
INIT = ("init", 'model:Attention("causal")', "--input", "2x6x8")

OWN = "sh -c 'echo ran >> .git/own-hook'"
SETTINGS = f"id: own, name: own, entry: {OWN}, language: system, require_serial: true"
YAML = f"repos:\n- repo: local\n  hooks:\n  - {{{SETTINGS}}}\n"
HOOKS = f'hooks = [{{ id = "own", name = "own", entry = "{OWN}", language = "system", require_serial = true }}]'
TOML = '[[{}repos]]\nrepo = "local"\n' + HOOKS.replace("{", "{{").replace("}", "}}") + "\n"
LAYOUTS = {  # the files, and the command with which the user installed their hooks
    "prek.toml": ({"prek.toml": TOML.format("")}, "prek install"),
    "prek.toml, after pre-commit": ({"prek.toml": TOML.format("")}, "pre-commit install"),
    "tool.prek": ({"pyproject.toml": TOML.format("tool.prek.")}, "true"),
    "Cargo.toml": ({"Cargo.toml": TOML.format("workspace.metadata.prek.")}, "true"),
    "yaml": ({".pre-commit-config.yaml": YAML}, "true"),
    "yaml beside prek.toml": ({".pre-commit-config.yaml": YAML, "prek.toml": ""}, "pre-commit install"),
    "yml": ({".pre-commit-config.yml": YAML}, "true"),
    "named file": ({"ci/hooks.yaml": YAML}, "pre-commit install --config ci/hooks.yaml"),
    "script, and prek": ({"prek.toml": "", "own": f"#!/bin/sh\n{OWN}\n"}, "install own .git/hooks/pre-commit"),
}


def at_home(repo):
    repo.env |= {"PRE_COMMIT_HOME": str(repo.path.with_name("a")), "PREK_HOME": str(repo.path.with_name("b"))}
    return repo


def init(repo, *arguments):
    done = repo.run(*(arguments or ["init"]), **repo.env)
    assert done.returncode == 0, done.stderr
    return done.stdout


def add_as_told(repo, said):
    repo.git(*shlex.split(said.rpartition("To commit it: git ")[2]))


def try_commit(repo, files):
    repo.stage(files)
    return repo.shell("git", "commit", "-m", "edit")


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    pytest.importorskip("torch")
    repo = Repo(tmp_path_factory.mktemp("dumps"))
    repo.write({"masked.py": MODEL, "unmasked.py": UNMASKED, "refactored.py": REFACTORED})
    names = ("masked", "unmasked", "refactored")
    options = ("--input", "2x6x8", "--scenarios", "none")
    return [repo.run("snapshot", f"{name}:Attention('causal')", *options).stdout for name in names]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_stops_a_lost_mask_and_keeps_its_own_hooks(layout, dumps, tmp_path):
    (files, installation), (masked, unmasked, refactored) = LAYOUTS[layout], dumps
    repo = at_home(Repo(tmp_path / "repo"))
    repo.commit({**files, "model.dot": masked})
    assert repo.shell(*installation.split()).returncode == 0
    said = init(repo)
    assert "is in force" in said and not (repo.path / ".git/own-hook").exists(), said
    assert (repo.path / ".pre-commit-config.yaml").exists() == (".pre-commit-config.yaml" in files)
    assert all("graphdiff" in (repo.path / name).read_text() for name in files if name != "own")
    add_as_told(repo, said)
    stopped = try_commit(repo, {"model.dot": unmasked})
    assert (stopped.returncode, "causality-lost" in stopped.stdout) == (1, True), stopped.stdout
    passed = try_commit(repo, {"model.dot": refactored})
    assert (passed.returncode, "Same results" in passed.stdout) == (0, True), passed.stdout
    assert (repo.path / ".git/own-hook").read_text() == "ran\n" * 2


@pytest.fixture(scope="module")
def initialised(tmp_path_factory):
    pytest.importorskip("torch")
    repo = at_home(Repo(tmp_path_factory.mktemp("gated") / "repo"))
    repo.commit({"model.py": MODEL, "pyproject.toml": TOML.format("tool.prek."), ".gitignore": "__pycache__\n"})
    return repo.path, init(repo, *INIT)


@pytest.fixture
def project(initialised, tmp_path):
    return at_home(Repo(shutil.copytree(initialised[0], tmp_path / "repo")))


def test_edits_to_the_code_are_gated_until_they_are_accepted(project, initialised):
    assert "rules" not in (project.path / "pyproject.toml").read_text()
    add_as_told(project, initialised[1])
    project.git("commit", "-m", "init")
    assert project.git("status", "--short") == ""

    def try_edit(code):
        project.write({"model.py": code})
        assert project.run("snapshot").returncode == 0  # quicker here than in the hook
        return try_commit(project, {})

    stopped = try_commit(project, {"model.py": UNMASKED})
    assert (stopped.returncode, "causality-lost" in stopped.stdout) == (1, True), stopped.stdout
    assert try_edit(REFACTORED).returncode == 0
    stopped = try_edit(RESCALED)
    assert (stopped.returncode, "results-changed" in stopped.stdout) == (1, True), stopped.stdout
    assert project.run("accept").returncode == 0
    assert try_commit(project, {}).returncode == 0


@pytest.mark.parametrize("written", [0, 2])
def test_a_second_run_finishes_what_a_killed_one_began(project, initialised, written):
    files = ["pyproject.toml", ".graphdiff/run", ".gitattributes", ".github/workflows/graphdiff.yml"]
    whole = {name: (project.path / name).read_text() for name in [*files, "causal.dot"]}
    project.write(dict.fromkeys(files[written:]))
    if not written:
        project.git("checkout", "pyproject.toml")
    for script in project.path.glob(".git/hooks/pre-commit"):  # a recent git needs none
        script.chmod(0o644)
    said = init(project, *INIT)
    assert {name: (project.path / name).read_text() for name in whole} == whole and "is in force" in said
    assert sorted(said.splitlines()[-1].split()) == sorted(initialised[1].splitlines()[-1].split())


def test_a_recipe_in_another_spelling_is_not_added_again(project):
    project.stage()
    assert "To commit it" not in init(project, "init", "model:Attention( 'causal' )")


@pytest.mark.parametrize(
    ("installation", "hook", "cause"),
    [
        ("true", "entry: 'true'", "let a trial commit with a damaged dump pass"),
        ("true", "entry: 'false', stages: [manual]", "No hook with id `graphdiff` in stage"),
        ("prek install own", "entry: 'false'", "installed only for own"),
        ("git config core.hooksPath .husky", "entry: 'false'", "core.hooksPath is set"),
    ],
)
def test_a_hook_that_would_stop_nothing_is_told(repo, installation, hook, cause):
    config = f"{YAML}  - {{id: graphdiff, name: graphdiff, language: system, {hook}}}\n"
    at_home(repo).commit({".pre-commit-config.yaml": config})
    assert repo.shell(*installation.split()).returncode == 0
    said = init(repo)
    assert "NOT known to be in force" in said and cause in said


def test_hooks_that_another_file_switches_off_are_told(repo):
    at_home(repo).commit({"prek.toml": "repos = []\n", "pyproject.toml": TOML.format("tool.prek.")})
    assert "the hooks in pyproject.toml do not run, since prek.toml comes first" in init(repo)


def test_the_trial_leaves_staged_and_unstaged_work_alone(repo):
    at_home(repo).stage({"notes": "staged"})
    repo.write({"notes": "unstaged", "model.dot": BEFORE + "\n"})
    assert "is in force" in init(repo)
    assert repo.git("status", "--short", "-uno").split("\n") == ["M model.dot", "AM notes"]


@pytest.mark.parametrize("manager", ["pre-commit", "prek"])
def test_a_lint_job_passes_without_graphdiff_and_a_commit_does_not(repo, manager):
    init(at_home(repo))
    program = shutil.which(manager, path=repo.env["PATH"])
    repo.git("config", "--unset", "graphdiff.python")
    repo.env["PATH"] = "/usr/bin:/bin"
    repo.shell(program, "install")
    stopped = try_commit(repo, {})
    assert (stopped.returncode, "not found" in stopped.stdout) == (1, True), stopped.stdout
    linted = repo.shell(program, "run", "--all-files")
    assert (linted.returncode, "no model was checked" in linted.stdout) == (0, True), linted.stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--input", "2x3"], "goes with MODULE:FUNCTION"),
        (["model:build(depth)"], "plain values"),
        (["model:build", "--input", "wide"], "--input cannot be"),
    ],
)
def test_bad_arguments_change_nothing(repo, arguments, cause):
    done = repo.run("init", *arguments)
    assert (done.returncode, cause in done.stderr, repo.git("status", "--short")) == (2, True, "")
