import pytest
import torch
from helpers import FIXTURES, NEW, OLD, Op, compare, dump, linear, random_model, written
from hypothesis import given
from hypothesis import strategies as st
from models import ResNet, Transformer, image
from torch import nn
from toys import Three, plain

import graphdiff
from graphdiff.gate import acceptance_file
from graphdiff.gate.weighing import apply_acceptances
from graphdiff.verdict import Checked


def broken(old, new, **config):
    found = graphdiff.check(compare(old, new), config={key.replace("_", "-"): value for key, value in config.items()})
    return {violation.rule: violation for violation in found if violation.severity != "info"}


def mlp(*layers, x=(2, 4), named=True):
    return dump(nn.Sequential(*layers), torch.ones(x), named=named)


def fc(width_in=4, width=4, **options):
    return nn.Linear(width_in, width, **options)


def abc(forward, **modules):
    return dump(Three(forward, **modules), torch.ones(2, 4))


def test_the_fixture_edit_breaks_three_rules_gravest_first():
    found = graphdiff.check(graphdiff.diff(OLD, NEW), config={})
    assert [(violation.severity, violation.rule) for violation in found] == [
        ("error", "checkpoint-break"),
        ("error", "output-changed"),
        ("warning", "skip-removed"),
        ("info", "graph-changed"),
    ]
    assert "fc.weight" in NEW.read_text().splitlines()[found[0].line - 1]


@pytest.mark.parametrize(
    "layers", [(fc(4, 9), nn.ReLU(), fc(9)), (fc(), nn.Dropout(), nn.ReLU(), fc()), (fc(), nn.ReLU(), fc(), fc())]
)
def test_the_keys_are_those_that_load_state_dict_refuses(layers):
    old, new = nn.Sequential(fc(), nn.ReLU(), fc()), nn.Sequential(*layers)
    with pytest.raises(RuntimeError) as refusal:
        new.load_state_dict(old.state_dict())
    said = {key for key in {**old.state_dict(), **new.state_dict()} if key in str(refusal.value)}
    assert set(broken(mlp(*old), mlp(*new))["checkpoint-break"].subjects) == said


@pytest.mark.parametrize(
    "new",
    [
        abc(lambda m, x: m.c(m.a(x).relu())),
        abc(lambda m, x: m.c(m.b(m.a(x).relu().detach()).relu())),
        abc(plain, b=fc().requires_grad_(False)),
    ],
    ids=["removed", "detached", "frozen"],
)
def test_vanished_parameters_are_one_gradient_lost(new):
    found = broken(abc(plain), new)
    assert list(found) == ["gradient-lost"]
    assert "removed, frozen or detached" in found["gradient-lost"].message


def test_unfreezing_breaks_no_checkpoint_and_a_new_front_layer_only_may():
    assert broken(abc(plain, b=fc().requires_grad_(False)), abc(plain)) == {}
    front = broken(abc(plain, a=fc().requires_grad_(False)), abc(plain))
    assert "unless they were frozen" in front["checkpoint-break"].message


def test_without_names_a_reshaped_weight_still_breaks_checkpoints_and_a_larger_batch_does_not():
    assert "checkpoint-break" in broken(mlp(fc(), fc(), named=False), mlp(fc(4, 6), fc(6), named=False))
    model = fc()
    assert broken(*(dump(model, torch.ones(n, 4, requires_grad=True), named=False) for n in (2, 3))) == {}


@pytest.mark.parametrize("shape", [(5, 6), (2, 9), (3, 32), (1, 50)])
def test_batch_size_and_sequence_length_change_no_output(shape):
    old = dump(Transformer(1), torch.zeros(2, 6, dtype=torch.long))
    assert broken(old, dump(Transformer(1, activation=nn.GELU), torch.zeros(shape, dtype=torch.long))) == {}


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: plain(m, x)[:, :2],
        lambda m, x: plain(m, x).sum(1),
        lambda m, x: (plain(m, x), x * m.a.bias),
        lambda m, x: plain(m, x).t(),
    ],
)
def test_other_results_are_output_changed(forward):
    assert "output-changed" in broken(abc(plain), abc(forward))


def test_a_new_head_is_seen_behind_a_new_batch_size():
    found = broken(mlp(fc()), mlp(fc(4, 7), x=(3, 4)))
    assert found["output-changed"].subjects == {"output": "(*, 7)"}


def test_a_stride_that_shrinks_the_result_is_output_changed():
    old, new = (dump(nn.Conv2d(3, 4, 1, stride), image(), show_attrs=True) for stride in (1, 2))
    assert list(broken(old, new)) == ["output-changed"]


