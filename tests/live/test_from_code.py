"""Models that are recorded straight from the code, in real repositories."""

import json
import os
import signal
import subprocess
import sys
import sysconfig
import time

import pytest
from repo import Repo

RECIPE = "def example():\n    return Net(), torch.ones(2, 4)\n"
UNSTORED = '[snapshots.net]\nmodel = "model:example"\nstore = false\n'


def net(width=8, act="relu"):
    return f"""import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = torch.nn.Linear(4, {width}), torch.nn.Linear({width}, 3)

    def forward(self, x):
        return self.head(torch.{act}(self.body(x)))

"""


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "repo")


def state(repo):
    files = {path: path.read_bytes() for path in repo.path.rglob("*") if path.is_file() and ".git" not in path.parts}
    return files, (repo.path / ".git" / "index").read_bytes(), repo.git("stash", "list"), repo.git("worktree", "list")


def differs(done):
    assert done.returncode == 1, done.stdout + done.stderr
    return done.stdout


def test_a_first_look_needs_no_set_up_and_a_second_runs_nothing(repo, tmp_path):
    counted = f"import os\nos.mkdir(f'{tmp_path}/run{{os.getpid()}}')\n"
    repo.commit({"model.py": counted + net()})
    repo.stage({"notes": "staged"})
    repo.write({"model.py": counted + net(act="tanh") + RECIPE})
    before = state(repo)
    report = differs(repo.run("diff", "--model", "model:example", "main"))
    assert all(text in report for text in ("relu → tanh", "model.py:11", "Results differ", "does not exist at main"))
    assert state(repo) == before
    repo.write({"README.md": "text"})
    assert differs(repo.run("diff", "--model", "model:example", "main")) == report
    assert len(list(tmp_path.glob("run*"))) == 2


def test_the_page_of_a_check_quotes_both_revisions_and_leaves_no_git_running(repo):
    repo.commit({"model.py": net() + RECIPE, "graphdiff.toml": UNSTORED})
    repo.write({"model.py": net(act="tanh") + RECIPE})
    done = repo.run("check", "--format", "html", PYTHONWARNINGS="always::ResourceWarning")
    assert "torch.relu(self.body(x))" in done.stdout and "torch.tanh(self.body(x))" in done.stdout
    assert "ResourceWarning" not in done.stderr


