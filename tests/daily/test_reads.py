"""What makes a record of reads stop holding, and what does not."""

import os
import shutil
import subprocess
import sys

import msgspec
import pytest
from repo import Repo

from graphdiff.git import trees
from graphdiff.git.repository import Repository
from graphdiff.record import states

FILES = {
    "main.py": """
import glob, os, pathlib, helper, outside, installed
open("sizes.json").read()
pathlib.Path("local" + ".cfg"[:4].lower()).exists()
glob.glob("parts/*")
os.environ.get("WIDTH")
READ_BY_C = "table.h5"
""",
    "src/helper.py": "",
    "sizes.json": "1",
    "parts/a": "",
    "data/table.h5": "1",
    "../library/outside.py": "",
    "../site-packages/installed.py": "",
}
WATCHED = """
import os, runpy, sys, msgspec
from graphdiff.record.reads import ReadWatcher
sys.path[:0] = map(os.path.abspath, [".", "src", "../library", "../site-packages"])
watcher = ReadWatcher(os.getcwd())
runpy.run_path("main.py")
sys.stderr.buffer.write(msgspec.json.encode(watcher.finish()))
"""
CHANGED = [*sorted(FILES.keys() - {"parts/a"}), "parts/b", "local.cfg", "helper.py", "../site-packages/new.py"]


@pytest.fixture
def project(tmp_path):
    (repo := Repo(tmp_path / "project")).commit(FILES)
    return repo


def record(repo):
    done = subprocess.run([sys.executable, "-B", "-c", WATCHED], cwd=repo.path, capture_output=True, check=True)
    return msgspec.json.decode(done.stderr, type=states.Reads | None)


def holds(reads, root, commit=None):
    states.installed_stamp.cache_clear()
    states._stamp.cache_clear()
    repository = Repository(str(root))
    tree = trees.of_commit(repository, commit, "") if commit else trees.of_working_tree(repository)
    files = states.files_of(str(root), tree)
    return files.hold(msgspec.structs.replace(reads, binary_files=files.binary_files))


@pytest.mark.parametrize("name", CHANGED)
def test_a_change_to_what_was_read_or_looked_for(project, name):
    reads = record(project)
    assert holds(reads, project.path) and holds(reads, project.path, "HEAD")
    project.commit({name: "2"})
    assert not holds(reads, project.path) and not holds(reads, project.path, "HEAD")
    assert holds(reads, project.path, "HEAD~") == (not name.startswith(".."))


def test_it_holds_in_another_checkout_with_other_files(project, monkeypatch):
    reads = record(project)
    project.write({"README.md": "", "model.dot": "", "train.py": ""})
    other = shutil.move(project.path, project.path.with_name("other"))
    monkeypatch.setenv("UNREAD", "1")
    assert holds(reads, other)
    monkeypatch.setenv("WIDTH", "1")
    assert not holds(reads, other)


def test_a_revision_is_read_through_its_links_and_with_todays_ignored_files(project):
    project.write({"sizes.json": None, "real.json": "1", ".gitignore": "local.cfg", "local.cfg": "1"})
    os.symlink("real.json", project.path / "sizes.json")
    project.commit()
    reads = record(project)
    project.commit({"real.json": "2"})
    assert (holds(reads, project.path, "HEAD~"), holds(reads, project.path, "HEAD")) == (True, False)
    project.write({"local.cfg": "2"})
    assert not holds(reads, project.path, "HEAD~")


@pytest.mark.parametrize(
    "code", ["import subprocess; subprocess.run(['git', '--version'])", "import os; {**os.environ}"]
)
def test_a_process_or_the_whole_environment_cannot_be_traced(project, code):
    project.write({"main.py": code})
    assert record(project) is None
