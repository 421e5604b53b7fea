"""A run with real weights gives a distance for each module, however far it has drifted."""

import copy

import pytest
import torch
from onnx import numpy_helper
from onnx_exports import exported
from torch import nn
from toys import Three

import graphdiff

X = torch.randn(2, 6, 4)


def in_a_row(model, x):
    return model.c(model.b(model.a(x)))


def distances(old, new, **options):
    run = graphdiff.diff(old, new, run=True, **options).to_dict()["run"]
    return {each["module"]: each["distance"] for each in run["modules"]}


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(4))

    def forward(self, x):
        return x.tanh() * self.scale


def test_a_module_whose_last_step_flips_its_sign_is_2_apart():
    old = Three(in_a_row, b=Gate())
    new = copy.deepcopy(old)
    new.b.scale.data.neg_()
    found = distances(old, new, example=X)
    assert list(found) == ["a", "b", "c"] and (found["a"], found["b"]) == (0, pytest.approx(2))


def test_so_it_is_in_an_onnx_file():
    old = exported(Three(in_a_row, b=Gate()), X)
    new = copy.deepcopy(old)
    (scale,) = (tensor for tensor in new.graph.initializer if tensor.name == "b.scale")
    scale.CopyFrom(numpy_helper.from_array(-numpy_helper.to_array(scale), scale.name))
    found = distances(old, new)
    assert list(found) == ["a", "b", "c"] and (found["a"], found["b"]) == (0, pytest.approx(2))


def test_a_module_whose_work_is_undone_later_has_not_drifted():
    old = Three(in_a_row, b=Gate())
    new = copy.deepcopy(old)
    new.b.scale.data.neg_()
    new.c.weight.data.neg_()
    assert max(distances(old, new, example=X).values()) < 1e-5
