"""Each scenario catches bugs that the plain run hides, names their module, and is quiet on harmless rewrites."""

import random
from functools import cache, partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
from toys import Three, rules

import graphdiff

RULES = {
    "initial-weights": "init-changed",
    "training": "training-changed",
    "gradients": "gradients-changed",
    "decoding": "cache-mismatch",
    "padding": "padding-leak",
    "sizes": "other-sizes-changed",
    "precision": "precision-lost",
}


class Part(nn.Module):
    """A module that hands its arguments to a function, so that a test can put a bug in one known place."""

    def __init__(self, forward, **members):
        super().__init__()
        self.run = forward
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, *inputs):
        return self.run(self, *inputs)


def between_layers(forward, shape=(2, 6, 4), **members):
    return Three(lambda m, x: m.c(m.b(m.a(x))), b=Part(forward, **members)), torch.ones(shape)


@cache
def recorded(scenario, build, variant):
    return graphdiff.snapshot(lambda: build(variant), scenarios=[scenario])


def judged(scenario, build, old, new):
    """Return the plain run's answer, the scenario's entry in the JSON, and its rule's violation or None."""
    pair = [recorded(scenario, build, variant) for variant in (old, new)]
    change = graphdiff.diff(*pair)
    return change.results, change.to_dict()["scenarios"][scenario], rules(*pair).get(RULES[scenario])


def assert_caught(scenario, build, old, new, evidence, module="b"):
    results, entry, violation = judged(scenario, build, old, new)
    assert (entry["results"], entry["diverges_at"]) == ("different", module), entry
    assert evidence in entry["message"]
    assert violation.message == entry["message"]
    assert results != "different", "the plain run must not see this bug, or the scenario is not what is tested"


def assert_quiet(scenario, build, old, new):
    assert judged(scenario, build, old, new)[1:] == (
        {"results": "same", "mended": False, "diverges_at": None, "message": None},
        None,
    )


def cases(table):
    return pytest.mark.parametrize("case", table.values(), ids=table)


# Initial weights


def wide(start):
    layer = nn.Linear(32, 32)
    start(layer.weight)
    return Three(a=nn.Linear(4, 32), b=layer, c=nn.Linear(32, 4)), torch.ones(2, 4)


def normal(weight):
    return nn.init.normal_(weight, std=0.02)


def unwritten(is_written):
    gamma = torch.empty(4)
    return between_layers(lambda m, x: x * m.gamma, gamma=nn.Parameter(gamma.fill_(1) if is_written else gamma))


@cases(
    {
        "a layer scale": (
            wide,
            partial(nn.init.constant_, val=1e-5),
            nn.init.ones_,
            "b.weight starts at 1, and started at 1e-05",
        ),
        "a lost deviation": (wide, normal, nn.init.normal_, "b.weight starts at 0 ± 1, and started at 0 ± 0.02"),
        "a lost zero": (wide, nn.init.zeros_, normal, "and started at 0"),
        "another gain": (wide, nn.init.orthogonal_, partial(nn.init.orthogonal_, gain=2), "b.weight starts at"),
        "never written": (unwritten, True, False, "b.gamma is never written"),
    }
)
def test_other_initial_weights_are_caught(case):
    assert_caught("initial-weights", *case)


def built_in_order(names):
    layers = {name: nn.Linear(4, 4) for name in names}
    return Three(**layers), torch.ones(2, 4)


@cases(
    {
        "another order of construction": (built_in_order, "abc", "cba"),
        "randn for normal_": (wide, normal, lambda weight: weight.data.copy_(torch.randn(32, 32) * 0.02)),
        "bounds that cut nothing": (wide, normal, partial(nn.init.trunc_normal_, std=0.02)),
    }
)
def test_the_same_initial_weights_are_quiet(case):
    assert_quiet("initial-weights", *case)


STARTS = {
    "default": lambda weight: weight,
    "trunc_normal": partial(nn.init.trunc_normal_, std=0.02, a=-0.04, b=0.04),
    "orthogonal": nn.init.orthogonal_,
    "kaiming": nn.init.kaiming_normal_,
    "cubed": lambda weight: weight.data.copy_(torch.randn(weight.shape) ** 3),
    "log of uniform": lambda weight: weight.data.uniform_(1, 16).log_(),
}


