"""What makes a record of reads stop holding, and what does not."""

import json
import runpy
import shutil
import sys

import pytest

from graphdiff.record import reads

FILES = {
    "main.py": """
import glob, os, pathlib, helper, outside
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
}


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.fixture
def root(tmp_path, monkeypatch):
    root = tmp_path / "project"
    root.mkdir()
    write(root, FILES)
    monkeypatch.chdir(root)
    for folder in (tmp_path / "library", root / "src", root):
        monkeypatch.syspath_prepend(folder)
    yield root
    for name in ("helper", "outside"):
        sys.modules.pop(name, None)


def record(root):
    with reads.watching(str(root)) as watch:
        runpy.run_path("main.py")
    return json.loads(json.dumps(watch.reads()))


@pytest.mark.parametrize("name", [*sorted(FILES.keys() - {"parts/a"}), "parts/b", "local.cfg", "helper.py"])
def test_a_change_to_what_was_read_or_looked_for(root, name):
    kept = record(root)
    assert reads.still_holds(kept, str(root))
    write(root, {name: "2"})
    assert not reads.still_holds(kept, str(root))


def test_it_holds_in_another_checkout_with_other_files(root, monkeypatch):
    kept, other = record(root), root.with_name("other")
    shutil.move(root, other)
    write(other, {"README.md": "", "model.dot": "", "train.py": ""})
    monkeypatch.setenv("UNREAD", "1")
    assert reads.still_holds(kept, str(other))
    monkeypatch.setenv("WIDTH", "1")
    assert not reads.still_holds(kept, str(other))


def test_a_new_package(root, monkeypatch):
    (packages := root / ".venv" / "site-packages").mkdir(parents=True)
    monkeypatch.syspath_prepend(packages)
    kept = record(root)
    (packages / "timm-1.0.dist-info").mkdir()
    assert not reads.still_holds(kept, str(root))


@pytest.mark.parametrize(
    "code", ["import subprocess; subprocess.run(['git', '--version'])", "import os; {**os.environ}"]
)
def test_doubt(root, code):
    write(root, {"main.py": code})
    assert record(root) is None


@pytest.mark.parametrize("damaged", [{}, None, {"variables": {}, "paths": [1]}])
def test_a_damaged_record_does_not_hold(damaged):
    assert not reads.still_holds(damaged, ".")
