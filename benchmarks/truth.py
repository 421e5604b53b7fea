"""The true correspondence between two runs of a model.

Each module carries a uid that survives deepcopy and editing. While the model runs, every autograd
node is tagged with the module call that made it, so two runs can be paired exactly.
"""

import itertools
import re
from collections import Counter

import torch
from torch.overrides import TorchFunctionMode
from torchviz import make_dot

fresh = itertools.count()
ADDS = {"add", "add_", "__add__", "__iadd__"}


def tensors(value):
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, dict):
        for item in value.values():
            yield from tensors(item)
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from tensors(item)


def stamp(model):
    for module in model.modules():
        if "uid" not in module.__dict__:
            module.uid = next(fresh)
    return model


class Recorder(TorchFunctionMode):
    """Tags autograd nodes, and applies the edits that live in forward() rather than in modules."""

    def __init__(self, patches):
        super().__init__()
        self.patches, self.tags, self.calls, self.stack = patches, {}, Counter(), []
        self.adds, self.history, self.shapes = [], [], {}

    def enter(self, module, _):
        self.calls[module.uid] += 1
        self.stack.append(((module.uid, self.calls[module.uid]), Counter()))

    def leave(self, module, args, out):
        self.stack.pop()
        single = len(args) == 1 and isinstance(args[0], torch.Tensor)
        if isinstance(out, torch.Tensor) and out.is_floating_point():
            self.shapes[module.uid] = (tuple(args[0].shape) if single else None, tuple(out.shape))

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name = getattr(func, "__name__", "?")
        if not self.stack or name == "__get__":
            return func(*args, **(kwargs or {}))
        call, ordinals = self.stack[-1]
        ordinals[name] += 1
        site = (call, name, ordinals[name])
        joins = (
            name in ADDS
            and len(args) == 2
            and all(isinstance(a, torch.Tensor) and a.grad_fn is not None for a in args)
            and args[0].shape == args[1].shape
        )
        if joins:
            self.adds.append(site)
            patch = self.patches.get(site)
            early, late = sorted(args, key=lambda t: t.grad_fn._sequence_nr())
            if patch == "drop":
                return late
            if patch == "move":
                older = [t for t in self.history if t.shape == early.shape and t is not early and t is not late]
                if older:
                    args = tuple(older[-min(3, len(older))] if a is early else a for a in args)
        out = func(*args, **(kwargs or {}))
        seen = Counter()
        todo = [t.grad_fn for t in tensors(out)]
        while todo:
            fn = todo.pop()
            if fn is None or fn in self.tags or hasattr(fn, "variable"):
                continue
            seen[type(fn).__name__] += 1
            self.tags[fn] = (*site, type(fn).__name__, seen[type(fn).__name__])
            todo += [nxt for nxt, _ in fn.next_functions]
        if isinstance(out, torch.Tensor) and out.grad_fn is not None and self.patches:
            self.history.append(out)
        return out


def run(model, feed):
    stamp(model).train()
    torch.manual_seed(0)
    recorder = Recorder(getattr(model, "patches", {}))
    hooks = [m.register_forward_pre_hook(recorder.enter) for m in model.modules()]
    hooks += [m.register_forward_hook(recorder.leave) for m in model.modules()]
    try:
        with recorder:
            out = feed(model)
    finally:
        for hook in hooks:
            hook.remove()
    return tuple(t for t in tensors(out) if t.grad_fn is not None), recorder


def dump(model, outs, recorder, mode):
    """Return the DOT text and, for each tag, the line that first declares its node."""
    names = dict(model.named_parameters()) if mode != "unnamed" else None
    text = make_dot(outs, names, show_attrs=mode in ("attrs", "saved"), show_saved=mode == "saved").source
    line_of = {}
    for number, line in enumerate(text.split("\n"), 1):
        if found := re.match(r"\t(\d+) \[label", line):
            line_of.setdefault(int(found[1]), number)
    tags = {id(fn): tag for fn, tag in recorder.tags.items()}
    for module in model.modules():
        for local, parameter in module.named_parameters(recurse=False):
            tags.setdefault(id(parameter), ("parameter", module.uid, local))
    tags.update({id(t): ("output", k) for k, t in enumerate(outs)})
    return text, {tag: line_of[key] for key, tag in tags.items() if key in line_of}


def correspondence(old, new):
    pairs = [(old[tag], new[tag]) for tag in old if tag in new]
    left = [{}, {}]  # one op left on each side of one module call: it was replaced
    for side, (mine, other) in enumerate(((old, new), (new, old))):
        for tag, line in mine.items():
            if tag not in other and len(tag) == 5:
                left[side].setdefault(tag[0], []).append(line)
    pairs += [(a[0], b[0]) for call, a in left[0].items() if len(a) == 1 and len(b := left[1].get(call, [])) == 1]
    return sorted(pairs)
