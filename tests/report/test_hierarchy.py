import networkx as nx
from helpers import Op, linear, random_model, written
from hypothesis import given
from hypothesis import strategies as st
from samples import residual_stack

from graphdiff.analysis import analyse
from graphdiff.formats import read_data
from graphdiff.report.blocks import RowItem, find_blocks
from graphdiff.report.hierarchy import Hierarchy
from graphdiff.report.merged_graph import MergedGraph
from graphdiff.report.summary import Summary
from graphdiff.report.visits import find_visits


def hierarchy(old, new):
    return Hierarchy(MergedGraph(Summary(analyse(*(read_data(text.encode(), "dump") for text in (old, new))))))


def top(old, new):
    return [(part.title, part.status) for part in hierarchy(old, new).root.children if part.children]


def test_a_block_that_came_is_one_of_its_own():
    assert [status for _, status in top(residual_stack(5), residual_stack(6))].count("added") == 1


def test_a_value_that_every_block_reads_joins_none_of_them():
    x, mask = linear(None), Op("Sigmoid0", linear(None, None, 2))
    for _ in range(30):
        x = Op("Add0", x, linear(None, Op("Mul0", linear(None, x), mask)))
    text = written(x, named=False)
    assert int(max((title for title, _ in top(text, text)), key=len).rpartition("×")[2]) >= 28


def test_a_long_row_of_unlike_layers_is_cut_into_stretches():
    x = None
    for width in range(2, 500):
        x = linear(None, x, width - 1, width)
    tree = hierarchy(text := written(x, named=False), text)
    assert max(len(part.children) for leaf in tree.leaves for part in leaf.path_from_root()) < 30


@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 4), st.booleans()), min_size=1, max_size=80))
def test_blocks_cover_the_row_in_order(row):
    steps = [RowItem(form, place + span, is_activation) for place, (form, span, is_activation) in enumerate(row)]
    found = find_blocks(steps)
    assert all(found) and [place for block in found for place in block] == list(range(len(row)))


@given(st.integers(0, 10**9), st.integers(1, 4), st.booleans())
def test_each_op_is_in_the_tree_once_and_marks_all_above_it(seed, edits, named):
    tree = hierarchy(*(written(*random_model(seed, count), named=named) for count in (0, edits)))
    assert sorted(tree.root.units) == list(range(len(tree.leaves)))
    for leaf in tree.leaves:
        assert leaf.path_from_root()[0] is tree.root
        assert leaf.status == "same" or all(part.status != "same" for part in leaf.path_from_root())


@given(st.lists(st.tuples(st.sampled_from(["", "f", "g", "h"]), st.sets(st.integers(0, 30), max_size=3)), max_size=30))
def test_visits_hold_each_op_once_and_form_no_loop(ops):
    sources = {op: [source for source in read if source < op] for op, (_, read) in enumerate(ops)}
    visits = find_visits(enumerate(module for module, _ in ops), sources)
    visit_of = {op: number for number, (module, own) in enumerate(visits) for op in own if ops[op][0] == module}
    assert sorted(visit_of) == sorted(op for _, own in visits for op in own) == list(range(len(ops)))
    edges = {(visit_of[source], visit_of[op]) for op, read in sources.items() for source in read}
    assert nx.is_directed_acyclic_graph(nx.DiGraph([(a, b) for a, b in edges if a != b]))


def test_lists_of_layers_that_take_turns_are_drawn_in_parts():
    x = None
    for name in ("ups.0", "downs.0", "ups.1", "downs.1"):
        x = linear(name, x)
    owners = [leaf.owner for leaf in hierarchy(written(x), written(x)).leaves if leaf.name]
    assert [(part.name, part.visit) for part in owners] == [
        (name, f"part {number} of 2") for number in (1, 2) for name in ("ups", "downs")
    ]
