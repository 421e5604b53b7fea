"""Where both sides show modules, a pair within one module beats a pair across unrelated ones."""

import pytest
import torch
import torchvision
import transformers
from helpers import kinds, titles

import graphdiff


def language_model(family="llama", depth=2):
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(family, num_hidden_layers=depth, vocab_size=20, use_cache=False, **sizes)
    return graphdiff.snapshot(
        transformers.AutoModel.from_config(config), torch.ones(1, 4, dtype=torch.long), probe=False
    )


def resnet(*depths):
    with torch.device("meta"):
        model = torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, depths)
        return graphdiff.snapshot(model, torch.ones(1, 3, 32, 32), probe=False)


def crossing(old, new):
    pairs = graphdiff.diff(old, new).to_dict(matches=True)["matches"]
    return {modules for pair in pairs if len(set(modules := (pair["old"]["module"], pair["new"]["module"]))) > 1}


@pytest.mark.parametrize(
    "build",
    [lambda more: language_model(depth=2 + more), lambda more: resnet(1 + more, 1 + 2 * more, 1, 1)],
    ids=["llama", "resnet"],
)
def test_added_blocks_hold_only_added_nodes(build):
    old, new = build(0), build(1)
    assert crossing(old, new) == crossing(new, old) == set()
    assert (set(kinds(old, new)), set(kinds(new, old))) == ({"added"}, {"removed"})


@pytest.mark.parametrize(
    ("family", "title"),
    [
        ("cohere", "layers.{0,1}.post_attention_layernorm: written-out RMSNorm removed, in 2 places"),
        ("stablelm", "layers.{0,1}.dropout: dropout(p=0) added, in 2 places"),
    ],
)
def test_the_ops_of_a_removed_norm_stand_for_nothing_else(family, title):
    assert title in titles(language_model(), language_model(family))
