"""What an edit forces elsewhere belongs to its finding."""

import pytest
import torch
import transformers
from helpers import dump, titles
from torch import nn
from toys import rules

import graphdiff

ORIGINS = ["snapshot", "torchviz"]


def graph(model, inputs, origin="snapshot"):
    return (
        graphdiff.snapshot(model, inputs, scenarios=False)
        if origin == "snapshot"
        else graphdiff.loads(dump(model, inputs))
    )


class Hourglass(nn.Module):
    def __init__(self, join="cat", resize=False, kernel=1):
        super().__init__()
        self.join, self.stem, widths = join, nn.Conv2d(3, 4, 1), (4, 8)
        self.down = nn.ModuleList(nn.Conv2d(w, 2 * w, 2, 2) for w in widths)
        self.up = nn.ModuleList(
            nn.Sequential(nn.Upsample(scale_factor=2), nn.Conv2d(2 * w, w, 1))
            if resize
            else nn.ConvTranspose2d(2 * w, w, 2, 2)
            for w in widths
        )
        self.mix = nn.ModuleList(nn.Conv2d(2 * w if join == "cat" else w, w, kernel, padding="same") for w in widths)

    def forward(self, x):
        levels = [self.stem(x)]
        for down in self.down:
            levels.append(down(levels[-1]).relu())
        x = levels.pop()
        for up, mix in zip(self.up[::-1], self.mix[::-1], strict=True):
            x = mix(torch.cat([levels.pop(), up(x)], 1) if self.join == "cat" else levels.pop() + up(x))
        return x


def hourglass(origin, **options):
    return graph(Hourglass(**options), torch.ones(1, 3, 8, 8), origin)


@pytest.mark.parametrize("origin", ORIGINS)
def test_a_narrower_join_takes_the_next_layer_with_it(origin):
    old, new = hourglass(origin), hourglass(origin, join="add")
    (found,) = titles(old, new)
    assert found.endswith("skip connection now joined by add, not cat; the next layer is resized, in 2 places")
    assert list(rules(old, new)) == ["checkpoint-break"]


@pytest.mark.parametrize("origin", ORIGINS)
def test_another_kernel_is_no_side_effect_of_a_join(origin):
    found = titles(hourglass(origin), hourglass(origin, join="add", kernel=3))
    assert any("3×3" in title or "1 → 3" in title for title in found)


@pytest.mark.parametrize("origin", ORIGINS)
def test_one_swap_at_several_widths_is_one_finding(origin):
    (found,) = titles(hourglass(origin), hourglass(origin, resize=True))
    assert found.endswith("+ conv, in 2 places")


@pytest.mark.parametrize(
    ("new", "words"),
    [
        (nn.GRU(4, 8), "→ gru"),
        (nn.LSTM(4, 8, 2), "lstm: num_layers 1 → 2"),
        (nn.LSTM(4, 8, bidirectional=True), "lstm: bidirectional False → True"),
    ],
)
def test_the_tensors_of_a_recurrent_layer_follow_its_settings(new, words):
    class Reader(nn.Module):
        def __init__(self, cell):
            super().__init__()
            self.cell = cell

        def forward(self, x):
            return self.cell(x)[0]

    (found,) = titles(*(graph(Reader(cell), torch.ones(3, 1, 4)) for cell in (nn.LSTM(4, 8), new)))
    assert words in found


class Scaled(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.run, self.weight = forward, nn.Parameter(torch.ones(4))
        self.first, self.left, self.right = (nn.Linear(4, 4) for _ in range(3))

    def forward(self, x):
        return self.run(self, self.first(x))


def scaled(forward, origin):
    return graph(Scaled(forward), torch.ones(1, 4), origin)


@pytest.mark.parametrize("origin", ORIGINS)
def test_an_op_on_a_weight_is_no_second_pass(origin):
    old, new = scaled(lambda m, x: x * m.weight, origin), scaled(lambda m, x: x * (1 + m.weight), origin)
    assert titles(old, new) == ["weight: weight now goes through add"]


def test_a_twin_beside_a_layer_is_no_skip_connection():
    old = scaled(lambda m, x: m.left(x).relu(), "torchviz")
    new = scaled(lambda m, x: torch.cat([m.left(x), m.right(x)]).relu(), "torchviz")
    assert "right: parallel linear added, joined by cat" in titles(old, new)


def test_constants_that_follow_from_one_number_are_told_together():
    def encoder(buckets):
        sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2, "vocab_size": 9}
        config = transformers.T5Config(**sizes, relative_attention_num_buckets=buckets)
        return graph(transformers.T5EncoderModel(config), torch.ones(1, 4, dtype=torch.long))

    (found,) = titles(encoder(32), encoder(16))
    assert found.endswith("T5Attention: relative_attention_num_buckets 32 → 16")