def assorted(name):
    start, sizes = STARTS[name], random.Random(name)
    width, few = sizes.choice([2, 3, 5, 8]), partial(sizes.randint, 1, 9)
    layers = {
        "linear": nn.Linear(width, few()),
        "conv": nn.Conv1d(width, few(), 1),
        "table": nn.Embedding(few() + 1, few()),
        "gru": nn.GRU(width, few()),
        "attention": nn.MultiheadAttention(width, 1),
    }
    for weight in (each for layer in layers.values() for each in layer.parameters() if each.dim() > 1):
        start(weight)

    def forward(m, x):
        ids = torch.zeros(1, dtype=torch.long)
        return m.linear(x), m.conv(x.mT), m.table(ids), m.gru(x)[0], m.attention(x, x, x)[0]

    return Part(forward, **layers), torch.ones(2, 3, width)


@pytest.mark.parametrize("start", STARTS)
def test_another_seed_is_never_another_initialisation(start):
    def build(seed):
        torch.manual_seed(seed)
        return assorted(start)

    seeds = random.Random(start).sample(range(2**31), 4)
    graphs = [recorded("initial-weights", build, seed) for seed in seeds]
    for index, old in enumerate(graphs):
        for new in graphs[:index]:
            assert graphdiff.diff(old, new).to_dict()["scenarios"]["initial-weights"]["results"] == "same"
            assert "init-changed" not in rules(old, new)


# Training


def dropout(m, x):
    return F.dropout(x, 0.25, m.training)


def dropout_by_hand(m, x):
    return x * (torch.rand_like(x) >= 0.25) / 0.75 if m.training else x


def averaging(forward):
    model, inputs = between_layers(forward)
    model.b.register_buffer("average", torch.zeros(4))
    return model, inputs


def tracked(share, m, x):
    if m.training:
        m.average.lerp_(x.detach().mean((0, 1)), share)
    return x.tanh() if m.training else x.tanh() - m.average


@cases(
    {
        "dropout that is never on": (between_layers, dropout, lambda m, x: F.dropout(x, 0.25, False), "noise in"),
        "dropout without its scale": (
            between_layers,
            dropout_by_hand,
            lambda m, x: x * (torch.rand_like(x) >= 0.25) if m.training else x,
            "other outputs in training",
        ),
        "another rate": (
            between_layers,
            dropout_by_hand,
            lambda m, x: x * (torch.rand_like(x) >= 0.5) / 0.5 if m.training else x,
            "noise in training is 1.73 times what it was",
        ),
        "momentum reversed": (averaging, partial(tracked, 0.1), partial(tracked, 0.9), "other saved state"),
    }
)
def test_other_training_is_caught(case):
    assert_caught("training", *case)


@cases(
    {
        "rand": dropout_by_hand,
        "bernoulli": lambda m, x: x * torch.empty_like(x).bernoulli_(0.75).div_(0.75) if m.training else x,
        "in place": lambda m, x: F.dropout(x * 1, 0.25, m.training, inplace=True),
        "filled in place": lambda m, x: (x / 0.75).masked_fill_(torch.rand_like(x) < 0.25, 0) if m.training else x,
        "scaled in place": lambda m, x: (x / 0.75).mul_(torch.rand_like(x) >= 0.25) if m.training else x,
        "overwritten later": lambda m, x: (h := x * 1).copy_(dropout_by_hand(m, h)),
    }
)
def test_another_way_to_draw_the_same_dropout_is_quiet(case):
    assert_quiet("training", between_layers, dropout, case)


# Gradients


class Square(torch.autograd.Function):
    @staticmethod
    def forward(context, x, slope):
        context.save_for_backward(x)
        context.slope = slope
        return x * x

    @staticmethod
    def backward(context, gradient):
        return gradient * context.slope * context.saved_tensors[0], None


def square(m, x):
    return x * x


@cases(
    {
        "a detached factor": (square, lambda m, x: x * x.detach(), "the same outputs give other gradients"),
        "a wrong backward": (square, lambda m, x: Square.apply(x, 1), "the same outputs give other gradients"),
        "a root under where": (
            lambda m, x: torch.where(x > 0, x.abs().sqrt(), 0),
            lambda m, x: torch.where(x > 0, x.sqrt(), 0),
            "gradients now hold NaN or infinity",
        ),
    }
)
def test_other_gradients_are_caught(case):
    assert_caught("gradients", between_layers, *case)


