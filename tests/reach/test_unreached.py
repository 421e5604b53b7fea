"""Changed code that no run reached is listed, and a change of its spelling alone is not."""

import sys
import types

import pytest

import graphdiff

MODEL = """\
import logging
from dataclasses import dataclass
import torch
import torch.nn.functional as F
from torch import nn

WINDOW = 2048
KINDS = {"tanh": nn.Tanh}

@dataclass
class Config:
    width: int = 4
    routed: bool = False
    span: int = 512

def schedule(steps):
    return torch.linspace(1, 0.1, steps)

def shrink(x):
    return x[:, ::2]

def learning_rate(step):
    return 1e-3 / step

class Router(nn.Linear):
    def forward(self, x):
        return super().forward(x).softmax(-1) * x

class Net(nn.Module):
    def __init__(self, config, gated=False, kind="mean", slope=0.01, normed=False, copies=1):
        super().__init__()
        self.config, self.gated, self.kind, self.slope, self.copies = config, gated, kind, slope, copies
        self.fc = nn.Linear(config.width, config.width)
        self.norm = nn.LayerNorm(4, eps=1e-5) if normed else nn.Identity()
        if config.routed:
            self.fc = Router(4, 4)
        self.register_buffer("levels", schedule(10), persistent=False)

    def forward(self, x, film=None):
        if x.dim() != 3:
            raise ValueError("bad input")
        boost = 2.0
        y = F.leaky_relu(self.norm(self.fc(x)), self.slope).repeat_interleave(self.copies, 2)
        if self.gated:
            y = y * x.sigmoid() * boost
        if film is not None:
            scale, shift = film.chunk(2, -1)
            y = y * scale.sum() + shift.sum()
        if x.size(1) > WINDOW:
            y = shrink(y)[:, : self.config.span]
        if x.size(1) > 100:
            y = y * 2
        if self.kind == "max":
            return y.amax(1)
        return y.mean(1)

    def add_noise(self, clean, noise, step):
        noisy = clean + self.levels[step] * noise
        clean = clean.detach()
        return KINDS["tanh"]()(noisy) - clean

def example():
    return Net(Config(), slope=0.1), torch.randn(2, 8, 4)
"""


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    """Each version has a file of its own, since a recipe is called again for its variants."""
    monkeypatch.chdir(tmp_path)

    def imported(*edits, name="new"):
        code = MODEL
        for old, new in zip(edits[::2], edits[1::2], strict=True):
            assert old in code
            code = code.replace(old, new)
        (path := tmp_path / f"{name}.py").write_text(code)
        module = types.ModuleType(name)
        module.__file__ = str(path)
        monkeypatch.setitem(sys.modules, name, module)
        exec(compile(code, str(path), "exec"), vars(module))
        return module.example

    return imported


STORED = {}


@pytest.fixture
def stored_change(recipe, tmp_path):
    def change(*edits):
        if not STORED:
            graphdiff.save(graphdiff.snapshot(recipe(name="old"), scenarios=["sizes"]), "old.dot")
            STORED["old"] = (tmp_path / "old.dot").read_text()
        graphdiff.save(graphdiff.snapshot(recipe(*edits), scenarios=["sizes"]), "new.dot")
        return graphdiff.diff(graphdiff.loads(STORED["old"]), "new.dot")

    return change


def fired(change):
    return [each.rule for each in graphdiff.check(change, config={}) if each.severity != "info"]


