"""What two exported models need before and after they are compared."""

from collections.abc import Mapping
from dataclasses import replace

from msgspec import structs

from graphdiff.compare.caveats import Caveat, Note
from graphdiff.compare.comparison import MODIFIED, Change, Comparison, Setting, Version
from graphdiff.graph import ops, tolerances
from graphdiff.graph.distance import gap
from graphdiff.graph.model import BUFFER, OUTPUT, PARAMETER, STATE_ROLES, Graph, Node, stand_ins
from graphdiff.graph.open_sizes import differ_only_in_made_up_names
from graphdiff.match import Matching, match

_MODES = {"bilinear": "linear", "bicubic": "cubic"}  # opset 20 renamed them
_FUSED_WITH_MASKS = ("Attention", "EmbedLayerNormalization")
_ONLY_IN_MODE = {"nearest_mode": "nearest", "cubic_coeff_a": "cubic"}


def match_nodes(old: Graph, new: Graph, renames: Mapping[str, str]) -> Matching:
    """Pair the nodes. A file does not always say whether a tensor is a parameter, so that does not part a pair."""
    if old.shows.own_weights and new.shows.own_weights and old.shows.details and new.shows.details:
        old, new = _with_one_tensor_role(old), _with_one_tensor_role(new)
    matching = match(old, new, renames)
    if old.shows.conversions or new.shows.conversions:
        _part_norms_from_biases(old, new, matching.forward, matching.backward)
        _part_norms_from_biases(new, old, matching.backward, matching.forward)
    return matching


def _part_norms_from_biases(graph: Graph, other: Graph, partner: list[int], other_partner: list[int]) -> None:
    """Unpair a batch norm's tensor from a layer's bias. Folding the norm makes a new bias of that shape."""
    of_norms = {source for node in graph.nodes if node.op == ops.BATCH_NORM for source in node.inputs[1:]}
    biases = {source for node in other.nodes if node.op in ops.LINEAR_MAPS for source in node.inputs[2:]}
    own_biases = {source for node in graph.nodes if node.op in ops.LINEAR_MAPS for source in node.inputs[2:]}
    for index in of_norms - own_biases:
        if graph.nodes[index].role in STATE_ROLES and partner[index] in biases:
            other_partner[partner[index]] = -1
            partner[index] = -1


def _with_one_tensor_role(graph: Graph) -> Graph:
    return replace(graph, nodes=[structs.replace(n, role=PARAMETER) if n.role == BUFFER else n for n in graph.nodes])


def is_respelled(old: Graph, new: Graph) -> bool:
    """Return True for a model and an export, and for two files that were not optimised alike."""
    if not all(graph.shows.all_settings and graph.shows.modules for graph in (old, new)):
        return False
    return old.shows.conversions != new.shows.conversions or _optimisation(old) != _optimisation(new)


def _optimisation(graph: Graph) -> tuple[bool, bool, bool]:
    return graph.facts.is_optimised, bool(graph.facts.fused_ops), fuses_masks(graph)


def fuses_masks(graph: Graph) -> bool:
    return any(op in graph.facts.fused_ops for op in _FUSED_WITH_MASKS)


def settings_that_act(x: Node, y: Node) -> tuple[dict[str, str], dict[str, str]]:
    """Return the settings of two paired nodes and their file settings, in one spelling and without idle ones."""
    before, after = {**(x.attrs or {}), **x.file_settings}, {**(y.attrs or {}), **y.file_settings}
    if before == after:
        return before, after
    modes = {_MODES.get(own["mode"], own["mode"]) for own in (before, after) if "mode" in own}
    if x.op in (ops.INTERPOLATE, ops.GRID_SAMPLE) and modes:
        for own in (before, after):
            if "mode" in own:
                own["mode"] = _MODES.get(own["mode"], own["mode"])
            for key, mode in _ONLY_IN_MODE.items():
                if modes != {mode}:
                    own.pop(key, None)
    if before.get(ops.OPEN_SIZES) != after.get(ops.OPEN_SIZES) and differ_only_in_made_up_names(x, y):
        before.pop(ops.OPEN_SIZES, None)
        after.pop(ops.OPEN_SIZES, None)
    if ops.CUT not in before or ops.CUT not in after:  # an exporter may have stored the part by itself
        before.pop(ops.CUT, None)
        after.pop(ops.CUT, None)
    if any(before.get(key) != after.get(key) for key in {*before, *after} - {ops.SIZE_LIMITS}):
        before.pop(ops.SIZE_LIMITS, None)  # they would repeat what the other settings say
        after.pop(ops.SIZE_LIMITS, None)
    return before, after


