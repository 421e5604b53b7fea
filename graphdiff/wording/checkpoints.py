"""The headline for a checkpoint against another, or against a model. Nothing is run, so it tells no results."""

from graphdiff.compare.comparison import MODIFIED, Comparison
from graphdiff.compare.weights.checkpoints import TIED_TO
from graphdiff.wording.counts import amount, plural
from graphdiff.wording.weights import weights_text


def checkpoint_headline(comparison: Comparison, edits: int) -> str:
    old, new, weights = comparison.old, comparison.new, comparison.weights
    parts = [plural(edits, "edit")] if edits else []
    if old.graph.shows.only_tensors != new.graph.shows.only_tensors:
        checkpoint = old if old.graph.shows.only_tensors else new
        is_whole = not (weights and (weights.missing_before if checkpoint is old else weights.missing))
        loads = is_whole and all(change.kind == MODIFIED for change in comparison.changes)
        answer = "The checkpoint loads" if loads else "The checkpoint does not load"
        if loads and any(node.attr(TIED_TO) for node in checkpoint.nodes):
            answer += ", but loses weights: it has different values for keys that the model ties"
        parts.insert(0, answer)
    elif not edits:
        parts.append("Same keys and shapes")
    if news := weights_text(weights):
        parts.append(news)
    elif weights and weights.unchanged and not weights.uncompared:
        parts.append(f"same weights in {plural(len(weights.unchanged), 'shared tensor' if edits else 'tensor')}")
    if all(node.shape is not None for side in (old, new) for node in side.nodes):
        parts.append(" → ".join(dict.fromkeys(map(amount, (old.trainable, new.trainable)))) + " stored values")
    return " · ".join(parts)