LISTED = {
    "behind a flag": (("x.sigmoid()", "x.tanh()"), "Net.forward", "only with gated=True"),
    "behind a word": (("y.amax", "y.amin"), "Net.forward", "only with kind='max'"),
    "an arm of an expression": (("eps=1e-5", "eps=1e-3"), "Net.__init__", "only with normed=True"),
    "another class": (("softmax(-1)", "softmax(-2)"), "Router.forward", "only with routed=True"),
    "two locals swapped": (("scale, shift =", "shift, scale ="), "Net.forward", "film"),
    "another local assigned": (("y = y * x.sig", "x = y * x.sig"), "Net.forward", "gated=True"),
    "a local that only such code reads": (("boost = 2.0", "boost = 3.0"), "Net.forward", "read only by code"),
    "a constant": (("2048", "1024"), "WINDOW", "no run shows its effect"),
    "a table of classes": (("nn.Tanh}", "nn.GELU}"), "KINDS", "no run shows its effect"),
    "a helper": (("::2]", "::4]"), "shrink", "not called"),
    "a field of the configuration": (("512", "256"), "Net.forward", "span holds other values"),
    "a buffer that a helper makes": (("1, 0.1, steps", "1, 0.3, steps"), "Net.add_noise", "levels holds other"),
    "a bound between two sizes that ran": (("> 100", "> 200"), "Net.forward", "bound"),
    "a method": (("clean + self", "clean - self"), "Net.add_noise", "not called by any run"),
    "statements in another order": (
        ("        clean = clean.detach()\n", "", "        noisy =", "        clean = clean.detach()\n        noisy ="),
        "Net.add_noise",
        "",
    ),
    "a branch removed": (
        ('        if self.kind == "max":\n            return y.amax(1)\n', ""),
        "Net.forward",
        "removed",
    ),
    "an option forbidden": (
        ("        self.fc = nn.L", "        assert not gated\n        self.fc = nn.L"),
        "Net.__init__",
        "refuse gated=True",
    ),
    "an option renamed": (("normed", "has_norm"), "Net.__init__", "normed is gone, and has_norm is new"),
    "a default that the recipe overrides": (("slope=0.01", "slope=0.2"), "Net.__init__", "from 0.01 to 0.2"),
    "a method removed": (("def add_noise", "def _unused"), "Net.add_noise", "is gone"),
    "a new override": (
        ("    def add_noise", "    def _load_from_state_dict(self, *_):\n        return 1\n\n    def add_noise"),
        "Net._load_from_state_dict",
        "not called",
    ),
}


@pytest.mark.parametrize("name", LISTED)
def test_a_change_that_no_run_reached_is_listed(name, stored_change):
    edits, where, words = LISTED[name]
    change = stored_change(*edits)
    assert (change.results, change.verdict, fired(change)) == ("same", "unknown", ["code-unreached"])
    listed = change.to_dict()["unreached"]
    assert any(each["where"] == where and words in each["message"] and each["line"] for each in listed), listed


QUIET = {
    "moved to another file": (),
    "comments and layout": ("y = y * x.sigmoid() * boost", "y = (  # gate\n  y * x.sigmoid()\n  * boost)"),
    "names of locals": ("noisy", "blurred", "scale", "gain", "clean", "image"),
    "annotations and docstrings": (
        "step):\n        noisy =",
        'step: int) -> "T":\n        """Doc."""\n        noisy: object =',
    ),
    "messages and logging": (
        '"bad input"',
        'f"rank {x.dim()}"',
        "            return y.amax",
        '            logging.info("max")\n            return y.amax',
    ),
    "a check removed": ('        if x.dim() != 3:\n            raise ValueError("bad input")\n', ""),
    "other code in the file": ("1e-3 / step", "3e-4 / step"),
    "a new method": ("    def add_noise", "    def count(self, plan):\n        return plan.rows\n\n    def add_noise"),
    "a new option": (
        "copies=1):",
        "copies=1, squash=False):",
        "        self.fc = nn.L",
        "        self.squash = squash\n        self.fc = nn.L",
        "        boost =",
        "        if self.squash:\n            x = x.tanh()\n        boost =",
    ),
    "a new word": (
        "        return y.mean",
        '        elif self.kind == "last":\n            return y[:, -1]\n        return y.mean',
    ),
    "code that ran": ("y.mean(1)", "torch.mean(y, dim=1)"),
    "a class renamed": ("class Net(", "class Model(", "Net(Config", "Model(Config"),
}


