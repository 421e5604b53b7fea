"""Edits that authors make. Each changes a model in place and returns a description."""

import copy
import itertools

from torch import nn
from truth import fresh

ACTIVATIONS = (nn.ReLU, nn.ReLU6, nn.GELU, nn.SiLU, nn.Tanh, nn.Hardswish, nn.LeakyReLU)


class Wrap(nn.Module):
    def __init__(self, base_layer, how, **extra):
        super().__init__()
        self.base_layer, self.how = base_layer, how
        for name, module in extra.items():
            setattr(self, name, module)

    def __getattr__(self, name):
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("__"):
                raise
            return getattr(super().__getattr__("base_layer"), name)

    def forward(self, x):
        y = self.base_layer(x)
        return y + self.lora_B(self.lora_A(x)) * 2.0 if self.how == "lora" else y + x


def sites(model, shapes, test):
    return [(n, m) for n, m in model.named_modules() if n and getattr(m, "uid", None) in shapes and test(m)]


def keeps_shape(shapes, module):
    return shapes[module.uid][0] == shapes[module.uid][1]


def leaf(module):
    return not list(module.children()) and not isinstance(module, nn.Identity)


def put(model, name, module, like=None):
    if like is not None:
        module.uid = like.uid
    parent, _, local = name.rpartition(".")
    setattr(model.get_submodule(parent), local, module)


def then(module, step):
    """Run `step` on the module's result without changing any parameter name."""
    kind = type(module)
    module.__class__ = type(kind.__name__, (kind,), {"forward": lambda s, *a, **k: step(s, kind.forward(s, *a, **k))})


def swap_activation(model, seen, rng):
    name, old = rng.choice(
        sites(
            model, seen.shapes, lambda m: isinstance(m, ACTIVATIONS) or ("Activation" in type(m).__name__ and leaf(m))
        )
    )
    put(model, name, nn.Mish(), old)
    return f"{name}: {type(old).__name__} becomes Mish"


def insert_op(model, seen, rng):
    name, module = rng.choice(sites(model, seen.shapes, leaf))
    slot = f"extra{next(fresh)}"
    setattr(module, slot, rng.choice([nn.Dropout(0.2), nn.ReLU(), nn.Tanh()]))
    then(module, lambda s, y: getattr(s, slot)(y))
    return f"{type(getattr(module, slot)).__name__} inserted after {name}"


def insert_layer(model, seen, rng):
    name, module = rng.choice(sites(model, seen.shapes, lambda m: isinstance(m, (nn.Conv2d, nn.Linear)) and leaf(m)))
    conv = isinstance(module, nn.Conv2d)
    width = module.out_channels if conv else module.out_features
    module.adapter = nn.Sequential(
        nn.ReLU(), nn.Conv2d(width, width, 3, padding=1) if conv else nn.Linear(width, width)
    )
    then(module, lambda s, y: s.adapter(y))
    return f"ReLU and {type(module).__name__} inserted after {name}"


def remove_layer(model, seen, rng):
    name, old = rng.choice(sites(model, seen.shapes, lambda m: leaf(m) and keeps_shape(seen.shapes, m)))
    put(model, name, nn.Identity())
    return f"{name} ({type(old).__name__}) removed"


def stacks(model):
    return [
        (n, m, i)
        for n, m in model.named_modules()
        if isinstance(m, (nn.Sequential, nn.ModuleList))
        for i, child in enumerate(m)
        if len(m) > 1 and i and list(child.children()) and list(child.parameters())
    ]


def restack(stack, children):
    stack._modules.clear()
    for index, child in enumerate(children):
        stack.add_module(str(index), child)


def duplicate_block(model, seen, rng):
    name, stack, index = rng.choice(stacks(model))
    children = list(stack)
    twin = copy.deepcopy(children[index])
    for module in twin.modules():
        module.uid = next(fresh)
    restack(stack, [*children[:index], twin, *children[index:]])
    return f"a block inserted in {name} at {index}, later ones renumbered"


def delete_block(model, seen, rng):
    name, stack, index = rng.choice(stacks(model))
    restack(stack, [c for i, c in enumerate(stack) if i != index])
    return f"block {index} of {name} deleted, later ones renumbered"


def freeze(model, seen, rng):
    name, module = rng.choice(sites(model, seen.shapes, lambda m: 0 < len(list(m.parameters())) <= 12))
    module.requires_grad_(False)
    return f"{name} frozen"