@pytest.mark.parametrize(
    "old",
    [lambda m, x: m.c((m.b(h := m.a(x).relu()) + h).relu()), lambda m, x: m.c((m.b(m.a(x).relu()) + x).relu())],
    ids=["inner", "from the input"],
)
def test_skip_removed(old):
    assert list(broken(abc(old), abc(plain))) == ["skip-removed"]
    assert broken(abc(plain), abc(old)) == {}


def test_a_block_takes_its_skip_norms_and_activations_with_it():
    assert list(broken(dump(ResNet((1, 1, 3)), image()), dump(ResNet((1, 1, 2)), image()))) == ["gradient-lost"]


def test_nonlinearity_removed_needs_two_linear_layers_that_now_touch():
    found = broken(abc(plain), abc(lambda m, x: m.c(m.b(m.a(x)).relu())))
    assert found["nonlinearity-removed"].message == "nothing non-linear is left between a and b"
    assert broken(abc(lambda m, x: plain(m, x).relu()), abc(plain)) == {}
    assert broken(abc(lambda m, x: m.c(m.b(m.a(x).relu().tanh()).relu())), abc(plain)) == {}
    assert (
        broken(FIXTURES / "transformer-old.dot", dump(Transformer(activation=nn.GELU), torch.zeros(2, 6).long())) == {}
    )


def test_normalization_removed_but_not_swapped():
    def with_norm(norm):
        return abc(lambda m, x: m.c(m.b(m.n(m.a(x)).relu()).relu()), n=norm)

    old = with_norm(nn.LayerNorm(4, elementwise_affine=False))
    assert list(broken(old, abc(plain))) == ["normalization-removed"]
    assert broken(old, with_norm(nn.BatchNorm1d(4, affine=False))) == {}


def test_tying_is_blamed_once():
    tied = Transformer(1)
    tied.head.weight = tied.embed.weight
    old, new = (dump(model, torch.zeros(2, 6, dtype=torch.long)) for model in (Transformer(1), tied))
    assert list(broken(old, new)) == list(broken(new, old)) == ["weight-tying-changed"]


@pytest.mark.parametrize(
    ("config", "is_over"),
    [
        ({"max_parameters": 76}, False),
        ({"max_parameters": 75}, True),
        ({"max_growth": "90%"}, False),
        ({"max_growth": "89%"}, True),
        ({"max_growth": 35}, True),
        ({"max_parameters": "1.5K"}, False),
        ({}, False),
    ],
)
def test_budgets(config, is_over):
    assert ("parameter-budget" in broken(mlp(fc(), fc()), mlp(fc(4, 8), fc(8)), **config)) == is_over  # 40 to 76


@pytest.mark.parametrize(
    ("pattern", "is_hit"), [("layer1", False), ("layer1.*", False), ("layer3", True), ("f?", True), ("layer2.1", True)]
)
def test_protected_modules(pattern, is_hit):
    assert ("protected-module" in broken(OLD, NEW, protected_modules=[pattern])) == is_hit


def test_protection_does_not_pass_for_want_of_names():
    assert "names" in broken(FIXTURES / "resnet-unnamed.dot", NEW, protected_modules=["x"])["protected-module"].message


def test_ignored_modules_and_severities():
    assert list(broken(OLD, NEW, ignore_modules=["fc", "layer3"])) == ["skip-removed"]
    rules = {"checkpoint-break": "off", "output-changed": "info", "graph-changed": "error"}
    assert list(broken(OLD, NEW, rules=rules)) == ["graph-changed", "skip-removed"]


def test_a_blank_new_graph_is_refused():
    with torch.no_grad(), pytest.warns(graphdiff.GraphdiffWarning):
        blank = compare(OLD, mlp(fc()))
    with pytest.raises(graphdiff.GraphdiffError, match="no_grad"):
        graphdiff.check(blank, config={})


def test_a_written_out_activation_holds_no_skip():
    a = linear("a")
    found = broken(written(linear("b", Op("Mul0", a, Op("Add0", Op("Tanh0", a))))), written(linear("b", a)))
    assert list(found) == ["nonlinearity-removed"]


@given(st.integers(0, 10**6), st.integers(0, 4), st.booleans())
def test_a_graph_is_changed_exactly_when_it_differs_and_every_violation_can_be_accepted(seed, edits, named):
    diff = compare(written(*random_model(seed), named=named), written(*random_model(seed, edits), named=named, seed=1))
    found = graphdiff.check(diff, config={"protected-modules": ["block.*"], "max-growth": 0})
    assert any(violation.rule == "graph-changed" for violation in found) != diff.identical
    entries = [entry for violation in found for entry in acceptance_file.entries_of(violation)]
    stored = acceptance_file.render(acceptance_file.new_acceptance("model.dot", "", "", entries)).encode()
    for acceptances, failures in (([], found), (acceptance_file.parse(stored, "accepted.toml"), [])):
        apply_acceptances(dump := Checked("model.dot", "modified", violations=found), acceptances, "info")
        assert dump.failures == failures
