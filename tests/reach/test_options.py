"""Kinds of change from public repositories, in which an option or a table hides the effect from the example."""

import sys
import types

import pytest

import graphdiff

MODEL = """\
from collections import namedtuple
import torch
import torch.nn.functional as F
from torch import nn

Shape = namedtuple("Shape", "width squashed")
ACTIVATIONS = {"relu": F.relu, "tanh": torch.tanh}
SOURCES = {"small": "a.pt"}

class Block(nn.Module):
    def __init__(self, width, scaled=False, eps=1e-5, **more):
        super().__init__()
        self.scaled, self.norm = scaled, nn.LayerNorm(width, eps=eps)
        self.shifted = more.get("shifted", False)
        self.fused = hasattr(F, "silu")

    def forward(self, x):
        x = self.norm(x) * (3 if self.scaled else 1)
        if self.shifted:
            x = x + 5
        if self.fused:
            return F.silu(x)
        return x * x.sigmoid()

class Net(nn.Module):
    def __init__(self, shape, activation="relu", scaled=False, eps=1e-5, leak=0.0, ending="none"):
        super().__init__()
        self.shape, self.activation, self.leak = shape, ACTIVATIONS[activation], leak
        self.fc, self.block = nn.Linear(shape.width, 4), Block(4, scaled=scaled, eps=eps)
        self.last = None
        if ending == "softmax":
            self.last = nn.Softmax(-1)

    def forward(self, x, keep=None):
        y = self.block(self.activation(self.fc(x))) + self.leak * x
        if self.shape.squashed:
            y = y.clamp(-0.1, 0.1)
        if keep is not None:
            y = y.masked_fill(~keep[..., None], 0)
        if self.last is not None:
            y = self.last(y)
        return y

    def export(self, path):
        torch.save(self.leak, path)

    def set_slow(self, is_slow):
        if is_slow:
            self.speed = 1
        else:
            self.speed = 2

    @classmethod
    def pretrained(cls, name):
        return torch.load(SOURCES[name])

def example():
    return Net(Shape(4, False)), torch.randn(2, 8, 4)
"""


