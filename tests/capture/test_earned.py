"""'Same' is said only of edits that some run exercised."""

import copy
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
import torchvision
import transformers
from helpers import ROOT, notes, titles
from torch import nn
from toys import Three, ops, plain, rules, snap

import graphdiff

Z = torch.zeros


class Free(Three):
    def forward(self, *inputs):
        return self.run(self, *inputs)


def diff(old, new, inputs=None, parts=dict, **options):
    return graphdiff.diff(*(snap(Free(forward, **parts()), inputs, **options) for forward in (old, new)))


def attention():
    return {"a": nn.MultiheadAttention(4, 2, batch_first=True)}


def counting(m, x):
    m.a.cache.seen += 1
    return m.a(x) * m.a.cache.seen


def with_cache():
    (layer := nn.Linear(4, 4)).cache = SimpleNamespace(seen=0)
    return {"a": layer}


REACHED = {
    "zeros as pixels": (lambda m, x: m.a(x / 255), lambda m, x: m.a(x.float()), Z(2, 4, dtype=torch.uint8)),
    "mask of ones": (
        lambda m, x, k: m.a(x, x, x, key_padding_mask=~k)[0],
        lambda m, x, k: m.a(x, x, x)[0],
        (Z(2, 6, 4), torch.ones(2, 6, dtype=torch.bool)),
        attention,
    ),
    "full lengths": (
        lambda m, x, n: m.a(x)[torch.arange(2), n - 1],
        lambda m, x, n: m.a(x)[:, -1],
        (Z(2, 6, 4), torch.tensor([6, 6])),
    ),
    "one tensor twice": (
        lambda m, x, y: m.a(x, y, y)[0],
        lambda m, x, y: m.a(y, x, x)[0],
        (Z(2, 6, 4),) * 2,
        attention,
    ),
    "a start of zero": (lambda m, x, p: m.a(x) + p, lambda m, x, p: m.a(x) + 0, (Z(2, 4), 0)),
    "large values": (lambda m, x: m.a(x).relu(), lambda m, x: F.relu6(m.a(x))),
    "given values": (lambda m, x: m.a(x.clamp(max=2e3)), lambda m, x: m.a(x.clamp(max=3e3)), torch.full((2, 4), 5e3)),
    "state in an object": (lambda m, x: m.a(x) * 1, counting, None, with_cache),
    "overwritten input": (lambda m, x: m.a(x * 2), lambda m, x: m.a(x.mul_(2))),
    "a plain number": (lambda m, x: (h := m.a(x), h.mean().item()), lambda m, x: (h := m.a(x), h.sum().item())),
    "a large whole number": (lambda m, x: (m.a(x), x.long() + 10**7), lambda m, x: (m.a(x), x.long() + 10**7 + 1)),
    "a test of the dtype": (lambda m, x: m.a(x) * (x.dtype == torch.float32), lambda m, x: m.a(x) * False),
}


@pytest.mark.parametrize("case", REACHED)
def test_an_edit_that_a_lazy_example_hides_is_reached(case):
    old, new, *rest = REACHED[case]
    assert (diff(old, new, *rest).results, diff(new, new, *rest).results) == ("different", "same")


UNREACHED = {
    "a value beyond 20000": (lambda m, x: m.a(x).clamp(max=1e4), lambda m, x: m.a(x).clamp(max=2e4)),
    "a path that no run took": tuple(
        lambda m, x, f=f: torch.where(x > 1e5, f(x), m.a(x)) for f in (torch.sin, torch.cos)
    ),
    "more than 128 positions": (lambda m, x: m.a(x)[:, :512], lambda m, x: m.a(x)[:, :128]),
    "rounds to bfloat16": tuple(
        lambda m, x, d=d: m.a(x) * torch.arange(1000, 1004, dtype=d).cos() for d in (torch.float32, torch.bfloat16)
    ),
    "rounds to": tuple(lambda m, x, d=d: m.a(x).half().view(d).float() for d in (torch.float16, torch.bfloat16)),
    "agree by luck": (lambda m, x: m.a(x).argmax(-1), lambda m, x: (m.a(x) + 1e-4 * x).argmax(-1)),
    "had no effect": tuple(lambda m, x, n=n: m.a(x) * (torch.arange(4) > torch.arange(4) - n) for n in (900, 800)),
}


@pytest.mark.parametrize("why", UNREACHED)
def test_an_edit_that_never_acted_is_unknown(why):
    change = diff(*UNREACHED[why])
    assert (change.identical, change.results, why in str(change)) == (False, "unknown", True), str(change)
    assert [v.rule for v in graphdiff.check(change, config={}) if v.severity != "info"] == ["results-unverified"]


