"""Probe many library models twice, the second time in a fresh process on other CPU kernels and one thread.

    python benchmarks/sweep.py FOLDER [TEXT]
    python benchmarks/sweep.py --rewrite [TEXT]

The second form rewrites one layer of each model harmlessly, and prints each verdict that is not "same".

It needs torchvision, timm and transformers. TEXT keeps only the models whose name holds it, or one of
its parts between commas.
"""

import os
import subprocess
import sys
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import torch

import graphdiff

TORCHVISION = """alexnet resnet18 resnet50 resnext50_32x4d densenet121 googlenet mobilenet_v2 mobilenet_v3_small
mnasnet0_5 shufflenet_v2_x0_5 squeezenet1_1 efficientnet_b0 efficientnet_v2_s regnet_y_400mf regnet_x_400mf
convnext_tiny swin_t swin_v2_t vit_b_32 lraspp_mobilenet_v3_large deeplabv3_mobilenet_v3_large
ssdlite320_mobilenet_v3_large fasterrcnn_mobilenet_v3_large_320_fpn"""
TIMM = """resnet10t resnetv2_50 seresnet18 ecaresnet26t res2net50_26w_4s resnest14d skresnet18 dla34 dpn68
hrnet_w18_small cspresnet50 darknet17 ghostnet_050 mobilenetv4_conv_small tinynet_e lcnet_035 rexnet_100 repvgg_a0
nf_regnet_b0 convnext_atto convnextv2_atto convmixer_768_32 poolformer_s12 gmlp_ti16_224 resmlp_12_224 mixer_s32_224
vit_tiny_patch16_224 deit_tiny_distilled_patch16_224 cait_xxs24_224 xcit_nano_12_p16_224 levit_128s pit_ti_224
pvt_v2_b0 mobilevit_xxs mobilevitv2_050 edgenext_xx_small efficientvit_b0 fastvit_t8 coat_lite_tiny convit_tiny
eva02_tiny_patch14_224 focalnet_tiny_srf"""
TRANSFORMERS = """bert roberta distilbert albert electra deberta-v2 mpnet convbert roformer modernbert fnet gpt2 gptj
gpt_neox gpt_bigcode opt bloom falcon mpt llama mistral mixtral qwen2 qwen3 qwen2_moe gemma gemma2 phi phi3 olmo olmo2
stablelm starcoder2 cohere granite mamba rwkv t5 mt5 bart mbart marian pegasus vit deit beit dinov2"""
SIZES = {
    32: "hidden_size n_embd d_model dim embedding_size word_embed_proj_dim attention_hidden_size image_size",
    64: "intermediate_size d_ff ffn_dim hidden_dim encoder_ffn_dim decoder_ffn_dim moe_intermediate_size",
    2: "num_hidden_layers n_layer n_layers num_layers num_decoder_layers encoder_layers decoder_layers "
    "num_key_value_heads",
    4: "num_attention_heads n_head n_heads num_heads encoder_attention_heads decoder_attention_heads rotary_dim",
    8: "head_dim d_kv patch_size",
    1: "pad_token_id bos_token_id eos_token_id decoder_start_token_id",
    100: "vocab_size",
}
LAYERS = (torch.nn.Linear, torch.nn.Conv2d)
GROUPS = {"torchvision": TORCHVISION, "timm": TIMM, "transformers": TRANSFORMERS}
NAMES = [f"{library}:{kind}" for library, kinds in GROUPS.items() for kind in kinds.split()]


def build(name, **settings):
    library, kind = name.split(":")
    if library == "torchvision":
        import torchvision

        is_compound = kind.startswith(("lraspp", "deeplab", "ssd", "faster"))
        model = torchvision.models.get_model(kind, **({"weights_backbone": None} if is_compound else {}), **settings)
        return model, torch.rand(2, 3, *[getattr(model, "image_size", 64)] * 2)
    if library == "timm":
        import timm

        model = timm.create_model(kind, **{"num_classes": 10, **settings})
        return model, torch.rand(2, 3, *[224 if kind.endswith(("224", "s", "_tiny")) else 64] * 2)
    import transformers

    known = vars(transformers.AutoConfig.for_model(kind))
    sizes = {key: size for size, keys in SIZES.items() for key in keys.split() if key in known}
    config = transformers.AutoConfig.for_model(kind, **{**sizes, "use_cache": False, **settings})
    model, ids = transformers.AutoModel.from_config(config), torch.randint(3, 100, (2, 12))
    if model.main_input_name == "pixel_values":
        return model, torch.rand(2, 3, 32, 32)
    return model, {"input_ids": ids, **({"decoder_input_ids": ids[:, :7]} if config.is_encoder_decoder else {})}


