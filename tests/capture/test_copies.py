"""A conversion reaches every copy of the weights or is refused, and is applied only once."""

import copy
import functools
import os
from collections import OrderedDict

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

import graphdiff
from graphdiff import GraphdiffError
from graphdiff.graph.recording import Recording
from graphdiff.record import live
from graphdiff.record.job import CarryOver, Convert
from graphdiff.record.torch.port.checkpoint import convert_checkpoint
from graphdiff.report.conversion import step_lines

# The first two have the same keys and shapes, so that wrong weights load.
PAIRS, HALVES, FUSED = ("apart", "pairs"), ("apart", "halves"), ("in turn", "halves")
X = torch.randn(3, 5, 8, generator=torch.Generator().manual_seed(0))
linear = functools.partial(nn.Linear, 8, 8)


class Attention(nn.Module):
    def __init__(self, layout="apart", rope="pairs", kv_heads=2):
        super().__init__()
        self.layout, self.rope = layout, rope
        if layout == "apart":
            self.q, self.k, self.v = linear(), nn.Linear(8, 4 * kv_heads), nn.Linear(8, 4 * kv_heads)
        else:
            self.qkv = nn.Linear(8, 24)

    def rotated(self, x):
        angles = torch.arange(x.size(-2))[:, None] * torch.tensor([1, 0.125])
        a, b = x.chunk(2, -1) if self.rope == "halves" else (x[..., ::2], x[..., 1::2])
        return torch.cat([a * angles.cos() - b * angles.sin(), b * angles.cos() + a * angles.sin()], -1)

    def forward(self, x):
        parts = (self.q(x), self.k(x), self.v(x)) if self.layout == "apart" else self.qkv(x).chunk(3, -1)
        q, k, v = (part.unflatten(-1, (-1, 4)).transpose(1, 2) for part in parts)
        k, v = (each.repeat_interleave(2 // each.size(1), 1) for each in (self.rotated(k), v))
        return nn.functional.scaled_dot_product_attention(self.rotated(q), k, v).transpose(1, 2).flatten(2)


def chain(**layers):
    return nn.Sequential(OrderedDict(layers))


def build(kind, seed=0):
    torch.manual_seed(seed)
    return chain(attn=Attention(*kind), out=linear(), norm=nn.BatchNorm1d(5)).eval()


MODEL, EMA = (dict(build(PAIRS, seed).state_dict()) for seed in (0, 1))


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@functools.cache
def ported(old, new):
    how = Recording(scenarios=())
    return live.ported(*(live.captured(build(kind), X, None, how) for kind in (old, new)), how, None)


def convert(source, output="new.pt", kinds=(PAIRS, HALVES), entries=()):
    if not isinstance(source, str):
        torch.save(source, source := "old.pt")
    task = Convert(CarryOver(""), ported(*kinds).port, source, output, entries)
    return convert_checkpoint(task, build(kinds[1], 9).state_dict(), None)


def assert_right(state, seed, kind=HALVES, strict=True):
    model = build(kind, 9)
    assert not model.load_state_dict(state, strict).unexpected_keys
    torch.testing.assert_close(model(X), build(PAIRS, seed)(X))


def prefixed(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def under(prefix, state):
    return {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}


@pytest.mark.parametrize("kind", [HALVES, FUSED])
def test_nested_copies_are_all_converted(kind):
    optimiser = {"state": {n: {"exp_avg": t} for n, t in enumerate(MODEL.values())}, "param_groups": []}
    content = {"model": MODEL, "ema": [{"decay": 0.9, "state": EMA}], "best": MODEL, "optimizer": optimiser}
    assert convert(content, kinds=(PAIRS, kind)).copies == ["model", "ema.0.state", "best"]
    new = torch.load("new.pt", weights_only=True)
    for state, seed in ((new["model"], 0), (new["ema"][0]["state"], 1), (new["best"], 0)):
        assert_right(state, seed, kind)


@pytest.mark.parametrize("kind", ["pt", "safetensors"])
@pytest.mark.parametrize(("first", "second"), [("model.", "model_ema."), ("", "ema."), ("net.", "net.ema.module.")])
def test_prefixed_copies_are_all_converted(first, second, kind):
    save_file(prefixed(first, MODEL) | prefixed(second, EMA | {"steps": torch.tensor(7)}), "old.safetensors")
    convert("old.safetensors", f"new.{kind}", (PAIRS, FUSED))
    new = torch.load("new.pt") if kind == "pt" else load_file("new.safetensors")
    assert new.pop(f"{second}steps") == 7
    assert_right(under(second, new), 1, FUSED)
    assert_right(under(first, {key: value for key, value in new.items() if not key.startswith(second)}), 0, FUSED)


def test_an_average_of_only_the_parameters_stays_one():
    convert({"ema": dict(build(PAIRS, 1).named_parameters()), "model": MODEL}, kinds=(PAIRS, FUSED))
    average = torch.load("new.pt")["ema"]
    assert average.keys() == dict(build(FUSED).named_parameters()).keys()
    assert_right(average, 1, FUSED, strict=False)


@pytest.mark.parametrize(
    "other",
    [
        {"shadow_params": list(build(PAIRS, 1).parameters())},
        {key.replace(".", ""): value for key, value in EMA.items()},
        {"attn.q.weight": EMA["attn.q.weight"]},
        {key: value for key, value in EMA.items() if key != "attn.k.weight"},
        {key: torch.ones(3) for key in EMA},
    ],
    ids=["list", "other keys", "one tensor", "part of a fused layer", "other shapes"],
)
def test_a_copy_that_cannot_be_converted_is_refused_until_one_is_chosen(other):
    with pytest.raises(GraphdiffError, match=r"ema.*--entry model"):
        convert({"model": MODEL, "ema": other}, kinds=(PAIRS, FUSED))
    assert os.listdir() == ["old.pt"]
    assert convert("old.pt", kinds=(PAIRS, FUSED), entries=("model",)).unconverted == ["ema"]


def test_another_network_is_no_obstacle():
    assert convert({"model": MODEL, "critic": chain(fc=linear()).state_dict()}).unconverted == ["critic"]


def test_one_of_several_copies_must_be_chosen_for_a_safetensors_file():
    with pytest.raises(GraphdiffError, match=r"more than once \(params, params_ema\)"):
        convert({"params": MODEL, "params_ema": EMA}, "new.safetensors")
    with pytest.raises(GraphdiffError, match="it has them under params, params_ema"):
        convert("old.pt", "new.safetensors", entries=("ema",))
    convert("old.pt", "new.safetensors", entries=("params_ema",))
    assert_right(load_file("new.safetensors"), 1)


@pytest.mark.parametrize("name", ["{}.pt", "{}.safetensors", "{}/"])
def test_a_conversion_is_applied_once_and_others_may_follow(name):
    convert({"model": MODEL}, once := name.format("once"))
    with pytest.raises(GraphdiffError, match="had this conversion already"):
        convert(once)
    convert(once, "fused.pt", (HALVES, FUSED))
    convert(once, back := name.format("back"), (HALVES, PAIRS))
    convert(back, "again.safetensors")
    assert_right(load_file("again.safetensors"), 0)


def test_the_library_takes_the_same_care():
    convert_state = ported(PAIRS, HALVES).convert
    torch.save(once := convert_state(MODEL), "once.pt")
    for converted in (once, torch.load("once.pt"), copy.deepcopy(once)):
        assert_right(converted, 0)
        with pytest.raises(GraphdiffError, match="had this conversion already"):
            convert_state(converted)
    with pytest.raises(GraphdiffError, match="had this conversion already"):
        convert("once.pt")
    for other in (prefixed("ema.", EMA), {"ema": EMA}, {"ema": list(EMA.values())}):
        with pytest.raises(GraphdiffError, match="under 'ema'"):
            convert_state(MODEL | other)


def test_renames_between_snapshots_take_the_same_care():
    old, new = chain(n0=linear(), n1=nn.LayerNorm(8)), chain(n1=linear(), n2=nn.LayerNorm(8))
    change = graphdiff.diff(*(graphdiff.snapshot(model, X, scenarios=False) for model in (old, new)))
    new.load_state_dict(once := change.convert(old.state_dict()))
    with pytest.raises(GraphdiffError, match="had this conversion already"):
        change.convert(once)
    with pytest.raises(GraphdiffError, match="under 'ema'"):
        change.convert(old.state_dict() | prefixed("ema.", old.state_dict()))


def test_a_step_states_what_it_assumes():
    def lines(old, new, example=X):
        how = Recording(scenarios=())
        port = live.ported(*(live.captured(model, example, None, how) for model in (old, new)), how, None).port
        return "\n".join(step_lines(port.conversion))

    shared = lines(Attention(rope="pairs", kv_heads=1), Attention(rope="halves", kv_heads=1))
    assert "assumes 2 heads of size 4 and 1 key/value head" in shared
    assert "assumes" not in "".join(step_lines(ported(HALVES, FUSED).port.conversion))
    assert "assumes eps=0.001" in lines(chain(fc=linear(), bn=nn.BatchNorm1d(8, 1e-3)), chain(fc=linear()), X[0])
