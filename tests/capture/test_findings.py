"""What snapshots see, and how findings and rules tell it."""

import re

import pytest
import torch
import torch.nn.functional as F
from helpers import compare, dump, notes, titles
from models import ResNet, Transformer, image, tokens
from torch import nn
from toys import Three, plain, rules, snap

import graphdiff


def attend(m, x, order=(0, 1, 2), heads=2):
    parts = m.qkv(x[None]).chunk(3, -1)
    q, k, v = (parts[place].view(1, 2, heads, -1).transpose(1, 2) for place in order)
    return ((q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v).transpose(1, 2).flatten(2)


def attention(**options):
    return Three(lambda m, x: attend(m, x, **options), qkv=nn.Linear(4, 48))


def frozen_stem(activation):
    model = ResNet(stem=activation)
    model.stem.requires_grad_(False)
    return model


def encoder(**options):
    return nn.TransformerEncoderLayer(8, **{"nhead": 4, "dim_feedforward": 8, "batch_first": True, **options})


def without_gradient(m, x):
    with torch.no_grad():
        x = m.a(x).relu()
    return m.c(m.b(x).relu())


def forked(*rates):
    return Three(lambda m, x: m.b(h := m.drop(m.a(x))) + m.c(h) + h, drop=nn.Sequential(*map(nn.Dropout, rates)))


SEQUENCE = torch.ones(2, 3, 8)
EDITS = {
    "qkv: attention heads 4 → 8": (attention(heads=4), attention(heads=8), None),
    "self_attn: attention heads 4 → 8": (encoder(), encoder(nhead=8), SEQUENCE),
    "dropout rate 0.1 → 0.3, in 4 places": (encoder(), encoder(dropout=0.3), SEQUENCE),
    "layer_norm: eps 1e-05 → 1e-06, in 2 places": (encoder(), encoder(layer_norm_eps=1e-6), SEQUENCE),
    "norm{1,2}: post-norm → pre-norm": (encoder(), encoder(norm_first=True), SEQUENCE),
    "after a: mul: constant 2 → 0.5": (lambda m, x: m.a(x) * 2, lambda m, x: 0.5 * m.a(x), None),
    "unsqueeze: dim 0 → 1": (lambda m, x: m.a(x).unsqueeze(0), lambda m, x: m.a(x).unsqueeze(1), None),
    "slice: at [:, :2] → [:, 2:]": (lambda m, x: m.a(x)[:, :2], lambda m, x: m.a(x)[:, 2:], None),
    "results 1 and 2 of chunk swapped": (attention(), attention(order=(0, 2, 1)), None),
    "stem.2: relu → gelu": (frozen_stem(nn.ReLU), frozen_stem(nn.GELU), image()),
    "stem: frozen": (ResNet(), frozen_stem(nn.ReLU), image()),
    "stem: unfrozen": (frozen_stem(nn.ReLU), ResNet(), image()),
    "a: gets no gradient any more": (plain, without_gradient, None),
    "b: linear 4→4 + relu removed": (plain, Three(lambda m, x: m.c(m.a(x).relu()), b=None), None),
    "no longer reaches the output, but is still in the model": (plain, lambda m, x: m.c(m.a(x).relu()), None),
    "drop.1: dropout(p=0.2) added": (forked(0.0), forked(0.0, 0.2), None),
    "detach added: parameters get no gradient, in 2 places": (
        lambda m, x: m.b(m.a(x).sin()) * m.c(m.a(x).cos()),
        lambda m, x: m.b(m.a(x).detach().sin()) * m.c(m.a(x).detach().cos()),
        None,
    ),
    "d: block added: linear 4→4 + relu + linear 4→4": (
        plain,
        Three(lambda m, x: m.d(plain(m, x)), d=Three(lambda m, x: m.b(m.a(x).relu()))),
        None,
    ),
    "dropout: training as the mode → True": (
        lambda m, x: F.dropout(m.a(x), 0.1, m.training),
        lambda m, x: F.dropout(m.a(x), 0.1),
        None,
    ),
}


@pytest.mark.parametrize("title", EDITS)
def test_one_edit_is_one_finding(title):
    old, new, inputs = EDITS[title]
    (found,) = titles(snap(old, inputs), snap(new, inputs))
    assert found.endswith(title)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (lambda m, x: F.relu(m.a(x), inplace=True), lambda m, x: torch.relu(m.a(x))),
        (lambda m, x: m.a(x).sum(-1, True), lambda m, x: torch.sum(m.a(x), keepdim=True, dim=[1])),
        (lambda m, x: m.a(x).view(-1), lambda m, x: m.a(x).contiguous().flatten().float().to("cpu")),
        (lambda m, x: m.a(x).add_(x).permute(1, 0), lambda m, x: torch.permute(x + m.a(x), (1, 0))),
        (lambda m, x: F.softmax(m.a(x), dim=-1), lambda m, x: (h := m.a(x), h.isnan().any().item())[0].softmax(1)),
    ],
)
def test_another_way_to_write_it_is_no_change(old, new):
    assert titles(snap(old), snap(new)) == []