def test_one_limit_in_other_words_is_the_same():
    assert diff(lambda m, x: F.hardtanh(m.a(x), -1e4, 1e4), lambda m, x: m.a(x).clamp(-1e4, 1e4)).results == "same"


def test_a_model_that_insists_on_its_dtype_is_probed():
    def asserting(m, x):
        assert m.a.weight.dtype == x.dtype == torch.float32
        return m.a(x)

    def reading_bits(m, x):
        return m.a(x).view(torch.int32).view(torch.float32).view(2, 4)

    for forward in (asserting, reading_bits):
        assert [diff(forward, lambda m, x, k=k: m.a(x) * k).results for k in (1, 1.01)] == ["same", "different"]


def test_a_constant_does_not_widen_the_tolerance():
    def model(form):
        made = Three(lambda m, x: m.b(m.a(x) + m.table), b=nn.GELU(form))
        made.register_buffer("table", torch.arange(4.0), persistent=False)
        return snap(made, opaque=["b"])

    assert graphdiff.diff(model("none"), model("tanh")).results == "different"


@torch.library.custom_op("graphdiff_tests::scale_into", mutates_args=["out"])
def scale_into(out: torch.Tensor, x: torch.Tensor, factor: float) -> None:
    out.copy_(x * factor)


@torch.library.custom_op("graphdiff_tests::act", mutates_args=[])
def act(x: torch.Tensor) -> torch.Tensor:
    return x.sin()


@torch.library.custom_op("graphdiff_other_tests::act", mutates_args=[])
def other_act(x: torch.Tensor) -> torch.Tensor:
    return x.cos()


def written_by(kernel, activation):
    def forward(m, x):
        out = torch.empty_like(h := activation(m.a(x)).detach())
        kernel(out, h)
        return m.b(out)

    return forward


def raw_kernel(out, x):
    return out.data_ptr(), x.data_ptr()


def scaled_in_a_list(m, x, factor):
    torch._foreach_mul_([h := m.a(x).detach()], factor)
    return h


@pytest.mark.parametrize(
    "pair",
    [
        [written_by(lambda out, h: scale_into(out, h, 2.0), f) for f in (torch.relu, torch.tanh)],
        [written_by(lambda out, h, k=k: scale_into(out, h, k), torch.relu) for k in (2.0, 3.0)],
        [written_by(raw_kernel, f) for f in (torch.relu, torch.tanh)],
        [lambda m, x, k=k: scaled_in_a_list(m, x, k) for k in (2.0, 3.0)],
        [lambda m, x, side=side: m.a(x).clamp(**{side: x}) for side in ("min", "max")],
        [lambda m, x, op=op: op(m.a(x).detach()) for op in (act, other_act)],
        [lambda m, x, f=f: torch.cond(x.sum() > 0, lambda h: m.a(h), f, (x,)) for f in (torch.sin, torch.exp)],
        [lambda m, x, dim=dim: m.a(x)[:, :2].var(dim, unbiased=False) for dim in (0, 1)],
        [lambda m, x, n=n: m.a(x).tile((1, n))[:, :4] for n in (2, 4)],
    ],
)
def test_the_graph_alone_shows_all_that_a_call_does(pair):
    assert (diff(*pair, probe=False).identical, diff(pair[0], pair[0], probe=False).identical) == (False, True)


def test_what_cannot_be_seen_gets_a_note():
    for kernel, said in ((raw_kernel, "what a kernel does"), (lambda out, h: None, "what fills an empty tensor")):
        graph = snap(written_by(kernel, torch.relu), probe=False)
        assert said in notes(graph, graph)


@pytest.mark.filterwarnings("ignore")
def test_quantised_modules_have_their_weights():
    def quantised(forward, **parts):
        return snap(torch.ao.quantization.quantize_dynamic(Three(forward, c=None, **parts), {nn.Linear}))

    old = quantised(lambda m, x: m.b(m.a(x).relu()))
    assert sum(data["role"] == "parameter" for _, data in old.nodes(data=True)) == 4
    assert titles(old, quantised(lambda m, x: m.a(m.b(x).relu())))
    assert titles(old, quantised(lambda m, x: m.b(m.a(x).relu()), b=nn.Linear(4, 4, bias=False)))
    assert "is quantised" in notes(old, old)


def test_the_model_is_left_as_it_was():
    def teaching(m, x):
        with torch.no_grad():
            torch._foreach_lerp_(list(m.b.parameters()), list(m.a.parameters()), 0.5)
            scale_into(m.c.bias, m.c.bias.clone(), 2.0)
            m.loose.add_(1)
        return plain(m, x) * counting(m, x)

    (model := Three(teaching, **with_cache())).loose = Z(1)
    before = copy.deepcopy(model.state_dict())
    snap(model)
    assert all(torch.equal(value, before[key]) for key, value in model.state_dict().items())
    assert (model.a.cache.seen, model.loose.item()) == (0, 0)


