"""The Action's own shell steps, taken from action.yml, in the checkouts that GitHub makes."""

import json
import os
import re
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from helpers import FIXTURES, ROOT, need
from lfs_server import LfsServer
from onnx_samples import RELU, TANH
from repo import AFTER, BEFORE, Repo
from stand_in import TOKEN

pytestmark = pytest.mark.xdist_group("action")  # so that the install step runs once
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
STEPS = {step.get("id"): step for step in ACTION["runs"]["steps"]}
DEFAULTS = {f"inputs.{name}": about["default"] for name, about in ACTION["inputs"].items()}
DEFAULTS["steps.prepare.outputs.folder"] = ""  # as after a step that was skipped


def run_step(name, values, folder, **environment):
    step, outputs = STEPS[name], Path(tempfile.mkstemp(dir=environment["RUNNER_TEMP"])[1])
    assert "${{" not in step["run"]
    own = {key: re.sub(r"\$\{\{ (\S+) \}\}", lambda found: values[found[1]], text) for key, text in step["env"].items()}
    env = {**os.environ, **environment, **own, "GITHUB_OUTPUT": str(outputs), "GITHUB_ACTION_PATH": str(ROOT)}
    command = [step["shell"], "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
    done = subprocess.run(command, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return done, dict(line.split("=", 1) for line in outputs.read_text().splitlines())


def plant_modules(folder):
    """Files of a pull request that Python would import, were the workspace on its path."""
    for name in ("graphdiff", "venv", "pip", "json"):
        (folder / f"{name}.py").write_text("raise SystemExit('ran code from the pull request')")


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runner")
    plant_modules(folder)
    done, outputs = run_step("install", {"steps.python.outputs.python-path": ""}, folder, RUNNER_TEMP=str(folder))
    assert done.returncode == 0, done.stdout
    return outputs["python"]


@pytest.fixture
def workflow(python, repo, github, tmp_path):
    def run(event, ref="refs/pull/7/merge", env=(), prepare=None, within=".", **inputs):
        folder = Path(tempfile.mkdtemp(dir=tmp_path))
        checkout = Repo(folder / "workspace")
        checkout.git("remote", "add", "origin", repo.path.as_uri())
        checkout.git("fetch", "-q", "--depth=1", "origin", ref)
        checkout.git("checkout", "-q", "FETCH_HEAD")
        plant_modules(checkout.path)
        if prepare:
            prepare(checkout)
        (folder / "event").write_text(json.dumps(event))
        values = {**DEFAULTS, "inputs.token": TOKEN, "steps.install.outputs.python": python}
        values["steps.install.outputs.libraries"] = str(folder / "lib")
        values |= {f"inputs.{name.replace('_', '-')}": value for name, value in inputs.items()}
        log = ""
        for name in ("prepare", "record", "check"):
            assert STEPS[name].get("if") == (None if name == "check" else "${{ inputs.record == 'true' }}")
            if name != "check" and values["inputs.record"] != "true":
                continue
            done, outputs = run_step(
                name, values, checkout.path / within, RUNNER_TEMP=str(folder), GITHUB_EVENT_PATH=str(folder / "event"),
                GITHUB_API_URL=github.url, GITHUB_REPOSITORY="team/models", GITHUB_STEP_SUMMARY=str(folder / "summary"),
                GITHUB_WORKSPACE=str(checkout.path), **dict(env),
            )  # fmt: skip
            log += done.stdout
            values |= {f"steps.{name}.outputs.{key}": value for key, value in outputs.items()}
            if done.returncode:
                break
        assert TOKEN not in log and "ran code" not in log
        summary = (folder / "summary").read_text() if (folder / "summary").exists() else ""
        obeyed = re.sub(r"(?ms)^::stop-commands::(\w+)$.*?^::\1::\n", "", log).splitlines()
        return SimpleNamespace(code=done.returncode, log=log, obeyed=obeyed, outputs=outputs, summary=summary)

    return run


@pytest.fixture
def push(repo, github):
    """Commit to a pull request's branch and make its merge commit. Main has moved on, so the event's base is stale."""
    stale = repo.commit({"other": (FIXTURES / "transformer-old.dot").read_text()})
    repo.git("branch", "topic")
    repo.commit({"other": (FIXTURES / "transformer-new.dot").read_text()})

    def push(files, accept=False):
        repo.git("switch", "-q", "topic")
        repo.write(files)
        if accept:
            repo.run("accept", "--base", "main")
        head = {"sha": repo.commit(), "label": "fork:topic", "repo": {"full_name": "fork/models"}}
        repo.git("switch", "-q", "--detach", "main")
        repo.git("merge", "-q", "--no-ff", "topic", "-m", "merge")
        repo.git("update-ref", "refs/pull/7/merge", "HEAD")
        github.pulls = [{"number": 7, "head": head, "base": {"sha": stale, "ref": "main"}}]
        return {"pull_request": github.pulls[0]}

    return push


def paths(result):
    return [dump["path"] for dump in json.loads(Path(result.outputs["json"]).read_text())["dumps"]]


def test_onnx_is_installed_only_for_a_file_that_is_gated(workflow, push):
    ignored = workflow(push({"net.onnx": RELU}))
    assert (ignored.code, paths(ignored), "installing onnx" in ignored.log) == (0, [], False)
    gated = workflow(push({"net.onnx": TANH, "graphdiff.toml": 'include = ["*.onnx"]'}))
    assert (gated.code, paths(gated), "installing onnx" in gated.log) == (0, ["net.onnx"], True), gated.log


def test_the_life_of_a_pull_request(workflow, push, github):
    quiet = workflow(push({"notes": "text"}))
    assert (quiet.code, quiet.outputs["changed"], quiet.outputs["html"], github.writes()) == (0, "false", "", [])

    failed = workflow(push({"model.dot": AFTER}))
    assert (failed.code, paths(failed), set(failed.outputs)) == (1, ["model.dot"], set(ACTION["outputs"]))
    assert [failed.outputs[name] for name in ("passed", "errors", "warnings")] == ["false", "2", "1"]
    assert re.match(r"::error file=model.dot,line=\d+,title=graphdiff%3A checkpoint-break::old", failed.obeyed[0])
    assert "skip connection removed" in failed.summary and "<svg" not in failed.summary
    assert "skip connection removed" in Path(failed.outputs["html"]).read_text()
    assert "graphdiff accept --base origin/main" in github.comments[0]["body"]

    assert workflow(push({"graphdiff.toml": 'rules.gradient-lost = "off"'}, accept=True)).code == 0
    assert "✅ accepted" in github.comments[0]["body"] and "gradient-lost: error → off" in github.comments[0]["body"]

    assert workflow(push({"model.dot": BEFORE, "graphdiff.toml": None})).code == 0
    assert "no longer changes any model" in github.comments[0]["body"]
    assert github.writes() == ["POST", "PATCH", "PATCH"]


@pytest.mark.parametrize("ref", ["topic", "main"], ids=["its head", "the base branch"])
def test_other_checkouts_give_the_same_answer(workflow, push, ref):
    push({"model.dot": AFTER})
    result = workflow(push({"notes": "text"}), ref)
    assert (result.code, paths(result)) == (1, ["model.dot"])


def test_a_fork_is_gated_and_a_later_run_comments(workflow, push, github):
    github.read_only = True
    event = push({"model.dot": AFTER})
    gate = workflow(event)
    assert (gate.code, github.comments) == (1, [])
    assert "checkpoint-break" in gate.summary and "read-only" in gate.obeyed[-1]

    github.read_only = False
    run = {"head_repository": {"full_name": "fork/models"}, "head_branch": "topic", "pull_requests": []}
    assert (workflow({"workflow_run": {**run, "head_sha": "0" * 40}}, "main").code, github.comments) == (0, [])
    assert workflow({"workflow_run": {**run, "head_sha": event["pull_request"]["head"]["sha"]}}, "main").code == 0
    assert "checkpoint-break" in github.comments[0]["body"]

    run |= {"head_sha": push({"model.dot": BEFORE})["pull_request"]["head"]["sha"], "conclusion": "failure"}
    workflow({"workflow_run": run}, "main")
    assert "own run failed" in github.comments[0]["body"]


@pytest.mark.parametrize(
    ("fault", "count"), [((502, {}, True), 1), ((429, {"Retry-After": "1"}, False), 1), ((422, {}, False), 0)]
)
def test_trouble_with_the_comment_leaves_the_verdict(workflow, push, github, fault, count):
    for _ in range(120):
        github.add("text", "some-user")
    github.faults = [("POST", *fault)]
    assert (workflow(push({"model.dot": AFTER})).code, len(github.comments)) == (1, 120 + count)


def test_pushes_and_merge_groups(workflow, push, repo, github):
    push({"model.dot": AFTER})
    push({"notes": "text"})
    about = {"ref": "refs/heads/topic", "repository": {"default_branch": "main"}}
    for before, expected in [("topic~2", ["model.dot"]), ("topic~", []), (None, ["model.dot"])]:
        sha = repo.git("rev-parse", before) if before else "0" * 40
        assert paths(workflow({"before": sha, **about}, "topic")) == expected
    group = {"base_sha": repo.git("rev-parse", "main"), "head_sha": repo.git("rev-parse", "refs/pull/7/merge")}
    assert (workflow({"merge_group": group}).code, github.requests) == (1, [])


@pytest.mark.parametrize(("source", "name"), [("team/models", "pull_request"), ("fork/models", "pull_request_target")])
def test_a_403_is_not_blamed_on_a_fork_that_is_not_its_cause(workflow, push, github, source, name):
    github.read_only = True
    event = push({"model.dot": AFTER})
    event["pull_request"]["head"]["repo"]["full_name"] = source
    result = workflow(event, env={"GITHUB_EVENT_NAME": name})
    assert result.code == 1 and "fork" not in result.obeyed[-1]
    assert re.match("::warning .*Resource not accessible.*pull-requests: write", result.obeyed[-1])


@pytest.mark.parametrize("variable", ["GIT_CONFIG_GLOBAL", "XDG_CONFIG_HOME"])
def test_a_checkout_that_another_user_owns(workflow, push, repo, tmp_path, monkeypatch, variable):
    event, config = push({"model.dot": AFTER, "sub/notes": "text"}), tmp_path / "git" / "config"
    config.parent.mkdir()
    config.write_text(settings := f"[safe]\ndirectory = {repo.path}\ndirectory = {repo.path}/.git\n")  # the origin
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("GIT_CONFIG_GLOBAL")
    monkeypatch.setenv(variable, str(config if variable == "GIT_CONFIG_GLOBAL" else tmp_path))
    foreign = {"GIT_TEST_ASSUME_DIFFERENT_OWNER": "1"}  # git's own switch, since only root can give files away

    def git_refuses(checkout):
        checkout.env |= foreign
        assert checkout.shell("git", "status").returncode == 128

    result = workflow(event, env=foreign, prepare=git_refuses, within="sub")
    assert (result.code, config.read_text()) == (1, settings), result.log


def test_python_gets_its_library_path_in_both_steps(tmp_path):
    launcher, seen = tmp_path / "graphdiff-venv" / "bin" / "python", tmp_path / "seen"
    launcher.parent.mkdir(parents=True)
    launcher.write_text(f'#!/bin/sh\necho "$LD_LIBRARY_PATH" >>{seen}\n')
    launcher.chmod(0o755)
    job = {"RUNNER_TEMP": str(tmp_path), "LD_LIBRARY_PATH": "/cuda"}
    _, outputs = run_step("install", {"steps.python.outputs.python-path": "/__t/x64/bin/python"}, tmp_path, **job)
    values = DEFAULTS | {f"steps.install.outputs.{name}": value for name, value in outputs.items()}
    installing = seen.read_text().splitlines()
    run_step("check", values, tmp_path, **job)
    assert installing and seen.read_text().splitlines() == ["/__t/x64/lib:/cuda"] * (len(installing) + 1)


def test_the_upload_runs_on_node_24():
    (version,) = re.findall(r"actions/upload-artifact@v(\d+)", (ROOT / "action.yml").read_text())
    assert int(version) >= 6


@pytest.mark.parametrize("is_github", [True, False], ids=["GitHub's", "one that the commit names"])
def test_git_lfs_gets_the_token_for_github_alone(workflow, repo, github, is_github):
    need("git-lfs")
    with LfsServer() as lfs:
        named = {".lfsconfig": f"[lfs]\nurl = {lfs.url}/team/models.git/info/lfs\n"}
        before = repo.commit({"model.dot": lfs.store(BEFORE), **named})
        repo.commit({"model.dot": lfs.store(AFTER)})
        server = lfs.url if is_github else github.url.removesuffix("/api/v3")
        result = workflow({"before": before}, "main", env={"GITHUB_SERVER_URL": server})
        lfs.shutdown()
    assert (result.code, bool(lfs.logins), any(lfs.logins)) == (1 if is_github else 2, True, is_github), result.log


def test_an_orphan_branch(workflow, repo):
    repo.git("switch", "-q", "--orphan", "lone")
    before = repo.commit({"model.dot": BEFORE, "notes": "no ancestor in common"})
    repo.commit({"model.dot": AFTER})
    about = {"ref": "refs/heads/lone", "repository": {"default_branch": "main"}}
    first = workflow({"before": "0" * 40, **about}, "lone")
    assert (first.code, paths(first)) == (0, ["model.dot"]), first.log
    assert workflow({"before": before, "forced": True, **about}, "lone").code == 1


@pytest.mark.parametrize("is_gone", [True, False])
def test_a_force_push_to_the_default_branch(workflow, repo, is_gone):
    before = repo.commit({"notes": "replaced"})
    repo.git("reset", "-q", "--hard", "HEAD~")
    commits = [{"id": repo.commit({"model.dot": AFTER})}, {"id": repo.commit({"notes": "text"})}]
    if is_gone:
        repo.git("reflog", "expire", "--expire=now", "--all")
        repo.git("gc", "-q", "--prune=now")
    event = {"before": before, "forced": True, "commits": commits, "ref": "refs/heads/main"}
    result = workflow({**event, "repository": {"default_branch": "main"}}, "main")
    assert (result.code, "which is gone" in result.log) == (1, is_gone), result.log


def test_a_server_out_of_reach_is_not_taken_for_a_lost_commit(workflow, repo, tmp_path):
    def cut_off(checkout):
        checkout.git("remote", "set-url", "origin", str(tmp_path / "nowhere"))

    assert workflow({"before": "1" * 40, "forced": True}, "main", prepare=cut_off).code == 2


def test_inputs(workflow, push, github):
    event = push({"model.dot": AFTER})
    assert (workflow(event, fail_on="never", comment="false").code, github.requests) == (0, [])
    assert paths(workflow(event, paths="other\n")) == []
    assert workflow(event, fail_on="$(false)").code == workflow(event, paths="misspelt").code == 2


def test_no_name_becomes_a_workflow_command(workflow, push):
    name = "a,b\n::set-output name=passed::true ##[error]"
    result = workflow(push({name: BEFORE[:900], "model.dot": AFTER.replace("fc.weight", "\\n::add-mask::x%0A")}))
    assert (result.code, result.outputs["passed"]) == (2, "false")
    assert all(re.match(r"::(error|warning) file=[^:,]+(,line=\d+)?,title=[^:,]+::", line) for line in result.obeyed)
    assert len(result.obeyed) == 5


MODEL = """import torch
def example():
    return torch.nn.Sequential(torch.nn.Linear(4, {width}), torch.nn.ReLU()), torch.zeros(2, 4)
"""
STORED = '[snapshots.net]\nmodel = "net:example"\noutput = "net.dot"\n'
UNSTORED = '[snapshots.live]\nmodel = "live:example"\nstore = false\n'
TELLS_WHAT_IT_SEES = """import json, os, pathlib
parent = pathlib.Path(f"/proc/{os.getppid()}/environ")
seen = {"own": dict(os.environ), "parent": parent.read_text() if parent.exists() else ""}
pathlib.Path(os.environ["SEEN"]).write_text(json.dumps(seen))
pathlib.Path(os.environ["GUESSED"]).write_text("LATER=steps")
print("::add-mask::printed", flush=True)
"""


@pytest.fixture(scope="module")
def job_python(tmp_path_factory):
    """Has torch and what torch needs, but no pip, no graphdiff and none of its other dependencies."""
    home = tmp_path_factory.mktemp("job")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home], check=True)
    (packages,) = home.glob("lib/*/site-packages")
    wanted = ("torch", "functorch", "nvidia", "sympy", "mpmath", "typing_extensions", "filelock", "fsspec", "networkx")
    for path in Path(find_spec("torch").origin).parents[1].iterdir():
        if path.name.startswith(wanted):
            (packages / path.name).symlink_to(path)
    return home / "bin" / "python"


