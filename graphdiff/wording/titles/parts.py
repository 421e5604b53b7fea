"""Sentences for parts that were added, removed or replaced."""

from msgspec.structs import replace

from graphdiff.edits.facts import base, parts, remarks
from graphdiff.edits.steps import Op
from graphdiff.graph.ops import ADD
from graphdiff.wording.counts import listing, plural
from graphdiff.wording.ops import layer_text, op_text, settings_text, steps_text
from graphdiff.wording.titles.sentence import added_or_removed, sentence


@sentence.register
def _whole_model(fact: base.WholeModel) -> str:
    return f"the whole model was {added_or_removed(fact)}"


@sentence.register
def _other_model(fact: base.OtherModel) -> str:
    if not fact.old or not fact.new:
        return "another model: the two graphs share little"
    inputs, outputs = (
        _ends("inputs", fact.old.inputs, fact.new.inputs),
        _ends("outputs", fact.old.outputs, fact.new.outputs),
    )
    return f"another model, with {inputs}; and {outputs}"


def _ends(noun: str, old: tuple[base.End, ...], new: tuple[base.End, ...]) -> str:
    texts = (f"{end.name} {end.dtype}" + ("" if end.sizes is None else f"[{', '.join(end.sizes)}]") for end in new)
    gone = [end.name for end in old if end.name not in {kept.name for kept in new}]
    told = f"the {'same ' if old == new else ''}{noun} {listing(texts, 8) or 'none'}"
    return told + (f" (no longer {listing(gone)})" if gone else "")


@sentence.register
def _plain_changes(fact: base.PlainChanges) -> str:
    return listing(f"{op_text(op)} {kind}" for kind, op in fact.changes)


@sentence.register
def _tensors(fact: parts.Tensors) -> str:
    if fact.layer:
        return f"{op_text(fact.layer)}: {settings_text(fact.settings)}"
    if not fact.names:
        what = plural(fact.count, fact.role) if fact.count else fact.role
    else:
        what = f"{fact.role} {fact.names[0]}" if fact.count == 1 else listing(fact.names)
    return f"{'unused ' if fact.is_unused else ''}{what} {added_or_removed(fact)}"


@sentence.register
def _bias(fact: parts.Bias) -> str:
    exists, trains = ("added", "unfrozen") if fact.added else ("dropped", "frozen")
    return "bias " + {parts.Why.EXISTS: exists, parts.Why.TRAINS: trains}.get(fact.why, f"{exists} or {trains}")


@sentence.register
def _trained(fact: parts.Trained) -> str:
    what = layer_text(fact.layer) if fact.layer else plural(fact.count, "layer")
    if fact.added:
        return f"{what} {'is' if fact.layer else 'are'} trained now (added or unfrozen)"
    if fact.ops_stay:
        return f"{what} lost {'its' if fact.layer else 'their'} parameters (frozen, detached or removed)"
    return f"{what} vanished (removed, frozen or detached)"


@sentence.register
def _adapter(fact: parts.Adapter) -> str:
    return f"{'LoRA of rank' if fact.is_lora else 'adapter of width'} {fact.width} {added_or_removed(fact)}"


@sentence.register
def _branch(fact: parts.Branch) -> str:
    steps, join = steps_text(fact.steps), op_text(fact.join)
    if fact.is_parallel:
        return f"parallel {steps} {added_or_removed(fact)}, joined by {join}"
    return f"branch {added_or_removed(fact)}: {steps}, and the {join} that {'joins' if fact.added else 'joined'} it"


@sentence.register
def _skip(fact: parts.Skip) -> str:
    around = op_text(fact.around) if isinstance(fact.around, Op) else " … ".join(fact.around)
    own = f", with its {steps_text(fact.steps)}" if fact.steps else ""
    name = "U-Net skip connection" if fact.is_across_scales else "skip connection"
    return f"{name} {added_or_removed(fact)}{around and f' around {around}'}{own}"


@sentence.register
def _head(fact: parts.Head) -> str:
    return f"output head {added_or_removed(fact)}: {steps_text(fact.steps)}"


