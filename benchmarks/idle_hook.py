"""Time the snapshot hook when it has nothing to do, beside `import torch`. Fails if it takes over a quarter of that."""

import compileall
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import graphdiff

MODEL = """\
import torch

def example():
    return torch.nn.TransformerEncoderLayer(32, 4, 64), torch.zeros(5, 2, 32)
"""
COMMANDS = {
    "idle hook": ["sh", ".graphdiff/run", "snapshot", "--hook"],
    "import torch": [sys.executable, "-c", "import torch"],
}


def seconds(command: list[str], folder: str) -> float:
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


if __name__ == "__main__":
    compileall.compile_dir(Path(graphdiff.__file__).parent, quiet=1)  # as pip does
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.py").write_text(MODEL)
        for step in (["git", "init", "-q"], [sys.executable, "-m", "graphdiff", "init", "model:example"]):
            seconds(step, folder)
        Path(folder, "model.py").write_text(MODEL + "# An edit, since `init` left its recording in the cache.\n")
        seconds(["git", "add", "-A"], folder)
        print(f"hook that records  {seconds(COMMANDS['idle hook'], folder):.2f} s")
        Path(folder, "README.md").write_text("A change that the model does not read.\n")
        rounds = [[seconds(command, folder) for command in COMMANDS.values()] for _ in range(5)]
    idle, torch = map(statistics.median, zip(*rounds, strict=True))
    print(f"idle hook          {idle:.2f} s\nimport torch       {torch:.2f} s\nratio              {idle / torch:.2f}")
    sys.exit(idle > torch / 4)
