"""Factored weights give what the built weight gives, and large models are checked on them."""

import functools
import re
import runpy
import tomllib
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from repo import Repo
from torch import nn

import graphdiff
from graphdiff.formats import read_data
from graphdiff.record.torch.running import factors, noise
from graphdiff.record.torch.running.factored_weight import trainable
from graphdiff.record.weights import draw_for, with_factors

LARGE = Path(__file__).parent / "large_format_3"  # as the version that wrote format 3 left them
MATRIX, KERNEL, STACK = (96, 64), (24, 8, 3, 3), (3, 64, 80)


def ramp(like, *shape):
    return torch.arange(torch.Size(shape).numel(), dtype=torch.float64).sin().view(shape).to(like.dtype)


def attention(w):
    x = ramp(w, 5, 2, 32)
    given = (x, x, x, 32, 4, w[:, :32], None, None, None, False, 0.0, w[:32, 32:], None)
    return F.multi_head_attention_forward(*given)[0]


class Product(torch.autograd.Function):
    @staticmethod
    def forward(context, x, w):
        context.save_for_backward(x, w)
        return x @ w

    @staticmethod
    def backward(context, gradient):
        x, w = context.saved_tensors
        return gradient @ w.T, x.T @ gradient


def clamped(w):
    w.data.clamp_(-0.1, 0.1)
    return F.linear(ramp(w, 2, 64), w)


ON_FACTORS = {
    "linear": (MATRIX, lambda w: F.linear(ramp(w, 2, 3, 64), weight=w, bias=ramp(w, 96))),
    "matmul": (MATRIX, lambda w: ramp(w, 2, 3, 64) @ w.T),
    "vector": (MATRIX, lambda w: ramp(w, 96) @ w + w.t() @ ramp(w, 96)),
    "from the left": (MATRIX, lambda w: torch.matmul(w, ramp(w, 2, 64, 3))),
    "addmm": (MATRIX, lambda w: torch.addmm(ramp(w, 96), ramp(w, 2, 64), w.transpose(0, 1), alpha=2)),
    "einsum": (MATRIX, lambda w: torch.einsum("...i,oi->...o", ramp(w, 2, 3, 64), w)),
    "einsum by heads": (MATRIX, lambda w: torch.einsum("dhk,bd->bkh", w.view(96, 4, 16), ramp(w, 2, 96))),
    "slice": (MATRIX, lambda w: F.linear(ramp(w, 2, 32), w[10:50, ::2])),
    "narrow": (MATRIX, lambda w: F.linear(ramp(w, 2, 8), w.narrow(1, 5, 8))),
    "chunk": (MATRIX, lambda w: F.linear(ramp(w, 2, 64), w.chunk(3)[1])),
    "split": (MATRIX, lambda w: F.linear(ramp(w, 2, 24), w.split([40, 24], -1)[1])),
    "cast": (MATRIX, lambda w: F.linear(ramp(w, 2, 64).type_as(w), w.to(w.device).contiguous())),
    "scaled": (MATRIX, lambda w: F.linear(ramp(w, 2, 64), 3 * w / 2)),
    "attention": (MATRIX, attention),
    "embedding": (MATRIX, lambda w: F.embedding(torch.tensor([[0, 5, 5, 95]]), w, padding_idx=0)),
    "indexed rows": (MATRIX, lambda w: w[torch.tensor([3, -1])]),
    "custom function": (MATRIX, lambda w: Product.apply(ramp(w, 2, 64), w.T)),
    "matrix as a kernel": (MATRIX, lambda w: F.conv1d(ramp(w, 2, 64, 5), w.unsqueeze(-1))),
    "matrix as a stack": (MATRIX, lambda w: ramp(w, 2, 32) @ w.view(3, 32, 64)[1]),
    "convolution": (KERNEL, lambda w: F.conv2d(ramp(w, 2, 8, 7, 6), w, ramp(w, 24), 2, padding=1)),
    "transposed convolution": (KERNEL, lambda w: F.conv_transpose2d(ramp(w, 24, 4, 3), w, ramp(w, 8), 2, 1, 1)),
    "kernel as a matrix": (KERNEL, lambda w: F.linear(ramp(w, 2, 72), w.flatten(1))),
    "expert": (STACK, lambda w: F.linear(ramp(w, 2, 80), w[torch.tensor(2)])),
    "unbound experts": (STACK, lambda w: ramp(w, 2, 64) @ w.unbind()[1]),
    "chosen experts": (STACK, lambda w: torch.bmm(w[torch.tensor([2, 0])], ramp(w, 2, 80, 1))),
    "all experts": (STACK, lambda w: torch.bmm(ramp(w, 3, 2, 80), w.permute(0, 2, 1))),
    "einsum of experts": (STACK, lambda w: torch.einsum("bei,eoi->beo", ramp(w, 2, 3, 80), w)),
}
BUILT = {
    "norm": (MATRIX, lambda w: F.linear(ramp(w, 2, 64), w / w.norm(dim=1, keepdim=True))),
    "square": (MATRIX, lambda w: w @ w.T),
    "joined": (MATRIX, lambda w: torch.cat([w, w[:3]]).flatten()),
    "one row": (MATRIX, lambda w: w[4]),
    "written": (MATRIX, clamped),
    "groups": (KERNEL, lambda w: F.conv2d(ramp(w, 1, 16, 4, 4), w, groups=2)),
    "across the stack": (STACK, lambda w: ramp(w, 2, 3) @ w.transpose(0, 1)),
}
USES = ON_FACTORS | BUILT


