"""One model gives one snapshot however it is run, and is left as it was."""

import copy
import difflib
import random
import re
import subprocess
import warnings
from collections import namedtuple

import numpy
import pytest
import torch
import transformers
from helpers import notes, titles
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from models import ResNet, Transformer, image, tokens
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint
from toys import Three, ops, plain, rules, snap

import graphdiff


@pytest.fixture(scope="module")
def text_of(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.dot"
    return lambda graph: graphdiff.save(graph, path) or path.read_text()


def gpt2():
    config = transformers.GPT2Config(n_layer=2, n_embd=16, n_head=2, vocab_size=50, bos_token_id=0, eos_token_id=0)
    return transformers.GPT2LMHeadModel(config), {"input_ids": tokens()}


MODELS = {
    "resnet": lambda: (ResNet(), image()),
    "lstm": lambda: (nn.LSTM(4, 8, 2), torch.ones(3, 2, 4)),
    "encoder": lambda: (nn.TransformerEncoderLayer(8, 2, batch_first=True), torch.ones(2, 3, 8)),
    "gpt2": gpt2,
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    "context",
    [lambda: torch.device("meta"), torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")],
    ids=["meta", "no_grad", "inference_mode", "autocast"],
)
def test_the_same_bytes_everywhere(name, context, text_of):
    model, inputs = MODELS[name]()
    expected = text_of(snap(model, inputs))
    with context():
        if torch.empty(0).is_meta:
            model, _ = MODELS[name]()
        assert re.sub(r' "detail.dtype under autocast"="\w+"', "", text_of(snap(model, inputs))) == expected


def test_a_huge_model_needs_no_memory_on_meta():
    with torch.device("meta"):
        model = nn.Linear(10**6, 10**6)
    assert snap(model, torch.ones(1, 10**6)).nodes["weight"]["shape"] == (10**6, 10**6)  # 4 TB


def test_what_is_recorded():
    model = Three(lambda m, x: m.norm(m.b(m.a(x))), norm=nn.BatchNorm1d(4))
    model.b.weight = model.a.weight
    model.a.bias.requires_grad_(False)
    graph = snap(model, seed=3)
    assert graph.graph["facts"] == {"mode": "eval", "seed": "3"}
    assert (graph.nodes["b/linear"]["module"], graph.nodes["b/linear"]["shape"]) == ("b", (2, 4))
    assert [graph.nodes[key]["role"] for key in ("input", "norm.running_mean")] == ["input", "buffer"]
    assert [graph.nodes[key]["attrs"] for key in ("a.weight", "a.bias", "c.bias")] == [
        {"dtype": "float32", "tied": "b.weight"},
        {"dtype": "float32", "frozen": "True"},
        {"dtype": "float32", "unused": "True"},
    ]
    assert "another mode" in notes(graph, snap(model, mode="train"))


@pytest.mark.parametrize(
    ("pack", "names"),
    [
        (lambda a, b: [a, (b, None, 3)], [None, None]),
        (lambda a, b: {"y": a, "x": [b]}, ["x.0", "y"]),
        (namedtuple("Pair", "first second"), ["first", "second"]),
        (lambda a, b: torch.distributions.Normal(a, b.exp()), ["loc", "scale"]),
        (lambda a, b: transformers.modeling_outputs.CausalLMOutput(loss=a, logits=b), ["loss", "logits"]),
    ],
)
def test_outputs(pack, names):
    graph = snap(lambda m, x: pack(m.a(x), m.b(x)))
    assert [data["name"] for _, data in graph.nodes(data=True) if data["role"] == "output"] == names


def test_a_write_through_a_view_is_seen():
    def forward(m, x):
        h = m.a(x)
        h[0].mul_(2)
        h[1] = m.b(x)[0]
        return h

    assert ops(snap(forward)) == ["linear", "slice", "mul", "linear", "slice", "update", "assign"]


def test_dropout_in_eval_mode_does_not_swallow_the_skip():
    graph = snap(Three(lambda m, x: m.a(m.drop(x)) + x, drop=nn.Dropout()))
    assert set(graph.pred["add"]) == {"a/linear", "input"}


class ThroughNumpy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, scale):
        return torch.from_numpy(x.detach().numpy() * scale)


through_numpy = ThroughNumpy.apply


def test_a_custom_function_keeps_the_graph_whole_and_says_what_it_hides():
    old, new = (snap(lambda m, x, k=k: m.b(through_numpy(m.a(x), k))) for k in (2, 3))
    assert titles(old, new) == ["after a: ThroughNumpy: argument 1 2 → 3"]
    assert "Not seen: what NumPy does" in notes(old, new)


def test_a_forward_that_takes_a_derivative():
    def force(m, x):
        return torch.autograd.grad(m.b(m.a(x.requires_grad_()).tanh()).sum(), x, create_graph=True)

    graph = snap(force)
    assert (ops(graph)[-2:], "gradient" in graph.nodes["a.weight"]["attrs"]) == (["grad", "item"], False)


def test_operators():
    graph = snap(lambda m, x: (1 - m.a(x)) ** 2 / 3 @ (-x).T)
    assert ops(graph) == ["linear", "rsub", "pow", "div", "neg", "T", "matmul"]


def test_a_backward_hook_is_no_change():
    model = Three()
    model.b.register_full_backward_hook(lambda *_: None)
    assert titles(snap(plain), snap(model)) == []


def test_a_model_that_was_built_in_inference_mode():
    with torch.inference_mode():
        model = Three()
    assert titles(snap(plain), snap(model)) == []
    assert "Not seen: gradients" in notes(snap(plain), snap(model))


def test_a_learned_value_that_becomes_a_constant_is_said_to_vary():
    with pytest.warns(graphdiff.GraphdiffWarning, match="can vary"):
        snap(lambda m, x: m.b(x) * m.a(x).max().item())


def test_torchscript_is_opaque_and_says_so():
    graph = snap(Three(b=torch.jit.script(nn.Linear(4, 4))))
    assert (ops(graph)[2], "TorchScript" in notes(graph, graph)) == ("opaque", True)
    double = torch.jit.trace(lambda x: x * 2, torch.ones(2, 4))
    assert ops(snap(lambda m, x: m.b(double(m.a(x))))) == ["linear", "unseen", "linear"]


@pytest.mark.parametrize("reentrant", [True, False])
def test_activation_checkpointing_is_no_change(reentrant):
    model = snap(lambda m, x: m.c(checkpoint(m.b, m.a(x).relu(), use_reentrant=reentrant).relu()))
    assert titles(snap(plain), model) == []


@pytest.mark.parametrize("wrap", [torch.compile, nn.DataParallel, lambda model: model.compile() or model])
def test_a_wrapper_around_the_model_is_no_change(wrap, text_of):
    assert text_of(snap(wrap(Three()))) == text_of(snap(plain))


def test_a_graph_100_000_ops_deep():
    def forward(m, x):
        x = m.a(x)
        for _ in range(100_000):
            x = x.tanh()
        return x

    graph = snap(forward, probe=False)
    assert (len(ops(graph)), "gradient" in graph.nodes["a.weight"]["attrs"]) == (100_001, False)


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("mode", ["eval", "train"])
def test_the_model_is_left_as_it_was(mode, fails):
    def forward(m, x):
        m.cache = x.add_(1)
        m.a.weight.data.mul_(2)
        m.a.bias.requires_grad_(False)
        m.b.bias.data = torch.zeros(4)
        rows = m.table(torch.tensor([0, 1]))
        return m.norm(m.a(x) + rows + torch.randn(4)) * (1 // (not fails))

    model = Three(forward, norm=nn.BatchNorm1d(4), table=nn.Embedding(2, 4, max_norm=0.1))
    model.b.eval()
    model.a.register_forward_hook(lambda *_: None)

    def state():
        modules = [(m.training, sorted(vars(m)), list(m._forward_hooks)) for m in model.modules()]
        flags = [(id(p), p.requires_grad, p.grad) for p in model.parameters()]
        values = {key: value.tolist() for key, value in {**model.state_dict(), "input": x}.items()}
        return modules, flags, values, torch.get_rng_state().tolist(), random.getstate(), numpy.random.get_state()[2]

    x = torch.randn(2, 4)
    before = copy.deepcopy(state())
    with pytest.raises(ZeroDivisionError) if fails else warnings.catch_warnings():
        snap(model, x, mode=mode)
    assert state() == before


def routed(m, x):
    out, choice = torch.zeros_like(x), m.c(x).argmax(-1)
    for number, expert in enumerate((m.a, m.b)):
        out[choice == number] = expert(x[choice == number])
    return out


def dropping(chance):
    def forward(m, x):
        for layer in (m.a, m.b, m.c):
            x = x if m.training and chance() < 0.4 else layer(x)
        return x

    return forward


@pytest.mark.parametrize("forward", [routed, dropping(lambda: torch.rand([])), dropping(random.random)])
def test_a_varying_module_is_named_and_can_be_made_opaque(forward, text_of):
    def model(width=4):
        return Three(b=Three(forward, spare=nn.Linear(4, width)))

    with pytest.warns(graphdiff.GraphdiffWarning, match=r'set opaque = \["b"\]'):
        graphs = [snap(model(), mode="train", seed=seed) for seed in (1, 2)]
    assert forward is routed or "gradient-lost" not in {**rules(*graphs), **rules(*graphs[::-1])}
    graphs = [snap(model(width), mode="train", seed=seed, opaque=["b"]) for seed, width in ((1, 4), (2, 4), (3, 5))]
    assert (titles(*graphs[:2]), list(rules(*graphs[1:]))) == ([], ["checkpoint-break"])


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        (Three(spare=nn.LazyLinear(3)), {}, "the example does not reach it"),
        (Three(lambda m, x: None), {}, "holds no tensor"),
        (Three(), {"opaque": ["d"]}, "no module 'd'"),
        (Three(layers=nn.ModuleList()), {"opaque": ["layers"]}, "make its owner"),
        (Three(), {"mode": "test"}, "'eval' or 'train'"),
    ],
)
def test_refusals(model, options, cause):
    with pytest.raises(graphdiff.GraphdiffError, match=cause):
        snap(model, **options)


