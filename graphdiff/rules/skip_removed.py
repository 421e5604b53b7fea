"""An addition or concatenation of two paths is gone, and the layers are not."""

from graphdiff.edits.facts.base import OtherModel
from graphdiff.edits.facts.idioms import IdiomChanged
from graphdiff.edits.facts.parts import Adapter, Branch, Skip, Trained
from graphdiff.edits.place import Place
from graphdiff.graph.model import OP
from graphdiff.graph.operands import data_of, weight_of
from graphdiff.graph.ops import ADD, BLENDS, EMBEDDING, LINEAR_MAPS, NORMS
from graphdiff.rules.evidence import Evidence, count_ops, skipped_places, traded_ops
from graphdiff.rules.rule import Breach, Rule, subjects_at
from graphdiff.rules.violation import WARNING
from graphdiff.wording.places import fold_places

_UNSEEN = -1  # stands for what torchviz does not draw: the model's input, or a constant


def check(evidence: Evidence) -> Breach | None:
    places: list[Place] = []
    doubt = ""
    for edit, changes in evidence.effective_edits:
        if isinstance(edit.fact, Branch) and edit.fact.is_parallel:
            continue
        gone, come = traded_ops(changes)
        if isinstance(gist := edit.fact.group_key(), Skip) and not gist.added:
            places += skipped_places(edit)
        elif not isinstance(edit.fact, Adapter | Trained | OtherModel | IdiomChanged) and not count_ops(
            evidence.new, come, BLENDS
        ):
            if count_ops(evidence.old, gone, LINEAR_MAPS) <= 2:  # more layers are a block
                for a in gone:
                    starts = _starts_of_joined_paths(evidence, a)
                    if len(starts) > 1 and (_UNSEEN not in starts or (not come and _is_only_join(evidence, gone))):
                        places.append(evidence.old_places.of(a))
                        doubt = (
                            " (or an added constant: torchviz does not draw the input)" if _UNSEEN in starts else doubt
                        )
    if not places:
        return None
    return Breach(f"skip connection removed: {fold_places(places)}{doubt}", subjects_at(places, "removed"))


def _starts_of_joined_paths(evidence: Evidence, join: int) -> set[int]:
    """Return the kept nodes that lead into a join through one layer at most. For a removed block, that is one."""
    old = evidence.old
    if old.nodes[join].op != ADD:
        return set()
    hides_input = old.graph.shows.only_gradient_paths
    starts = {_UNSEEN} if hides_input and len(old.nodes[join].inputs) == 1 else set()
    for source in data_of(old.graph, join):
        layers = 0
        while source != _UNSEEN and old.is_alone(source) and len(above := data_of(old.graph, source)) <= 1:
            layers += weight_of(old.graph, source) is not None
            source = above[0] if above and above[0] < source else _UNSEEN
        if layers <= 1 and (hides_input if source == _UNSEEN else not old.is_alone(source)):
            starts.add(source)
    return starts


def _is_only_join(evidence: Evidence, gone: list[int]) -> bool:
    """Return True if the addition is no mere step of a formula, like the `1 +` in a written-out activation."""
    steps = [evidence.old.nodes[a].op for a in gone if evidence.old.nodes[a].role == OP]
    return all(op in LINEAR_MAPS | NORMS | {EMBEDDING} for op in steps[:-1])


RULE = Rule("skip-removed", WARNING, "Everything still loads and runs, and a deep model trains worse.", check)
