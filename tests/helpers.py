"""What many tests share: running the command, and making dumps with and without torch."""

import os
import random
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from fork_server import ForkServer

import graphdiff

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "fixtures"
OLD, NEW = FIXTURES / "resnet-old.dot", FIXTURES / "resnet-new.dot"
HEADER = 'digraph {\n\tgraph [size="12,12"]\n\tnode [align=left fontsize=10 ranksep=0.1 shape=box style=filled]\n'
FORKS = ForkServer()


def missing(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")


def need(*programs):
    return next(filter(None, map(shutil.which, programs)), None) or missing(programs[0])


def run(*arguments, cwd=None, stdin=None, fresh=False, **environment):
    """Run the command. Without `fresh`, it may start with its imports done."""
    environment = {**os.environ, **environment}
    program = [sys.executable, "-m", "graphdiff"] if fresh else FORKS.command(environment)
    return subprocess.run(
        [*program, *map(str, arguments)],
        cwd=cwd,
        input=stdin or "",
        capture_output=True,
        encoding="utf-8",
        env=environment,
    )


def compare(old, new, **options):
    old, new = (graphdiff.loads(side) if isinstance(side, str) else side for side in (old, new))
    return graphdiff.diff(old, new, **options)


def kinds(old, new, **options):
    return dict(Counter(change["kind"] for change in compare(old, new, **options).to_dict()["changes"]))


def notes(old, new):
    return " ".join(compare(old, new).to_dict()["notes"])


def titles(old, new):
    return [f"{finding['where']}: {finding['title']}" for finding in compare(old, new).to_dict()["findings"]]


def dump(model, *inputs, named=True, **options):
    """A real torchviz dump."""
    from torchviz import make_dot

    return make_dot(model(*inputs), dict(model.named_parameters()) if named else None, **options).source


class Op:
    """A node for `written`. `Op("Relu0", x)` is ReluBackward0; keywords are rows of the show_attrs table."""

    def __init__(self, name, *inputs, **attrs):
        stem = name.rstrip("0123456789")
        self.label = name if "Backward" in name else f"{stem}Backward{name[len(stem) :]}"
        self.inputs, self.attrs = list(inputs), attrs


class Weight:
    def __init__(self, name, *shape):
        self.name, self.shape, self.inputs = name, shape, []


def linear(name, x=None, width_in=8, width=8):
    bias, weight = (
        Weight(name and f"{name}.{part}", *shape) for part, shape in (("bias", [width]), ("weight", [width, width_in]))
    )
    return Op("Addmm0", bias, *([x] if x else []), Op("T0", weight))


def written(*outputs, seed=0, legacy=False, named=True):
    """The dump of these results, statement for statement as torchviz would write it."""
    rng, addresses, lines = random.Random(seed), {}, []

    def address(thing):
        return addresses.setdefault(thing, rng.randrange(10**13, 10**14))

    seen = set()
    for place, output in enumerate(outputs):
        if not legacy:
            lines.append(f'{address(place)} [label="\n (2, 8)" fillcolor=darkolivegreen1]')
        todo = [(output, None)]
        while todo:
            node, consumer = todo.pop()
            if consumer:
                lines.append(f"{address(node)} -> {address(consumer)}")
            if node in seen:
                continue
            seen.add(node)
            if isinstance(node, Weight):
                label = (
                    f'[label="{(named and node.name) or ""}\n ({", ".join(map(str, node.shape))})" fillcolor=lightblue]'
                )
                tensor = address((node, "tensor"))
                modern = [
                    f"{tensor} {label}",
                    f"{tensor} -> {address(node)}",
                    f"{address(node)} [label=AccumulateGrad]",
                ]
                lines += [f"{address(node)} {label}"] if legacy else modern
                continue
            table = "".join(f"\n{key}: {value}" for key, value in node.attrs.items())
            colour = " fillcolor=darkolivegreen1" * (legacy and node in outputs)
            lines.append(f'{address(node)} [label="{node.label}{table and chr(10) + "-----" + table}"{colour}]')
            todo += [(source, node) for source in reversed(node.inputs)]
        if not legacy:
            lines.append(f"{address(output)} -> {address(place)}")
    return HEADER + "".join(f"\t{line}\n" for line in lines) + "}\n"


def random_model(seed, edits=0):
    """The outputs of a random network; the same seed with `edits` gives an edited version of it."""
    rng, ops = random.Random(seed), [linear("stem")]
    for index in range(rng.randrange(2, 25)):
        x, other = rng.choice(ops[-3:]), rng.choice(ops)
        choices = [linear(f"block.{index}", x), Op(rng.choice(["Relu0", "Tanh0", "Mul0"]), x)]
        ops.append(rng.choice([*choices, Op(rng.choice(["Add0", "Sub0", "Cat0"]), x, other)]))
    outputs = [ops[-1], *rng.sample(ops[:-1], rng.randrange(2))]
    for edit in range(edits):
        place = rng.randrange(1, len(ops))
        op = ops[place]
        slot = 1 if op.label.startswith("Addmm") else rng.randrange(len(op.inputs))
        how = rng.randrange(6)
        if how == 0:
            op.inputs[slot] = rng.choice(ops[:place])
        elif how == 1:
            op.inputs[slot] = Op("Gelu0", op.inputs[slot])
        elif how == 2:
            op.inputs[slot] = linear(f"extra{edit}", op.inputs[slot])
        elif op.label.startswith("Addmm"):
            op.inputs[0].shape, op.inputs[0].name = rng.choice([((9,), op.inputs[0].name), ((8,), f"moved{edit}.bias")])
        elif how == 3:
            op.inputs.reverse()
        else:
            op.label = "SiluBackward0"
    return outputs


def assert_golden(name, text):
    path = ROOT / "tests" / "golden" / name
    if os.environ.get("UPDATE_GOLDEN"):
        path.write_text(text, encoding="utf-8")
    assert text == path.read_text(encoding="utf-8"), "if the new output is right, run `make golden`"
