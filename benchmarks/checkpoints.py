"""Time `graphdiff diff` on two .safetensors files, against a script that loads both with torch."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WRITE = """
import sys, numpy as np
from graphdiff.formats.checkpoints.safetensors_file import StoredForm, write_safetensors
count, rows = map(int, sys.argv[1:3])
values = np.random.default_rng(0).standard_normal((rows, 2048), "f4")
forms = {f"layers.{n}.weight": StoredForm(values.shape, "F32") for n in range(count)}
for path, factor in zip(sys.argv[3:], (1, 1.01)):
    with open(path, "wb") as file:
        write_safetensors(file, forms, {}, lambda key: (values * factor).tobytes())
"""
WITH_TORCH = """
import sys, safetensors.torch
old, new = map(safetensors.torch.load_file, sys.argv[1:])
print([float((old[key] - new[key]).norm() / old[key].norm()) for key in old])
"""


def measured(*arguments: object) -> str:
    """Return the time and the peak memory of the quickest of three runs of Python."""
    runs = []
    for _ in range(3):
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        runs.append((time.perf_counter() - start, usage.ru_maxrss >> 10))
    return "{:.2f} s, {:,} MiB".format(*min(runs))


def main() -> None:
    for count, rows in ((32, 1024), (320, 1024), (32, 10240)):
        with tempfile.TemporaryDirectory() as folder:
            pair = [Path(folder, f"{side}.safetensors") for side in ("old", "new")]
            subprocess.run([sys.executable, "-c", WRITE, str(count), str(rows), *pair], check=True)
            ours = measured("-m", "graphdiff", "diff", *pair)
            plain = measured("-c", WITH_TORCH, *pair) if count * rows < 1 << 16 else ""
            print(f"| {count * rows >> 7:,} MiB in {count} tensors | {ours} | {plain} |", flush=True)


if __name__ == "__main__":
    main()