@cases(
    {
        "a right backward": lambda m, x: Square.apply(x, 2),
        "reentrant checkpointing": lambda m, x: checkpoint(square, m, x, use_reentrant=True),
    }
)
def test_the_same_gradients_are_quiet(case):
    assert_quiet("gradients", between_layers, square, case)


# Decoding


def attend(m, x, past, bug=""):
    """Causal attention over a cache of earlier positions, which it returns with the new ones."""
    start = 0 if past is None else past.size(1)
    positions = torch.arange(x.size(1)) + start
    x = x + (positions - (start if bug == "positions restart" else 0)).unsqueeze(-1).to(x.dtype).sin()
    seen = x if past is None else torch.cat([past, x], 1)
    is_visible = positions[:, None] >= torch.arange(seen.size(1))
    if bug == "is_causal" or (bug == "is_causal without a cache" and past is None):
        attended = F.scaled_dot_product_attention(x, seen, seen, is_causal=True)
    elif bug == "no mask with a cache" and past is not None:
        attended = F.scaled_dot_product_attention(x, seen, seen)
    else:
        attended = F.scaled_dot_product_attention(x, seen, seen, is_visible)
    return attended, seen


class Decoder(Three):
    def forward(self, x, cache=None):
        x, cache = self.b(self.a(x), cache)
        return self.c(x), cache


def decoder(bug):
    return Decoder(b=Part(partial(attend, bug=bug))), torch.ones(2, 6, 4)


@cases(
    {
        "is_causal": ("is_causal", "decoding in single steps no longer agrees with a whole pass"),
        "positions restart": ("positions restart", "decoding in single steps no longer agrees with a whole pass"),
        "no mask with a cache": ("no mask with a cache", "decoding in a second chunk no longer agrees"),
    }
)
def test_a_cache_that_disagrees_is_caught(case):
    assert_caught("decoding", decoder, "", *case)


def test_the_edit_that_breaks_the_cache_is_not_told_as_harmless():
    report = str(graphdiff.diff(*(recorded("decoding", decoder, bug) for bug in ("", "is_causal"))))
    assert "; same results in one pass" in report and "\n= " not in report


def test_a_fast_path_for_the_first_chunk_is_quiet():
    assert_quiet("decoding", decoder, "", "is_causal without a cache")


# Padding


class Pooler(Three):
    def forward(self, x, attention_mask=None):
        real = torch.ones_like(x[..., 0]) if attention_mask is None else attention_mask.to(x.dtype)
        return self.c(self.b(self.a(x), real.unsqueeze(-1)))


def pooler(pool):
    return Pooler(b=Part(pool)), torch.ones(2, 6, 4)


def masked_mean(m, x, real):
    return (x * real).sum(1) / real.sum(1)


def mean_over_all(m, x, real):
    return (x * real).mean(1)


@cases(
    {
        "divided by the padded length": (mean_over_all, "padding on the right now changes"),
        "no mask for one sample": (
            lambda m, x, real: x.mean(1) if len(x) == 1 else masked_mean(m, x, real),
            "padding on the right at batch size 1 now changes",
        ),
        "padding taken to be on the right": (
            lambda m, x, real: masked_mean(m, x, real.sort(1, descending=True).values),
            "padding on the left now changes",
        ),
    }
)
def test_padding_that_leaks_is_caught(case):
    assert_caught("padding", pooler, masked_mean, *case)


@cases(
    {
        "masked_fill": lambda m, x, real: x.masked_fill(real == 0, 0).sum(1) / real.sum(1),
        "a product": lambda m, x, real: ((real / real.sum(1, keepdim=True)).mT @ x)[:, 0],
    }
)
def test_another_way_to_mask_is_quiet(case):
    assert_quiet("padding", pooler, masked_mean, case)


# Sizes


def image(forward):
    model = Three(lambda m, x: m.c(m.b(m.a(x))), a=nn.Conv2d(3, 4, 1), b=Part(forward), c=nn.Conv2d(4, 4, 1))
    return model, torch.ones(2, 3, 8, 8)


def running_sum(m, x):
    return x.cumsum(1)


def in_chunks(m, x, carries=True):
    sums = []
    for chunk in x.split(32, 1):
        sums.append(chunk.cumsum(1) + sums[-1][:, -1:] if sums and carries else chunk.cumsum(1))
    return torch.cat(sums, 1)