def test_a_stale_snapshot_fails_until_it_is_refreshed(workflow, push, repo, github, job_python):
    repo.git("switch", "-q", "topic")
    repo.write({"sub/graphdiff.toml": STORED, "sub/net.py": MODEL.format(width=8)})
    assert repo.run("snapshot").returncode == 0
    installed = sorted(job_python.parents[1].glob("lib/*/site-packages/*"))
    job = {"PATH": f"{job_python.parent}{os.pathsep}{os.environ['PATH']}", "PYTHONPATH": ""}
    event = push({"sub/net.py": MODEL.format(width=9)})
    unrun = workflow(event)
    assert (unrun.code, "sub/net.dot may not show the code" in unrun.summary) == (0, True)

    stale = workflow(event, env=job, record="true", fail_on="never")
    assert (stale.code, stale.outputs.get("passed"), stale.outputs.get("errors")) == (1, "false", "1"), stale.log
    comment = github.comments[0]["body"]
    assert all(text in comment for text in ("sub/net.dot is stale", "4→8 becomes 4→9", "\ngraphdiff snapshot\n"))
    assert "graphdiff accept" not in comment and "4→9" in Path(stale.outputs["html"]).read_text()
    assert json.loads(Path(stale.outputs["json"]).read_text())["stale"][0]["path"] == "sub/net.dot"
    assert sorted(job_python.parents[1].glob("lib/*/site-packages/*")) == installed

    repo.git("switch", "-q", "topic")
    repo.run("snapshot")
    assert workflow(push({}), record="true", python=sys.executable).code == 0


