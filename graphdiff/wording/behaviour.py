"""The sentences about how one model behaves."""

from collections.abc import Sequence

from graphdiff.behaviour.traits import Fact, Status, Trait
from graphdiff.edits.place import Module
from graphdiff.graph.scenarios import NOT_FINITE, Scenario
from graphdiff.wording.counts import listing, plural
from graphdiff.wording.places import fold_places
from graphdiff.wording.results import first_in, input_text
from graphdiff.wording.scenarios import trial_text

_HOLDS = {
    Trait.STEADY: "steady in eval",
    Trait.CAUSAL: "causal",
    Trait.SAMPLES_APART: "samples kept apart",
    Trait.CACHE: "cache consistent",
    Trait.MASK: "mask consistent",
    Trait.TRAINED: "every layer trained",
    Trait.CURRENT: "kept state harmless",
    Trait.HALF_PRECISION: "sound in half precision",
}
_UNKNOWN = {
    Trait.SAMPLES_APART: "whether samples are kept apart, since the example has only one",
    Trait.CACHE: "the cache",
    Trait.MASK: "the mask",
    Trait.TRAINED: "gradients",
    Trait.CURRENT: "kept state",
    Trait.HALF_PRECISION: "half precision",
}
_FAILS = {
    Trait.STEADY: "two runs in eval mode differ",
    Trait.FINITE: "outputs hold NaN or infinity on drawn weights",
    Trait.CAUSAL: "attention is causal, yet outputs depend on later positions of {input} (axis {axis})",
    Trait.SAMPLES_APART: "a sample's output depends on other samples",
    Trait.CACHE: "{trial} does not agree with a whole pass (off by {error})",
    Trait.MASK: "{trial} changes a sample's outputs (by {error})",
    Trait.TRAINED: "no gradient reaches {layers}",
    Trait.USED: "nothing uses {layers}, so no gradient gets there",
    Trait.REGISTERED: "model.parameters() lacks {count}: {names}",
    Trait.FINITE_GRADIENTS: "gradients hold NaN or infinity on drawn weights",
    Trait.INITIALISED: "nothing gives starting values to {layers}",
    Trait.NOISE_REPLAYED: "the backward pass draws other noise than the forward pass did",
    Trait.NOISE_RENEWED: "training has the same noise in every step",
    Trait.CURRENT: "{trial} does not agree with a fresh model (off by {error})",
    Trait.HALF_PRECISION: "the error {trial} is {error}",
}
# Where the lack of a trait is no contradiction, these say it without blame.
_LACKS = _FAILS | {
    Trait.STEADY: "it draws samples in eval mode",
    Trait.CAUSAL: "not causal: outputs depend on later positions",
    Trait.SAMPLES_APART: "the rows of {input} affect each other",
    Trait.TRAINED: "on drawn weights, no gradient reaches {layers}",
    Trait.USED: "the example does not use {layers}",
}
_SCENARIOS = {
    Trait.CACHE: Scenario.DECODING,
    Trait.MASK: Scenario.PADDING,
    Trait.CURRENT: Scenario.HISTORY,
    Trait.HALF_PRECISION: Scenario.PRECISION,
}


def fact_text(fact: Fact) -> str:
    if fact.status is Status.HOLDS:
        return _HOLDS[fact.trait]
    if fact.status is Status.UNKNOWN:
        return f"not checked: {_UNKNOWN[fact.trait]}"
    template, trial = (_LACKS if fact.status is Status.LACKING else _FAILS)[fact.trait], ""
    if fact.trait in _SCENARIOS:
        trial = trial_text(_SCENARIOS[fact.trait], fact.trial)
        if fact.error is None:
            template = "it raises an error {trial}" if fact.trait is Trait.HALF_PRECISION else "{trial} raises an error"
        elif fact.error >= NOT_FINITE:
            is_precision = fact.trait is Trait.HALF_PRECISION
            template = "outputs hold NaN or infinity {trial}" if is_precision else "{trial} gives NaN or infinity"
    text = template.format(
        input=listing(map(input_text, fact.names)),
        axis=fact.axis,
        trial=trial,
        error=f"{fact.error or 0:.2g}",
        layers=fold_places(map(Module, fact.names)),
        count=plural(len(fact.names), "trainable tensor"),
        names=listing(fact.names),
    )
    return text + first_in(fact.module)


def holding_line(facts: Sequence[Fact]) -> str:
    """Return the line that lists the traits which hold, or "" if none does."""
    holding = [fact_text(fact) for fact in facts if fact.status is Status.HOLDS]
    return f"Behaviour: {', '.join(holding)}" if holding else ""


def remark_lines(facts: Sequence[Fact]) -> list[str]:
    """Return a line for each trait that the model lacks without contradiction, and one for those not checked."""
    lacking = [fact_text(fact) for fact in facts if fact.status is Status.LACKING]
    unknown = [_UNKNOWN[fact.trait] for fact in facts if fact.status is Status.UNKNOWN]
    lines = [text[0].upper() + text[1:] for text in lacking]
    return lines + ([f"Not checked: {'; '.join(unknown)}"] if unknown else [])
