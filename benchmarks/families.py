"""The twelve model families that the matcher was first built on: name -> (build, feed, a second configuration)."""

import torch
import torchvision.models as tv
from torch import nn
from truth import tensors


class Unrolled(nn.Module):
    def __init__(self, cell, steps, width=16):
        super().__init__()
        self.steps, self.embed = steps, nn.Linear(8, width)
        self.cells = nn.ModuleList(cell(width, width) for _ in range(2))
        self.act, self.head = nn.Tanh(), nn.Linear(width, 5)

    def forward(self, x):
        states, outs = [None] * 2, []
        for _ in range(self.steps):
            y = self.act(self.embed(x))
            for index, cell in enumerate(self.cells):
                states[index] = cell(y, states[index])
                y = next(tensors(states[index]))
            outs.append(y)
        return self.head(torch.stack(outs).mean(0))


class Experts(nn.Module):
    """Identical parallel branches: symmetric wherever names are missing."""

    def __init__(self, count, depth):
        super().__init__()
        self.stem, self.head = nn.Linear(8, 16), nn.Linear(16, 3)

        def block():
            return nn.Sequential(nn.Linear(16, 16), nn.ReLU())

        self.experts = nn.ModuleList(nn.Sequential(*(block() for _ in range(depth))) for _ in range(count))

    def forward(self, x):
        x = self.stem(x)
        return self.head(torch.stack([expert(x) for expert in self.experts]).sum(0) + x)


def mlp(depth, width=32):
    def block(i):
        return nn.Sequential(nn.Linear(width if i else 8, width), nn.ReLU(), nn.Dropout(0.1))

    return nn.Sequential(*map(block, range(depth)), nn.Linear(width, 4))


def hf(kind, config, **sizes):
    import transformers

    return getattr(transformers, kind)(getattr(transformers, config)(vocab_size=64, use_cache=False, **sizes))


def image(size):
    return lambda m: m(torch.randn(2, 3, size, size))


def vector(m):
    return m(torch.randn(2, 8))


def ids():
    return torch.arange(3, 15).reshape(2, 6)


def text(m):
    return m(input_ids=ids())


def seq2seq(m):
    return m(input_ids=ids(), decoder_input_ids=ids())


def bert(n, w):
    return hf(
        "BertModel", "BertConfig", hidden_size=w, num_hidden_layers=n, num_attention_heads=2, intermediate_size=2 * w
    )


def gpt2(n, w):
    return hf("GPT2LMHeadModel", "GPT2Config", n_embd=w, n_layer=n, n_head=2, bos_token_id=0, eos_token_id=0)


def t5(n, w):
    return hf("T5Model", "T5Config", d_model=w, d_kv=8, d_ff=2 * w, num_layers=n, num_heads=2)


def vit(n, w):
    return tv.VisionTransformer(32, 8, n, 2, w, 2 * w, num_classes=10)


FAMILIES = {
    "mlp": (lambda: mlp(12), vector, lambda: mlp(12, 48)),
    "experts": (lambda: Experts(6, 3), vector, lambda: Experts(8, 3)),
    "lstm_unrolled": (lambda: Unrolled(nn.LSTMCell, 10), vector, lambda: Unrolled(nn.LSTMCell, 12)),
    "resnet18": (tv.resnet18, image(64), tv.resnet34),
    "resnet50": (tv.resnet50, image(64), tv.wide_resnet50_2),
    "mobilenet_v2": (tv.mobilenet_v2, image(64), lambda: tv.mobilenet_v2(width_mult=0.75)),
    "densenet": (lambda: tv.DenseNet(8, (4, 6, 8), 16), image(32), lambda: tv.DenseNet(8, (4, 8, 8), 16)),
    "googlenet": (
        lambda: tv.googlenet(init_weights=False),
        image(64),
        lambda: tv.googlenet(init_weights=False, aux_logits=False),
    ),
    "vit": (lambda: vit(6, 32), image(32), lambda: vit(8, 48)),
    "bert": (lambda: bert(12, 32), text, lambda: bert(24, 64)),
    "gpt2": (lambda: gpt2(6, 32), text, lambda: gpt2(7, 32)),
    "t5": (lambda: t5(3, 32), seq2seq, lambda: t5(4, 32)),
}
