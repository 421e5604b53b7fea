"""Time `graphdiff check` on timm's source in a git repository, beside building and running its models once.

python benchmarks/library.py [MODELS] [FURTHER LINES OF CONFIGURATION]
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import timm

FAMILIES = """test_byobnet test_convnext* test_efficientnet* test_nfnet test_resnet lcnet_* tinynet_* mobilenetv3_*
mobilenetv2_* mobilenetv1_* mobilenetv4_conv_small* mnasnet_* semnasnet_* regnet[xy]_00[2468] resnet1[04]t resnet18
resnet18d seresnet18 convnext_zepto* convnext_atto* convnext_femto* efficientnet_b0 efficientnet_lite[012] fbnetc_100
spnasnet_100 dla46* hardcorenas_[abc] ghostnet_* repghostnet_* starnet_s* fasternet_t[01] mobileone_s[12] rexnet_100
tf_mobilenetv3_* hgnetv2_b[01] repvgg_a0 gernet_s ese_vovnet19b_slim* edgenext_xx_small mobilevitv2_050""".split()  # noqa: SIM905
BASELINE = """
import sys, timm, torch
for name in sys.argv[1:]:
    timm.create_model(name, num_classes=10).eval()(torch.randn(2, 3, 64, 64))
"""
EDITS = {
    "one model's file": ("timm/models/dla.py", "out += shortcut", "out = out + 0.5 * shortcut"),
    "a shared layer": ("timm/layers/adaptive_avgmax_pool.py", "x = self.pool(x)\n", "x = self.pool(x.tanh())\n"),
}


def timed(*command, cwd):
    """Return the output, the seconds, and the processor time of all its processes."""
    start, before = time.perf_counter(), _busy_seconds()
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    return done.stdout, time.perf_counter() - start, _busy_seconds() - before


def _busy_seconds():
    return sum(os.times()[2:4])


def main():
    names = list(dict.fromkeys(name for pattern in FAMILIES for name in timm.list_models(pattern)))
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 100
    names = sorted(names, key=lambda name: not name.startswith("dla"))[:count]
    table = ["[snapshots.zoo]", 'model = "timm:create_model(num_classes=10)"', f"each = {json.dumps(names)}"]
    table += ['input = "2x3x64x64"', "store = false", *sys.argv[2:]]
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        shutil.copytree(Path(timm.__file__).parent, root / "timm", ignore=shutil.ignore_patterns("__pycache__"))
        (root / "graphdiff.toml").write_text("\n".join(table) + "\n")
        identity = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid"]
        for command in (["init", "-q"], ["add", "-A"], [*identity, "commit", "-qm", "timm"]):
            subprocess.run(["git", *command], cwd=root, check=True)

        def report(what, *command):
            entries = len(list(root.glob(".git/graphdiff-cache/*/*")))
            output, seconds, busy = timed(sys.executable, "-B", *command, cwd=root)
            recorded = len(list(root.glob(".git/graphdiff-cache/*/*"))) - entries
            print(
                f"{what}: {seconds:.1f} s ({busy:.0f} s of processor time), {recorded} recorded\n{output}", flush=True
            )

        report(f"building and running {len(names)} models once", "-c", BASELINE, *names)
        report("the first check", "-m", "graphdiff", "check")
        for what, (file, old, new) in EDITS.items():
            source = (root / file).read_text()
            assert old in source
            (root / file).write_text(source.replace(old, new))
            report(f"an edit to {what}", "-m", "graphdiff", "check")
            (root / file).write_text(source)


if __name__ == "__main__":
    main()
