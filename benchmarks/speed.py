"""Time the whole command on generated dumps, beside a text diff and beside only loading them into networkx.

usage: python benchmarks/speed.py [--million]
needs: pygraphviz, diff, and a Unix

The pairs have no parameter names and 20 scattered edits, so exactly 20 changes are right.
"""

import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FIXTURES = Path(__file__).parent.parent / "fixtures"
DEFAULTS = "\tnode [align=left fontname=monospace fontsize=10 height=0.2 ranksep=0.1 shape=box style=filled]"
LOAD = "import sys, networkx as nx; [nx.nx_agraph.read_dot(p) for p in sys.argv[1:]]"
GRAPHDIFF = sys.executable, "-m", "graphdiff", "diff", "--format", "json"


def dump(shape, size, edited):
    """A dump in torchviz's statement order: residual blocks, time steps sharing weights, or parallel branches."""
    labels, inputs = [], []

    def node(label, *sources):
        labels.append(label)
        inputs.append(sources)
        return len(labels) - 1

    def parameter(dims):
        return node("AccumulateGrad", node(f'"\n ({dims})" fillcolor=lightblue'))

    def linear(x, shared=None):
        bias, weight = shared or (parameter("64"), parameter("64, 64"))
        return node("AddmmBackward0", bias, *x, node("TBackward0", weight))

    count = size // {"stack": 8, "unrolled": 4, "fan": 7}[shape]
    sites = random.Random(1).sample(range(count), 20) if edited else []
    stem = x = linear(())
    shared, branches = (parameter("64"), parameter("64, 64")) if shape == "unrolled" else None, []
    for step in range(count):
        y = node(
            "GeluBackward0" if step in sites[:10] else "ReluBackward0", linear([stem if shape == "fan" else x], shared)
        )
        if step in sites[10:]:
            y = node("SigmoidBackward0", y)
        if shape == "fan":
            branches.append(y)
        else:
            x = node("AddBackward0", x, y)
    last = node("CatBackward0", *branches) if branches else x
    address = random.Random(edited).sample(range(139_000_000_000_000, 141_000_000_000_000, 16), len(labels) + 1)
    lines = [
        'digraph {\n\tgraph [size="12,12"]',
        DEFAULTS,
        f'\t{address[-1]} [label="\n (1, 64)" fillcolor=darkolivegreen1]',
    ]
    seen, todo = set(), [(last, None)]
    while todo:
        key, consumer = todo.pop()
        if consumer is not None:
            lines.append(f"\t{address[key]} -> {address[consumer]}")
        if key in seen:
            continue
        seen.add(key)
        if labels[key] == "AccumulateGrad":
            lines += [f"\t{address[key - 1]} [label={labels[key - 1]}]", f"\t{address[key - 1]} -> {address[key]}"]
        else:
            todo += [(source, key) for source in reversed(inputs[key])]
        lines.append(f"\t{address[key]} [label={labels[key]}]")
    return "\n".join([*lines, f"\t{address[last]} -> {address[-1]}", "}\n"])


def run(*command):
    """Wall seconds, peak megabytes and standard output of one process."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        out = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 1) or (status and "-c" in command):
        sys.exit(f"failed: {command}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024, out


def pairs(with_million):
    """A title, two texts, and whether the peers run too."""
    for shape in ("stack", "unrolled", "fan"):
        for size in (10_000, 100_000):
            yield f"{shape}, {size:,}", dump(shape, size, False), dump(shape, size, True), True
    stack, rng = dump("stack", 100_000, False), random.Random(0)
    yield "stack, 100,000, all reshaped", stack, stack.replace("(64", "(96").replace("64)", "96)"), False
    ops = ["Sin", "Cos", "Exp", "Tanh", "Bmm"]
    other = re.sub("Relu|Addmm", lambda _: rng.choice(ops), dump("unrolled", 100_000, True))
    yield "100,000, unrelated", stack, other, False
    if with_million:
        yield "stack, 1,000,000", dump("stack", 1_000_000, False), dump("stack", 1_000_000, True), False


def write_pairs(folder):
    for number, (title, old, new, has_peers) in enumerate(pairs("--million" in sys.argv)):
        for side, text in (("old", old), ("new", new)):
            Path(folder, f"{number}-{side}").write_text(text)
        print(json.dumps([number, title, has_peers]))


def main():
    small = FIXTURES / "resnet-old.dot", FIXTURES / "resnet-new.dot"
    times = [(run(*GRAPHDIFF, *small)[0], run(sys.executable, "-c", "import networkx")[0]) for _ in range(9)]
    print("fixture pair {:.2f} s; import networkx {:.2f} s".format(*map(statistics.median, zip(*times, strict=True))))
    with tempfile.TemporaryDirectory() as folder:
        # In another process, since a child's peak memory starts at its parent's.
        for line in run(sys.executable, __file__, "--write", folder, *sys.argv[1:])[2].splitlines():
            number, title, has_peers = json.loads(line)
            files = Path(folder, f"{number}-old"), Path(folder, f"{number}-new")
            seconds, megabytes, _ = run(*GRAPHDIFF, *files, "-o", report := Path(folder, "report.json"))
            with report.open() as lines:
                changes = sum(line.startswith('    {"kind"') and '"old"' in line for line in lines)
            row = f"{title:30} {seconds:6.2f} s {megabytes:6.0f} MB {changes:8,} changes"
            if has_peers:
                text_seconds, _, text = run("diff", *files)
                row += f" | networkx load {run(sys.executable, '-c', LOAD, *files)[0]:6.2f} s"
                row += f" | diff {text_seconds:5.2f} s, {len(text.splitlines()):,} lines"
            print(row, flush=True)


if __name__ == "__main__":
    write_pairs(sys.argv[2]) if sys.argv[1:2] == ["--write"] else main()