def recipe(name):
    torch.manual_seed(int(os.environ["SWEEP_SEED"]))
    return build(name)


def is_chosen(name, only):
    return any(part in name for part in only.split(","))


def rewritten(name, is_new):
    """Return the model with the first linear or convolutional layer that it calls taking x / 2 + x / 2."""
    model, inputs = build(name)
    if not is_new:  # one recipe serves both sides, so that its own untaken branches are no change
        return model, inputs
    called = []
    layers = [each for each in model.modules() if isinstance(each, LAYERS) or type(each).__name__ == "Conv1D"]
    hooks = [each.register_forward_hook(lambda layer, *_: called.append(layer)) for each in layers]
    with torch.no_grad():
        model.eval()
        if isinstance(inputs, dict):
            model(**inputs)
        else:
            model(inputs)
    for hook in hooks:
        hook.remove()
    forward = called[0].forward
    called[0].forward = lambda x: forward(x / 2 + x / 2)
    return model, inputs


def judge_rewrites(only=""):
    warnings.simplefilter("ignore")
    counts = Counter()
    for name in (name for name in NAMES if is_chosen(name, only)):
        change = graphdiff.diff(*(graphdiff.snapshot(partial(rewritten, name, is_new)) for is_new in (False, True)))
        data = change.to_dict()
        doubts = {check: found for check, found in data.get("scenarios", {}).items() if found["results"] != "same"}
        is_limited = all("over the limit" in (found["message"] or "") for found in doubts.values())
        if change.identical:
            answer = "not rewritten"
        elif change.verdict == "unknown" and change.results == "same" and doubts and is_limited:
            answer = "over a cost limit"
        else:
            answer = change.verdict
        counts[answer] += 1
        if answer != "same":
            reasons = [f"{check}: {found['message']}" for check, found in doubts.items()]
            print(f"{name}: {answer}", *reasons, *data["notes"], *data.get("unreached", []), sep="\n    ", flush=True)
    print(f"{counts.total()} models:", ", ".join(f"{count} {answer}" for answer, count in counts.most_common()))
    return int(not counts.keys() <= {"same", "over a cost limit"})


def main(folder, only="", side=None):
    warnings.simplefilter("ignore")
    paths = {name: Path(folder, name.replace(":", "-")) for name in NAMES if is_chosen(name, only)}
    if side:
        for name, path in paths.items():
            graphdiff.save(graphdiff.snapshot(partial(recipe, name)), f"{path}.{side}.dot")
        return 0
    kernels = {
        "first": {"SWEEP_SEED": "1"},
        "second": {"SWEEP_SEED": "2", "ATEN_CPU_CAPABILITY": "default", "OMP_NUM_THREADS": "1"},
    }
    for side, variables in kernels.items():
        subprocess.run([sys.executable, __file__, folder, only, side], env={**os.environ, **variables}, check=True)
    probed = differing = 0
    answers = Counter()
    for name, path in paths.items():
        result = graphdiff.diff(f"{path}.first.dot", f"{path}.second.dot")
        probed, differing = probed + (result.results == "same"), differing + (not result.identical)
        scenarios = result.to_dict().get("scenarios", {})
        answers.update((scenario, found["results"]) for scenario, found in scenarios.items())
        for scenario, found in scenarios.items():
            if found["results"] != "same":
                print(name, scenario, found["results"], found["message"])
        if result.results != "same" or not result.identical:
            print(name, result, sep="\n", end="\n\n")
    for (scenario, answer), count in sorted(answers.items()):
        print(f"{scenario}: {count} {answer}")
    print(f"{len(paths)} models: {probed} have the same results as themselves, and {differing} differ from themselves")
    return int(differing > 0 or probed < 0.95 * len(paths))


if __name__ == "__main__":
    sys.exit(judge_rewrites(*sys.argv[2:]) if sys.argv[1] == "--rewrite" else main(*sys.argv[1:]))
