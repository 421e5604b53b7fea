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
import ctypes
libc = ctypes.CDLL(None)
for name in ("data/" + "elbat"[::-1], "../outside" + "-table", os.environ.get("ABSENT", "maybe")):
    libc.open(name.encode(), 0)
libc.access(b"flag", 0)
libc.opendir(b"shards")
""",
    "src/helper.py": "",
    "sizes.json": "1",
    "parts/a": "",
    "data/table": "1",
    "../outside-table": "1",
    "shards/a": "",
    "../library/outside.py": "",
    "../site-packages/installed.py": "",
}
WATCHED = """
import os, runpy, sys, msgspec
from graphdiff.record.reads import ReadWatcher
sys.path[:0] = map(os.path.abspath, [".", "src", "../library", "../site-packages"])
watcher = ReadWatcher(os.getcwd(), os.path.abspath("../scratch"))
runpy.run_path("main.py")
sys.stderr.buffer.write(msgspec.json.encode(watcher.finish()))
"""
CHANGED = [
    *sorted(FILES.keys() - {"parts/a", "shards/a"}),
    "parts/b",
    "shards/b",
    "maybe",
    "flag",
    "local.cfg",
    "helper.py",
    "../site-packages/new.py",
]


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
    return files.hold(reads)


@pytest.mark.parametrize("name", CHANGED)
def test_a_change_to_what_was_read_or_looked_for(project, name):
    reads = record(project)
    assert holds(reads, project.path) and holds(reads, project.path, "HEAD")
    project.commit({name: "2"})
    assert not holds(reads, project.path) and not holds(reads, project.path, "HEAD")
    assert holds(reads, project.path, "HEAD~") == (not name.startswith(".."))


def test_a_large_file_is_not_known_by_its_size_and_time_alone(project):
    table = project.path / "data" / "table"
    os.truncate(table, 40 << 20)
    reads, before = record(project), table.stat()
    assert holds(reads, project.path)
    with table.open("r+b") as file:
        file.write(b"2")
    os.utime(table, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not holds(reads, project.path)


def test_a_path_that_compiled_code_takes_from_a_variable(project, monkeypatch):
    code = "import ctypes; c = ctypes.CDLL(None); c.getenv.restype = ctypes.c_char_p; c.open(c.getenv(b'TABLE'), 0)"
    project.write({"main.py": code})
    monkeypatch.setenv("TABLE", "data/table")
    reads = record(project)
    assert holds(reads, project.path)
    monkeypatch.setenv("TABLE", "sizes.json")
    assert not holds(reads, project.path)


def test_a_file_that_changes_after_compiled_code_read_it_cannot_be_traced(project):
    project.write(
        {"main.py": "import ctypes, os; ctypes.CDLL(None).open(b'sizes.json', 0); os.truncate('sizes.json', 0)"}
    )
    assert record(project) is None


@pytest.mark.parametrize(
    ("code", "is_traced"),
    [
        ("import ctypes; ctypes.CDLL(None)", False),
        ("import safetensors", False),
        ("import csv; open('sizes.json')", True),
    ],
)
def test_without_the_kernel_compiled_code_cannot_be_traced(project, monkeypatch, code, is_traced):
    monkeypatch.setenv("GRAPHDIFF_PORTABLE", "1")
    project.write({"main.py": code})
    assert (record(project) is not None) == is_traced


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