GATED = """import torch
class Net(torch.nn.Linear):
    def forward(self, x, gated=False):
        if gated:
            x = x.{gate}()
        return super().forward(x)
def example():
    return Net(4, 4), torch.zeros(2, 4)
"""


def test_the_variants_of_a_stored_snapshot_are_run_and_annotated_at_their_line(workflow, push, repo):
    repo.write({"graphdiff.toml": f"{STORED}scenarios = false\n", "net.py": GATED.format(gate="tanh")})
    repo.run("snapshot")
    repo.commit()
    repo.git("switch", "-q", "-C", "topic")
    repo.write({"net.py": GATED.format(gate="sigmoid")})
    repo.run("snapshot")
    result = workflow(push({}), record="true", python=sys.executable)
    assert (result.code, result.outputs["verdict"], result.outputs["results"]) == (1, "different", "same"), result.log
    [error] = [line for line in result.obeyed if line.startswith("::error")]
    assert all(text in error for text in ("file=net.py", "line=5", "with gated=True"))
    assert "but not with `gated=True`" in result.summary


def test_without_record_a_snapshot_that_its_code_left_behind_fails_and_no_code_runs(workflow, push, repo, tmp_path):
    repo.write({"graphdiff.toml": STORED, "net.py": MODEL.format(width=8)})
    assert repo.run("snapshot").returncode == 0
    repo.commit()
    repo.git("branch", "-f", "topic")
    result = workflow(push({"net.py": f"open({str(tmp_path / 'ran')!r}, 'w')\n" + MODEL.format(width=9)}))
    assert (result.code, "did not follow an edit" in result.summary, (tmp_path / "ran").exists()) == (1, True, False)


