import os
import pty
import shutil
import subprocess
import sys

import pydot
import pytest
import torch
from helpers import FIXTURES, NEW, OLD, ROOT, dump, run
from torchviz import make_dot

import graphdiff


def test_exit_codes():
    assert [run("diff", OLD, new, fresh=True).returncode for new in (OLD, NEW, "absent")] == [0, 1, 2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["diff", OLD, "absent.dot"], "absent.dot: no such file"),
        (["show", FIXTURES], "is a folder"),
        (["diff", "-", "-"], "only one source"),
        (["diff", OLD, NEW, "-o", "out.png"], "no format goes with .png"),
        (["diff", OLD, NEW, "-o", OLD], "would overwrite"),
        (["canon", OLD, "-o", OLD / "inside"], "cannot be written"),
        (["show", "a\x1b[2Jb"], "a\\x1b[2Jb: no such file"),
    ],
)
def test_trouble_is_one_line(arguments, message):
    done = run(*arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr


def test_help_and_version():
    assert run("--version").stdout == f"graphdiff {graphdiff.__version__}\n"
    assert "make_dot" in run("diff", "--help").stdout


def test_standard_input_and_canon():
    stable = run("canon", OLD).stdout
    assert 'graphdiff_format="' in stable and "Backward0]" not in stable
    assert [run("diff", "-", other, stdin=stable).returncode for other in (OLD, NEW)] == [0, 1]


def test_all_lists_every_change():
    lines = run("diff", OLD, NEW, "--all").stdout.splitlines()
    assert sum(line.startswith("    ") for line in lines) == len(graphdiff.diff(OLD, NEW).to_dict()["changes"])


@pytest.mark.parametrize(
    ("name", "start"), [("r.json", "{"), ("r.md", "###"), ("r.html", "<!doctype"), ("r.gv", "digraph")]
)
def test_the_extension_picks_the_format(tmp_path, name, start):
    assert run("diff", OLD, NEW, "-o", tmp_path / name).stdout == ""
    assert (tmp_path / name).read_text().startswith(start)


def on_terminal(stream, *command, **environment):
    leader, follower = pty.openpty()
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, stream: follower}
    subprocess.run([sys.executable, *command], env={**os.environ, "TERM": "xterm", **environment}, **streams)
    os.write(follower, b".")
    return os.read(leader, 1 << 16).decode(errors="replace")


def test_colour_only_on_a_terminal_that_wants_it():
    command = ["-m", "graphdiff", "diff", OLD, NEW]
    assert "\x1b[32m" in on_terminal("stdout", *command)
    assert "\x1b" not in on_terminal("stdout", *command, NO_COLOR="1")
    assert "\x1b" not in run("diff", OLD, NEW).stdout


def test_long_work_shows_progress_on_a_terminal():
    script = (
        "import time; from graphdiff.cli import terminal; from graphdiff.progress import announce\n"
        "terminal._PATIENCE_SECONDS = 0\n"
        "import rich.status\n"
        "with terminal.showing_progress(): announce('matching'); time.sleep(1)"
    )
    assert "matching" in on_terminal("stderr", "-c", script)


def test_a_blank_dump_warns():
    with torch.no_grad():
        done = run("show", "-", stdin=dump(torch.nn.Linear(2, 2), torch.ones(2)))
    assert done.returncode == 0 and "warning" in done.stderr and "no_grad" in done.stderr


@pytest.mark.parametrize("name", ["json", "markdown"])
def test_output_does_not_depend_on_the_hash_seed(name):
    pair = FIXTURES / "resnet-unnamed.dot", FIXTURES / "transformer-new.dot"
    assert len({run("diff", *pair, "--format", name, PYTHONHASHSEED=seed).stdout for seed in "123"}) == 1


def test_a_plain_diff_imports_nothing_heavy():
    imported = run("diff", OLD, NEW, PYTHONPROFILEIMPORTTIME="1").stderr.split()
    assert "graphdiff.match" in imported
    assert not {"torch", "networkx", "deepdiff", "pydot", "jinja2", "requests", "pydantic"} & set(imported)


def test_python_objects_are_sources():
    layer = torch.nn.Linear(2, 3)
    dot = make_dot(layer(torch.ones(2)), dict(layer.named_parameters()))
    loaded = graphdiff.load(pydot.graph_from_dot_data(dot.source)[0])
    assert graphdiff.diff(dot, loaded, strict=True).identical
    loaded.nodes["bias"]["shape"] = (4,)
    assert [change["kind"] for change in graphdiff.diff(dot, loaded).to_dict()["changes"]] == ["reshaped"]
    with pytest.raises(TypeError, match="not Linear"):
        graphdiff.load(layer)


def test_the_wheel_holds_all_that_the_command_needs(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "-wn", "-o", tmp_path, ROOT], check=True, capture_output=True)
    shutil.unpack_archive(next(tmp_path.glob("model_graphdiff-*.whl")), tmp_path, "zip")
    assert (tmp_path / "graphdiff/py.typed").exists() and (tmp_path / "graphdiff/schema.json").exists()
    assert "<svg" in run("diff", OLD, NEW, "--format", "html", cwd=tmp_path, fresh=True).stdout


def test_the_headline_holds_only_figures_that_changed():
    assert run("diff", OLD, OLD).stdout.splitlines()[1] == "No changes in what these dumps show"
    assert run("git-diff", os.devnull, OLD).stdout.splitlines()[1] == "A new model · 181K trainable parameters"


@pytest.mark.parametrize("command", ["", *"diff check accept convert show log snapshot init canon git-diff".split()])  # noqa: SIM905
def test_help_opens_with_an_example(command):
    lines = run(*command.split(), "--help").stdout.split("\n\n")
    assert lines[1].strip().startswith(f"Example: graphdiff {command}")
