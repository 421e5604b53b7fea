"""Time `graphdiff.snapshot` of small models, in forward passes and beside building the model and running it once.

usage: python benchmarks/small_models.py
needs: torch, timm, transformers
"""

import time
from functools import partial

import timm
import torch
import transformers

import graphdiff


def image_model(name):
    return timm.create_model(name), torch.randn(2, 3, 64, 64)


def llama():
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 4, "num_attention_heads": 4}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=100, **sizes)), torch.randint(100, (2, 16))


def run_once(recipe):
    model, example = recipe()
    model.eval()(example)


def least_seconds(work, count):
    """Return the least processor time of several tries."""
    times = []
    for _ in range(count):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def main():
    torch.set_num_threads(1)
    recipes = {name: partial(image_model, name) for name in ("mobilenetv3_small_050", "convnext_atto", "resnet18")}
    for name, recipe in {**recipes, "Llama": llama}.items():
        model, example = recipe()
        snapshot = least_seconds(partial(graphdiff.snapshot, recipe), 3)
        forward = least_seconds(partial(model.eval(), example), 30)
        built = least_seconds(partial(run_once, recipe), 3)
        print(f"{name}: {snapshot:.2f} s, {snapshot / forward:.0f} passes, {snapshot / built:.0f} builds")


if __name__ == "__main__":
    main()
