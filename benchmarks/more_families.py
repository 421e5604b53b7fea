"""Model families beyond the first twelve: name -> (build, feed, a second configuration)."""

import torch
import torchvision.models as tv
from families import hf, image, seq2seq, text, vector
from torch import nn
from torchvision.models.convnext import CNBlockConfig


class UNet(nn.Module):
    def __init__(self, levels: int, width: int = 8) -> None:
        super().__init__()

        def double(a: int, b: int) -> nn.Module:
            halves = [(nn.Conv2d(c, b, 3, padding=1), nn.BatchNorm2d(b), nn.ReLU()) for c in (a, b)]
            return nn.Sequential(*halves[0], *halves[1])

        widths = [width << level for level in range(levels)]
        self.down = nn.ModuleList(double(a, b) for a, b in zip([3, *widths], widths, strict=False))
        self.up = nn.ModuleList(double(3 * w, w) for w in reversed(widths[:-1]))
        self.pool, self.grow, self.head = nn.MaxPool2d(2), nn.Upsample(scale_factor=2), nn.Conv2d(width, 2, 1)

    def forward(self, x):
        skips = []
        for index, block in enumerate(self.down):
            x = block(self.pool(x) if index else x)
            skips.append(x)
        for block, skip in zip(self.up, reversed(skips[:-1]), strict=True):
            x = block(torch.cat([skip, self.grow(x)], 1))
        return self.head(x)


class GatedBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.filter, self.gate = (nn.Conv1d(width, width, 3, padding=1) for _ in range(2))
        self.residual, self.skip = (nn.Conv1d(width, width, 1) for _ in range(2))
        self.tanh = nn.Tanh()

    def forward(self, x):
        y = self.tanh(self.filter(x)) * torch.sigmoid(self.gate(x))
        return x + self.residual(y), self.skip(y)


class WaveNet(nn.Module):
    def __init__(self, depth: int) -> None:
        super().__init__()
        self.stem = nn.Conv1d(1, 8, 1)
        self.blocks = nn.ModuleList(GatedBlock(8) for _ in range(depth))
        self.head = nn.Sequential(nn.ReLU(), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 4))

    def forward(self, x):
        x, total = self.stem(x[:, None]), 0
        for block in self.blocks:
            x, skip = block(x)
            total = total + skip
        return self.head(total)


class Siamese(nn.Module):
    def __init__(self, depth: int) -> None:
        super().__init__()
        layers = (nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.GELU()) for _ in range(depth))
        self.tower, self.head = nn.Sequential(*layers), nn.Linear(24, 2)

    def forward(self, x):
        a, b = self.tower(x), self.tower(x.flip(0))
        return self.head(torch.cat([a, b, (a - b).abs()], 1))


def llama(depth, width):
    sizes = {"hidden_size": width, "intermediate_size": 2 * width, "num_hidden_layers": depth}
    return hf("LlamaForCausalLM", "LlamaConfig", num_attention_heads=4, num_key_value_heads=2, **sizes)


def bart(depth):
    sizes = {"layers": depth, "attention_heads": 2, "ffn_dim": 48}
    both = {f"{half}_{key}": value for half in ("encoder", "decoder") for key, value in sizes.items()}
    return hf("BartModel", "BartConfig", d_model=32, max_position_embeddings=16, **both)


def albert(depth):
    sizes = {"embedding_size": 8, "hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
    return hf("AlbertModel", "AlbertConfig", num_hidden_layers=depth, **sizes)


def convnext(depth):
    return tv.ConvNeXt([CNBlockConfig(8, 16, 2), CNBlockConfig(16, 32, depth), CNBlockConfig(32, None, 2)])


def swin(depth):
    return tv.SwinTransformer([4, 4], 8, [2, depth], [2, 2], [4, 4], num_classes=5)


FAMILIES = {
    "unet": (lambda: UNet(4), image(32), lambda: UNet(5)),
    "wavenet": (lambda: WaveNet(8), vector, lambda: WaveNet(10)),
    "siamese": (lambda: Siamese(6), vector, lambda: Siamese(8)),
    "vgg": (
        lambda: tv.vgg11_bn(init_weights=False).features,
        image(32),
        lambda: tv.vgg16_bn(init_weights=False).features,
    ),
    "squeezenet": (tv.squeezenet1_1, image(64), tv.squeezenet1_0),
    "shufflenet": (tv.shufflenet_v2_x0_5, image(64), tv.shufflenet_v2_x1_0),
    "efficientnet": (tv.efficientnet_b0, image(64), tv.efficientnet_b1),
    "convnext": (lambda: convnext(4), image(32), lambda: convnext(6)),
    "swin": (lambda: swin(4), image(32), lambda: swin(6)),
    "llama": (lambda: llama(6, 32), text, lambda: llama(8, 64)),
    "bart": (lambda: bart(3), seq2seq, lambda: bart(4)),
    "albert": (lambda: albert(6), text, lambda: albert(8)),
}
