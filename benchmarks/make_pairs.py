"""Make pairs of real torchviz dumps whose true node correspondence is known.

usage: python benchmarks/make_pairs.py FOLDER [SEED]      Other seeds edit other places.
needs: torch, torchvision, torchviz, transformers
"""

import copy
import json
import random
import sys
import threading
from pathlib import Path

import families
import more_families
import torch
from edits import EDITS, detach
from truth import correspondence, dump, run

MODES = ("named", "unnamed", "attrs", "saved")


def by_path(model):
    for name, module in model.named_modules():
        module.uid = name
    return model


def attempt(base, feed, seen, edits, rng):
    """Apply the edits to a copy, trying other sites until the model runs."""
    for _ in range(6):
        model = copy.deepcopy(base)
        try:
            said = [edit(model, seen, rng) for edit in edits]
            outs, recorder = run(model, feed)
        except (IndexError, RuntimeError, AttributeError, TypeError, ValueError, AssertionError, KeyError):
            continue
        if outs:
            return model, outs, recorder, "; ".join(said)
    return None


def variants(base, feed, other, seen, rng):
    """Each is a family of edits, a file name, and what `attempt` gives."""
    yield "redump", "redump", attempt(base, feed, seen, [], rng)
    model = by_path(other())
    yield "config", "config", (model, *run(model, feed), "another configuration of the same family")
    usable = []
    for edit in EDITS:
        if made := attempt(base, feed, seen, [edit], rng):
            usable += [edit] * (edit is not detach)
            yield edit.__name__, edit.__name__, made
    for count in (3, 5, 8, 12):
        if made := attempt(base, feed, seen, rng.choices(usable, k=count), rng):
            yield "several", f"several{count}", made


def modes_for(family, rng):
    if family == "change_eps":
        return ["attrs"]
    if family == "redump":
        return ["named", "unnamed", "saved"]
    return ["named", "unnamed", *([rng.choice(["attrs", "saved"])] if rng.random() < 0.2 else [])]


def cases_of(name, build, feed, other, out, seed):
    rng, base = random.Random(f"{seed}{name}"), by_path(build())
    outs, seen = run(base, feed)
    Path(out, name).mkdir(parents=True, exist_ok=True)
    olds = {mode: dump(base, outs, seen, mode) for mode in MODES}
    for family, stem, (*made, said) in variants(base, feed, other, seen, rng):
        for mode in modes_for(family, rng):
            try:
                source, lines = dump(*made, mode)
            except RuntimeError:  # the edit overwrote a saved tensor in place
                continue
            old, new = f"{name}/base.{mode}.dot", f"{name}/{stem}.{mode}.dot"
            Path(out, old).write_text(olds[mode][0])
            Path(out, new).write_text(source)
            truth = correspondence(olds[mode][1], lines)
            yield {"old": old, "new": new, "family": family, "mode": mode, "edit": said or "none", "truth": truth}


def main(out, seed="1"):
    cases = []
    for name, family in {**families.FAMILIES, **more_families.FAMILIES}.items():
        cases += cases_of(name, *family, out, seed)
        print(name, len(cases), flush=True)
    Path(out, "cases.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases))


if __name__ == "__main__":
    torch.set_num_threads(1)
    sys.setrecursionlimit(10**6)  # torchviz recurses once for each node on a path
    threading.stack_size(512 << 20)
    worker = threading.Thread(target=main, args=sys.argv[1:])
    worker.start()
    worker.join()
