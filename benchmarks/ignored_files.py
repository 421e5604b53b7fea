"""Time `diff --model` beside 100,000 ignored files, over its time beside none. Fails above twice that."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MODEL = """\
import torch

def example():
    return torch.nn.Sequential(torch.nn.Linear(4, int(open("data/width").read())), torch.nn.{}()), torch.ones(2, 4)
"""
IGNORED = {"one folder": "data/", "one by one": "data/*\n!data/README"}
LIMIT = 2.0


def prepare(root: Path, ignored: str, files: int) -> None:
    (root / "data").mkdir(parents=True)
    for number in range(files):
        (root / "data" / f"{number}.jpg").touch()
    texts = {".gitignore": ignored, "data/README": "", "data/width": "8", "model.py": MODEL.format("ReLU")}
    for name, text in texts.items():
        (root / name).write_text(text)
    for command in ("init -q", "add -A", "-c user.name=bench -c user.email=bench@example.invalid commit -qm base"):
        subprocess.run(["git", *command.split()], cwd=root, check=True)
    (root / "model.py").write_text(MODEL.format("Tanh"))


def first_and_second(root: Path, is_portable: bool) -> tuple[float, float]:
    """Return the seconds of a diff that records both sides, and the least of three that the cache answers."""
    shutil.rmtree(root / ".git" / "graphdiff-cache", ignore_errors=True)
    command = [sys.executable, "-m", "graphdiff", "diff", "--model", "model:example"]
    environment = {**os.environ, "GRAPHDIFF_PORTABLE": "1" if is_portable else ""}
    times = []
    for _ in range(4):
        start = time.perf_counter()
        done = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)
        times.append(time.perf_counter() - start)
        if done.returncode != 1:
            sys.exit(f"the edit was not found: {done.stderr}")
    return times[0], min(times[1:])


if __name__ == "__main__":
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder, "none"), "data/", 0)
        for name, ignored in IGNORED.items():
            prepare(Path(folder, name), ignored, 100_000)
        print("| Ignored | Kernel's help | First diff | Ratio | Second diff | Ratio |")
        for is_portable in (False, True):
            base = first_and_second(Path(folder, "none"), is_portable)
            for name in IGNORED:
                first, second = first_and_second(Path(folder, name), is_portable)
                ratios += [first / base[0], second / base[1]]
                cells = f"{first:.2f} s | {ratios[-2]:.2f} | {second:.2f} s | {ratios[-1]:.2f}"
                print(f"| {name} | {'no' if is_portable else 'yes'} | {cells} |", flush=True)
    sys.exit(max(ratios) > LIMIT)
