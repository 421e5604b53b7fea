"""A title says nothing false. Where it cannot be sure, it names the plain ops."""

import math

import pytest
import torch
import torch.nn.functional as F
import transformers
from decoder import by_hand, decoder, fused
from helpers import dump, titles
from torch import nn
from toys import Three, snap

import graphdiff

TOKENS = torch.ones(2, 5, 4)


def model(forward, **members):
    built = Three(forward)
    for name, member in members.items():
        setattr(built, name, nn.Parameter(torch.ones(member)) if isinstance(member, tuple) else member)
    return built


def told(old, new, inputs=TOKENS):
    """Return the titles without their places."""
    diff = graphdiff.diff(*(snap(side, inputs, probe=False) for side in (old, new)))
    return [finding["title"] for finding in diff.to_dict()["findings"]]


def cache_bytes(old, new):
    return graphdiff.diff(old, new).to_dict()["costs"]["kv_cache_bytes"]


@pytest.mark.parametrize(
    "fold", [lambda x: x.unsqueeze(2), lambda x: x.unsqueeze(1), lambda x: x.unflatten(1, (2, 2))], ids=range(3)
)
def test_heads_are_counted_however_their_axes_are_split(fold):
    def folded(q, k, v):
        return fused(is_causal=True)(*map(fold, (q, k, v))).reshape(q.shape)

    old, new = decoder(folded, heads=4), decoder(fused(is_causal=True), heads=4)
    assert "heads" not in " ".join(titles(old, new))
    assert cache_bytes(old, new) == {"old": 256, "new": 256}


def test_windows_in_the_batch_axis_are_no_heads():
    def attend(size):
        return lambda m, x: m.b(by_windows(m.a(x).view(-1, size, 4)).view(x.shape))

    def by_windows(x):
        return (x @ x.mT).softmax(-1) @ x

    assert "heads" not in " ".join(told(attend(2), attend(4), torch.ones(2, 8, 4)))


def test_swapped_queries_and_keys_are_no_other_key_heads():
    def grouped(is_swapped):
        def attend(q, k, v):
            k, v = (part[:, :1].expand(-1, 2, -1, -1) for part in (k, v))
            return by_hand(k, q, v) if is_swapped else by_hand(q, k, v)

        return decoder(attend)

    assert "heads" not in " ".join(titles(grouped(False), grouped(True)))


def test_a_mask_is_not_read_from_scores_that_have_none(tmp_path):
    def attend(q, k, v):
        return (q @ k.mT / math.sqrt(8)).softmax(-1) @ v

    graphdiff.save(decoder(attend), path := tmp_path / "old.dot")
    spoilt = path.read_text().replace("[null,null,false,false]", "[null,0,false,true]")
    assert spoilt != path.read_text()
    assert "causal" not in " ".join(titles(spoilt, decoder(fused())))


@pytest.mark.parametrize(
    "formula",
    [lambda x: x * x.clamp(min=-5).sigmoid(), lambda x: x * F.softplus(x, 2).tanh()],
    ids=["limit", "setting"],
)
def test_a_formula_that_is_only_like_an_activation_gets_no_name(formula):
    assert "written-out" not in " ".join(told(lambda m, x: m.a(x).relu(), lambda m, x: formula(m.a(x))))


def language_model(**settings):
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "vocab_size": 20, "head_dim": 4}
    config = transformers.AutoConfig.for_model(**{"model_type": "llama", "num_attention_heads": 4, **sizes, **settings})
    return snap(transformers.AutoModel.from_config(config), torch.ones(1, 4, dtype=torch.long), probe=False)


GROUPED = "layers.{0,1}.self_attn: grouped-query attention: key/value heads 4 → 2, in 2 places"


@pytest.mark.parametrize(
    ("edit", "other"),
    [
        ({"num_hidden_layers": 3}, "layers.2: block added, same form as layers.1"),
        ({"attention_bias": True}, "layers.{0,1}.self_attn.*: bias added, in 8 places"),
        ({"model_type": "qwen3"}, "layers.{0,1}.self_attn.*: written-out RMSNorm added, in 4 places"),
    ],
)
def test_fewer_key_heads_take_their_widths_and_nothing_else(edit, other):
    assert set(titles(language_model(), language_model(num_key_value_heads=2, **edit))) == {GROUPED, other}