@cases(
    {
        "a bare squeeze": (
            between_layers,
            lambda m, x: x.mean(1, keepdim=True).squeeze(1).softmax(1),
            lambda m, x: x.mean(1, keepdim=True).squeeze().softmax(1),
            "fails at batch size 1",
        ),
        "chunks without a carry": (
            between_layers,
            running_sum,
            partial(in_chunks, carries=False),
            "other outputs at length 67",
        ),
        "height and width swapped": (
            image,
            lambda m, x: x.flatten(2).softmax(-1).view(-1, 4, x.size(2), x.size(3)).cumsum(2),
            lambda m, x: x.flatten(2).softmax(-1).view(-1, 4, x.size(3), x.size(2)).cumsum(2),
            "other outputs at size 9×8",
        ),
    }
)
def test_a_bug_at_another_size_is_caught(case):
    assert_caught("sizes", *case)


@cases({"chunks": in_chunks, "a triangle": lambda m, x: x.new_ones(x.size(1), x.size(1)).tril() @ x})
def test_a_rewrite_that_holds_at_every_size_is_quiet(case):
    assert_quiet("sizes", between_layers, running_sum, case)


# Precision


def rms_norm(m, x):
    exact = x.to(torch.promote_types(x.dtype, torch.float32))
    return (exact * (exact.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype)


def rms_norm_without_upcast(m, x):
    return x * (x.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()


def softplus(m, x):
    return F.softplus(x, threshold=50)


@cases(
    {
        "a lost upcast": (rms_norm, rms_norm_without_upcast, "error in float16 on inputs times"),
        "an exp that overflows": (softplus, lambda m, x: x.exp().log1p(), "→ NaN or infinity"),
        "a matrix that stays float32": (
            lambda m, x: x @ torch.ones(4, 4, dtype=x.dtype).tril(),
            lambda m, x: x @ torch.ones(4, 4, dtype=torch.float32).tril(),
            "fails in float16",
        ),
    }
)
def test_lost_precision_is_caught(case):
    assert_caught("precision", between_layers, *case)


@cases(
    {
        "a fused norm": (rms_norm, lambda m, x: F.rms_norm(x, (4,), eps=1e-6)),
        "a stable formula": (softplus, lambda m, x: x.relu() + (-x.abs()).exp().log1p()),
    }
)
def test_the_same_precision_is_quiet(case):
    assert_quiet("precision", between_layers, *case)


# Judged against the old version


def test_a_cache_that_is_wrong_in_another_way_is_a_change():
    _, entry, violation = judged("decoding", decoder, "is_causal", "positions restart")
    assert (entry["results"], entry["mended"]) == ("different", False)
    assert "was off by" in violation.message


@cases(
    {
        "initial-weights": ("initial-weights", unwritten, False, False),
        "gradients": (
            "gradients",
            between_layers,
            lambda m, x: torch.where(x > 0, x.sqrt(), 0),
            lambda m, x: torch.where(x > 0, x**0.5, 0),
        ),
        "padding": ("padding", pooler, mean_over_all, lambda m, x, real: (x * real).sum(1) / x.size(1)),
        "precision": ("precision", between_layers, lambda m, x: x.exp().log1p(), lambda m, x: (1 + x.exp()).log()),
    }
)
def test_a_fault_that_the_old_version_had_is_not_reported(case):
    assert_quiet(*case)


@cases(
    {
        "a cache": ("decoding", decoder, "is_causal", "", "and now agrees"),
        "an upcast": ("precision", between_layers, rms_norm_without_upcast, rms_norm, "error in float16"),
        "a size": ("sizes", between_layers, lambda m, x: x.view(2, 6, 4), lambda m, x: x.view_as(x), "and now runs"),
        "a gradient": (
            "gradients",
            between_layers,
            lambda m, x: torch.where(x > 0, x.sqrt(), 0),
            lambda m, x: torch.where(x > 0, x.abs().sqrt(), 0),
            "are now finite",
        ),
    }
)
def test_a_mending_is_told_and_breaks_no_rule(case):
    scenario, build, old, new, words = case
    _, entry, violation = judged(scenario, build, old, new)
    assert (entry["results"], entry["mended"], violation) == ("different", True, None)
    change = graphdiff.diff(recorded(scenario, build, old), recorded(scenario, build, new))
    assert change.verdict == "different"
    assert words in entry["message"] and f"Mended: {entry['message']}" in str(change)


# A recipe's third part


class Unusual(Three):
    """Takes its cache and its mask under names that say nothing."""

    def forward(self, x, first=None, second=None):
        return self.run(self, x, first, second)


def stepping(bug):
    def forward(m, x, first, _):
        x, seen = m.b(m.a(x), first)
        return m.c(x), seen

    def step(model, piece, start, cache):
        return model(piece, cache)

    return Unusual(forward, b=Part(partial(attend, bug=bug))), torch.ones(2, 6, 4), {"step": step}


def masking(pool):
    def forward(m, x, _, second):
        return m.c(m.b(m.a(x), torch.ones_like(x[..., :1]) if second is None else second))

    def masked(model, x, real):
        return model(x, second=real.unsqueeze(-1).to(x.dtype))

    return Unusual(forward, b=Part(pool)), torch.ones(2, 6, 4), {"masked": masked}


@cases(
    {
        "step": ("decoding", stepping, "", "is_causal without a cache", "is_causal"),
        "masked": (
            "padding",
            masking,
            masked_mean,
            lambda m, x, real: (x * real / real.sum(1, True)).sum(1),
            mean_over_all,
        ),
    }
)
def test_a_recipe_says_how_to_use_an_unusual_model(case):
    scenario, build, sound, twin, broken = case
    assert_caught(scenario, build, sound, broken, scenario)
    assert_quiet(scenario, build, sound, twin)
    untold = [recorded(scenario, lambda variant: build(variant)[:2], each) for each in (sound, broken)]
    assert RULES[scenario] not in rules(*untold)


@pytest.mark.parametrize("third", [{"steps": print}, {"step": 1}, [print]], ids=["misspelt", "no function", "no dict"])
def test_a_wrong_third_part_is_refused(third):
    with pytest.raises(graphdiff.GraphdiffError, match="must be a dict with step, masked"):
        graphdiff.snapshot(lambda: (Three(), torch.ones(2, 4), third))


# Rewrites that only training or long inputs reach


def recomputed(options):
    def forward(m, x):
        return checkpoint(m.inner, x, use_reentrant=False, **options) if options and m.training else m.inner(x)

    return between_layers(forward, inner=nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.2), nn.Linear(4, 4)))