def draw_of(shape):
    return with_factors({"w": draw_for("weight", shape, True, False, False)}, is_forced=True)["w"]


@pytest.mark.parametrize("name", USES)
def test_a_use_gives_the_values_and_gradients_of_the_built_weight(name, monkeypatch):
    shape, use = USES[name]
    draw = draw_of(shape)
    dense = factors.drawn(draw).requires_grad_()
    expected = use(dense)
    expected.backward(ramp(dense, *expected.shape))
    if name in ON_FACTORS:
        monkeypatch.delattr(factors.Factors, "built")
    weight, leaf = trainable(draw, torch.float64, is_written=False)
    found = use(weight)
    found.backward(ramp(dense, *found.shape))
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(leaf.grad, factors.leaf_gradient(draw, dense.grad))


@pytest.mark.parametrize("name", ON_FACTORS)
def test_a_use_in_half_precision_is_as_near_as_rounding_allows(name):
    shape, use = USES[name]
    draw = draw_of(shape)
    expected, found = use(factors.drawn(draw)), use(trainable(draw, torch.float16, is_written=False)[0])
    assert found.dtype == torch.float16
    assert (found - expected).norm() < 0.01 * expected.norm()


def test_a_wide_dense_layer_gives_the_same_in_stretches():
    draw, data = draw_for("weight", (3000, 700), True, False, False), torch.randn(2, 3, 700, dtype=torch.float64)
    torch.testing.assert_close(noise.linear(data, draw), F.linear(data, noise.drawn(draw)))


def test_convolutions_experts_and_attention_build_no_weight_in_any_run(monkeypatch):
    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.down, self.up = nn.Conv2d(3, 64, 3, 2, 1), nn.ConvTranspose2d(64, 3, 2, 2)
            self.attention = nn.MultiheadAttention(64, 4, dropout=0.1, batch_first=True)
            self.experts = nn.Parameter(torch.randn(2, 64, 64))

        def forward(self, x):
            image = self.down(x)
            tokens = image.flatten(2).mT
            tokens = self.attention(tokens, tokens * 2, tokens * 3)[0] @ (self.experts[1] * 2)
            return self.up(tokens.mT.reshape(image.shape))

    monkeypatch.setenv("GRAPHDIFF_FACTORS", "all")
    monkeypatch.delattr(factors.Factors, "built")
    snapshot = graphdiff.snapshot(Mixed(), torch.randn(2, 3, 8, 8))
    found = graphdiff.diff(snapshot, snapshot).to_dict()["scenarios"]
    assert [found[name]["results"] for name in ("training", "gradients", "sizes", "precision")] == ["same"] * 4


def test_the_commands_take_the_limit_that_a_note_advises(tmp_path):
    repo, source = Repo(tmp_path), (LARGE / "model.py").read_text().replace("7200", "16")
    config = '[tool.graphdiff.snapshots.net]\nmodel = "model:example"\nscenario-limit = 1\nscenarios = ["sizes"]\n'
    repo.commit({"model.py": source, "pyproject.toml": config})
    repo.write({"model.py": source.replace("F.relu(self.first(x))", "self.first(x).relu().contiguous() * 1")})
    advice = re.search("`(--scenario-limit) (.*?)`", repo.run("check", "--model", "net").stdout).groups()
    assert repo.check("--model", "net", *advice)[0] == 0
    assert "`--probe-limit 20B`" in repo.run("diff", "--model", "net", "--probe-limit", "1").stdout


def test_factors_give_values_as_large_as_dense_ones():
    draw = draw_of((512, 256))
    assert 0.95 < factors.drawn(draw).std() / factors.drawn(draw._replace(rank=0)).std() < 1.05