SHARDED = """
import torch, graphdiff
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.device_mesh import init_device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore
torch.manual_seed(0)
torch.distributed.init_process_group("fake", rank=0, world_size=1, store=FakeStore())
first = lambda model: FullyShardedDataParallel(model, device_id=torch.device("cpu"), use_orig_params=True)
for shard in (first, lambda model: fully_shard(model, mesh=init_device_mesh("cpu", (1,)))):
    models = [shard(torch.nn.Sequential(torch.nn.Linear(4, 4), act)) for act in (torch.nn.ReLU(), torch.nn.Tanh())]
    print(graphdiff.diff(*(graphdiff.snapshot(model, torch.ones(2, 4)) for model in models)))
    models[0](torch.ones(2, 4)).sum().backward()
"""


def test_a_sharded_model_is_recorded_and_still_trains():
    done = subprocess.run([sys.executable, "-W", "ignore", "-c", SHARDED], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stdout.count("relu → tanh") >= 2) == (0, True), done.stderr + done.stdout


def test_a_flex_attention_sees_only_the_blocks_that_its_mask_lists():
    from torch.nn.attention.flex_attention import BlockMask, flex_attention

    def attending(places):
        blocks = BlockMask.from_kv_blocks(torch.tensor([[[1, 1]]]), torch.tensor([[places]]), BLOCK_SIZE=2)
        return lambda m, x: flex_attention(m.a(x), x, x, block_mask=blocks)

    assert diff(attending([[0, 1], [1, 0]]), attending([[0, 1], [0, 1]]), Z(1, 1, 4, 4)).results == "different"


def test_a_small_change_is_placed_at_its_own_module():
    def block(eps):
        return Three(lambda m, x: x + m.c(F.gelu(m.b(m.a(x)))) / 4, a=nn.LayerNorm(4, eps))

    old, new = (
        snap(nn.Sequential(nn.Linear(4, 4), *(block(eps) for _ in range(5))), Z(2, 5, 4)) for eps in (1e-5, 1e-6)
    )
    assert graphdiff.diff(old, new).to_dict()["diverges_at"] == "1.a"


def test_a_port_is_not_blamed_where_only_the_borders_of_modules_moved():
    config = transformers.ResNetConfig(
        layer_type="basic", depths=[1] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=9
    )
    port = transformers.ResNetForImageClassification(config)
    port.resnet.encoder.stages[3].layers[0].layer[1].normalization.eps = 1e-3
    original = torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1] * 4, 9)
    found = graphdiff.diff(*(snap(model, torch.ones(2, 3, 32, 32)) for model in (original, port))).to_dict()
    assert found["diverges_at"] == "resnet.encoder.stages.3.layers.0.layer.1.normalization"


def test_a_module_that_gets_another_constant_is_not_said_to_agree():
    def model(factor, width):
        made = Three(lambda m, x: m.c(m.b(m.a(x), m.table)), b=nn.Bilinear(4, 4, 4), c=nn.Linear(4, width))
        made.register_buffer("table", torch.arange(8.0).view(2, 4) * factor, persistent=False)
        return snap(made)

    said = str(graphdiff.diff(model(1, 4), model(2, 3)))
    assert ("but b gives other outputs" in said, "all agrees" in said) == (True, False)


def test_labels_that_are_shifted_by_a_pad_are_the_same_example():
    def sliced(m, ids, labels):
        return F.cross_entropy(m.b(m.a(ids))[:, :-1].flatten(0, 1), labels[:, 1:].flatten())

    def padded(m, ids, labels):
        return F.cross_entropy(m.b(m.a(ids)).flatten(0, 1), F.pad(labels, (0, 1), value=-100)[:, 1:].flatten())

    ids = torch.arange(12).view(2, 6) % 4
    assert diff(sliced, padded, (ids, ids.flip(0)), lambda: {"a": nn.Embedding(4, 4)}).results == "same"


def test_a_norm_that_training_now_thaws_is_no_other_example():
    def model(is_thawed):
        made = Three(lambda m, x: m.b.train(is_thawed)(m.a(x)), b=nn.BatchNorm1d(4))
        return snap(made, mode="train")

    assert "results-changed" in rules(model(False), model(True))


def test_one_tensor_for_two_arguments_is_two_inputs():
    graph = snap(Free(lambda m, x, y: m.a(x) - y), (Z(2, 4),) * 2)
    assert (sum(data["role"] == "input" for _, data in graph.nodes(data=True)), ops(graph)) == (2, ["linear", "sub"])


