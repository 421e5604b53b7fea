"""Many models from one recipe."""

import json

import pytest
from repo import Repo

LAYERS = """
from torch import nn

def activation():
    return nn.ReLU()
"""
FAMILY = """
import random
from torch import nn
from zoo.layers import activation

WIDTH = 4

def build(depth):
    print("built", __name__, depth, file=open(LOG, "a"))
    assert not hasattr(nn, "leaked")
    nn.leaked = True
    layers = [part for _ in range(depth) for part in (nn.Linear(WIDTH, WIDTH), activation())]
    return nn.Sequential(*layers, nn.Linear(WIDTH, random.randrange(2, 999)))
"""
ZOO = """
from zoo import deep, wide

def create(name, extra=0):
    return {"deep": deep, "wide": wide}[name[:-1]].build(int(name[-1]) + extra)

def names():
    return ["deep1", "deep2", "wide1", "wide2"]
"""
CONFIG = '[snapshots.zoo]\nmodel = "zoo:create"\neach = {each}\ninput = "2x4"\nscenarios = false\nstore = {store}\n'


class Library(Repo):
    def __init__(self, path, each='"zoo:names"', store="false"):
        super().__init__(path / "repo")
        self.log, self.family = path / "log", FAMILY.replace("LOG", repr(str(path / "log")))
        code = {"zoo/__init__.py": ZOO, "zoo/layers.py": LAYERS, "zoo/deep.py": self.family, "zoo/wide.py": self.family}
        self.commit({**code, "graphdiff.toml": CONFIG.format(each=each, store=store)})

    def checked(self, *arguments):
        """The changed models, and those that were built."""
        self.log.write_text("")
        report = json.loads(self.run("check", "--format", "json", *arguments).stdout)
        built = {line.removeprefix("built zoo.").replace(" ", "") for line in self.log.read_text().splitlines()}
        return {dump["path"]: dump for dump in report["dumps"]}, sorted(built)


def test_only_the_models_that_an_edit_can_reach_are_recorded(tmp_path):
    library = Library(tmp_path)
    assert library.checked() == ({}, ["deep1", "deep2", "wide1", "wide2"])  # once each, and none sees another's state
    library.write({"zoo/wide.py": library.family.replace("activation())", "nn.Tanh())")})
    changed, built = library.checked()
    assert (list(changed), built) == (["zoo/wide1", "zoo/wide2"], ["wide1", "wide2"])
    assert list(library.checked("zoo/*1")[0]) == list(library.checked("--model", "zoo/*1")[0]) == ["zoo/wide1"]

    # What a file does at import can reach any model.
    library.write({"zoo/wide.py": library.family + "nn.ReLU.forward = lambda self, x: x.tanh()\n"})
    assert len(library.checked()[0]) == 4


def test_a_model_that_cannot_be_built_leaves_the_others_judged_at_any_two_revisions(tmp_path):
    library = Library(tmp_path, '["deep1", "deep2", "wide1"]')
    broken = library.family.replace("    layers =", "    assert depth < 2\n    layers =")
    library.commit({"zoo/deep.py": broken, "zoo/layers.py": LAYERS.replace("ReLU", "SiLU")})
    library.commit({"zoo/layers.py": "raise SystemExit"})
    changed, _ = library.checked("--base", "HEAD~2", "--head", "HEAD~1")
    assert {path: dump["status"] for path, dump in changed.items()} == {
        "zoo/deep1": "modified",
        "zoo/deep2": "unreadable",
        "zoo/wide1": "modified",
    }
    failed = library.run("check", "--base", "HEAD~1", "--head", "HEAD")
    assert failed.returncode == 2 and "zoo/layers.py:1: SystemExit" in failed.stdout


def test_stored_members_are_files_in_a_folder_and_equal_a_lone_recording(tmp_path):
    library = Library(tmp_path, store="true")
    assert library.run("snapshot", "zoo/deep*").stdout == "zoo/deep1.dot: written\nzoo/deep2.dot: written\n"
    assert library.run("snapshot").stdout.count("up to date") == 2
    alone = library.run("snapshot", "zoo:create('wide2', extra=0)", "--input", "2x4", "--scenarios", "none")
    assert alone.stdout == (library.path / "zoo/wide2.dot").read_text()
    assert "relu" in library.run("show", "--model", "zoo/deep2").stdout
    assert "stands for 4 models" in library.run("diff", "--model", "zoo").stderr


@pytest.mark.parametrize(
    ("each", "cause"),
    [('["../up"]', "no usable name"), ('["a", "a"]', "is there twice"), ("3", "each must be a list")],
)
def test_a_bad_list_is_refused_with_its_line(tmp_path, each, cause):
    done = Library(tmp_path, each).run("check")
    assert done.returncode == 2 and "graphdiff.toml:" in done.stderr and cause in done.stderr


def test_arguments_are_never_run(tmp_path):
    done = Library(tmp_path).run("show", "--model", "zoo:create(open('made', 'w'))")
    assert done.returncode == 2 and "plain values" in done.stderr and not list(tmp_path.rglob("made"))