def detach(model, seen, rng):
    name, module = rng.choice(sites(model, seen.shapes, lambda m: leaf(m) and list(m.parameters())))
    then(module, lambda s, y: y.detach())
    return f"the result of {name} detached"


def drop_bias(model, seen, rng):
    name, module = rng.choice(
        sites(model, seen.shapes, lambda m: isinstance(m, (nn.Conv2d, nn.Linear)) and m.bias is not None)
    )
    module.bias = None
    return f"{name} loses its bias"


def grow_kernel(model, seen, rng):
    name, m = rng.choice(sites(model, seen.shapes, lambda m: type(m) is nn.Conv2d and not isinstance(m.padding, str)))
    put(
        model,
        name,
        nn.Conv2d(
            m.in_channels,
            m.out_channels,
            [k + 2 for k in m.kernel_size],
            m.stride,
            [p + 1 for p in m.padding],
            groups=m.groups,
            bias=m.bias is not None,
        ),
        m,
    )
    return f"{name}: kernel grown by 2"


def resize_head(model, seen, rng):
    name, m = sites(model, seen.shapes, lambda m: type(m) is nn.Linear)[-1]
    put(model, name, nn.Linear(m.in_features, m.out_features + 7, bias=m.bias is not None), m)
    return f"{name}: 7 more outputs"


def rename(model, seen, rng):
    name, stack = rng.choice(
        [(n, m) for n, m in model.named_modules() if type(m) is nn.Sequential and list(m.parameters())]
    )
    children = list(stack)
    stack._modules.clear()
    for index, child in enumerate(children):
        stack.add_module(f"{type(child).__name__.lower()}_{index}", child)
    return f"the children of {name} renamed"


def add_skip(model, seen, rng):
    name, module = rng.choice(sites(model, seen.shapes, lambda m: keeps_shape(seen.shapes, m) and list(m.parameters())))
    put(model, name, Wrap(module, "skip"))
    return f"a skip connection added around {name}"


def lora(model, seen, rng):
    found = sites(model, seen.shapes, lambda m: type(m) is nn.Linear)
    local = rng.choice(found)[0].rpartition(".")[2]
    chosen = [(n, m) for n, m in found if n.rpartition(".")[2] == local]
    for name, m in chosen:
        m.requires_grad_(False)
        put(
            model,
            name,
            Wrap(
                m,
                "lora",
                lora_A=nn.Linear(m.in_features, 4, bias=False),
                lora_B=nn.Linear(4, m.out_features, bias=False),
            ),
        )
    return f"LoRA on {len(chosen)} layers called {local}"


def tie_weights(model, seen, rng):
    found = sites(model, seen.shapes, lambda m: isinstance(m, (nn.Conv2d, nn.Linear)))
    (a, first), (b, second) = rng.choice(
        [p for p in itertools.combinations(found, 2) if p[0][1].weight.shape == p[1][1].weight.shape]
    )
    second.weight = first.weight
    return f"{b} shares the weight of {a}"


def swap_norm(model, seen, rng):
    found = sites(model, seen.shapes, lambda m: type(m) is nn.BatchNorm2d)
    for name, m in found if (every := rng.random() < 0.5 and found) else [rng.choice(found)]:
        put(model, name, nn.GroupNorm(1, m.num_features), m)
    return "every BatchNorm becomes GroupNorm" if every else f"{name} becomes GroupNorm"


def change_eps(model, seen, rng):
    name, module = rng.choice(sites(model, seen.shapes, lambda m: type(m) is nn.BatchNorm2d))
    module.eps = 0.003
    return f"{name}: eps becomes 0.003"


def patch_add(how, words):
    def edit(model, seen, rng):
        model.patches = {**getattr(model, "patches", {}), rng.choice(seen.adds): how}
        return words

    edit.__name__ = f"{how}_skip"
    return edit


EDITS = [
    swap_activation,
    insert_op,
    insert_layer,
    remove_layer,
    duplicate_block,
    delete_block,
    freeze,
    detach,
    drop_bias,
    grow_kernel,
    resize_head,
    rename,
    add_skip,
    lora,
    tie_weights,
    swap_norm,
    change_eps,
    patch_add("drop", "one residual addition removed"),
    patch_add("move", "one skip connection starts elsewhere"),
]