def remembering(is_stale):
    def forward(m, x):
        if not is_stale or not hasattr(m, "kept"):
            m.kept = m.b(x)
        return m.a(x) + m.kept

    return forward


def test_a_stale_cache_differs():
    assert diff(remembering(False), remembering(True)).results == "different"


BEYOND_THE_EXAMPLE = {
    "a temperature of 1": (lambda m, x, t: m.a(x) / t, lambda m, x, t: m.a(x) * t, (Z(2, 4), 1.0)),
    "a nested offset of 0": (lambda m, x, c: m.a(x) + c["at"], lambda m, x, c: m.a(x) + 0, (Z(2, 4), {"at": 0})),
    "ignored labels": (
        lambda m, x, y: F.cross_entropy(m.a(x), y),
        lambda m, x, y: F.cross_entropy(m.a(x), y, reduction="sum") / len(y),
        (Z(6, 4), Z(6).long()),
    ),
    "no row of full length": (
        lambda m, x, mask: m.a(x) / mask.sum(1).max(),
        lambda m, x, mask: m.a(x) / mask.size(1),
        (Z(2, 6, 4), torch.ones(2, 6).long()),
    ),
}


@pytest.mark.parametrize("case", BEYOND_THE_EXAMPLE)
def test_the_varied_run_goes_beyond_the_example(case):
    assert diff(*BEYOND_THE_EXAMPLE[case]).results == "different"


ASSUMING = {
    "only one version reads": (
        lambda m, x, at: m.a(x) + at,
        lambda m, x, at: m.a(x) + torch.arange(4),
        (Z(2, 4), torch.arange(4)),
    ),
    "NaN": (lambda m, x: m.a(x).nanmean(0), lambda m, x: m.a(x).mean(0)),
    "beyond -999": (lambda m, x: m.a(x.masked_fill(x == -999, 0)), lambda m, x: m.a(x).masked_fill(x == -999, 0)),
    "float64": (lambda m, x: m.a(x.double().sin().float()), lambda m, x: m.a(x.sin())),
}


@pytest.mark.parametrize("why", ASSUMING)
def test_an_edit_that_assumes_the_example_is_unknown(why):
    change = diff(*ASSUMING[why])
    assert change.results == "unknown"
    assert why in str(change)


def test_a_mask_of_whole_numbers_stays_a_mask():
    old, new = (lambda m, x, k: m.a(x) * k[:, None]), (lambda m, x, k: m.a(x).where(k[:, None] != 0, 0))
    assert diff(old, new, (Z(6, 4), torch.ones(6).long())).results == "same"


def test_a_branch_on_the_data_gets_a_note():
    def forward(m, x):
        return m.a(x / 255 if x.max().item() > 200 else x)

    assert "what Python would do with other values" in str(diff(forward, forward))


def test_values_that_leave_complex_numbers_are_counted_as_floats():
    def turned(m, x):
        return m.a(torch.view_as_real(torch.view_as_complex(x.view(2, 2, 2)) * m.turn).flatten(1))

    def holding(register):
        model = Free(turned)
        register(model, "turn", torch.tensor([1j, -1j]))
        return snap(model)

    def activations(register):
        return graphdiff.diff(holding(register), holding(register)).to_dict()["costs"]["activation_bytes"]["new"]

    assert activations(setattr) == activations(nn.Module.register_buffer) > 0


def test_the_input_that_differs_between_two_examples_is_named():
    def masked(m, x, mask):
        return x.masked_fill(mask, 0)

    masks = torch.eye(4).bool(), ~torch.eye(4).bool()
    old, new = (snap(Free(masked), (torch.ones(4, 4), mask)) for mask in masks)
    assert "since input 2 has another shape or other values" in str(graphdiff.diff(old, new))


def test_an_input_that_nothing_wrote_is_the_same_on_both_sides():
    def recipe(leftover):
        counts = torch.empty(2, 4, dtype=torch.long)
        counts.numpy()[:] = leftover  # torch does not see this, as it does not see what the memory held
        return Free(lambda m, x, counts: x * counts), (torch.ones(2, 4), counts)

    assert graphdiff.diff(lambda: recipe(7), lambda: recipe(11)).verdict == "same"


def test_a_harmless_rewrite_of_a_model_with_a_sparse_input_is_the_same():
    inputs = torch.randn(9, 4), (torch.rand(9, 9) < 0.4).float().to_sparse()
    forwards = lambda m, x, edges: torch.spmm(edges, x * 2), lambda m, x, edges: torch.spmm(edges, x + x)
    assert graphdiff.diff(*(graphdiff.snapshot(Free(each), inputs) for each in forwards)).verdict == "same"