@sentence.register
def _shared_pass(fact: parts.SharedPass) -> str:
    what = "another pass" if fact.added else "one pass"
    if fact.times > 1:
        what = plural(fact.times, "pass")
    return f"{what} through shared layers {added_or_removed(fact)}: {steps_text(fact.steps)}"


@sentence.register
def _blocks(fact: parts.Blocks) -> str:
    likeness = ""
    if fact.like:
        likeness = f", same form as {fact.like}"
    elif fact.steps:
        likeness = f": {steps_text(fact.steps)}"
    if fact.is_like_neighbour:
        likeness += ", like its neighbour (the exact place is a tie)"
    return f"{fact.noun if fact.count == 1 else plural(fact.count, fact.noun)} {added_or_removed(fact)}{likeness}"


@sentence.register
def _layers(fact: parts.Layers) -> str:
    steps = steps_text(fact.steps)
    if fact.is_residual:
        return f"residual branch {added_or_removed(fact)}: {steps}"
    return f"{steps} {added_or_removed(fact)}"


@sentence.register
def _named_module(fact: parts.NamedModule) -> str:
    return f"{fact.owner} {added_or_removed(fact)}: {steps_text(fact.steps)}"


@sentence.register
def _layer_call(fact: parts.LayerCall) -> str:
    what = "residual branch" if fact.is_residual else "block"
    if fact.steps:
        what = steps_text(fact.steps)
    if fact.buffers:
        use = "used" if fact.added else "unused"
        return f"{what} {added_or_removed(fact)}; buffer {listing(fact.buffers)} is {use} now"
    rest = "reaches the output now" if fact.added else "no longer reaches the output, but is still in the model"
    return f"{'the path through ' if fact.is_path else ''}{what} {rest}"


@sentence.register
def _ops_on_tensor(fact: parts.OpsOnTensor) -> str:
    steps = replace(fact.steps, layers=tuple(replace(layer, operand=None) for layer in fact.steps.layers))
    return f"{listing(fact.names)} {'now goes' if fact.added else 'no longer goes'} through {steps_text(steps)}"


@sentence.register
def _ops(fact: parts.Ops) -> str:
    what = "addition of a constant or the input" if fact.has_unseen_operand else steps_text(fact.steps)
    if fact.constant:
        what = f"{'addition of' if fact.steps.layers[0].op.name == ADD else 'scaling by'} {fact.constant}"
    return f"{f'{fact.end} ({what})' if fact.end else what} {added_or_removed(fact)}"


@sentence.register
def _swapped(fact: parts.Swapped) -> str:
    return f"{steps_text(fact.old)} → {steps_text(fact.new)}"


@sentence.register
def _registration(fact: parts.Registration) -> str:
    what = "registered with the model now" if fact.is_registered else "no longer registered with the model"
    return f"{what}: {listing(fact.names)}" if fact.names else what


@sentence.register
def _computed(fact: parts.ComputedTensor) -> str:
    when = "now" if fact.is_computed else "stored now, not"
    return f"{listing(fact.names)} is {when} computed by {steps_text(fact.steps)}"


@sentence.register
def _other_tensors(fact: parts.OtherTensors) -> str:
    return f"{listing(fact.old)} → {listing(fact.new)}"


@sentence.register
def _base_frozen(fact: remarks.BaseFrozen) -> str:
    return "base weights frozen"


@sentence.register
def _next_layer_resized(fact: remarks.NextLayerResized) -> str:
    return "the next layer is resized"


@sentence.register
def _gradient_cut(fact: remarks.GradientCut) -> str:
    what = "parameters" if fact.count is None else plural(fact.count, "parameter")
    return f"{what} {'gets' if fact.count == 1 else 'get'} no gradient"


@sentence.register
def _rejoined(fact: parts.Rejoined) -> str:
    return f"skip connection now joined by {op_text(fact.new)}, not {op_text(fact.old)}"


@sentence.register
def _same_results(fact: remarks.SameResults) -> str:
    if fact.is_only_in_one_pass:
        return "same results in one pass"
    return "same results outside training" if fact.is_training_unchecked else "same results"
