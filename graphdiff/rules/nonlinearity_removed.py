"""Two linear layers or convolutions lost the activation between them."""

from collections.abc import Callable, Sequence
from functools import cache

from graphdiff.compare.comparison import REMOVED, REPLACED, Version
from graphdiff.graph.model import OP
from graphdiff.graph.ops import (
    ACTIVATIONS,
    LINEAR_MAPS,
    keeps_linearity,
)
from graphdiff.rules.evidence import Evidence
from graphdiff.rules.rule import Breach, Rule, subjects_at
from graphdiff.rules.violation import WARNING
from graphdiff.wording.counts import listing
from graphdiff.wording.places import mention_text

_REACH = 64  # nodes that one walk may visit


def check(evidence: Evidence) -> Breach | None:
    old, new, pairs = evidence.old, evidence.new, {}
    fed_by = cache(_fed_linearly_by)  # along a residual stream, many activations lead to the same layers
    for change in (change for _, changes in evidence.effective_edits for change in changes):
        if change.kind not in (REMOVED, REPLACED) or old.nodes[change.old].op not in ACTIVATIONS:
            continue
        near = [
            _linear_maps(old, change.old, step, lambda a: old.is_alone(a) or keeps_linearity(old.nodes[a]))
            for step in (lambda a: old.nodes[a].inputs, old.consumers.__getitem__)
        ]
        firsts, seconds = ([a for a in found if not old.is_alone(a)] for found in near)
        for second in seconds:
            had, has = fed_by(old, second), fed_by(new, old.partner[second])
            if joined := [a for a in firsts if a not in had and old.partner[a] in has]:
                pairs[old.partner[second]] = old.partner[max(joined)]
    if not pairs:
        return None
    places = evidence.new_places
    said = listing((" and ".join(mention_text(places.mention(index)) for index in (a, b)) for b, a in pairs.items()), 2)
    line = next((new.nodes[b].lines[0] for b in pairs if new.nodes[b].lines), None)
    return Breach(
        f"nothing non-linear is left between {said}", subjects_at(map(places.of, pairs), "linear input"), line
    )


def _fed_linearly_by(version: Version, layer: int) -> list[int]:
    nodes = version.nodes
    return _linear_maps(version, layer, lambda index: nodes[index].inputs, lambda index: keeps_linearity(nodes[index]))


def _linear_maps(
    version: Version, start: int, step: Callable[[int], Sequence[int]], passes: Callable[[int], bool]
) -> list[int]:
    """Return the nearest linear maps in one direction."""
    found, queue, seen = [], [start], {start}
    for index in queue:
        for other in step(index)[:_REACH]:
            if other in seen or len(seen) > _REACH or version.nodes[other].role != OP:
                continue
            seen.add(other)
            if version.nodes[other].op in LINEAR_MAPS:
                found.append(other)
            elif passes(other):
                queue.append(other)
    return found


RULE = Rule("nonlinearity-removed", WARNING, "Together they can do no more than one.", check)