@pytest.mark.parametrize("name", QUIET)
def test_a_change_of_spelling_or_code_that_is_only_new_is_no_alarm(name, stored_change):
    change = stored_change(*QUIET[name])
    assert (change.verdict, fired(change)) == ("same", []), str(change)


def test_the_same_source_never_counts_whichever_branch_it_took(stored_change):
    assert "unreached" not in stored_change("slope=0.1)", 'slope=0.1, kind="max")').to_dict()


def test_the_line_is_that_of_the_changed_statement(stored_change):
    [listed] = stored_change("y.amax", "y.amin").to_dict()["unreached"]
    assert (listed["file"], MODEL.splitlines()[listed["line"] - 1].strip()) == ("new.py", "return y.amax(1)")


def test_a_snapshot_holds_no_source(stored_change, tmp_path):
    stored_change()
    assert not [text for text in ("amax", "bad input", "softmax") if text in (tmp_path / "new.dot").read_text()]


def test_a_tracer_of_the_user_sees_the_model_and_stays_in_place(recipe):
    seen, example, before = set(), recipe(), sys.gettrace()

    def tracer(frame, event, argument):
        if frame.f_code.co_filename.endswith("new.py"):
            seen.add((frame.f_code.co_name, event))
            return tracer
        return None

    plain = graphdiff.snapshot(example, scenarios=False)
    sys.settrace(tracer)
    try:
        traced, after = graphdiff.snapshot(example, scenarios=False), sys.gettrace()
    finally:
        sys.settrace(before)
    assert after is tracer and ("forward", "line") in seen
    assert traced.graph["code"] == plain.graph["code"]


VARIANTS = {
    "a flag": (("x.sigmoid()", "x.tanh()"), "gated=True"),
    "a word": (("y.amax", "y.amin"), "kind='max'"),
    "a field of the configuration": (("softmax(-1)", "softmax(-2)"), "routed=True"),
    "an optional argument": (("scale, shift =", "shift, scale ="), "film"),
    "a count of one": (("repeat_interleave(self.copies, 2)", "repeat(1, 1, self.copies)"), "copies=2"),
    "an option forbidden": (
        ("        self.fc = nn.L", "        assert not gated\n        self.fc = nn.L"),
        "gated=True",
    ),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_finds_the_difference(name, recipe):
    edits, what = VARIANTS[name]
    change = graphdiff.diff(recipe(name="old"), recipe(*edits))
    assert (change.results, change.verdict) == ("same", "different")
    assert (what, "different") in [(each["what"], each["results"]) for each in change.to_dict()["variants"]]
    assert "results-changed" in fired(change) and f"but not with {what}" in str(change)


def test_a_right_rewrite_behind_an_option_earns_same(recipe):
    change = graphdiff.diff(recipe(name="old"), recipe("y.amax(1)", "y.max(1).values"))
    assert (change.verdict, fired(change)) == ("same", [])
    assert "also with kind='max'" in str(change)


def test_a_variant_that_neither_side_can_build_leaves_its_lines_listed(recipe):
    broken = "nn.LayerNorm(4,", "nn.LayerNorm(5,"
    change = graphdiff.diff(recipe(*broken, name="old"), recipe(*broken, "eps=1e-5", "eps=1e-3"))
    assert (change.verdict, fired(change)) == ("unknown", ["code-unreached"])


def test_a_recipe_names_further_calls_and_options(recipe):
    named = "torch.randn(2, 8, 4)\n", (
        'torch.randn(2, 8, 4), {"options": [{"slope": 0.5}], "calls": {"noise": lambda net, x: net.add_noise(x, x, 3)}}'
    )  # fmt: skip
    change = graphdiff.diff(
        recipe(*named, name="old"), recipe(*named, "1, 0.1, steps", "1, 0.3, steps", "clean + s", "clean - s")
    )
    assert {each["what"]: each["results"] for each in change.to_dict()["variants"]} == {
        "slope=0.5": "same",
        "noise()": "different",
    }
    assert "unreached" not in change.to_dict()
