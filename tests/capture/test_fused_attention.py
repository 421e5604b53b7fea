"""The stand-ins for fused attention agree with the formulas that their libraries document, written out in loops."""

import math
import random
from itertools import accumulate, product

import pytest
import torch

from graphdiff.record.torch.stand_ins import flash_attn, flash_rotary, xformers

SEEDS = range(25)


def written_out(q, k, v, sees, bias=lambda head, i, j: 0, scale=None, softcap=0):
    """Attention for one sequence of (length, heads, width). Query heads share key heads in consecutive groups."""
    out = torch.zeros(*q.shape[:2], v.size(-1))
    for i, head in product(range(len(q)), range(q.size(1))):
        shared, keys = head // (q.size(1) // k.size(1)), [j for j in range(len(k)) if sees(i, j)]
        scores = [float(q[i, head] @ k[j, shared]) * (scale or q.size(-1) ** -0.5) for j in keys]
        scores = [softcap * math.tanh(score / softcap) if softcap else score for score in scores]
        weights = [math.exp(score + bias(head, i, j)) for score, j in zip(scores, keys, strict=True)]
        for weight, j in zip(weights, keys, strict=True):
            out[i, head] += weight / sum(weights) * v[j, shared]
    return out


def flash_formula(q, k, v, sample, causal, window_size, softmax_scale, softcap, alibi_slopes):
    shift, (left, right) = len(k) - len(q), window_size

    def sees(i, j):
        is_in_window = (left < 0 or j >= i + shift - left) and (right < 0 or j <= i + shift + right)
        return is_in_window and (not causal or j <= i + shift)

    slopes = torch.zeros(4) if alibi_slopes is None else alibi_slopes.expand(3, 4)[sample]
    return written_out(q, k, v, sees, lambda h, i, j: -slopes[h] * abs(i + shift - j), softmax_scale, softcap)


