"""The text that `graphdiff init` adds to files."""

import json
import subprocess
import tomllib

import pytest
import yaml
from helpers import need
from pre_commit.clientlib import load_config
from repo import Repo

from graphdiff.errors import GraphdiffError
from graphdiff.setup.config_file import parse_config
from graphdiff.setup.hook_files import HookFile
from graphdiff.setup.installation import InstallSource, parse_direct_url
from graphdiff.setup.onnx_files import with_pattern
from graphdiff.setup.pre_commit import with_hooks
from graphdiff.setup.recipes import with_model
from graphdiff.setup.workflow import workflow

OTHER = "- repo: x # why\n  rev: v1\n  hooks:\n  - id: other"


@pytest.mark.parametrize(
    "old",
    [
        "",
        "# only a comment",
        "repos: # none yet\nci: {}\n",
        "---\nrepos:\n- repo: x\n  rev: 'v'\n  hooks:\n    - id: graphdiff-snapshot\n      args: [\n       a,\n      ]",
        f"repos:\n{OTHER}",
        f"repos:\n{OTHER}\n# about CI\nci:\n  skip: []\n".replace("\n", "\r\n"),
        "repos:\n  -   repo: x\n      rev: v1\n      hooks: [{id: graphdiff}]\n",
        f"repos:\n{OTHER}\n  - id: graphdiff-snapshot # first\n",
        json.dumps({"repos": [{"repo": "x", "rev": "v1", "hooks": [{"id": "graphdiff-snapshot"}]}]}),
    ],
)
def test_hooks_are_added_and_every_character_stays(old, tmp_path):
    new = with_hooks(old, True)
    rest = iter(new)
    assert all(character in rest for character in old) and with_hooks(new, True) == new
    (tmp_path / "config").write_text(new)
    hooks = [
        hook for repo in load_config(tmp_path / "config")["repos"] for hook in repo["hooks"] if hook["id"] != "other"
    ]
    assert [hook["id"] for hook in hooks] == ["graphdiff-snapshot", "graphdiff"]
    assert hooks[0]["entry"].startswith("sh .graphdiff/run")
    assert set(yaml.safe_load(new)["ci"]["skip"]) & {"graphdiff", "graphdiff-snapshot"}


@pytest.mark.parametrize(
    "old",
    [
        "[tool.prek]\nfail_fast = true\n\n# about\n[project]\nname = 'x'",
        "[tool.prek]\r\nrepos = [ # why\r\n  { repo = 'builtin', hooks = [{ id = 'other' }] },\r\n]\r\n",
        "[tool]\nprek = { repos = [] }\n",
        "[[tool.prek.repos]]\nrepo = 'x'\nrev = 'v'\nhooks = [{ id = 'graphdiff' }] # why\n\n[project]\n",
        "[[tool.prek.repos]]\nrepo = 'x'\nrev = 'v'\nhooks = [{ id = 'graphdiff-snapshot' }]\n",
        "[[tool.prek.repos]]\nrepo = 'x'\n[[tool.prek.repos.hooks]]\nid = 'graphdiff-snapshot'\n[tool.ruff]\n",
    ],
)
def test_hooks_are_added_to_toml_and_every_character_stays(old):
    file = HookFile("pyproject.toml", ("tool", "prek"))
    new = with_hooks(old, True, file)
    rest = iter(new)
    assert all(character in rest for character in old) and with_hooks(new, True, file) == new
    repositories = tomllib.loads(new)["tool"]["prek"]["repos"]
    hooks = [hook for repository in repositories for hook in repository["hooks"] if hook["id"] != "other"]
    assert [hook["id"] for hook in hooks] == ["graphdiff-snapshot", "graphdiff"]
    assert hooks[0]["entry"].startswith("sh .graphdiff/run")


@pytest.mark.parametrize("old", ["repos: [] # none yet\n", "repos: [ # none yet\n  {repo: meta, hooks: []},\n]\n"])
def test_a_bracketed_list_takes_the_hooks_and_keeps_its_comment(old):
    new = with_hooks(old, False)
    assert yaml.safe_load(new)["repos"][-1]["hooks"][0]["id"] == "graphdiff" and "# none yet" in new