class Inserting(TorchFunctionMode):
    """Edits a model as it runs: applies one more op to the nth result."""

    def __init__(self, place, op):
        super().__init__()
        self.left, self.op = place, op

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        self.left -= isinstance(result, torch.Tensor)
        return self.op(result) if self.left == 0 and isinstance(result, torch.Tensor) else result


def iterate(m, x):
    x = m.a(x)
    for _ in range(30):
        x = torch.tanh(x * 2 + 1)
    return x


BODIES = {
    "resnet": lambda: (ResNet(), image()),
    "transformer": lambda: (Transformer(), tokens()),
    "loop": lambda: (Three(iterate), torch.ones(1, 4)),
}


@settings(max_examples=90)
@given(
    st.sampled_from(list(BODIES)),
    st.integers(1, 45),
    st.sampled_from([torch.relu, torch.tanh, lambda x: x * 2, lambda x: x + x]),
)
def test_one_inserted_op_changes_at_most_a_dozen_lines(text_of, name, place, op):
    assume(name != "loop" or place > 4)  # an op at the start of a loop renumbers its like
    body, inputs = BODIES[name]()

    def forward(m, x):
        with Inserting(place, op):
            return m.body(x)

    old, new = (text_of(snap(Three(run, body=body), inputs, probe=False)) for run in (lambda m, x: m.body(x), forward))
    changed = [line for line in difflib.unified_diff(old.split("\n"), new.split("\n"), n=0) if line[1:3] == "  "]
    assert 0 < len([line for line in changed if "role=" in line or "->" in line]) <= 12


def test_git_merges_two_insertions_into_the_unprobed_snapshot_of_both(tmp_path):
    def save(name, first, second):
        graphdiff.save(snap(Three(lambda m, x: second(m.b(first(m.a(x)))).relu()), probe=False), tmp_path / name)

    same = nn.Identity().forward
    save("base", same, same)
    save("ours", torch.sigmoid, same)
    save("theirs", same, torch.tanh)
    save("both", torch.sigmoid, torch.tanh)
    subprocess.run(["git", "merge-file", "ours", "base", "theirs"], cwd=tmp_path, check=True)
    assert (tmp_path / "ours").read_text() == (tmp_path / "both").read_text()