@pytest.mark.parametrize(("shape", "title"), [((5, 6), "batch size 2 → 5"), ((2, 9), "input shape (2, 6) → (2, 9)")])
def test_another_input_size_is_one_finding_and_breaks_no_rule(shape, title):
    old, new = snap(Transformer(), tokens()), snap(Transformer(), torch.zeros(shape, dtype=torch.long))
    assert (titles(old, new), rules(old, new)) == ([f"input: {title}"], {})


def test_a_stray_detach_is_gradient_lost_with_its_place():
    old, new = snap(plain), snap(lambda m, x: m.c(m.b(m.a(x).relu()).detach().relu()))
    assert titles(old, new) == ["after b: detach added: 4 parameters get no gradient"]
    (violation,) = rules(old, new).values()
    assert violation.message == "no gradient reaches 4 parameters in a, b (after b: detach added)"


def test_frozen_is_not_gradient_lost():
    assert rules(snap(plain), snap(Three(b=nn.Linear(4, 4).requires_grad_(False)))) == {}


def edited(path, module):
    model = ResNet()
    model.set_submodule(path, module)
    return model


def tied():
    model = ResNet()
    model.layer1[1].conv1.weight = model.layer1[0].conv1.weight
    return model


def with_buffer(persistent):
    model = ResNet()
    model.register_buffer("steps", torch.zeros(1), persistent)
    return model


@pytest.mark.parametrize(
    "new",
    [
        ResNet((2, 1, 3), classes=7),
        edited("stem.1", nn.GroupNorm(4, 16)),
        edited("stem.1", nn.BatchNorm2d(16, affine=False)),
        edited("fc", nn.Sequential(nn.Linear(64, 100))),
        frozen_stem(nn.GELU),
        tied(),
        with_buffer(True),
        with_buffer(False),
    ],
    ids=range(8),
)
def test_checkpoint_break_agrees_with_load_state_dict(new):
    old, refused = ResNet(), set()
    try:
        new.load_state_dict(old.state_dict())
    except RuntimeError as error:
        refused = {a or b for a, b in re.findall(r'"([\w.]+)"|size mismatch for ([\w.]+)', str(error))}
    violation = rules(snap(old, image()), snap(new, image())).get("checkpoint-break")
    assert set(violation.subjects if violation else ()) == refused


def test_the_key_map_loads_an_old_checkpoint():
    old, new = tied(), tied()
    old.stem[1].running_mean.normal_()
    new.stem.insert(1, nn.Identity())
    new.layer1 = nn.Sequential(new.layer1)
    renamed = graphdiff.diff(snap(old, image()), snap(new, image())).key_map()
    new.load_state_dict({renamed.get(key, key): value for key, value in old.state_dict().items()})
    x = torch.randn(1, 3, 16, 16)
    assert torch.equal(old.eval()(x), new.eval()(x))


@pytest.mark.parametrize("named", [True, False])
def test_a_team_can_switch_from_torchviz(named):
    model = frozen_stem(nn.ReLU)
    model.spare = nn.Linear(2, 2)
    old, new = graphdiff.loads(dump(model, image(), named=named)), snap(model, image())
    assert compare(old, new).identical and compare(new, old).identical
    assert "only trainable parameters were compared" in notes(old, new)
    assert "checkpoint-break" in rules(old, snap(ResNet(classes=3), image()))


def test_skips_that_consecutive_blocks_lose_are_each_told():
    class Residual(nn.Linear):
        has_skip = True

        def forward(self, x):
            return x + super().forward(x).relu() if self.has_skip else super().forward(x).relu()

    model, x = nn.Sequential(nn.Linear(4, 4), *(Residual(4, 4) for _ in range(3))), torch.randn(2, 4)
    before = graphdiff.snapshot(model, x, probe=False)
    Residual.has_skip = False
    change = graphdiff.diff(before, graphdiff.snapshot(model, x, probe=False))
    (finding,) = change.to_dict()["findings"]
    assert (finding["where"], finding["title"]) == ("module {1..3}", "skip connection removed, in 3 places")