def flash_options(seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    return draw, {
        "softmax_scale": draw.choice([None, 0.3]),
        "causal": draw.random() < 0.5,
        "window_size": draw.choice([(-1, -1), (-1, -1), (1, 0), (2, 1), (-1, 1), (0, -1)]),
        "softcap": draw.choice([0.0, 0.0, 0.7]),
        "alibi_slopes": draw.choice([None, None, torch.rand(4), torch.rand(3, 4)]),
    }


@pytest.mark.parametrize("seed", SEEDS)
def test_flash_attention(seed):
    draw, options = flash_options(seed)
    q = torch.randn(3, draw.choice([2, 5]), 4, 8)
    kv = torch.randn(3, draw.choice([2, 5]), 2, draw.choice([1, 2, 4]), 8)
    k, v = kv.unbind(2)
    expected = torch.stack([flash_formula(q[b], k[b], v[b], b, **options) for b in range(3)])
    torch.testing.assert_close(flash_attn.flash_attn_func(q, k, v, **options), expected)
    torch.testing.assert_close(flash_attn.flash_attn_kvpacked_func(q, kv, 0.0, *options.values()), expected)
    qkv = torch.randn(3, 4, 3, 4, 8)
    expected = torch.stack([flash_formula(*qkv[b].unbind(1), b, **options) for b in range(3)])
    torch.testing.assert_close(flash_attn.flash_attn_qkvpacked_func(qkv, **options), expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_flash_attention_with_variable_lengths(seed):
    draw, options = flash_options(seed)
    rows, columns = ([draw.randint(1, 4) for _ in range(3)] for _ in range(2))
    starts = [torch.tensor([0, *accumulate(lengths)], dtype=torch.int32) for lengths in (rows, columns)]
    q, kv, qkv = torch.randn(sum(rows), 4, 8), torch.randn(sum(columns), 2, 2, 8), torch.randn(sum(rows), 3, 4, 8)
    expected = torch.cat(
        [flash_formula(q.split(rows)[b], *kv.split(columns)[b].unbind(1), b, **options) for b in range(3)]
    )
    torch.testing.assert_close(flash_attn.flash_attn_varlen_func(q, *kv.unbind(1), *starts, 4, 4, **options), expected)
    torch.testing.assert_close(flash_attn.flash_attn_varlen_kvpacked_func(q, kv, *starts, 4, 4, **options), expected)
    expected = torch.cat([flash_formula(*qkv.split(rows)[b].unbind(1), b, **options) for b in range(3)])
    torch.testing.assert_close(flash_attn.flash_attn_varlen_qkvpacked_func(qkv, starts[0], 4, **options), expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_flash_attention_with_a_cache(seed):
    draw, options = flash_options(seed)
    filled, (q, k, v) = [draw.randint(0, 4) for _ in range(3)], torch.randn(3, 3, 2, 4, 8)
    caches, expected = torch.full((2, 3, 7, 4, 8), math.nan), []
    for b, length in enumerate(filled):
        caches[:, b, :length] = torch.randn(2, length, 4, 8)
        keys, values = torch.cat([caches[0, b, :length], k[b]]), torch.cat([caches[1, b, :length], v[b]])
        expected.append(flash_formula(q[b], keys, values, b, **options))
    found = flash_attn.flash_attn_with_kvcache(q, *caches, k, v, cache_seqlens=torch.tensor(filled), **options)
    torch.testing.assert_close(found, torch.stack(expected))
    assert torch.equal(caches[1, 2, filled[2] : filled[2] + 2], v[2])


def test_a_sequence_that_is_longer_than_promised_is_refused():
    with pytest.raises(RuntimeError, match="max_seqlen"):
        flash_attn.flash_attn_varlen_qkvpacked_func(torch.randn(5, 3, 1, 8), torch.tensor([0, 2, 5]), 2)


def test_padding_is_taken_out_and_put_back():
    states, mask = torch.randn(2, 3, 4), torch.tensor([[0, 1, 1], [1, 1, 1]])
    packed, indices, starts, longest, lengths = flash_attn.unpad_input(states, mask)
    assert (indices.tolist(), starts.tolist(), longest, lengths.tolist()) == ([1, 2, 3, 4, 5], [0, 2, 5], 3, [2, 3])
    assert torch.equal(flash_attn.pad_input(packed, indices, 2, 3), states * mask[..., None])


@pytest.mark.parametrize(
    ("mask", "sees"),
    [
        (None, lambda i, j: True),
        (xformers.LowerTriangularMask(), lambda i, j: j <= i),
        (xformers.LowerTriangularFromBottomRightMask(), lambda i, j: j <= i + 2),
    ],
)
def test_xformers_attention_in_each_layout(mask, sees):
    q, k, v = torch.randn(2, 3, 4, 8), torch.randn(2, 5, 4, 8), torch.randn(2, 5, 4, 6)
    expected = torch.stack([written_out(q[b], k[b], v[b], sees, scale=0.4) for b in range(2)])
    for layout in (lambda x: x, lambda x: x[:, :, 0], lambda x: x.unflatten(2, (2, 2))):
        found = xformers.memory_efficient_attention(layout(q), layout(k), layout(v), mask, scale=0.4)
        torch.testing.assert_close(found, layout(expected))


def test_xformers_attention_adds_a_bias():
    (q, k, v), bias = torch.randn(3, 1, 5, 4, 8), torch.randn(1, 4, 5, 5)
    expected = written_out(q[0], k[0], v[0], lambda i, j: True, lambda head, i, j: bias[0, head, i, j])
    torch.testing.assert_close(xformers.memory_efficient_attention(q, k, v, attn_bias=bias)[0], expected)


BLOCKS = xformers.BlockDiagonalMask.from_seqlens([2, 3], [4, 5])


@pytest.mark.parametrize(
    ("mask", "sees"),
    [
        (BLOCKS, lambda i, j: True),
        (BLOCKS.make_causal(), lambda i, j: j <= i),
        (xformers.BlockDiagonalCausalMask.from_seqlens([2, 3], [4, 5]), lambda i, j: j <= i),
        (BLOCKS.make_causal_from_bottomright(), lambda i, j: j <= i + 2),
        (BLOCKS.make_local_attention(2), lambda i, j: i - 2 < j <= i),
        (BLOCKS.make_local_attention_from_bottomright(2), lambda i, j: i < j <= i + 2),
    ],
)
def test_xformers_attention_in_blocks(mask, sees):
    q, (k, v) = torch.randn(5, 2, 8), torch.randn(2, 9, 2, 8)
    blocks = zip(q.split([2, 3]), k.split([4, 5]), v.split([4, 5]), strict=True)
    expected = torch.cat([written_out(*block, sees) for block in blocks])
    torch.testing.assert_close(xformers.memory_efficient_attention(q[None], k[None], v[None], mask)[0], expected)


def turned(x, angles, interleaved, offset):
    """One sequence of (length, heads, width), with each pair of channels turned by its position's angle."""
    out, pairs = x.clone(), angles.size(1)
    for place, pair in product(range(len(x)), range(pairs)):
        a, b = (2 * pair, 2 * pair + 1) if interleaved else (pair, pairs + pair)
        point = torch.complex(x[place, :, a], x[place, :, b]) * (1j * angles[place + offset, pair]).exp()
        out[place, :, a], out[place, :, b] = point.real, point.imag
    return out


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("offsets", [2, torch.tensor([3, 0])])
def test_rotary_positions(interleaved, offsets):
    qkv, angles, shifts = torch.randn(2, 5, 3, 2, 8), torch.randn(9, 3), torch.as_tensor(offsets).expand(2).tolist()
    tables, options = (angles.cos(), angles.sin()), {"interleaved": interleaved, "seqlen_offsets": offsets}
    wanted = qkv.clone()
    for sample, part in product(range(2), range(2)):
        wanted[sample, :, part] = turned(qkv[sample, :, part], angles, interleaved, shifts[sample])
    q, starts = qkv[:, :, 0], torch.tensor([0, 5, 10])
    assert torch.allclose(flash_rotary.apply_rotary_emb(q, *tables, **options), wanted[:, :, 0], atol=1e-5)
    packed = flash_rotary.apply_rotary_emb(q.flatten(0, 1), *tables, **options, cu_seqlens=starts, max_seqlen=5)
    assert torch.allclose(packed, wanted[:, :, 0].flatten(0, 1), atol=1e-5)
    kv, side_by_side = qkv[:, :, 1:].clone(), qkv.flatten(2, 3).clone()
    flash_rotary.apply_rotary_emb_kv_(kv, *tables, **options)
    flash_rotary.apply_rotary_emb_qkv_(side_by_side, *tables, **options, num_heads_q=2)
    flash_rotary.apply_rotary_emb_qkv_(qkv, *tables, **options)
    for found, expected in ((kv, wanted[:, :, 1:]), (side_by_side, wanted.flatten(2, 3)), (qkv, wanted)):
        assert torch.allclose(found, expected, atol=1e-5)