def test_a_cat_into_a_bias_is_no_skip_connection():
    old = model(lambda m, x: F.linear(x, m.w, torch.cat([m.shift, torch.zeros(4)])).chunk(2, -1), w=(8, 4), shift=(4,))
    new = model(lambda m, x: ((h := F.linear(x, m.w).chunk(2, -1))[0] + m.shift, h[1]), w=(8, 4), shift=(4,))
    assert not {"skip", "order"} & set(" ".join(told(old, new)).split())


@pytest.mark.parametrize(
    ("old", "new", "title"),
    [
        (lambda m, x: torch.cat([m.a(x), m.b(x)]).sum(), lambda m, x: (m.a(x) + m.b(x)).sum(), "cat(dim=0) → add"),
        (
            lambda m, x: m.a(x).mean(1),
            lambda m, x: torch.cat([(h := m.a(x)).mean(1), h.amax(1)]),
            "parallel amax added, joined by cat",
        ),
        (
            lambda m, x: m.b((h := m.a(x))[:, 0]) * m.c(h[:, 1]),
            lambda m, x: m.b(h := m.a(x)[:, 0]) * m.c(h),
            "linear reads slice [:, 0], not slice [:, 1]",
        ),
        (
            lambda m, x: m.a(x).sin().cumsum(1),
            lambda m, x: m.a(x).cumprod(1).cos(),
            "sin + cumsum(dim=1) → cumprod(dim=1) + cos",
        ),
        (lambda m, x: m.a(x).relu() * m.b(x), lambda m, x: m.b(x).relu() * m.a(x), "other inputs for relu, mul"),
    ],
)
def test_wiring_is_told_as_it_is(old, new, title):
    assert told(old, new) == [title]


def test_a_second_pass_through_two_like_layers_is_one_pass():
    def both(m, x):
        return m.b(m.a(x))

    (title,) = told(lambda m, x: both(m, m.c(x)), lambda m, x: both(m, both(m, m.c(x))))
    assert title.startswith("another pass")


def test_each_moved_skip_is_counted():
    def stack(is_after_norm):
        def forward(m, x):
            for layer in (m.a, m.b):
                normed = F.layer_norm(x, (4,))
                x = (normed if is_after_norm else x) + layer(normed)
            return x

        return forward

    assert told(stack(False), stack(True)) == ["skip connection moved, in 2 places"]


@pytest.mark.parametrize(
    "read", [F.linear, lambda x, w: x @ w.t(), lambda x, w: torch.einsum("btd,ed->bte", x, w)], ids=range(3)
)
def test_a_weight_that_is_stored_transposed(read):
    old, new = model(lambda m, x: m.a(x) @ m.w, w=(4, 6)), model(lambda m, x: read(m.a(x), m.w), w=(6, 4))
    assert told(old, new) == ["w is stored transposed: (4, 6) → (6, 4)"]


def test_two_widths_that_traded_places_are_no_transposition():
    old, new = (nn.Sequential(nn.Linear(4, a), nn.Linear(a, b), nn.Linear(b, 2)) for a, b in ((6, 8), (8, 6)))
    assert "transposed" not in " ".join(told(old, new) + titles(dump(old, TOKENS), dump(new, TOKENS)))


def test_a_kernel_is_no_width():
    old, new = (nn.Sequential(nn.Conv2d(3, width, size), nn.Conv2d(width, 2, 1)) for width, size in ((8, 7), (6, 5)))
    assert told(old, new, torch.ones(1, 3, 8, 8)) == ["width 8 → 6; kernel 7×7 → 5×5"]


def test_a_kernel_is_still_one_behind_a_reshape():
    def convolve(m, x):
        return F.conv1d(x, m.w.squeeze(1).unsqueeze(1), groups=5)

    assert told(*(model(convolve, w=(5, 1, size)) for size in (3, 2))) == ["kernel 3 → 2"]


def test_a_linear_layer_for_a_pointwise_conv_resizes_nothing():
    old, new = model(lambda m, x: m.d(x), d=nn.Conv1d(4, 4, 1)), model(lambda m, x: m.d(x), d=nn.Linear(4, 4))
    assert told(old, new, torch.ones(2, 4, 4)) == ["conv 1 4→4 → linear 4→4"]


