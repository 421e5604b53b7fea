"""ONNX files in git: which are gated, and the ways by which they are read."""

import hashlib
import io
import json
import sys
import tomllib
from contextlib import closing
from pathlib import Path

import pytest
from onnx_samples import RELU, TANH, WIDER

from graphdiff import GraphdiffError, limits
from graphdiff.gate.dumps import changed_files
from graphdiff.gate.versions import FileVersion
from graphdiff.git import trees
from graphdiff.git.repository import Repository
from graphdiff.git.sources import read_sources
from graphdiff.github.onnx_package import is_needed
from graphdiff.setup.onnx_files import with_pattern

GATED = {"graphdiff.toml": 'include = ["*.onnx"]\n'}


def pointer(repo, data, is_fetched=True):
    oid = hashlib.sha256(data).hexdigest()
    repo.write({f".git/lfs/objects/{oid[:2]}/{oid[2:4]}/{oid}": data} if is_fetched else {})
    return f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {len(data)}\n"


@pytest.fixture
def sides(repo):
    with closing(Repository(str(repo.path))) as repository:
        yield lambda: (
            trees.of_commit(repository, repository.commit("HEAD"), "HEAD"),
            trees.of_working_tree(repository),
        )


def test_a_file_is_gated_only_when_asked_for(repo, sides):
    repo.commit({"net.onnx": RELU})
    repo.stage({"net.onnx": WIDER, "broken.onnx": RELU[:99], "far.onnx": pointer(repo, TANH, False)})
    assert repo.check(".") == (0, {}) and not is_needed(*sides(), ["."])
    assert repo.check("net.onnx")[1]["net.onnx"]["status"] == "modified" and is_needed(*sides(), ["net.onnx"])
    repo.stage(GATED)
    code, dumps = repo.check("--staged")
    assert (code, dumps["net.onnx"]["status"]) == (2, "modified") and is_needed(*sides(), [])
    assert "cut short" in str(dumps["broken.onnx"]) and "could not be fetched" in str(dumps["far.onnx"])


def test_a_rename_is_followed_although_only_the_new_name_is_listed(repo):
    repo.commit({"v1.onnx": RELU})
    repo.commit({"v1.onnx": None, "v2.onnx": WIDER, "graphdiff.toml": 'include = ["v2.onnx"]'})
    assert repo.check("--base", "HEAD~")[1]["v2.onnx"]["status"] == "renamed"
    assert len(json.loads(repo.run("log", "v2.onnx", "--format", "json").stdout)["commits"]) == 2


def test_the_diff_driver(repo):
    repo.commit({"net.onnx": RELU, ".gitattributes": "*.onnx diff=graphdiff"})
    repo.write({"net.onnx": TANH})
    assert "relu → tanh" in repo.git("-c", f"diff.graphdiff.command='{sys.executable}' -m graphdiff git-diff", "diff")


def test_a_deletion_does_not_pass_for_want_of_the_package(repo, sides, monkeypatch):
    repo.commit({"net.onnx": RELU, **GATED})
    repo.stage({"net.onnx": None})
    monkeypatch.setitem(sys.modules, "onnx", None)
    (step,) = changed_files(*sides())
    assert "pip install onnx" in str(step.loaded().error)


def test_the_gate_does_not_keep_the_file(repo, sides):
    repo.commit({"net.onnx": RELU})
    version = FileVersion(sides()[0], "net.onnx", "net.onnx")
    assert version.graph.nodes and len(version.content) < 100


@pytest.mark.parametrize("source", ["net.onnx", "HEAD:net.onnx", "HEAD:lfs.onnx", "-"])
def test_the_limit_is_that_of_onnx_by_every_way(repo, monkeypatch, source):
    def read():
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(RELU)))
        return read_sources(source)

    repo.commit({"net.onnx": RELU, "lfs.onnx": pointer(repo, RELU)})
    monkeypatch.chdir(repo.path)
    monkeypatch.setattr(limits, "MAX_BYTES", 1000)
    assert read()[0].nodes
    with pytest.raises(GraphdiffError, match="MiB"):
        read_sources("HEAD:model.dot")
    monkeypatch.setattr(limits, "MAX_ONNX_BYTES", 2000)
    with pytest.raises(GraphdiffError, match="2 GiB"):
        read()


def test_init_offers_the_files_and_gates_them_on_request(repo):
    repo.commit({"models/net.onnx": RELU})
    assert "models/net.onnx is not checked" in repo.run("init").stdout
    assert not (repo.path / "graphdiff.toml").exists()
    (workflow := repo.path / ".github/workflows/graphdiff.yml").unlink()
    done = repo.run("init", "--onnx")
    assert (done.returncode, "not checked" in done.stdout) == (0, False)
    assert "pip install onnx" in workflow.read_text()
    repo.write({"models/net.onnx": TANH})
    assert list(repo.check()[1]) == ["models/net.onnx"]


@pytest.mark.parametrize(
    ("name", "text", "others"),
    [
        ("graphdiff.toml", '# ours\n[snapshots.a]\nmodel = "a:b"\noutput = "a.dot"\n', []),
        ("graphdiff.toml", 'include = [\n  "a", # ours\n]', ["a"]),
        ("pyproject.toml", '[tool.other]\ninclude = ["a"] # ours', []),
        ("pyproject.toml", '[tool.graphdiff] # ours\r\n[tool.other]\r\ninclude = ["a"]\r\n', []),
        ("pyproject.toml", "[tool.graphdiff]\ninclude = [] # ours\n", []),
        ("pyproject.toml", '[tool.graphdiff.snapshots.a] # ours\nmodel = "a:b"\noutput = "a.dot"\n', []),
    ],
)
def test_the_pattern_joins_what_is_configured(name, text, others):
    new = with_pattern(Path(name), text)
    table = tomllib.loads(new)
    assert (table["tool"]["graphdiff"] if "tool" in table else table)["include"] == [*others, "*.onnx"]
    assert "# ours" in new and with_pattern(Path(name), new) == new


def test_a_configuration_that_cannot_be_extended_is_refused():
    with pytest.raises(GraphdiffError, match="by hand"):
        with_pattern(Path("pyproject.toml"), "tool = 3\n")
