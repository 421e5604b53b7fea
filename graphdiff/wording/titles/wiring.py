"""Sentences for nodes that read other inputs or stand in another order."""

from graphdiff.edits.facts import wiring
from graphdiff.edits.place import Mention
from graphdiff.graph.names import common_module, parent
from graphdiff.wording.counts import listing
from graphdiff.wording.ops import layer_text, op_text, steps_text
from graphdiff.wording.places import mention_text
from graphdiff.wording.titles.sentence import sentence


@sentence.register
def _tying(fact: wiring.Tying) -> str:
    relation = "tied: shares the weight of" if fact.is_tied else "untied: no longer shares with"
    resized = "; {} becomes {}".format(*map(layer_text, fact.resized)) if fact.resized else ""
    return f"weights {relation} {mention_text(fact.owner)}{resized}"


@sentence.register
def _reordered(fact: wiring.Reordered) -> str:
    if fact.common and len(fact.moves) != 1:
        return f"order changed: {_move_text(fact.common)}" + (f", in {len(fact.moves):,} places" if fact.moves else "")
    return f"order changed: {listing(map(_move_text, fact.moves), 2)}"


def _move_text(move: wiring.OpMove) -> str:
    side = "before" if move.is_earlier else "after"
    return f"{mention_text(move.mover)} now comes {side} {mention_text(move.passed)}"


@sentence.register
def _outputs_reordered(fact: wiring.OutputsReordered) -> str:
    return "outputs reordered"


@sentence.register
def _operands(fact: wiring.Operands) -> str:
    if fact.old_count != fact.new_count:
        return f"{op_text(fact.op)} has {fact.new_count} operands, not {fact.old_count}"
    return f"operands of {op_text(fact.op)} {'swapped' if fact.old_count == 2 else 'reordered'}"


@sentence.register
def _other_inputs(fact: wiring.OtherInputs) -> str:
    return f"other inputs for {listing(map(op_text, fact.ops))}"


@sentence.register
def _other_operand(fact: wiring.OtherOperand) -> str:
    return f"{op_text(fact.op)} reads {steps_text(fact.new)}, not {steps_text(fact.old)}"


@sentence.register
def _skip_rewired(fact: wiring.SkipRewired) -> str:
    if not fact.join:
        return "skip connection moved"
    was, now = _side_by_side(fact.lost, fact.gained)
    if was and now:
        return f"skip connection moved: starts at {now}, not at {was}"
    return f"skip connection {'removed' if was else 'added'}: from {was or now} into {op_text(fact.join)}"


@sentence.register
def _rewired(fact: wiring.Rewired) -> str:
    was, now = _side_by_side(fact.lost, fact.gained)
    op = op_text(fact.op)
    if was and now:
        return f"{op} reads {now}, not {was}"
    return f"{op} no longer reads {was}" if was else f"{op} also reads {now}"


@sentence.register
def _reads_another(fact: wiring.ReadsAnother) -> str:
    sources = "an earlier result", f"the {op_text(fact.nearer)}"
    return "{} reads {}, not {}".format(op_text(fact.op), *(sources if fact.is_earlier else sources[::-1]))


def _side_by_side(old: tuple[Mention, ...], new: tuple[Mention, ...]) -> tuple[str, str]:
    """Return two lists of nodes as text, without the start that their long module paths share."""
    first, second = (listing(map(mention_text, side), 2) for side in (old, new))
    shared = common_module(parent(phrase.rpartition(" ")[2]) for phrase in (first, second))
    if "." not in shared:
        return first, second
    return first.replace(f"{shared}.", "…"), second.replace(f"{shared}.", "…")


@sentence.register
def _inputs_swapped(fact: wiring.InputsSwapped) -> str:
    *others, final = map(str, fact.inputs)
    return f"inputs {', '.join(others)} and {final} {'swapped' if len(others) == 1 else 'reordered'}"