def test_scaled_widths_are_counted_by_their_layers():
    def stack(factor):
        widths = [4, 6 * factor, 5, 6 * factor, 5, 7 * factor, 3]
        return nn.Sequential(*map(nn.Linear, widths, widths[1:]))

    (title,) = told(stack(1), stack(2))
    assert title.endswith("in 3 places")


def norm(spread=lambda x: x.pow(2).mean(-1, True), root=torch.rsqrt, eps=1e-6, offset=0):
    return model(lambda m, x: (h := m.a(x)) * root(spread(h) + eps) * (m.w + offset if offset else m.w), w=(4,))


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (
            {"spread": lambda x: x.var(-1, False, True)},
            ["by the standard deviation: the mean is now subtracted"],
        ),
        ({"spread": lambda x: x.pow(2).mean(1, True), "eps": 0.1}, ["mean: dim 2 → 1", "eps 1e-06 → 0.1"]),
        ({"root": torch.sqrt, "eps": 0.1}, ["rsqrt → sqrt"]),
        ({"offset": 1}, ["scales by 1 + weight"]),
        ({"offset": 2}, ["w now goes through add"]),
    ],
)
def test_a_norm_is_told_by_what_it_computes(edit, words):
    text = " ".join(told(norm(), norm(**edit)))
    assert all(word in text for word in words) and "n − 1" not in text


def test_rotary_pairs_are_told_by_the_split_too():
    def rotary(join):
        angles = torch.arange(20.0).view(5, 4)
        return lambda m, x: (h := m.a(x)) * angles.cos() + join([-h[..., 2:], h[..., :2]]) * angles.sin()

    found = told(rotary(lambda parts: torch.cat(parts, -1)), rotary(lambda parts: torch.stack(parts, -1).flatten(-2)))
    assert found and "neighbours" not in " ".join(found)


@pytest.mark.parametrize("attend", [F.scaled_dot_product_attention, lambda q, k, v: (q @ k.mT).softmax(-1) @ v])
def test_reusing_cached_keys_is_no_skip_connection(attend):
    def two_steps(reuses):
        def forward(m, x):
            past = m.a(x)
            step = m.b(attend(x, past, past))[:, -1:]
            keys = torch.cat([past, m.a(step)], 1) if reuses else m.a(step)
            return m.c(attend(step, keys, keys))

        return model(forward)

    assert told(two_steps(False), two_steps(True)) == ["cat(dim=1) added"]


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        (lambda m, x: m.b(F.gelu(m.a(x))), ["relu → gelu", "skip connection {} around a"]),
        (lambda m, x: m.b(m.a(x).relu() * 2), ["skip connection {} around a; mul by 2 {}"]),
    ],
)
def test_a_skip_connection_is_told_beside_other_ops(new, expected):
    def old(m, x):
        return m.b(x + m.a(x).relu())

    assert told(model(old), model(new)) == [title.format("removed", "added") for title in expected]
    assert expected[-1].format("added", "removed") in told(model(new), model(old))
    change = graphdiff.diff(*(snap(model(side), TOKENS, probe=False) for side in (old, new)))
    assert {finding["where"] for finding in change.to_dict()["findings"]} == {"after a"}
    assert "nothing" not in str(change)
    assert [each.message for each in graphdiff.check(change, config={}) if each.rule == "skip-removed"] == [
        "skip connection removed: a"
    ]


@pytest.mark.parametrize("norm", [nn.LayerNorm, nn.RMSNorm, nn.BatchNorm1d])
def test_a_deleted_norm_is_not_called_folded(norm):
    old, new = (nn.Sequential(nn.Linear(4, 4), part, nn.Linear(4, 4)) for part in (norm(4), nn.Identity()))
    change = graphdiff.diff(old, new, example=torch.randn(5, 4))
    assert change.verdict == "different" and "folded" not in str(change) and "converter" not in str(change)
    assert "normalization-removed" in {each.rule for each in graphdiff.check(change, config={})}


def test_a_bug_in_a_branch_that_the_example_skips_blames_no_layer():
    def sized(factor):
        return model(lambda m, x: m.b(m.a(x) if x.size(1) == 5 else m.a(x) * factor))

    change = graphdiff.diff(sized(1), sized(2), example=torch.randn(2, 5, 4))
    assert "not the same at other sizes" in str(change) and "/linear" not in str(change)