class Block(nn.Module):
    def __init__(self, width, window):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.window = window

    def activation(self, x):
        return F.gelu(x)

    def forward(self, x):
        mixed = x.cumsum(1) / 8
        mixed = mixed - F.pad(mixed, (0, 0, self.window, 0))[:, : x.size(1)]
        return x + self.down(self.activation(self.up(self.norm(mixed))))


class Tanh(Block):
    def activation(self, x):
        return F.gelu(x, approximate="tanh")


class Detached(Block):
    def activation(self, x):
        return F.gelu(x) + x - x.detach()


class Respelled(Block):
    def forward(self, x):
        mixed = x.cumsum(1) / 8
        mixed = mixed - F.pad(mixed, (0, 0, self.window, 0))[:, : x.size(1)]
        hidden = torch.einsum("bti,oi->bto", self.norm(mixed), self.up.weight) + self.up.bias
        return x + self.activation(hidden) @ self.down.weight.T + self.down.bias


class Huge(nn.Module):
    """It has over a billion weights."""

    def __init__(self, block=Block, window=256):
        super().__init__()
        self.table = nn.Embedding(16_000, 6000)
        self.blocks = nn.Sequential(*(block(6000, window) for _ in range(4)))
        self.head = nn.Linear(6000, 16_000, bias=False)
        self.head.weight = self.table.weight

    def forward(self, ids):
        return self.head(self.blocks(self.table(ids)))


@functools.cache
def huge(block=Block, window=256, scenarios=("gradients",)):
    with torch.device("meta"):
        model = Huge(block, window)
    return graphdiff.snapshot(model, torch.arange(8).view(2, 4), scenarios=scenarios)


def test_every_scenario_of_a_huge_model_runs_and_no_weight_is_built(monkeypatch):
    monkeypatch.delattr(factors.Factors, "built")
    snapshot = huge(scenarios=True)
    found = graphdiff.diff(snapshot, snapshot).to_dict()["scenarios"]
    assert [found[name]["results"] for name in ("training", "gradients", "sizes", "precision")] == ["same"] * 4


def test_a_huge_model_shows_a_faint_edit_and_another_gradient_and_passes_a_rewrite():
    assert graphdiff.diff(huge(), huge(Tanh)).to_dict()["diverges_at"] == "blocks.0"
    assert graphdiff.diff(huge(), huge(Respelled)).verdict == "same"
    found = graphdiff.diff(huge(), huge(Detached)).to_dict()
    assert (found["results"], found["scenarios"]["gradients"]["results"]) == ("same", "different")


def test_a_long_trial_that_skips_repeated_blocks_still_shows_another_window(tmp_path):
    old, new = huge(scenarios=True), huge(window=300, scenarios=("sizes",))
    graphdiff.save(new, tmp_path / "new.dot")
    stored = read_data((tmp_path / "new.dot").read_bytes(), "new.dot").probe
    assert "[0, 3]" in stored.scenarios["sizes"].traces["length 531 at batch size 1"].left_out
    assert graphdiff.diff(old, new).to_dict()["scenarios"]["sizes"]["results"] == "different"


def test_a_port_and_its_gradients_are_verified_on_factors(monkeypatch):
    class Fused(nn.Module):
        def __init__(self):
            super().__init__()
            self.both = nn.Linear(24, 48)

        def forward(self, x):
            gate, up = self.both(x).chunk(2, -1)
            return gate.sigmoid() * up

    class Apart(nn.Module):
        def __init__(self):
            super().__init__()
            self.gate, self.up = nn.Linear(24, 24), nn.Linear(24, 24)

        def forward(self, x):
            return self.gate(x).sigmoid() * self.up(x)

    monkeypatch.setenv("GRAPHDIFF_FACTORS", "all")
    x = torch.randn(4, 24)
    found = graphdiff.diff(lambda: (Fused(), x), lambda: (Apart(), x)).to_dict()
    assert (found["results"], found["scenarios"]["gradients"]["results"]) == ("same", "same")


def test_a_large_model_is_compared_with_its_snapshot_of_format_3(tmp_path):
    source = (LARGE / "model.py").read_text()

    def compared(text):
        (path := tmp_path / "model.py").write_text(text)
        example = runpy.run_path(str(path))["example"]
        return graphdiff.diff(LARGE / "model.dot", graphdiff.snapshot(example, scenarios=["precision"]))

    assert compared(source).verdict == "same"
    # Only the run on far larger values shows this edit, and an acceptance of format 2 holds its marks.
    _, accepted = tomllib.loads((LARGE / "accepted.toml").read_text()).values()
    [violation] = [
        each for each in graphdiff.check(compared(source.replace("relu(", "relu6("))) if each.rule == "results-changed"
    ]
    assert violation.subjects == accepted["results-changed"]
