"""An attention's mask is read without the weights, which may be uninitialised or on the meta device."""

import math

import pytest
import torch
import transformers
from decoder import Decoder, by_hand, fused
from helpers import titles

import graphdiff

TOKENS = torch.zeros(2, 7, dtype=torch.long)


def written_out(hide):
    def attend(q, k, v):
        future = torch.ones(7, 7, dtype=torch.bool).triu(1)
        return hide(q @ k.mT / math.sqrt(8), future).float().softmax(-1) @ v

    return attend


SPELLINGS = {
    "masked_fill": by_hand,
    "in place": written_out(lambda scores, future: scores.masked_fill_(future, -1e9)),
    "add": written_out(lambda scores, future: scores + torch.where(future, -math.inf, 0)),
    "where": written_out(lambda scores, future: torch.where(future, -1e4, scores)),
    "reshaped": written_out(lambda scores, future: (scores.flatten(0, 1) - 1e9 * future).view(scores.shape)),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("weights", ["not a number", "huge", "meta"])
def test_a_rightly_fused_attention_keeps_its_mask_and_its_cache(spelling, weights):
    old = Decoder(SPELLINGS[spelling])
    old.embed.weight.data *= math.nan if weights == "not a number" else 1e12
    for block in old.blocks:
        block.norm.weight.data *= 1e6
    models = old.to("meta") if weights == "meta" else old, Decoder(fused(is_causal=True))
    old, new = (graphdiff.snapshot(model, TOKENS, probe=False) for model in models)
    assert titles(old, new)[0] == "blocks.{0,1}.attn: attention now fused, in 2 places"
    assert graphdiff.diff(old, new).to_dict()["costs"]["kv_cache_bytes"] == {"old": 256, "new": 256}


def test_a_mask_inside_a_position_bias_is_seen_on_the_meta_device():
    config = transformers.T5Config(d_model=16, d_kv=4, d_ff=16, num_layers=2, num_heads=4, vocab_size=50)
    with torch.device("meta"):
        on_meta = transformers.T5Model(config)
    inputs = {"input_ids": TOKENS, "decoder_input_ids": TOKENS}
    graphs = (graphdiff.snapshot(model, (), inputs, probe=False) for model in (transformers.T5Model(config), on_meta))
    assert graphdiff.diff(*graphs).to_dict()["costs"]["kv_cache_bytes"] == {"old": 256, "new": 256}