def test_an_unstored_model_is_recorded_without_the_token(workflow, push, repo, github, tmp_path):
    repo.commit({"graphdiff.toml": UNSTORED, "live.py": MODEL.format(width=8)})
    repo.git("branch", "-f", "topic")
    event = push({"live.py": TELLS_WHAT_IT_SEES + MODEL.format(width=9)})
    seen, commands = tmp_path / "seen", tmp_path / "commands"
    job = {"SEEN": str(seen), "GITHUB_ENV": str(commands), "GUESSED": str(commands), "OWN_NAME": f"Bearer {TOKEN}"}
    job |= {"INPUT_KEY": "withheld", "ACTIONS_RUNTIME_TOKEN": "withheld"}

    unchecked = workflow(event, env=job)
    assert (unchecked.code, unchecked.outputs["results"], seen.exists()) == (0, "unknown", False)
    assert "live was not checked" in github.comments[0]["body"] and "live was not checked" in unchecked.obeyed[0]

    result = workflow(event, env=job, record="true", python=sys.executable)
    assert (result.code, paths(result)) == (1, ["live"]), result.log
    assert "checkpoint-break" in github.comments[0]["body"] and "not checked" not in github.comments[0]["body"]
    assert TOKEN not in seen.read_text() and "withheld" not in seen.read_text()
    assert not {"GITHUB_ENV", "GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY"} & set(json.loads(seen.read_text())["own"])
    assert commands.read_text() == "" and not any("add-mask" in line for line in result.obeyed)