@pytest.mark.parametrize(
    ("name", "old"),
    [
        ("graphdiff.toml", ""),
        ("graphdiff.toml", "\ufeffinclude = [ # why\r\n  'a.gv',\r\n]\r\n[rules]\r\nskip-removed='off'"),
        ("graphdiff.toml", "snapshots.a.model = 'a:b'\nfail-on   = 'error'\n"),
        ("graphdiff.toml", "snapshots = { a = { model = 'a:b' } }\n"),
        ("graphdiff.toml", "[tool.graphdiff.rules]\n"),
        ("pyproject.toml", "[tool.ruff]\nfix = true\n\n# about\n[project]\nname = 'x'\n\n[tool.black]\n"),
        ("pyproject.toml", "[tool.graphdiff]\nfail-on = 'error'\n\n# about\n[project]\nname = 'x'\n"),
        ("pyproject.toml", "[tool]\ngraphdiff = { fail-on = 'error' }\n"),
    ],
)
def test_settings_are_added_and_every_character_stays(name, old, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_bytes(old.encode())
    file, text, recipe = with_model('né"t.py:example', [])
    new = with_pattern(file, text)
    rest, config = iter(new), parse_config(file, new)
    assert all(character in rest for character in old) and with_pattern(file, new) == new
    assert "*.onnx" in config.include and recipe in config.snapshots.values() and recipe.model == 'né"t.py:example'
    assert new.count("\r\n") == (new.count("\n") if "\r" in old else 0)
    assert ("# about\n[project]" in new) == ("# about" in old)


@pytest.mark.parametrize(
    ("model", "taken", "output"),
    [
        ('timm:create_model("resnet18")', [], "resnet18.dot"),
        ("hub:load(name='hf:org/tiny.v2')", ["tiny-v2"], "hub-tiny-v2.dot"),
        ("nets/zoo.py:build(3)", [], "zoo.dot"),
    ],
)
def test_a_snapshot_is_named_after_the_argument_that_names_the_model(model, taken, output, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert with_model(model, taken)[2].output == output


@pytest.mark.parametrize("old", ["repos: [", "repos: 3", "- a", "repos:\n- repo: x"])
def test_a_broken_hook_file_is_refused(old):
    with pytest.raises(GraphdiffError, match="cannot take the hooks"):
        with_hooks(old, True)


@pytest.mark.parametrize(
    ("url", "step"),
    [("https://secret@github.com/team/graphdiff.git", "record: true"), ("file:///home/me/x", "snapshot --check")],
)
def test_the_workflow_is_valid_and_records(url, step, tmp_path):
    origin = parse_direct_url(json.dumps({"url": url, "vcs_info": {"vcs": "git", "commit_id": "a" * 40}}), tmp_path)
    file, text = workflow(tmp_path, tmp_path, origin, True)
    assert step in text and "secret" not in text and "/home/me" not in text
    file.parent.mkdir(parents=True)
    file.write_text(text)
    assert workflow(tmp_path, tmp_path, origin, True) == (file, text)
    done = subprocess.run([need("actionlint"), file], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_a_workflow_that_would_pass_a_stale_snapshot_gets_a_second(tmp_path):
    (folder := tmp_path / ".github" / "workflows").mkdir(parents=True)
    (folder / "graphdiff.yml").write_text("jobs: {a: {steps: [{uses: team/graphdiff@v1}]}} # record: true")
    file, text = workflow(tmp_path, tmp_path, InstallSource(), True)
    assert yaml.safe_load(text)["jobs"][file.stem]["steps"][-1] == {"run": "graphdiff snapshot --check"}
    assert not file.exists()


@pytest.mark.parametrize(
    ("function", "snapshots"), [("small", ["model.dot"]), ("wide", ["model-wide.dot", "model.dot"])]
)
def test_init_takes_up_only_its_own_models_snapshot_after_a_kill(function, snapshots, tmp_path):
    pytest.importorskip("torch")
    repo, recipe = Repo(tmp_path / "repo"), "def {}(): return torch.nn.Linear(2, {}), torch.ones(1, 2)\n"
    repo.env["PRE_COMMIT_HOME"] = str(tmp_path / "home")
    repo.commit({"sub/model.py": "import torch\n" + recipe.format("small", 2) + recipe.format("wide", 9)})
    assert repo.run("init", "model:small", folder="sub").returncode == 0
    first = (repo.path / "sub/model.dot").read_bytes()
    repo.git("clean", "-fd", "--exclude=model.dot")  # the snapshot is written before all the other files
    assert repo.run("init", f"model:{function}", folder="sub").returncode == 0
    assert sorted(path.name for path in repo.path.glob("sub/*.dot")) == snapshots
    assert f'output = "{snapshots[0]}"' in (repo.path / "sub/graphdiff.toml").read_text()
    assert (repo.path / "sub/model.dot").read_bytes() == first