@pytest.mark.parametrize("way", ["editable", "PYTHONPATH"])
def test_the_old_revision_runs_the_old_code(repo, tmp_path, way):
    project = '[project]\nname = "toy"\nversion = "1"\n[tool.setuptools.package-dir]\ntoy = "lib/toy"\n'
    files = {"lib/toy/__init__.py": "", "lib/toy/net.py": net(), "pyproject.toml": project, ".gitignore": "*.egg-info"}
    repo.commit(files)
    repo.write({"lib/toy/net.py": net(16), "recipe.py": f"import torch\nfrom toy.net import Net\n{RECIPE}"})
    python = sys.executable
    if way == "editable":
        subprocess.run([python, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
        (packages,), python = (tmp_path / "env").glob("lib/*/site-packages"), str(tmp_path / "env" / "bin" / "python")
        (packages / "outer.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})")
        done = repo.shell(python, "-m", "pip", "install", "--no-build-isolation", "--no-index", "-e", ".")
        assert done.returncode == 0, done.stdout
    else:
        repo.env["PYTHONPATH"] = "lib"
    done = repo.shell(python, "-m", "graphdiff", "diff", "--model", "recipe.py:example")
    assert (done.returncode, "8→16" in done.stdout or "8 → 16" in done.stdout) == (1, True), done.stdout


def test_a_copy_or_todays_data_is_refused(repo, tmp_path):
    recipe = f"import torch\nfrom toy import Net\n{RECIPE}"
    sized = net(f"int(open({str(repo.path / 'width.txt')!r}).read())") + RECIPE
    repo.commit({"lib/toy.py": net(), "recipe.py": recipe, "sized.py": sized, "width.txt": "8"})
    repo.write({"lib/toy.py": net(16), "../installed/toy.py": net(16), "width.txt": "9"})
    done = repo.run("diff", "--model", "recipe:example", PYTHONPATH=str(tmp_path / "installed"))
    assert (done.returncode, "not from lib/toy.py" in done.stderr) == (2, True), done.stderr
    done = repo.run("diff", "--model", "sized:example")
    assert (done.returncode, "at HEAD" in done.stderr, "today's width.txt" in done.stderr) == (2, True, True)


def test_src_submodules_and_ignored_files(repo, tmp_path):
    inner = Repo(tmp_path / "inner")
    inner.commit({"net.py": net("int(open('data/width').read())")})
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", str(inner.path), "src/layers")
    recipe = f"import torch\nfrom layers.net import Net\n{RECIPE}"
    repo.commit({"src/model.py": recipe, ".gitignore": "data/", "data/width": "8"})
    repo.write({"src/layers/net.py": net("int(open('data/width').read())", "tanh")})
    assert "relu → tanh" in differs(repo.run("diff", "--model", "model:example"))
    assert (repo.path / "data" / "width").exists()


def test_a_new_model_is_never_compared_with_itself(repo):
    repo.commit({"model.py": "import torch\nSIZE = 4\n"})
    repo.write({"model.py": net() + RECIPE, "graphdiff.toml": UNSTORED})
    done = repo.run("diff", "--model", "net")
    assert (done.returncode, "at HEAD" in done.stderr, "no class Net" in done.stderr) == (2, True, True)
    code, dumps = repo.check()
    assert (code, dumps["net"]["status"]) == (0, "added")


def test_a_class_with_the_shape_of_its_input(repo):
    tokens = net().replace("Linear(4, 8)", "Embedding(5, 8)")
    repo.commit({"model.py": tokens})
    repo.commit({"model.py": tokens.replace("relu", "tanh")})
    assert "relu → tanh" in differs(repo.run("diff", "--model", "model:Net", "--input", "2x7:int64", "HEAD~..HEAD"))
    assert "write it as" in repo.run("diff", "--model", "model:Net", "--input", "2 by 7").stderr


def test_a_model_that_is_not_stored_is_gated_and_accepted(repo):
    repo.commit({"model.py": net() + RECIPE, "graphdiff.toml": UNSTORED})
    repo.stage({"model.py": net(16) + RECIPE})
    repo.write({"model.py": net() + RECIPE})
    assert repo.check() == (0, {})
    assert "checkpoint-break" in differs(repo.run("check", "--staged", "--quiet"))
    assert repo.run("accept", "--staged", "--model", "model:example").returncode == 0
    assert repo.check("--staged", "net")[0] == 0
    assert repo.run("snapshot", "--hook").returncode == 0
    assert not list(repo.path.rglob("*.dot"))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_leaves_nothing_behind(repo, tmp_path, number):
    slow = f"import os, time\nos.mkdir(f'{tmp_path}/run{{os.getpid()}}')\ntime.sleep(600)\n"
    repo.commit({"model.py": slow + net() + RECIPE})
    (scratch := tmp_path / "scratch").mkdir()
    before, command = state(repo), [sys.executable, "-m", "graphdiff", "diff", "--model", "model:example"]
    env, hang_up = {**os.environ, "TMPDIR": str(scratch)}, lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)
    with subprocess.Popen(command, cwd=repo.path, env=env, preexec_fn=hang_up) as process:
        while len(list(tmp_path.glob("run*"))) < 2 and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(number)
    for _ in range(600):  # the worker cleans up after graphdiff has gone
        time.sleep(0.05 if list(scratch.glob("graphdiff-*")) else 0)
    assert (state(repo), list(scratch.glob("graphdiff-*"))) == (before, [])
    for run in tmp_path.glob("run*"):
        with pytest.raises(ProcessLookupError):
            for _ in range(600):  # a killed process is listed until the system has reaped it
                os.kill(int(run.name[3:]), 0)
                time.sleep(0.05)


def test_the_log_of_code_passes_over_what_cannot_be_built(repo):
    codes = [net(), net(act="tanh"), "def broken(:", net(16, "tanh") + RECIPE]
    first, swapped, broken, widened = (repo.commit({"model.py": code}) for code in codes)
    repo.commit({"README.md": "text"})
    log = json.loads(repo.run("log", "--model", "model:example", "--format", "json").stdout)
    assert [entry["commit"] for entry in log["commits"]] == [widened, swapped, first]
    assert [(entry["commit"], "SyntaxError" in entry["error"]) for entry in log["skipped"]] == [(broken, True)]
    text = repo.run("log", "--model", "model:example", f"{first}..{swapped}").stdout
    assert (text.count("commit "), "Results differ" in text, "relu → tanh" in text) == (1, True, True)
    done = repo.run("diff", "--model", "model:example", broken)
    assert (done.returncode, broken[:10] in done.stderr, "model.py:1: SyntaxError" in done.stderr) == (2, True, True)


def test_the_cache_sees_what_c_code_may_read_and_survives_damage(repo):
    sized = net("torch.from_file('si' + 'ze' + '.' + 'raw', size=1, dtype=torch.uint8).item()") + RECIPE
    repo.commit({"model.py": sized, "size.raw": b"\x08"})
    assert repo.run("diff", "--model", "model:example").returncode == 0
    for debug in ("1", ""):
        said = repo.run("diff", "--model", "model:example", GRAPHDIFF_DEBUG=debug).stderr
        assert ("taken from the cache: HEAD, working tree" in said) == bool(debug)
    for entry in repo.path.glob(".git/graphdiff-cache/*/*"):
        entry.write_text(entry.read_text().replace("role=", "rule="))
    repo.write({"size.raw": b"\x09"})
    assert "8 → 9" in differs(repo.run("diff", "--model", "model:example"))


def test_the_commit_that_mends_a_model_needs_an_acceptance(repo):
    repo.commit({"model.py": "def example(): return 1 / 0", "graphdiff.toml": UNSTORED})
    repo.write({"model.py": net() + RECIPE})
    report = differs(repo.run("check"))
    assert "ZeroDivisionError" in report and "results-unverified" in report
    assert "new model" not in report and "was added" not in report
    assert (repo.run("accept").returncode, repo.check()[0]) == (0, 0)
    repo.write({"model.py": net(act="tanh") + RECIPE})
    assert repo.check()[0] == 1


def test_a_check_of_two_commits_borrows_an_untracked_recipe(repo):
    repo.commit({"model.py": net()})
    repo.commit({"model.py": net(act="tanh")})
    repo.write({"recipe.py": f"import torch\nfrom model import Net\n{RECIPE}"})
    assert "results-changed" in differs(repo.run("check", "--model", "recipe:example", "--head", "HEAD"))


def test_a_partial_clone_that_is_offline_and_a_sparse_checkout(repo, tmp_path):
    config = '[snapshots.far]\nmodel = "far/model.py:example"\noutput = "far/model.dot"'
    repo.commit({"model.py": net() + RECIPE, "far/model.py": "# not here", "graphdiff.toml": config})
    repo.git("config", "uploadpack.allowFilter", "true")
    clone = Repo(tmp_path / "clone", "--filter=blob:none", "--sparse", repo.path.as_uri())
    clone.git("remote", "set-url", "origin", str(tmp_path / "gone"))
    clone.write({"model.py": net(act="tanh") + RECIPE})
    assert "relu → tanh" in differs(clone.run("diff", "--model", "model:example"))
    done = clone.run("snapshot", "--hook")
    assert (done.returncode, "outside the sparse checkout" in done.stderr) == (0, True)
