"""A model whose `forward` a test writes in one line."""

import torch
from torch import nn

import graphdiff


def plain(m, x):
    return m.c(m.b(m.a(x).relu()).relu())


class Three(nn.Module):
    def __init__(self, forward=plain, **modules):
        super().__init__()
        self.run = forward
        for name, module in {**{name: nn.Linear(4, 4) for name in "abc"}, **modules}.items():
            if module is not None:
                self.add_module(name, module)

    def forward(self, x):
        return self.run(self, x)


def snap(model, inputs=None, **options):
    """A bare function stands for `Three` with that `forward`."""
    model = model if isinstance(model, nn.Module) else Three(model)
    return graphdiff.snapshot(model, torch.ones(2, 4) if inputs is None else inputs, **{"scenarios": False, **options})


def ops(graph):
    return [data["op"] for _, data in graph.nodes(data=True) if data["role"] == "op"]


def rules(old, new):
    return {v.rule: v for v in graphdiff.check(graphdiff.diff(old, new), config={}) if v.severity != "info"}
