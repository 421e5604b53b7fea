"""Sentences for idioms, and for the settings that an author named."""

from graphdiff.edits.facts import idioms, parts
from graphdiff.graph.idioms.norm import Placement
from graphdiff.wording.counts import listing
from graphdiff.wording.idioms import change_text, trade_text
from graphdiff.wording.moves import move_text
from graphdiff.wording.ops import layer_text, settings_text
from graphdiff.wording.titles.sentence import sentence

_PLACEMENTS = {
    Placement.PRE: "pre-norm",
    Placement.POST: "post-norm",
    Placement.BRANCH: "norm at the end of the branch",
}


@sentence.register
def _idiom_changed(fact: idioms.IdiomChanged) -> str:
    return change_text(fact)


@sentence.register
def _norm_moved(fact: idioms.NormMoved) -> str:
    return f"{_PLACEMENTS[fact.old]} → {_PLACEMENTS[fact.new]}"


@sentence.register
def _fused(fact: idioms.Fused) -> str:
    apart = f"{', '.join(fact.parts[:-1])} and {fact.parts[-1]}"
    whole = fact.whole + (f" ({layer_text(fact.layer)})" if fact.layer else "")
    return f"{apart} fused into {whole}" if fact.is_fused else f"fused {whole} split into {apart}"


@sentence.register
def _weights_moved(fact: idioms.WeightsMoved) -> str:
    return move_text(fact.move)


@sentence.register
def _module_settings(fact: idioms.ModuleSettings) -> str:
    effects = f" ({listing(map(sentence, fact.effects), 2)})" if fact.effects else ""
    return f"{fact.owner}: {settings_text(fact.settings)}{effects}"


@sentence.register
def _module_rewritten(fact: parts.ModuleRewritten) -> str:
    traded = trade_text(fact.gone, fact.come) or ": the same ops, wired or set otherwise"
    return f"{fact.owner or 'these ops'} rewritten{traded}"


@sentence.register
def _rewritten(fact: parts.Rewritten) -> str:
    """Name the idioms first, since the other ops mostly changed because of them."""
    named = [sentence(part) for part in fact.parts if isinstance(part, idioms.IdiomChanged)]
    rest = f"{fact.owner or 'other ops'} rewritten{trade_text(fact.gone, fact.come)}"
    if len(named) == len(fact.parts):
        return "; ".join(named)
    if len(fact.parts) == 2 and all(len(sentence(part)) < 48 for part in fact.parts):
        return "; ".join(map(sentence, fact.parts))
    return "; ".join([*named[:3], "other ops rewritten" if named else rest])
