"""Time `graphdiff.snapshot` beside a plain forward pass, and see whether the meta device gives the same graph.

usage: python benchmarks/capture.py
needs: torch, torchvision, transformers
"""

import statistics
import time

import torch
import torchvision.models as tv
import transformers

import graphdiff


def text():
    return {"input_ids": torch.ones(1, 64, dtype=torch.long)}


def image():
    return {"x": torch.zeros(1, 3, 224, 224)}


MODELS = {
    "ResNet-50": lambda: (tv.resnet50(), image()),
    "ViT-B/16": lambda: (tv.vit_b_16(), image()),
    "BERT base": lambda: (transformers.BertModel(transformers.BertConfig()), text()),
    "GPT-2": lambda: (transformers.GPT2LMHeadModel(transformers.GPT2Config()), text()),
    "T5 small": lambda: (
        transformers.T5ForConditionalGeneration(transformers.T5Config()),
        {**text(), "decoder_input_ids": text()["input_ids"]},
    ),
}


def seconds(work, *arguments, **options):
    start = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - start


def main():
    for name, build in MODELS.items():
        model, inputs = build()
        graph = graphdiff.snapshot(model.eval(), inputs)
        times = [
            (
                seconds(graphdiff.snapshot, model, inputs, probe=False),
                seconds(graphdiff.snapshot, model, inputs),
                seconds(torch.no_grad()(model), **inputs),
            )
            for _ in range(5)
        ]
        bare, probed, forward = map(statistics.median, zip(*times, strict=True))
        with torch.device("meta"):
            same = graphdiff.diff(graph, graphdiff.snapshot(*build())).identical
        spent = f"forward {forward:.2f} s, graph {bare:.2f} s, whole snapshot {probed:.2f} s"
        print(f"{name:10} {len(graph):4} nodes, {spent}, same on meta: {same}")


if __name__ == "__main__":
    main()