@pytest.fixture
def change(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def recipe(name, code):
        (path := tmp_path / f"{name}.py").write_text(code)
        module = types.ModuleType(name)
        module.__file__ = str(path)
        monkeypatch.setitem(sys.modules, name, module)
        exec(compile(code, str(path), "exec"), vars(module))
        return module.example

    def changed(*edits, model=MODEL):
        code = model
        for old, new in zip(edits[::2], edits[1::2], strict=True):
            assert old in code
            code = code.replace(old, new)
        return graphdiff.diff(recipe("old", model), recipe("new", code))

    return changed


HIDDEN = {
    "a flag that is not handed on": ("scaled=scaled, ", "", "scaled=True"),
    "a number that is not handed on": ("scaled, eps=eps)", "scaled)", "eps="),
    "a rate of zero": ("+ self.leak * x", "- self.leak * x", "leak=0.25"),
    "an entry of a table": ("torch.tanh}", "torch.sigmoid}", "activation='tanh'"),
    "a field of a named tuple": ("clamp(-0.1, 0.1)", "clamp(-0.2, 0.2)", "squashed=True"),
    "one of further keywords": ("x + 5", "x + 6", "shifted=True"),
    "a flag that no argument decides": ("x * x.sigmoid()", "x * x.tanh()", "self.fused=False"),
    "a layer that only an option builds": ("self.last(y)", "self.last(2 * y)", "ending='softmax'"),
    "a mask": ("None], 0)", "None], 1)", "keep"),
}


@pytest.mark.parametrize("name", HIDDEN)
def test_a_variant_shows_what_the_example_hides(name, change):
    old, new, what = HIDDEN[name]
    found = change(old, new)
    assert (found.results, found.verdict) == ("same", "different"), str(found)
    assert any(what in each["what"] and each["results"] == "different" for each in found.to_dict()["variants"])


HARMLESS = {
    "a further entry": ('"tanh": torch.tanh', '"tanh": torch.tanh, "gelu": F.gelu'),
    "a further entry that no run reads": ('"a.pt"', '"a.pt", "large": "b.pt"'),
    "a further field": ('"width squashed"', '"width squashed depth"', "Shape(4, False)", "Shape(4, False, 3)"),
    "a constant renamed": ("SOURCES", "FILES"),
    "a statement as an expression": (
        "if is_slow:\n            self.speed = 1\n        else:\n            self.speed = 2",
        "self.speed = 1 if is_slow else 2",
    ),
    "a right rewrite of a fallback": ("x * x.sigmoid()", "torch.sigmoid(x) * x"),
}


@pytest.mark.parametrize("name", HARMLESS)
def test_a_harmless_change_is_the_same(name, change):
    found = change(*HARMLESS[name])
    assert found.verdict == "same", str(found)


def test_unchanged_code_that_reads_an_attribute_which_is_gone_is_listed(change):
    found = change("self.leak = shape", "self.rate = shape", "self.leak * x", "self.rate * x")
    [listed] = found.to_dict()["unreached"]
    assert listed["where"] == "Net.export" and "still reads leak" in listed["message"]


def test_variants_are_tried_although_a_buffer_is_new(change):
    buffer = 'self.register_buffer("steps", torch.zeros(1))\n        self.last = None'
    assert change("self.last = None", buffer, "x + 5", "x + 6").verdict == "different"


def test_a_changed_entry_that_no_run_reads_is_listed(change):
    assert [each["where"] for each in change("a.pt", "b.pt").to_dict()["unreached"]] == ["SOURCES"]


TAGGER = """\
from dataclasses import dataclass
import torch
from torch import nn

@dataclass
class Config:
    tags: int = 7
    title: str = "tagger"

def scales(count):
    return torch.linspace(1, 10, count)

class Net(nn.Module):
    def __init__(self, config, bands=2, gain=3.0, pool="last"):
        super().__init__()
        self.bands, self.gain, self.pool, self.title = bands, gain, pool, config.title
        self.fc, self.norm = nn.Linear(4, config.tags), nn.LayerNorm(config.tags)

    def forward(self, x, mask=None):
        y = self.fc(x * self.gain)
        y = y + (y * scales(self.bands).mean()).sin()
        if mask is None:
            mask = torch.ones(x.shape[:2], dtype=torch.bool)
        assert mask.shape == x.shape[:2] and mask[0].all()
        y = y * mask[..., None]
        y = y.mean(0) if self.pool == "mean" else y[-1]
        return self.norm(y).square().sin().sum(0)

def example():
    return Net(Config(tags=5, title="small"), gain=1.5), torch.randn(6, 3, 4)
"""


def errors(found):
    return [each.rule for each in graphdiff.check(found, config={}) if each.severity == "error"]


def answers(found):
    return {each["what"]: each["results"] for each in found.to_dict()["variants"]}


def test_agreement_under_a_mask_settles_padding_that_could_not_be_checked(change):
    found = change("y * mask[..., None]", "torch.where(mask[..., None], y, 0)", model=TAGGER)
    assert (found.verdict, errors(found), answers(found)["mask"]) == ("same", [], "same")


def test_a_dropped_mask_of_an_unclear_form_is_caught(change):
    found = change("        y = y * mask[..., None]\n", "", model=TAGGER)
    assert answers(found)["mask"] == "different" and "results-changed" in errors(found)


def test_a_mask_that_hid_nothing_settles_nothing(change):
    idle = TAGGER.replace("y * mask[..., None]", "y * (mask[..., None] > -1)")
    assert errors(change(" * (mask[..., None] > -1)", "", model=idle)) == ["results-unverified"]


@pytest.mark.parametrize(
    ("old", "new", "name"), [("tags: int = 7", "tags: int = 8", "tags"), ("gain=3.0", "gain=2.0", "gain")]
)
def test_each_side_runs_with_its_own_default(old, new, name, change):
    found = change(old, new, model=TAGGER)
    assert found.verdict == answers(found)[f"{name} at its default"] == "different"
    assert f"the default of {name} went from" in str(found)


def test_a_default_that_no_number_depends_on_is_listed_and_no_error(change):
    found = change('"tagger"', '"labeller"', model=TAGGER)
    assert answers(found)["title at its default"] == "same" and not errors(found)
    assert "title has another default" in str(found)


def test_two_scales_that_agree_at_a_count_of_two_differ(change):
    found = change("linspace(1, 10, count)", "logspace(0, 1, count)", model=TAGGER)
    assert (found.results, answers(found)["bands=4"]) == ("same", "different")


def test_variants_are_run_on_converted_weights(change):
    plain = TAGGER.replace("x, mask=None):", "x):\n        mask = None")
    renamed = ("self.norm", "self.final")
    found = change(*renamed, model=plain)
    assert (found.verdict, answers(found)["pool='mean'"]) == ("same", "same")
    moved = ("self.final(y).square()", "y.square()", "y * mask[..., None]", "self.final(y * mask[..., None])")
    found = change(*renamed, *moved, model=plain)
    assert (found.results, found.verdict) == ("same", "different")
