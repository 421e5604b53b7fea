"""The tests draw the same numbers on every run."""

import os
import subprocess
import sys

import pytest
from helpers import ROOT

DRAWING = """
import random, sys, pytest

def drawn():
    import numpy, torch
    return random.random(), numpy.random.rand(), torch.rand(()).item()

assert "torch" not in sys.modules
ON_IMPORT = drawn()

@pytest.fixture(scope="module")
def shared():
    return drawn()

@pytest.mark.parametrize("turn", range(2))
def test_drawing(shared, turn):
    assert drawn() == shared == ON_IMPORT
"""


def test_imports_fixtures_and_tests_all_start_from_the_seed(tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "test_drawing.py").write_text(DRAWING)
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT / "tests"), str(ROOT)])}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "conftest"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout + done.stderr
