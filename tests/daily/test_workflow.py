"""The workflow that `graphdiff init` writes: how it installs each kind of project, and what it compares."""

import json
import subprocess

import pytest
import yaml
from helpers import need
from lfs_server import LfsServer
from repo import AFTER, BEFORE, Repo
from stand_in import TOKEN

from graphdiff.config.model import Recipe
from graphdiff.setup.environment import libraries_of
from graphdiff.setup.installation import InstallSource, parse_direct_url
from graphdiff.setup.workflow import workflow

APP = '[project]\nname = "net"\ndependencies = ["six"]\n'
PACKAGE = APP + "[build-system]\nrequires = []\n"
EXTRAS = '[project.optional-dependencies]\ncuda = ["torch"]\ncpu = ["torch>=2"]\nviz-cpu = ["torchviz"]\n'
CONFLICTS = """[dependency-groups]
cpu = ["torch"]
gpu = ["torch"]
[tool.uv]
default-groups = ["gpu"]
conflicts = [[{group = "cpu"}, {group = "gpu"}]]
"""
GROUP = "[tool.poetry]\npackage-mode = false\n[tool.poetry.group.ml.dependencies]\ntorch = '*'\n"


def steps_of(text):
    return yaml.safe_load(text)["jobs"]["graphdiff"]["steps"]


@pytest.mark.parametrize(
    ("files", "command"),
    [
        ({}, "\npip install torch\n"),
        ({"pyproject.toml": APP}, " uv sync\n"),
        ({"pyproject.toml": APP, "uv.lock": "", ".gitignore": "*.lock"}, " uv sync\n"),
        ({"pyproject.toml": APP + EXTRAS, "uv.lock": ""}, " uv sync --locked --extra cpu\n"),
        ({"pyproject.toml": "[tool.uv.workspace]\nmembers = ['*']", "uv.lock": ""}, " --locked --all-packages\n"),
        ({"a net/pyproject.toml": APP, "a net/uv.lock": ""}, " --locked --project './a net'\n"),
        ({"pyproject.toml": GROUP}, "\npoetry install --with ml\n"),
        ({"pyproject.toml": PACKAGE, "poetry.lock": "", "net.py": ""}, "\npoetry install\n"),
        ({"pyproject.toml": PACKAGE, "poetry.lock": ""}, "\npoetry install --no-root\n"),
        ({"pyproject.toml": APP + CONFLICTS, "uv.lock": ""}, " uv sync --locked --group cpu --no-group gpu\n"),
        ({"a net/pixi.toml": ""}, " install --manifest-path 'a net/pixi.toml'\n"),
        ({"Pipfile": "", "Pipfile.lock": ""}, "\npipenv sync --dev\n"),
        ({"environment.yml": "", "conda-lock.yml": ""}, " --file conda-lock.yml\necho"),
        ({"environment.yml": "", "setup.py": ""}, '/bin/python" -m pip install -e .\n'),
        ({"requirements.txt": "", "pyproject.toml": "[project]\nname = 'x'"}, "\npip install -r requirements.txt\n"),
        ({"a net/pyproject.toml": PACKAGE + EXTRAS}, "\npip install -e './a net[cpu]'\n"),
    ],
)
def test_the_project_is_installed_in_its_own_way(files, command, tmp_path):
    repo = Repo(tmp_path)
    repo.write({**files, "a net/model.py": ""})
    file, text = workflow(tmp_path, tmp_path / "a net", InstallSource(), True)
    assert command in "\n".join(step.get("run", "").strip() for step in steps_of(text))
    with_action = workflow(tmp_path, tmp_path / "a net", InstallSource("./x.whl", "team/graphdiff@v1"), True)[1]
    repo.write({file: text, file.with_stem("action"): with_action})
    done = subprocess.run([need("actionlint")], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_a_library_that_a_recipe_names_is_installed(tmp_path):
    (tmp_path / "rich.py").touch()
    recipes = [Recipe(model, "", folder=str(tmp_path)) for model in ("networkx.x:f(1)", "rich:f", "own:f", "a/b.py:f")]
    assert libraries_of(recipes) == ["networkx"]


def test_a_source_behind_ssh_is_left_to_a_secret(tmp_path):
    record = {"url": "ssh://git@github.com/team/graphdiff.git", "vcs_info": {"vcs": "git", "commit_id": "a" * 40}}
    text = workflow(tmp_path, tmp_path, parse_direct_url(json.dumps(record), tmp_path), True)[1]
    assert "secrets.GRAPHDIFF_SOURCE" in text and "team/graphdiff" not in text


def test_a_pull_request_is_compared_with_the_base_as_merged_and_its_lfs_files_are_fetched(tmp_path):
    need("git-lfs")
    with LfsServer() as server:
        repo = Repo(tmp_path / "repo")
        repo.git("remote", "add", "origin", f"{server.url}/net.git")
        repo.commit({"theirs.dot": BEFORE, "ours.dot": server.store(BEFORE)})
        repo.git("branch", "pull")
        repo.commit({"theirs.dot": AFTER})
        repo.git("checkout", "-q", "pull")
        repo.commit({"ours.dot": AFTER})
        repo.git("checkout", "-q", "--detach", "main")
        repo.git("merge", "pull", "-m", "as GitHub does")
        _, fetch, *_, check = steps_of(workflow(repo.path, repo.path, InstallSource(), False)[1])
        assert fetch["env"]["BASE"] == check["env"]["BASE"] == "${{ github.event.merge_group.base_sha || 'HEAD^1' }}"
        repo.env |= {"BASE": "HEAD^1", "TOKEN": TOKEN, "GITHUB_SERVER_URL": server.url, "GIT_TERMINAL_PROMPT": "0"}
        fetched = repo.shell("bash", "-ec", fetch["run"])
        server.shutdown()
    assert fetched.returncode == 0, fetched.stdout
    done = repo.shell("bash", "-ec", check["run"])
    assert (done.returncode, "ours.dot" in done.stdout, "theirs.dot" in done.stdout) == (1, True, False), done.stdout
    assert "uthorization" not in repo.git("config", "--list")