def checkpointed(keeps_noise):
    return recomputed({} if keeps_noise is None else {"preserve_rng_state": keeps_noise})


def test_checkpointing_is_quiet_unless_it_draws_other_noise():
    assert_quiet("gradients", checkpointed, None, True)
    assert_caught("gradients", checkpointed, None, False, "other noise", "b.inner.1")


def counted_positions(is_narrow):
    def forward(m, x):
        positions = torch.arange(x.size(1), dtype=x.dtype if is_narrow else torch.float32)
        return x * positions.cos()[:, None].to(x.dtype)

    return between_layers(forward)


def test_positions_that_bfloat16_cannot_count_are_caught():
    assert_caught("precision", counted_positions, False, True, "bfloat16")


def tied(is_tied):
    model = Three(lambda m, ids: m.b(m.a(ids)), a=nn.Embedding(40, 16), b=nn.Linear(16, 40))
    if is_tied:
        model.b.weight = model.a.weight
    return model, torch.zeros(2, 5).long()


def test_tying_a_weight_changes_where_it_starts():
    assert_caught("initial-weights", tied, False, True, "b.weight")


def widened(width):
    return Three(lambda m, x: m.c(m.b(m.a(x))), b=nn.Linear(4, width), c=nn.Linear(width, 4)), torch.zeros(2, 4)


def test_a_bias_that_follows_a_wider_layer_does_not_start_otherwise():
    assert_quiet("initial-weights", widened, 8, 32)


class OwnDropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.kept = torch.empty_like(x).bernoulli_(0.8)
        return x * ctx.kept / 0.8

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.kept / 0.8


def dropping(is_own):
    return between_layers(lambda m, x: OwnDropout.apply(x) if is_own and m.training else F.dropout(x, 0.2, m.training))


def test_noise_inside_a_custom_function_is_unknown_and_not_new():
    _, entry, violation = judged("training", dropping, True, False)
    assert (entry["results"], violation) == ("unknown", None)
