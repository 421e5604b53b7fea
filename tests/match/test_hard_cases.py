import sys

import pytest
from helpers import FIXTURES, OLD, Op, Weight, compare, kinds, linear, notes, written


def chain(*layers):
    """Layers given as (name, width in, width out), each with a relu."""
    x = None
    for name, *widths in layers:
        x = Op("Relu0", linear(name, x, *widths))
    return x


def test_operand_order_counts_unless_the_op_is_commutative():
    a, b = linear("a"), Op("Relu0", linear("b"))
    assert kinds(written(Op("Sub0", a, b)), written(Op("Sub0", b, a))) == {"rewired": 1}
    assert kinds(written(Op("Add0", a, b)), written(Op("Add0", b, a))) == {}
    assert kinds(written(Op("Add0", a, b, alpha=2)), written(Op("Add0", b, a, alpha=2))) == {"rewired": 1}


def test_a_swap_behind_a_new_op_is_seen():
    a, b = linear("a"), linear("b")
    assert kinds(written(Op("Sub0", a, b)), written(Op("Sub0", Op("Tanh0", b), a))) == {"added": 1, "rewired": 1}


def test_output_order_counts():
    a, b = linear("a"), linear("b")
    assert set(kinds(written(a, b), written(b, a))) == {"rewired"}


@pytest.mark.parametrize("names", [("a", "b"), ("fc1", "fc2"), ("layers.0", "layers.1")])
def test_swapped_layers_are_rewired_not_renamed(names):
    assert set(kinds(written(chain(*zip(names))), written(chain(*zip(names[::-1]))))) == {"rewired"}


def test_an_insertion_renumbers_what_follows():
    old = chain(("0", 6, 8), ("2", 8, 5), ("4", 5, 4))
    new = chain(("0", 6, 8), ("2", 8, 8), ("4", 8, 5), ("6", 5, 4))
    assert kinds(written(old), written(new)) == {"added": 4, "renamed": 4}
    assert kinds(written(old, named=False), written(new, named=False)) == {"added": 4}


def test_an_insertion_stays_in_its_own_of_many_like_branches():
    def experts(depths):
        stem, branches = linear(None), []
        for depth in depths:
            branches.append(stem)
            for _ in range(depth):
                branches[-1] = Op("Relu0", linear(None, branches[-1]))
        return written(Op("Stack0", *branches))

    assert kinds(experts([3, 3, 3, 3]), experts([3, 4, 3, 3])) == {"added": 4}


def test_a_busy_layer_is_not_taken_for_the_op_added_behind_it():
    def fan(x):
        return written(Op("Cat0", *(linear(None, x) for _ in range(5))))

    x = linear(None, Op("Relu0", linear(None)), 8, 4)
    assert kinds(fan(x), fan(Op("Tanh0", x))) == {"added": 1}


def residual_stack(count, shared=False, gelu_at=(), width=8):
    x, weight = linear(None), Weight(None, width, width)
    for step in range(count):
        y = Op("Mm0", x, Op("T0", weight if shared else Weight(None, width, width)))
        x = Op("Add0", x, Op("Gelu0" if step in gelu_at else "Relu0", y))
    return written(x)


@pytest.mark.parametrize("shared", [False, True])
def test_scattered_edits_in_a_deep_stack(shared):
    assert kinds(residual_stack(3000, shared), residual_stack(3000, shared, {5, 1500, 2990})) == {"replaced": 3}


def test_a_deep_stack_that_changes_everywhere():
    new = residual_stack(1500, gelu_at=range(1500), width=9)
    assert kinds(residual_stack(1500), new) == {"replaced": 1500, "reshaped": 1500}


def test_a_long_insertion_is_only_an_insertion():
    assert kinds(residual_stack(900, gelu_at={3}), residual_stack(2000, gelu_at={3, 800})) == {"added": 4400}


def test_a_search_that_hits_its_bound_says_so(monkeypatch):
    monkeypatch.setattr(sys.modules["graphdiff.match.repair"], "_WORK", -1)
    assert "cut short" in notes(OLD, FIXTURES / "transformer-old.dot")


def test_unrelated_models_are_said_to_share_little():
    assert "share little" in notes(OLD, FIXTURES / "transformer-old.dot")
    assert "share little" not in notes(FIXTURES / "transformer-old.dot", FIXTURES / "transformer-new.dot")


def test_a_model_with_new_names_and_new_activations_is_still_the_same_model():
    def model(name, activation):
        x = None
        for width in range(8, 20):
            x = Op(activation, linear(f"{name}{width}", x, width, width + 1))
        return written(x)

    assert "share little" not in notes(model("fc", "Relu0"), model("dense", "Gelu0"))


@pytest.mark.parametrize("named", [True, False])
def test_a_layer_that_pytorch_splits_into_groups_keeps_its_weight(named):
    x, weight = linear("a"), Weight("c.weight", 4, 1, 3, 3)
    groups = [Op("ThnnConv2D", Op("Slice", x), Op("Slice", weight)) for _ in range(4)]
    old, new = (written(Op("Relu0", y), named=named) for y in (Op("Cat", *groups), Op("Convolution0", x, weight)))
    assert {(change["old"] or change["new"])["role"] for change in compare(old, new).to_dict()["changes"]} == {"op"}


def test_a_layer_can_leave_a_list_while_the_others_renumber():
    old = chain(("body.0", 6, 8), ("body.1", 8, 5), ("body.2", 5, 4))
    new = chain(("body.0", 8, 5), ("body.1", 5, 4))
    assert kinds(written(old), written(new)) == {"removed": 4, "renamed": 4}
    moved = chain(("stem", 6, 8), ("body.0", 8, 5), ("body.1", 5, 4))
    assert kinds(written(old), written(moved)) == {"renamed": 6}


def test_a_frozen_layer_that_runs_as_a_batched_product_is_not_taken_for_its_adapter():
    x = Op("Relu0", linear(None))
    low_rank = Op("Mm0", Op("Mm0", x, Op("T0", Weight(None, 2, 8))), Op("T0", Weight(None, 6, 2)))
    new = Op("Add0", Op("Add0", Op("Bmm0", x)), Op("Mul0", low_rank))
    old = Op("Add0", Op("Mm0", x, Op("T0", Weight(None, 6, 8))), Weight(None, 6))
    assert kinds(*(written(Op("Gelu0", y)) for y in (old, new))) == {"added": 6, "removed": 2, "replaced": 1}
