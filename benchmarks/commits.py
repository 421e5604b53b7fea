"""Judge commits drawn at random from public model repositories, and hold the verdicts against their labels.

python benchmarks/commits.py FOLDER first|fresh [COMMIT...]

FOLDER has a clone of each repository, under its name. The recipe is written into each clone, and the reports into
FOLDER/reports. Two of the repositories need einops.
"""

import csv
import inspect
import json
import os
import random
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from fork_server import ForkServer

SEED = 0
SETS = {"first": slice(0, 60), "fresh": slice(60, 90)}


def nano_gpt():
    from model import GPT, GPTConfig

    return GPT(GPTConfig(block_size=16, vocab_size=50, n_layer=2, n_head=2, n_embd=16)), torch.randint(50, (2, 8))


def llama():
    from model import ModelArgs, Transformer

    arguments = ModelArgs(dim=16, n_layers=2, n_heads=2, vocab_size=50, multiple_of=4, max_seq_len=16)
    return Transformer(arguments), torch.randint(50, (2, 8))


def gpt_fast():
    from model import ModelArgs, Transformer

    model = Transformer(ModelArgs(block_size=16, vocab_size=50, n_layer=2, n_head=2, dim=16)).to(torch.bfloat16)
    model.setup_caches(max_batch_size=2, max_seq_length=8)
    return model, (torch.randint(50, (2, 8)), torch.arange(8))


def vit():
    from vit_pytorch import ViT

    model = ViT(image_size=16, patch_size=4, num_classes=10, dim=16, depth=2, heads=2, mlp_dim=32)
    return model, torch.randn(2, 3, 16, 16)


def perceiver():
    from perceiver_pytorch import Perceiver

    model = Perceiver(num_freq_bands=2, depth=2, max_freq=10.0, num_latents=4, latent_dim=16, num_classes=10)
    return model, torch.randn(2, 6, 6, 3)


def unet():
    from unet import UNet

    return UNet(3, 2), torch.randn(2, 3, 32, 32)


def efficientnet():
    from efficientnet_pytorch.model import EfficientNet, get_model_params

    small = {"width_coefficient": 0.25, "depth_coefficient": 0.3, "num_classes": 10}
    return EfficientNet(*get_model_params("efficientnet-b0", small)), torch.randn(2, 3, 64, 64)


def transformer():
    from transformer.Models import Transformer

    sizes = {"d_word_vec": 16, "d_model": 16, "d_inner": 32, "n_layers": 2, "n_head": 2, "d_k": 8, "d_v": 8}
    model = Transformer(50, 50, src_pad_idx=0, trg_pad_idx=0, **sizes)
    return model, (torch.randint(50, (2, 8)), torch.randint(50, (2, 6)))


def mamba():
    from mamba import Mamba, MambaConfig

    return Mamba(MambaConfig(d_model=16, n_layers=2)), torch.randn(2, 8, 16)


def kan():
    from efficient_kan import KAN

    return KAN([4, 8, 3]), torch.rand(16, 4) * 2 - 1


def crf():
    from torchcrf import CRF

    return CRF(5), (torch.randn(6, 2, 5), torch.randint(5, (6, 2)))


class Repository(NamedTuple):
    name: str  # on GitHub
    commits: str  # from the one that gave the model the recipe's arguments
    files: str
    recipe: Callable

    @property
    def folder(self):
        return self.name.partition("/")[2]


REPOSITORIES = [
    Repository("karpathy/nanoGPT", "fe804286..3adf61e1", "model.py", nano_gpt),
    Repository("karpathy/llama2.c", "5b161ab..350e04f", "model.py", llama),
    Repository("pytorch-labs/gpt-fast", "9ac48bc..32971d3", "model.py", gpt_fast),
    Repository("lucidrains/vit-pytorch", "15294c3..69d24fe", "vit_pytorch/vit.py", vit),
    Repository("lucidrains/perceiver-pytorch", "fe1aac7..96097c6", "perceiver_pytorch/perceiver_pytorch.py", perceiver),
    Repository("milesial/Pytorch-UNet", "77555cc..21d7850", "unet/unet_*.py", unet),
    Repository("lukemelas/EfficientNet-PyTorch", "584ba55..7e8b0d3", "efficientnet_pytorch/[mu]*.py", efficientnet),
    Repository(
        "jadore801120/attention-is-all-you-need-pytorch", "1005ce7..132907d", "transformer/[LMS]*.py", transformer
    ),
    Repository("alxndrTL/mamba.py", "6da6977..2cc168c", "mamba.py", mamba),
    Repository("Blealtan/efficient-kan", "80ec102..7b6ce1c", "src/efficient_kan/kan.py", kan),
    Repository("kmkurn/pytorch-crf", "105e409..623e340", "torchcrf/__init__.py", crf),
]


def population(clones):
    """Return every commit that touches a model's files and is no merge, in the order of the draw."""
    commits = []
    for repository in REPOSITORIES:
        command = ["git", "rev-list", "--no-merges", "--ancestry-path", repository.commits, "--", repository.files]
        found = subprocess.check_output(command, cwd=clones / repository.folder, text=True)
        commits += [(repository, commit[:10]) for commit in sorted(found.split())]
    random.Random(SEED).shuffle(commits)
    return commits


def judged(clones, repository, commit, server):
    """Return the verdict, or "error", and whether the check failed."""
    clone, report = clones / repository.folder, clones / "reports" / f"{commit}.json"
    (clone / "recipe.py").write_text(f"import torch\n\n\n{inspect.getsource(repository.recipe)}")
    options = ["--model", f"recipe:{repository.recipe.__name__}", "--base", f"{commit}^", "--head", commit]
    command = [*server.command(os.environ), "check", *options, "--format", "json"]
    done = subprocess.run(command, cwd=clone, capture_output=True, text=True, check=False)
    report.parent.mkdir(exist_ok=True)
    report.write_text(done.stdout or done.stderr)
    if not done.stdout:
        return "error", True
    models = json.loads(done.stdout)["dumps"]
    return models[0].get("verdict", models[0]["status"]) if models else "same", done.returncode != 0


def main(folder, name, *only):
    clones, server, tally = Path(folder), ForkServer(), Counter()
    with Path(__file__).with_suffix(".csv").open() as file:
        labels = {row["commit"]: row["label"] for row in csv.DictReader(line for line in file if line[0] != "#")}
    for repository, commit in population(clones)[SETS[name]]:
        if commit in only or not only:
            label = labels[commit]  # so that no commit is run before it has one
            verdict, has_failed = judged(clones, repository, commit, server)
            tally[label, verdict, "fails" if has_failed else "passes"] += 1
            print(repository.folder, commit, label, verdict, "fails" if has_failed else "passes", flush=True)
    for words, count in sorted(tally.items()):
        print(count, *words)


if __name__ == "__main__":
    main(*sys.argv[1:])