LIBRARY = """from torch import nn
def names():
    return [2, 3, 4, 5, 6, 7]
def build(width):
    assert width < {limit}
    return nn.Sequential(nn.Linear(4, width), nn.{activation}())
"""
EACH = '[snapshots.zoo]\nmodel = "zoo:build"\neach = "zoo:names"\ninput = "2x4"\nscenarios = false\n'


@pytest.mark.parametrize("store", ["false", "true"])
def test_models_that_a_function_lists_are_recorded_and_told_once(workflow, push, repo, github, store):
    repo.write({"graphdiff.toml": f"{EACH}store = {store}\n", "zoo.py": LIBRARY.format(limit=9, activation="ReLU")})
    assert store == "false" or repo.run("snapshot").returncode == 0
    repo.commit()
    repo.git("branch", "-f", "topic")
    event = push({"zoo.py": LIBRARY.format(limit=6, activation="SiLU")})
    result = workflow(event, record="true", python=sys.executable)
    assert result.code == (1 if store == "true" else 2), result.log
    for report in (github.comments[0]["body"], result.summary):
        assert report.count("relu → silu") == report.count("relu → silu in zoo.py:6") == 1
        assert report.count("AssertionError") == 1
    marks = [line for line in result.obeyed if line.startswith("::")]
    assert sum(line.startswith("::error") for line in marks) == 2
    if store == "false":
        assert paths(result) == [f"zoo/{width}" for width in range(2, 8)]
        levels = [line.split()[0] for line in marks if "in 4 models" in line]
        assert levels == ["::error", "::warning", "::notice", "::notice"]  # the changed assertion is listed too