def without_folded_factors(graph: Graph, other: Graph, partner: list[int]) -> Graph:
    """Remove the multiplications that the other model's optimiser folded into a weight."""
    nodes, folded = graph.nodes, []
    for index, node in enumerate(nodes):
        factors = [source for source in node.inputs[1:] if nodes[source].role in STATE_ROLES]
        if node.op != ops.MUL or partner[index] >= 0 or len(node.inputs) != 1 + len(factors):
            continue
        layer = node.inputs[0]
        layer = nodes[layer].inputs[0] if nodes[layer].op == ops.RESHAPE else layer
        operands = other.nodes[partner[layer]].inputs if partner[layer] >= 0 else []
        if any(other.nodes[source].details.rescaled for source in operands):
            folded.append(index)
    gone = {*folded, *(source for index in folded for source in nodes[index].inputs[1:])}
    kept = [index for index in range(len(nodes)) if index not in gone]
    return graph.keeping(kept, stand_ins(nodes, folded)) if folded else graph


def with_export_facts(comparison: Comparison, strict: bool) -> Comparison:
    """Return the comparison with a note for each difference of the files that is no change. With `strict` it is one."""
    old, new = comparison.old, comparison.new
    was, now = old.graph.facts, new.graph.facts
    facts = Setting("opset", was.opset, now.opset), Setting("plumbing", was.plumbing, now.plumbing)
    differing = tuple(fact for fact in facts if fact.old != fact.new)
    changes, notes = list(comparison.changes), []
    end = next((b for b in new.graph.having(OUTPUT) if not new.is_alone(b)), None)
    if end is not None:
        if strict and differing:
            changes.append(Change(MODIFIED, new.partner[end], end, differing))
        fusions = [", ".join(own.fused_ops) or "none" for own in (was, now)]
        # Between two optimised files, other fused ops may only follow from an edit.
        if fusions[0] != fusions[1] and ("none" in fusions or not changes or comparison.data_paths):
            changes.append(Change(MODIFIED, new.partner[end], end, (Setting(ops.FUSED_OPS, *fusions),)))
    if not strict and not comparison.data_paths:
        if was.opset != now.opset and was.is_optimised == now.is_optimised:  # the runtime imports all its domains
            notes.append(Note(Caveat.OTHER_OPSET, (was.opset, now.opset)))
        if was.plumbing != now.plumbing:
            notes.append(Note(Caveat.OTHER_PLUMBING, (was.plumbing, now.plumbing)))
    if sizes := now.sample_sizes or was.sample_sizes:
        notes.append(Note(Caveat.SAMPLE_SIZES, (", ".join(sizes),)))
    old, new = _counting_constants_alike(old, new), _counting_constants_alike(new, old)
    return replace(comparison, old=old, new=new, changes=changes).with_notes(notes)


def _counting_constants_alike(side: Version, other: Version) -> Version:
    """Return the side with no parameters counted for a tensor whose values the other file holds as a constant."""
    nodes, trainable = list(side.nodes), side.trainable
    for index, node in enumerate(side.nodes):
        own, counterpart = node.stored, None if side.is_alone(index) else other.nodes[side.partner[index]].stored
        if not (
            node.trainable and own and counterpart and counterpart.is_constant and own.summary and counterpart.summary
        ):
            continue
        is_quantised = own.scales and not counterpart.scales  # quantisers round tables too
        if node.parameters and (
            is_quantised or gap(own.summary.sketch, counterpart.summary.sketch) < tolerances.HALF_PRECISION
        ):
            trainable -= node.parameters
            nodes[index] = structs.replace(node)
            nodes[index].add_file_details(parameters=0)
    if trainable == side.trainable:
        return side
    return replace(side, graph=replace(side.graph, nodes=nodes), trainable=trainable)
