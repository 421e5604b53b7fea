"""An edit inside code that cannot be seen into is never called the same."""

import sys
import types

import pytest

import graphdiff

MODEL = """\
import torch
from torch import nn

def inner(x):
    return x.clamp(max=1e6)

@torch.jit.script
def scripted(x):
    return inner(x).clamp(min=-2e6)

def later(x):
    return x.clamp(max=3e6)

class Limit(nn.Module):
    def forward(self, x):
        return x.clamp(max=4e6)

class Opaque(nn.Module):
    def forward(self, x):
        return x.clamp(max=5e6)

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.opaque = nn.Linear(4, 4), Opaque()
        self.limit, self.later = torch.jit.script(Limit()), torch.jit.script(later)

    def forward(self, x):
        y = self.opaque(self.limit(self.later(scripted(self.fc(x)))))
        peak = x.abs().max().item()
        scale = min(peak, 6e6)
        shift = peak * 2
        return y / scale + shift + torch.tensor([[max(each, -7e6) for each in row] for row in x.tolist()])

def example():
    return Net(), torch.randn(2, 4)
"""
pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.xdist_group("unseen")]


def recorded(folder, code):
    (path := folder / "net.py").write_text(code)
    module = types.ModuleType(folder.name)  # TorchScript keeps what it compiled by that name
    module.__file__ = str(path)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setitem(sys.modules, module.__name__, module)
        exec(compile(code, str(path), "exec"), vars(module))
        return graphdiff.snapshot(module.example, scenarios=False, opaque=["opaque"])


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    return recorded(tmp_path_factory.mktemp("old"), MODEL)


@pytest.mark.parametrize(
    ("before", "after", "where"),
    [
        ("1e6", "1e5", "inner"),
        ("2e6", "2e5", "scripted"),
        ("3e6", "3e5", "later"),
        ("4e6", "4e5", "Limit.forward"),
        ("6e6", "6e5", "Net.forward"),
        ("min(peak, 6e6)", "peak", "Net.forward"),
        ("7e6", "7e5", "Net.forward"),
    ],
)
def test_an_edited_limit_is_listed(old, tmp_path, before, after, where):
    change = graphdiff.diff(old, recorded(tmp_path, MODEL.replace(before, after)))
    assert (change.results, change.verdict) == ("same", "unknown")
    [listed] = change.to_dict()["unreached"]
    assert listed["where"] == where and "cannot be seen into" in listed["message"]


def test_a_limit_in_an_opaque_module_is_watched_by_the_probe(old, tmp_path):
    assert graphdiff.diff(old, recorded(tmp_path, MODEL.replace("5e6", "5e5"))).results == "unknown"


def test_arithmetic_on_a_number_from_a_tensor_shows_in_the_results(old, tmp_path):
    assert graphdiff.diff(old, recorded(tmp_path, MODEL.replace("peak * 2", "peak + peak"))).verdict == "same"