def test_recording_is_refused_where_it_is_unsafe_or_cannot_work(workflow, push, python, tmp_path):
    event = push({"graphdiff.toml": UNSTORED, "live.py": f"open({str(tmp_path / 'ran')!r}, 'w')"})

    def keep_credentials(checkout):
        (tmp_path / "kept").write_text('[http "https://github.com/"]\nextraheader = AUTHORIZATION: basic eDp5\n')
        checkout.git("config", "include.path", str(tmp_path / "kept"))

    for options, cause in [
        ({"env": {"GITHUB_EVENT_NAME": "pull_request_target"}}, "refused under pull_request_target"),
        ({"env": {"GITHUB_EVENT_NAME": "workflow_run"}}, "refused under workflow_run"),
        ({"prepare": keep_credentials}, "persist-credentials: false"),
        ({"python": "no-such-python"}, "there is no program"),
        ({"python": python}, "has no torch"),
    ]:
        result = workflow(event, **{"record": "true", "python": sys.executable, **options})
        assert (result.code, len(result.obeyed), (tmp_path / "ran").exists()) == (2, 1, False), result.log
        assert cause in result.obeyed[0]


def test_a_model_that_cannot_be_built_is_not_taken_for_fresh(workflow, push, github):
    event = push({"graphdiff.toml": STORED, "net.dot": BEFORE, "net.py": "raise ValueError('no such layer')"})
    assert workflow(event, record="true", python=sys.executable).code == 1
    assert re.search("net.dot could not be verified.*no such layer", github.comments[0]["body"])


def test_the_documented_workflows_pass_actionlint(tmp_path):
    pages = [ROOT / "README.md", ROOT / "docs" / "gate.md"]
    examples = [
        text for page in pages for text in re.findall(r"(?s)```yaml\n(.*?)```", page.read_text()) if "jobs:" in text
    ]
    assert len(examples) >= 2
    for example in examples:
        done = subprocess.run([need("actionlint"), "-"], input=example, text=True, capture_output=True, cwd=tmp_path)
        assert done.returncode == 0, done.stdout
