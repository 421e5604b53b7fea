"""What the probe showed."""

from collections.abc import Callable

from graphdiff.compare.comparison import Answer, Results
from graphdiff.compare.run_caveats import RunCaveat

RUN_SENTENCES = {
    RunCaveat.OLD_BROKEN: "The old code does not run, so this version was checked as a new model.",
    RunCaveat.OTHER_RECIPE: "The snapshots were taken with another {0}: {1}, then {2}.",
    RunCaveat.UNSEEN: "Not seen: {0}.",
    RunCaveat.OLD_UNUSABLE: "The old version is unusable, so this one was checked as a new dump ({0}).",
    RunCaveat.WEIGHTS_UNREAD: "Results are unknown: exported models are not run, and their weights are not read.",
    RunCaveat.RECIPE_LENT: "The recipe does not exist at {all}, so today's was run on that code.",
    RunCaveat.CANNOT_RUN: "Results are unknown: only two snapshots can show them.",
    RunCaveat.ONE_VERSION: "Results are unknown: there is only one version.",
    RunCaveat.NO_PROBE: (
        "Results are unknown: the {0} snapshot is in format 1, which has no probe. `graphdiff snapshot --rewrite` "
        "adds it."
    ),
    RunCaveat.PROBE_OUTDATED: (
        "Results are unknown: the {0} graph was edited after it was probed. Take the snapshot again."
    ),
    RunCaveat.PROBE_OFF: "Results are unknown: the {0} snapshot was taken with the probe off.",
    RunCaveat.PROBE_TOO_LARGE: (
        "Results are unknown: the {0} model was not probed, since its {1} weights and results are over the limit. "
        "Raise it with --probe-limit, or use a smaller example."
    ),
    RunCaveat.PROBE_FAILED: (
        "Results are unknown: the {0} model did not run in float64 on drawn weights ({1}). GRAPHDIFF_DEBUG=1 shows why."
    ),
    RunCaveat.PROBE_NO_VALUES: (
        "Results are unknown: the {0} model needs the values of {1}, which is on the meta device."
    ),
    RunCaveat.PROBE_COMPILED: (
        "Results are unknown: in the {0} model, {1} is TorchScript, whose weights cannot be drawn."
    ),
    RunCaveat.PROBE_UNSTEADY: (
        "Results are unknown: in the {0} model, {1} gives other results on every run, whatever the seed."
    ),
    RunCaveat.OTHER_EXAMPLE: (
        "Results are unknown: the two were probed in other modes, on inputs of other shapes, or with other masks or "
        "indices."
    ),
    RunCaveat.WEIGHTS_NOT_CARRIED: (
        "Results are unknown: weights cannot be carried over from one model to the other ({all})."
    ),
    RunCaveat.MODULE_DIFFERS: (
        "Of the modules that can be compared, {0} is the first that gives other results for the same inputs."
    ),
    RunCaveat.MODULES_AGREE: "Up to those weights, all agrees: {modules} could be compared.",
    RunCaveat.COARSE_OUTPUTS: (
        "Results are unknown: the outputs agree, but take so few values that they may hide a difference."
    ),
    RunCaveat.ONE_SAMPLE: "The example has one sample, so whether samples mix was not probed. Give it two.",
    RunCaveat.ONE_POSITION: "The example has one position, so causality was not probed. Give it several.",
    RunCaveat.TRAINING_UNSEEN: "Not seen: what {all} would do in training. A snapshot with mode train shows that.",
}


def module_text(module: str, quote: Callable[[str], str] = str) -> str:
    return quote(module) if module else "the model's own forward"


def input_text(name: str) -> str:
    return (
        name
        if not (name.startswith("#") and name[1:].isdecimal())
        else "the input"
        if name == "#0"
        else f"input {int(name[1:]) + 1}"
    )


def results_text(results: Results, quote: Callable[[str], str] = str) -> str:
    if results.answer is Answer.DIFFERENT:
        return "Results differ" + (
            "" if results.diverges_at is None else f", first in {module_text(results.diverges_at, quote)}"
        )
    return "Same results" if results.answer is Answer.SAME else "Results unknown"
