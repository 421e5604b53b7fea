"""What a command shows while it records: on a terminal each side and its check, and in a pipe nothing."""

import contextlib
import os
import pty
import subprocess
import sys

import torch
from repo import Repo

import graphdiff
from graphdiff import progress

MODEL = """import time, torch

def example():
    time.sleep(1.5)  # the spinner waits a second
    return torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.{}()), torch.ones(2, 4)
"""


def test_a_terminal_shows_both_sides(tmp_path):
    repo = Repo(tmp_path)
    repo.commit({"model.py": MODEL.format("ReLU")})
    repo.write({"model.py": MODEL.format("Tanh")})
    leader, follower = pty.openpty()
    command = [sys.executable, "-m", "graphdiff", "diff", "--model", "model:example"]
    shown, environment = b"", {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, stderr=follower) as process:
        os.close(follower)
        with contextlib.suppress(OSError):  # so Linux tells the end
            while part := os.read(leader, 1 << 16):
                shown += part
        report = process.stdout.read()
    os.close(leader)
    assert b"model:example, HEAD: building the model" in shown
    assert b"model:example, working tree: building the model" in shown
    assert b"Results differ" in report and b"building" not in report


def test_the_checks_count_down():
    steps = []
    token = progress.listener.set(steps.append)
    graphdiff.snapshot(torch.nn.Linear(4, 4), torch.randn(2, 4), scenarios=["training", "sizes"])
    progress.listener.reset(token)
    assert steps[:6] == [
        "recording the model",
        "probing the results, 4 more checks to come",
        "probing the behaviour, 3 more checks to come",
        "probing other inputs, 2 more checks to come",
        "running the scenario training, 1 more check to come",
        "running the scenario sizes",
    ]
