"""Measure `graphdiff convert` on published weights, and the time that inferring and verifying a conversion takes.

python benchmarks/convert.py [published | deep]
"""

import os
import subprocess
import sys
import tempfile
import time
import warnings

import torch
import torch.nn.functional as F
from torch import nn

PUBLISHED = "distilbert/distilgpt2"
HERE = os.path.abspath(__file__)


class Block(nn.Module):
    def __init__(self, width, heads, is_fused):
        super().__init__()
        self.heads, self.norm1, self.norm2 = heads, nn.LayerNorm(width), nn.LayerNorm(width)
        shapes = {"qkv": 3 * width} if is_fused else dict.fromkeys("qkv", width)
        self.project = nn.ModuleDict({name: nn.Linear(width, rows) for name, rows in shapes.items()})
        self.out, self.up, self.down = nn.Linear(width, width), nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        normed = self.norm1(x)
        parts = [layer(normed).unflatten(-1, (self.heads, -1)).transpose(1, 2) for layer in self.project.values()]
        q, k, v = parts if len(parts) == 3 else parts[0].chunk(3, -1)
        x = x + self.out(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.norm2(x)), approximate="tanh"))


class Plain(nn.Module):
    """GPT-2 from torch's own layers. Its head reads the table of tokens."""

    def __init__(self, layers=6, width=768, heads=12, vocabulary=50257, is_fused=False):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(1024, width)
        self.blocks = nn.Sequential(*(Block(width, heads, is_fused) for _ in range(layers)))
        self.norm = nn.LayerNorm(width)

    def forward(self, input_ids):
        x = self.tokens(input_ids) + self.positions(torch.arange(input_ids.size(1), device=input_ids.device))
        return F.linear(self.norm(self.blocks(x)), self.tokens.weight)


def original():
    from transformers import GPT2Config, GPT2LMHeadModel

    with torch.device("meta"):
        return GPT2LMHeadModel(GPT2Config(n_layer=6, use_cache=False)), torch.zeros(1, 8, dtype=torch.long)


def rewritten():
    with torch.device("meta"):
        return Plain(), torch.zeros(1, 8, dtype=torch.long)


def compare_logits(converted):
    from safetensors.torch import load_file
    from transformers import AutoModelForCausalLM, AutoTokenizer

    old, new = AutoModelForCausalLM.from_pretrained(PUBLISHED), Plain()
    new.load_state_dict(load_file(converted))
    ids = AutoTokenizer.from_pretrained(PUBLISHED)("The weights moved, and the logits did not.", return_tensors="pt")
    with torch.no_grad():
        before, after = old(ids.input_ids).logits, new(ids.input_ids)
    print(f"logits reach {before.abs().max():.0f}, and differ by {(before - after).abs().max():.1e} at most")
    torch.testing.assert_close(after, before, rtol=1e-4, atol=1e-3)


def measure(title, command, folder):
    """Run a command. Linux reports the time of all its processes, and the peak of the largest."""
    started, child = time.perf_counter(), subprocess.Popen([sys.executable, *command], cwd=folder)
    _, status, used = os.wait4(child.pid, 0)
    seconds = f"{time.perf_counter() - started:.1f} s, {used.ru_utime + used.ru_stime:.1f} s of CPU"
    print(f"{title}: {seconds}, peak {used.ru_maxrss / 1024:.0f} MB", flush=True)
    if status:
        sys.exit(f"{title} failed")


def published():
    from huggingface_hub import hf_hub_download

    checkpoint, models = hf_hub_download(PUBLISHED, "model.safetensors"), (f"{HERE}:original", f"{HERE}:rewritten")
    with tempfile.TemporaryDirectory() as folder:
        options = [word for model in models for word in ("--model", model)]
        measure("convert", ["-m", "graphdiff", "convert", checkpoint, "-o", "new.safetensors", *options], folder)
        measure("loading and running both models", [HERE, "compare_logits", "new.safetensors"], folder)


def deep():
    import graphdiff

    def timed(work):
        started = time.process_time()
        return work(), time.process_time() - started

    ids = torch.randint(1000, (2, 16))
    graphdiff.diff(Plain(1, 64, 4, 1000), Plain(1, 64, 4, 1000, is_fused=True), example=ids)  # imports everything
    old, new = Plain(32, 64, 4, 1000), Plain(32, 64, 4, 1000, is_fused=True)
    _, snapshots = timed(lambda: [graphdiff.snapshot(model, ids) for model in (old, new)])
    change, whole = timed(lambda: graphdiff.diff(old, new, example=ids))
    print(f"32 layers, results {change.results}: two snapshots {snapshots:.1f} s of CPU, the whole diff {whole:.1f} s")
    print(f"inferring, verifying and comparing take {whole / snapshots - 1:.2f} times as long as the snapshots")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[1:2] or ("published", "deep"):
        {"published": published, "deep": deep, "compare_logits": compare_logits}[name](*sys.argv[2:])
