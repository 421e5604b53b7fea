"""Weights that move: a conversion is inferred, verified by running, and gives the old outputs on real weights."""

import copy
import random
from collections import OrderedDict
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils.parametrizations import weight_norm

import graphdiff
from graphdiff import GraphdiffError
from graphdiff.graph.recording import Recording
from graphdiff.record.torch import capture
from graphdiff.record.torch.port.reference import reference_of

WIDTH, HEADS, HEAD = 8, 2, 4
X = torch.randn(3, 5, WIDTH, generator=torch.Generator().manual_seed(0))
IDS = torch.arange(15).view(3, 5) % 11
linear = partial(nn.Linear, WIDTH, WIDTH)


class Net(nn.Module):
    """A model from its parts, and a function of the model and its inputs."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            (self.register_buffer if type(part) is torch.Tensor else partial(setattr, self))(name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def chain(**layers):
    return nn.Sequential(OrderedDict(layers))


def weight(*shape):
    return nn.Parameter(torch.randn(shape))


def transposed(rows=WIDTH, columns=WIDTH):
    return Net(lambda m, x: x @ m.weight + m.bias, weight=weight(columns, rows), bias=weight(rows))


class Attention(nn.Module):
    def __init__(self, layout="apart", rope=None, kv_heads=HEADS, is_causal=True):
        super().__init__()
        self.layout, self.rope, self.is_causal = layout, rope, is_causal
        if layout == "apart":
            self.q, self.k, self.v = linear(), nn.Linear(WIDTH, kv_heads * HEAD), nn.Linear(WIDTH, kv_heads * HEAD)
        else:
            self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.out = linear()

    def rotated(self, x):
        angles = torch.arange(x.size(-2))[:, None] * torch.tensor([1, 0.125])
        a, b = x.chunk(2, -1) if self.rope == "halves" else (x[..., ::2], x[..., 1::2])
        turned = a * angles.cos() - b * angles.sin(), b * angles.cos() + a * angles.sin()
        return torch.cat(turned, -1) if self.rope == "halves" else torch.stack(turned, -1).flatten(-2)

    def forward(self, x):
        if self.layout == "apart":
            parts = self.q(x), self.k(x), self.v(x)
        else:
            parts = self.qkv(x).unflatten(-1, (HEADS if self.layout == "by head" else 1, -1)).chunk(3, -1)
        q, k, v = (part.reshape(*x.shape[:2], -1, HEAD).transpose(1, 2) for part in parts)
        q, k = map(self.rotated, (q, k)) if self.rope else (q, k)
        k, v = (each.repeat_interleave(HEADS // each.size(1), 1) for each in (k, v))
        return self.out(F.scaled_dot_product_attention(q, k, v, is_causal=self.is_causal).transpose(1, 2).flatten(2))


def single_heads():
    def head():
        def attend(m, x):
            return F.scaled_dot_product_attention(m.q(x), m.k(x), m.v(x), is_causal=True)

        return Net(attend, **{name: nn.Linear(WIDTH, HEAD) for name in "qkv"})

    heads = nn.ModuleList(head() for _ in range(HEADS))
    return Net(lambda m, x: m.out(torch.cat([each(x) for each in m.heads], -1)), heads=heads, out=linear())


def gated(layout="apart", act=torch.sigmoid):
    def fused(m, x):
        both = m.both(x)
        first, second = (both[..., ::2], both[..., 1::2]) if layout == "interleaved" else both.chunk(2, -1)
        return act(second) * first if layout == "gate last" else act(first) * second

    if layout == "apart":
        return Net(lambda m, x: act(m.gate(x)) * m.up(x), gate=linear(), up=linear())
    return Net(fused, both=nn.Linear(WIDTH, 2 * WIDTH))


def experts(count, is_stacked):
    def routed(m, x):
        x = x.flatten(0, 1)
        (share, chosen), result = m.router(x).softmax(-1).max(-1), torch.zeros_like(x)
        for expert in chosen.unique().tolist():
            rows = (chosen == expert).nonzero()[:, 0]
            matrix = m.stack[expert] if is_stacked else m.experts[expert].weight
            result = result.index_add(0, rows, F.linear(x[rows], matrix).tanh() * share[rows, None])
        return result

    listed = {"experts": nn.ModuleList(linear(bias=False) for _ in range(count))}
    parts = {"stack": weight(count, WIDTH, WIDTH)} if is_stacked else listed
    return Net(routed, router=nn.Linear(WIDTH, count, bias=False), **parts)


def lora(starts_at_zero=True):
    model = Net(
        lambda m, x: m.base(x) + m.b(m.a(x)) * m.alpha,
        base=linear(),
        a=nn.Linear(WIDTH, 2, bias=False),
        b=nn.Linear(2, WIDTH, bias=False),
        alpha=torch.tensor(0.5),
    )
    if starts_at_zero:
        nn.init.zeros_(model.b.weight)
    return model


def language_model(rows=11, is_tied=False):
    model = Net(
        lambda m, ids: m.head(m.embed(ids).tanh())[..., :11],
        embed=nn.Embedding(rows, WIDTH),
        head=nn.Linear(WIDTH, rows, bias=False),
    )
    model.head.weight = model.embed.weight if is_tied else model.head.weight
    return model


def stock_lstm():
    return Net(lambda m, x: m.rnn(x)[0], rnn=nn.LSTM(WIDTH, 3, batch_first=True))


def written_lstm():
    def recur(m, x):
        states, cell = [x.new_zeros(len(x), 3)], 0
        for step in x.unbind(1):
            i, f, g, o = (m.read(step) + m.recall(states[-1])).chunk(4, -1)
            cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
            states.append(o.sigmoid() * cell.tanh())
        return torch.stack(states[1:], 1)

    return Net(recur, read=nn.Linear(WIDTH, 12), recall=nn.Linear(3, 12, bias=False))


def modulated(order, name):
    def modulate(m, x):
        a, b, c, d, e, f = map(getattr(m, name)(x).chunk(6, -1).__getitem__, order)
        return ((x * a + b).tanh() * c + d).tanh() * e + f

    return Net(modulate, **{name: nn.Linear(WIDTH, 6 * WIDTH)})


def conv(**options):
    return nn.Conv1d(5, 4, 3, **options)


def trained(model):
    generator = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for name, tensor in model.state_dict(keep_vars=True).items():
            if tensor.requires_grad or "running" in name:
                tensor.copy_(torch.rand(tensor.shape, generator=generator) - (0.5 if tensor.dim() > 1 else -0.2))
    return model.eval()


def assert_converts(old, new, example=X, **options):
    change = graphdiff.diff(trained(old), new.eval(), example=example, **options)
    assert change.results == "same", str(change)
    assert "Not checked: gradients" not in str(change) or change.verdict == "different", str(change)
    assert "in its gradients" not in str(change)
    new.load_state_dict(change.convert(old.state_dict()))
    wider = torch.randn(64, *X.shape[1:]) if example is X else example
    torch.testing.assert_close(new(wider), old(wider), rtol=1e-4, atol=1e-4)
    return change


def told(change):
    return [f"{each['where']}: {each['title']}" for each in change.to_dict()["findings"]]


STEPS = {
    "qkv: q, k and v fused into qkv, head by head": lambda: (Attention(), Attention("by head")),
    "qkv: fused qkv split into q, k and v": lambda: (Attention("fused"), Attention()),
    "with rows reordered for RoPE": lambda: (Attention(rope="neighbours"), Attention("fused", "halves")),
    "heads.1.v fused into qkv": lambda: (single_heads(), Attention("fused")),
    "shared heads repeated": lambda: (Attention(kv_heads=1), Attention()),
    "gate and up fused into both, row by row": lambda: (gated(), gated("interleaved")),
    "up and gate fused into both": lambda: (gated(), gated("gate last")),
    "with rows in another order": lambda: (modulated(range(6), "a"), modulated((4, 2, 0, 5, 1, 3), "b")),
    "out: weights stored transposed": lambda: (chain(proj=transposed()), chain(out=linear())),
    "experts.* stacked into stack": lambda: (experts(20, False), experts(20, True)),
    "stacked stack split into experts.*": lambda: (experts(20, True), experts(20, False)),
    "with columns in another order": lambda: (
        Net(lambda m, x: m.fc(x.flatten(1)), fc=nn.Linear(40, 3)),
        Net(lambda m, x: m.dense(x.mT.flatten(1)), dense=nn.Linear(40, 3)),
    ),
    "with an offset of -1": lambda: (
        Net(lambda m, x: x * m.weight, weight=weight(WIDTH)),
        Net(lambda m, x: x * (1 + m.scale), scale=weight(WIDTH)),
    ),
    "bn folded into conv": lambda: (chain(conv=conv(bias=False), bn=nn.BatchNorm1d(4)), chain(conv=conv())),
    "a factor of 0.25 folded": lambda: (Net(lambda m, x: m.a(x) / 4, a=linear()), chain(b=linear())),
    "weight norm folded": lambda: (chain(fc=weight_norm(linear())), chain(fc=linear())),
    "folded into one layer": lambda: (chain(q=lora()), chain(q=linear())),
    "LoRA of rank 2 added": lambda: (chain(q=linear()), chain(q=lora())),
    "bias_hh_l0 folded into read": lambda: (stock_lstm(), written_lstm()),
}


@pytest.mark.parametrize("title", STEPS)
def test_each_kind_of_step_is_verified_and_told(title):
    found = told(assert_converts(*STEPS[title]()))
    assert any(title in each for each in found), found


def sliced_anew(m, x):
    return F.scaled_dot_product_attention(m.qkv(x)[..., 16:], m.qkv(x)[..., :8], m.qkv(x)[..., 8:16])


def adapted(function, rank=2):
    down, up = nn.Linear(WIDTH, rank, bias=False), nn.Linear(rank, WIDTH, bias=False)
    return Net(lambda m, x: m.out(function(m, x).tanh()), fc=linear(), down=down, up=up, out=linear())


def merged(skip=0):
    return Net(lambda m, x: m.out((skip * x + m.fc(x)).tanh()), fc=linear(), out=linear())


def channels_first(m, x):
    return m.out(torch.cat([m.b(x.mT).tanh(), m.a(x.mT).relu()], 1)).mT


def joining(function, layer):
    return Net(function, a=layer(WIDTH, 3), b=layer(WIDTH, 3), out=layer(6, 4))


RIGHT_PORTS = {
    "a rename": lambda: (chain(a=linear(), out=linear()), chain(b=linear(), out=linear())),
    "a fused layer that is called for each slice": lambda: (
        Net(lambda m, x: F.scaled_dot_product_attention(m.q(x), m.k(x), m.v(x)), q=linear(), k=linear(), v=linear()),
        Net(sliced_anew, qkv=nn.Linear(WIDTH, 3 * WIDTH)),
    ),
    "LoRA in a residual sum": lambda: (adapted(lambda m, x: x + m.fc(x) + 2 * m.up(m.down(x))), merged(1)),
    "LoRA by alpha": lambda: (adapted(lambda m, x: torch.add(m.fc(x), m.up(m.down(x)), alpha=2)), merged()),
    "LoRA of full rank": lambda: (adapted(lambda m, x: m.up(m.down(x)) / 4 + m.fc(x), WIDTH), merged()),
    "channels first, joined in the other order": lambda: (
        joining(lambda m, x: m.out(torch.cat([m.a(x).relu(), m.b(x).tanh()], -1)), nn.Linear),
        joining(channels_first, partial(nn.Conv1d, kernel_size=1)),
    ),
}


@pytest.mark.parametrize("name", RIGHT_PORTS)
def test_a_right_port_earns_the_verdict_same(name):
    change = assert_converts(*RIGHT_PORTS[name]())
    assert change.verdict == change.to_dict()["scenarios"]["gradients"]["results"] == "same"


@pytest.mark.parametrize("is_given", [False, True])
def test_a_stray_detach_in_a_port_is_caught(is_given):
    new = gated("halves", lambda gate: gate.sigmoid().detach())
    change = graphdiff.diff(gated(), new, example=X, converter=fusing("gate", "up") if is_given else None)
    assert (change.results, change.to_dict()["scenarios"]["gradients"]["results"]) == ("same", "different")


@pytest.mark.parametrize("hide", [torch.Tensor.detach, lambda tensor: torch.from_numpy(tensor.numpy())])
def test_gradients_are_unknown_where_autograd_cannot_follow_the_converter(hide):
    def converter(state):
        return {key: hide(value) for key, value in fusing("gate", "up")(state).items()}

    change = graphdiff.diff(gated(), gated("halves"), example=X, converter=converter)
    assert (change.results, change.verdict) == ("same", "unknown") and "autograd cannot follow" in str(change)


def test_a_conversion_that_graphdiff_fails_to_work_out_is_noted(monkeypatch):
    monkeypatch.delenv("GRAPHDIFF_DEBUG", raising=False)
    monkeypatch.setattr("graphdiff.record.torch.port.inference.search", lambda *_: 1 / 0)
    change = graphdiff.diff(gated(), gated("halves"), example=X)
    assert change.verdict == "unknown" and "graphdiff itself failed to work out a conversion" in str(change)


def test_a_port_is_verified_on_other_draws_than_it_was_searched_on():
    reference = reference_of(capture(gated(), X, None, Recording(scenarios=())))
    searched = {draw.seed for draw in reference.search_run.weights.values()}
    verifying = [reference.scenario_run, *(run for run, _ in reference.runs.values())]
    assert len(searched) == 4
    assert searched.isdisjoint(draw.seed for run in verifying for draw in run.weights.values())


def test_a_second_bias_of_a_recurrent_layer_starts_at_zero():
    new = stock_lstm()
    assert_converts(written_lstm(), new)
    assert not new.rnn.bias_hh_l0.any()


def test_a_batch_norms_counter_goes_with_its_move():
    def unit(rows, bias=False):
        return chain(conv=nn.Conv1d(5, rows, 3, bias=bias), bn=nn.BatchNorm1d(rows))

    assert len(told(assert_converts(*STEPS["bn folded into conv"]()))) == 1
    assert told(assert_converts(unit(4, bias=True), unit(4))) == ["bn: bias folded into bn; same results"]
    apart = Net(lambda m, x: torch.cat([m.a(x), m.b(x)], 1), a=unit(2), b=unit(3))
    assert "num_batches_tracked" not in str(told(assert_converts(apart, chain(both=unit(5)))))


def test_a_padded_vocabulary_and_a_tied_table():
    assert "padded with 5 rows" in str(assert_converts(language_model(), language_model(16), IDS))
    assert_converts(language_model(is_tied=True), language_model(), IDS)
    assert graphdiff.diff(language_model(), chain(net=language_model(is_tied=True)), example=IDS).results != "same"


@pytest.mark.parametrize(
    ("old", "new"),
    [(Attention, partial(Attention, "fused", is_causal=False)), (linear, partial(lora, starts_at_zero=False))],
)
def test_a_flaw_is_found_in_its_module_and_nothing_is_converted(old, new):
    before, after = (chain(first=linear(), act=nn.Tanh(), part=part(), last=linear()) for part in (old, new))
    change = graphdiff.diff(before, after, example=X)
    assert (change.results, change.to_dict()["diverges_at"]) == ("different", "part")
    with pytest.raises(GraphdiffError, match="no conversion was verified"):
        change.convert(before.state_dict())


def random_port(seed):
    """Return a small model, one with each of its parts laid out anew, and that one with a flaw in a part."""
    rng = random.Random(seed)
    kinds = [
        lambda flaw: Attention(
            rng.choice(["apart", "fused", "by head"]), rng.choice(["halves", "pairs"]), HEADS, not flaw
        ),
        lambda flaw: gated(rng.choice(["apart", "halves", "gate last", "interleaved"]), F.silu if flaw else F.gelu),
        lambda flaw: nn.Sequential(rng.choice([linear, transposed])(), nn.Softsign() if flaw else nn.Tanh()),
    ]
    parts = [rng.choice(kinds) for _ in range(rng.randint(1, 3))]
    flawed = rng.randrange(len(parts))
    return [
        chain(**{f"{name}{place}": part(name == "flawed" and place == flawed) for place, part in enumerate(parts)})
        for name in ("old", "new", "flawed")
    ]


@settings(max_examples=max(settings.default.max_examples // 25, 1))
@given(st.integers(0, 2**32))
def test_random_layouts_are_verified_and_one_flaw_never_is(seed):
    old, new, flawed = random_port(seed)
    assert_converts(old, new)
    assert graphdiff.diff(old, flawed, example=X).results == "different"


def from_snapshots(old, new):
    return graphdiff.diff(graphdiff.snapshot(old, X), graphdiff.snapshot(new, X))


@pytest.mark.parametrize("compare", [from_snapshots, partial(graphdiff.diff, example=X)])
def test_key_map_holds_only_weights_that_are_used_alike(compare):
    change = compare(chain(proj=transposed()), chain(out=linear()))
    assert "proj.weight" not in change.key_map() and change.results != "different"
    assert not compare(gated(), gated("gate last")).key_map()
    assert "fc.weight" not in compare(*STEPS["with columns in another order"]()).key_map()
    wrapped = compare(chain(q=linear(), o=linear()), chain(model=chain(q=lora(), o=linear())))
    assert wrapped.key_map() == {
        f"{old}.{part}": f"model.{new}.{part}"
        for old, new in (("q", "q.base"), ("o", "o"))
        for part in ("weight", "bias")
    }


def test_two_snapshots_convert_only_a_verified_rename():
    old = chain(a=linear())
    assert set(from_snapshots(old, chain(b=linear())).convert(old.state_dict())) == {"b.weight", "b.bias"}
    with pytest.raises(GraphdiffError, match="no conversion was verified"):
        from_snapshots(gated(), gated("halves")).convert(gated().state_dict())


def test_outputs_are_paired_however_they_are_wrapped():
    def pooled(m, x):
        return {"hidden": (hidden := m.body(x)), "pooled": m.pooler(hidden[:, 0])}

    old = Net(pooled, body=gated(), pooler=linear())
    right, flawed = (Net(lambda m, x: [m.body(x)], body=gated("halves", act)) for act in (torch.sigmoid, torch.tanh))
    change = graphdiff.diff(old, right, example=X)
    assert change.results == "same" and "drops pooler.weight" in str(change)
    assert graphdiff.diff(old, flawed, example=X).to_dict()["diverges_at"] == "body"


def test_joining_two_inputs_is_no_skip_connection():
    old = Net(lambda m, x, h: (m.a(x) + m.b(h)).tanh(), a=linear(), b=nn.Linear(3, WIDTH, bias=False))
    new = Net(lambda m, x, h: m.both(torch.cat([x, h], -1)).tanh(), both=nn.Linear(WIDTH + 3, WIDTH))
    change = graphdiff.diff(old, new, example=(X, X[..., :3] + 1))
    assert change.results == "same" and "skip" not in str(change)


def fusing(*names):
    return lambda state: {
        f"both.{part}": torch.cat([state[f"{n}.{part}"] for n in names]) for part in ("weight", "bias")
    }


def test_the_users_converter_is_verified_in_the_place_of_ours():
    def in_place(state):
        made = fusing("gate", "up")(state)
        state.pop("gate.weight").zero_()
        return made

    turned = partial(graphdiff.diff, chain(a=transposed()), chain(b=linear()), example=X)
    change = turned(converter=lambda state: {"b.weight": state["a.weight"].T, "b.bias": state["a.bias"]})
    assert change.results == "same" and "a.weight" not in change.key_map()
    old = gated()
    headline = str(assert_converts(old, gated("halves"), converter=in_place)).splitlines()[1]
    assert headline.startswith("Same results") and "with your converter" in headline
    assert old.gate.weight.any()
    verified = partial(graphdiff.diff, old, gated("halves"), example=X)
    assert verified(converter=fusing("up", "gate")).results == "different"
    assert verified(converter=lambda state: {"both.weight": in_place(state)["both.weight"]}).results == "different"
    for converter, cause in ((fusing("gate"), "the shape"), (fusing("lost"), "KeyError"), (dict, "does not have")):
        with pytest.raises(GraphdiffError, match=cause):
            verified(converter=converter)


def test_an_expert_that_no_run_reaches_is_never_taken_on_trust():
    def model(layer):
        return Net(lambda m, x: m.experts[0](x), experts=nn.ModuleList([layer(), layer()]), extra=layer())

    old, new = model(transposed), model(linear)
    del new.extra

    def first_only(state):
        return {k: v.T if k == "experts.0.weight" else v for k, v in state.items() if k.startswith("experts")}

    for converter in (None, first_only):
        change = graphdiff.diff(old, new, example=X, converter=converter)
        assert change.results != "same" and "no run used experts.1.weight" in str(change)


@pytest.mark.parametrize("peak", [lambda w: w.abs().max(), lambda w: w.abs().max().item()])
def test_a_number_that_depends_on_the_weights_is_no_constant(peak):
    """Every draw of so many values has nearly the same maximum, which a real checkpoint does not share."""
    old = Net(lambda m, x: F.linear(x, m.a.weight / peak(m.a.weight)), a=nn.Linear(2000, 1000, bias=False))
    new = chain(b=nn.Linear(2000, 1000, bias=False))
    assert graphdiff.diff(old, new, example=torch.randn(1, 2000)).results == "unknown"


def test_a_checkpoint_keeps_its_dtypes_and_must_be_of_the_verified_configuration():
    old = chain(embed=language_model(is_tied=True), wide=nn.Linear(11, WIDTH, bias=False), q=lora(False))
    with torch.device("meta"):
        new = chain(embed=language_model(is_tied=True), wide=nn.Linear(11, WIDTH, bias=False), q=linear())
    convert, state = graphdiff.diff(old, new, example=IDS).convert, old.state_dict()
    narrow = convert(copy.deepcopy(old).bfloat16().state_dict() | {"wide.weight": state["wide.weight"]})
    assert (narrow["q.weight"].dtype, narrow["wide.weight"].dtype) == (torch.bfloat16, torch.float32)
    large = {key: torch.full_like(state[key], 6e4, dtype=torch.float16) for key in state if key.endswith("weight")}
    for changed, cause in (
        ({"wide.weight": torch.ones(4, 11)}, "only the configuration"),
        ({"wide.bias": torch.ones(WIDTH)}, "has wide.bias"),
        ({"embed.head.weight": torch.ones(11, WIDTH)}, "ties them"),
        ({"q.alpha": torch.tensor(2.0)}, "q.alpha has other values"),
        ({"q.base.weight": torch.ones(WIDTH, WIDTH, dtype=torch.int8)}, "unquantised"),
        (large, "overflow"),
    ):
        with pytest.raises(GraphdiffError, match=cause):
            convert(state | changed)
    with pytest.raises(GraphdiffError, match=r"lacks q\.a\.weight"):
        convert({key: value for key, value in state.items() if key != "q.a.weight"})
    with pytest.warns(graphdiff.GraphdiffWarning, match="teacher"):
        convert(state | {"teacher.weight": torch.ones(1)})
