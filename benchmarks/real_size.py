"""Snapshot models at their published sizes: each must get every scenario, equal itself, and show a planted bug.

usage: python benchmarks/real_size.py [--once] [NAME ...]
needs: torch, torchvision, transformers, diffusers

With --once, only the first snapshot is taken. No recipe says anything about the meta device.
"""

import argparse
import contextlib
import ctypes
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import graphdiff

# Each has the expression that builds it, its example, and the module in which the bug is planted.
MODELS = {
    "llama-7b": ("t.LlamaForCausalLM(t.LlamaConfig())", "ids", "model.layers.20.mlp.act_fn"),
    "llama-70b": (
        "t.LlamaForCausalLM(t.LlamaConfig(hidden_size=8192, intermediate_size=28672, num_hidden_layers=80,"
        " num_attention_heads=64, num_key_value_heads=8))",
        "ids",
        "model.layers.50.mlp.act_fn",
    ),
    "mixtral-8x7b": ("t.MixtralForCausalLM(t.MixtralConfig())", "ids", "model.layers.20.mlp.experts.act_fn"),
    "gemma2-2b": ("t.Gemma2ForCausalLM(t.Gemma2Config())", "ids", "model.layers.15.mlp.act_fn"),
    "t5-large": (
        "t.T5ForConditionalGeneration(t.T5Config(d_model=1024, d_ff=4096, num_layers=24, num_heads=16))",
        "{'input_ids': ids, 'decoder_input_ids': ids[:, :12] + 1}",
        "decoder.block.15.layer.2.DenseReluDense.act",
    ),
    "vit-l": ("torchvision.models.vit_l_16()", "torch.randn(2, 3, 224, 224)", "encoder.layers.encoder_layer_15.mlp.1"),
    "detr": (
        "t.DetrForObjectDetection(t.DetrConfig(backbone_config=t.ResNetConfig(out_features=['stage4'])))",
        "torch.randn(1, 3, 480, 640)",
        "model.decoder.layers.3.mlp.activation_fn",
    ),
    "dit-xl": (
        "diffusers.DiTTransformer2DModel(out_channels=8)",
        "(torch.randn(2, 4, 32, 32), torch.tensor([10, 500]), torch.tensor([1, 2]))",
        "transformer_blocks.15.norm1.silu",
    ),
}
RECIPE = """
import torch
{imports}

def example():
    model, ids = {build}, torch.arange(32).view(2, 16)
    if {has_bug}:
        model.get_submodule({place!r})  # raises if the library has renamed it
        model.set_submodule({place!r}, torch.nn.LeakyReLU())
    return model, {inputs}
"""
IMPORTS = {"t": "import transformers as t", "torchvision": "import torchvision", "diffusers": "import diffusers"}
ADOPTS_ORPHANS = 36  # PR_SET_CHILD_SUBREAPER


def snapshot(name, folder, side, has_bug=False):
    """Return the snapshot's file, and the command's CPU seconds, wall seconds and peak megabytes."""
    build, inputs, place = MODELS[name]
    imports = IMPORTS[build.partition(".")[0]]
    recipe = Path(folder, f"{side}.py")
    recipe.write_text(RECIPE.format(imports=imports, build=build, inputs=inputs, place=place, has_bug=has_bug))
    command = [Path(sys.executable).with_name("graphdiff"), "snapshot", f"{recipe}:example", "-o", f"{side}.dot"]
    start = time.perf_counter()
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    usages = []
    with contextlib.suppress(ChildProcessError):
        while True:
            pid, status, usage = os.wait4(-1, 0)
            usages.append(usage)
            if pid == process.pid and status:
                sys.exit(f"{name}: the snapshot failed")
    seconds = sum(usage.ru_utime + usage.ru_stime for usage in usages)
    megabytes = max(usage.ru_maxrss for usage in usages) / 1024
    return recipe.with_suffix(".dot"), seconds, time.perf_counter() - start, megabytes


def faults(name, folder, is_once):
    """Print a model's figures, and yield what is wrong."""
    first, seconds, wall, megabytes = snapshot(name, folder, "first")
    print(f"{name:13} {seconds:5.0f} s CPU {wall:5.0f} s wall {megabytes:6.0f} MB", flush=True)
    itself = graphdiff.diff(first, first if is_once else snapshot(name, folder, "second")[0])
    scenarios = itself.to_dict()["scenarios"]
    outcomes = ", ".join(f"{key}: {each['results']}" for key, each in scenarios.items())
    print(f"{'':13} {outcomes}", flush=True)
    if itself.verdict != "same":
        yield f"against itself it is {itself.verdict}"
    yield from (f"{key} is {each['results']}" for key, each in scenarios.items() if each["results"] != "same")
    if not is_once:
        planted = graphdiff.diff(first, snapshot(name, folder, "planted", has_bug=True)[0])
        print(f"{'':13} planted bug: {planted.results} in {planted.to_dict()['diverges_at']}", flush=True)
        if planted.results != "different":
            yield "the planted bug does not show"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MODELS))
    parser.add_argument("--once", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.names) - set(MODELS):
        parser.error(f"there is no model {unknown.pop()}")
    ctypes.CDLL(None).prctl(ADOPTS_ORPHANS, 1, 0, 0, 0)  # the command does not wait for the process that records
    found = []
    for name in options.names or MODELS:
        with tempfile.TemporaryDirectory() as folder:
            found += [f"{name}: {fault}" for fault in faults(name, folder, options.once)]
    sys.exit("\n".join(found) or None)


if __name__ == "__main__":
    main()
