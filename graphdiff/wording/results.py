"""What the probe showed."""

from collections.abc import Callable, Sequence

from graphdiff import shell
from graphdiff.compare.comparison import Results
from graphdiff.compare.outcomes import Answer
from graphdiff.compare.runs.caveats import RunCaveat
from graphdiff.graph.facts import StandIn
from graphdiff.graph.probe import Variation

RUN_SENTENCES = {
    RunCaveat.OLD_BROKEN: "The old code does not run, so this version was compared with nothing.",
    RunCaveat.OTHER_RECIPE: "The snapshots were taken with another {0}: {1}, then {2}.",
    RunCaveat.UNSEEN: "Not seen: {0}.",
    RunCaveat.OLD_UNUSABLE: "The old version is unusable, so this one was compared with nothing ({0}).",
    RunCaveat.OLD_ABSENT: "The old revision lacks this model ({0}).",
    RunCaveat.RECIPE_LENT: "The recipe does not exist at {all}, so today's was run on that code.",
    RunCaveat.CANNOT_RUN: "Results are unknown: only two snapshots can show them. `diff --model` takes those.",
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
        "Results are unknown: the {0} model was not probed, since the {1} values of one run are over the limit. "
        "Record it with `--probe-limit {2}`, or use a smaller example."
    ),
    RunCaveat.PROBE_FAILED: (
        "Results are unknown: the {0} model did not run on drawn weights ({1}). GRAPHDIFF_DEBUG=1 shows why."
    ),
    RunCaveat.PROBE_OWN_FAULT: (
        "Results are unknown: graphdiff itself failed as it probed the {0} model ({1}). GRAPHDIFF_DEBUG=1 shows where."
    ),
    RunCaveat.PROBE_NO_VALUES: (
        "Results are unknown: the {0} model needs the values of {1}, which is on the meta device. "
        "Give a recipe that builds the model, so that they can be computed."
    ),
    RunCaveat.PROBE_COMPILED: (
        "Results are unknown: in the {0} model, {1} is TorchScript, whose weights cannot be drawn."
    ),
    RunCaveat.PROBE_UNSTEADY: (
        "Results are unknown: in the {0} model, {1} gives other results on every run, whatever the seed."
    ),
    RunCaveat.WEIGHTS_NOT_CARRIED: (
        "Results are unknown: weights cannot be carried over from one model to the other ({all})."
    ),
    RunCaveat.WEIGHTS_REMOVED: "The new model ran on the weights that remain, without {all}.",
    RunCaveat.OTHER_UNSAVED_DRAW: (
        "The results differ since {0} is drawn from another distribution, and no checkpoint holds it."
    ),
    RunCaveat.MODULES_AGREE: "Up to those weights, all agrees: {modules} could be compared.",
    RunCaveat.ONE_SAMPLE: "The example has one sample, so whether samples mix was not probed. Give it two.",
    RunCaveat.ONE_POSITION: "The example has one position, so causality was not probed. Give it several.",
    RunCaveat.TRAINING_UNSEEN: "Not seen: what {all} would do in training. A snapshot with mode train shows that.",
    RunCaveat.WEIGHTS_UNREAD: "Results are unknown: an exported model is run only by `diff --run`, or with run = true.",
    RunCaveat.PROBE_QUANTISED: "Results are unknown: in the {0} model, {1} is quantised, and cannot be drawn.",
    RunCaveat.OTHER_MODE: "Results are unknown: the two were probed in other modes.",
    RunCaveat.OTHER_EXAMPLE: (
        "Results are unknown: the two were probed on other inputs. Their examples have other shapes, masks or "
        "indices, or the code reads an input in another way."
    ),
    RunCaveat.OTHER_INPUT: (
        "Results are unknown: the two were probed on other inputs, since {input} has another shape or other values. "
        "Give both the same, and draw a mask or indices from a generator of their own."
    ),
    RunCaveat.OTHER_INDICES: "Results are unknown: the models hold other whole numbers, which may be learned or drawn.",
    RunCaveat.OTHER_METHOD: (
        "Results are unknown: one snapshot is in format 2, which probed this model otherwise. "
        "`graphdiff snapshot --rewrite` renews it."
    ),
    RunCaveat.ONLY_IN_FURTHER_RUN: "The results differ {run}.",
    RunCaveat.FURTHER_RUN_FAILS: "Results are unknown: the new model raises an error in {module} {run}.",
    RunCaveat.FURTHER_RUN_LACKING: "Results are unknown: the two could not be compared {run}.",
    RunCaveat.ALL_NOT_FINITE: "Results are unknown: both models give NaN or infinity on drawn weights.",
    RunCaveat.COARSE_OUTPUTS: (
        "Results are unknown: {0} in {module} shows only through a few whole numbers or truth values, which can "
        "agree by luck. Return the scores too."
    ),
    RunCaveat.LIMIT_UNREACHED: (
        "Results are unknown: {0} in {module} never met a value beyond {2}. Give an example that has one there."
    ),
    RunCaveat.EPSILON_UNREACHED: (
        "Results are unknown: the {2} of {0} in {module} acts only near zero. Give an example that comes so near there."
    ),
    RunCaveat.INPUT_UNVARIED: (
        "Results are unknown: only one version reads the input {0}, and no run varied it. Give it less regular values."
    ),
    RunCaveat.NAN_UNREACHED: (
        "Results are unknown: {0} in {module} never met NaN or infinity. Give an example that leads to one there."
    ),
    RunCaveat.LENGTH_UNREACHED: (
        "Results are unknown: {0} in {module} acts only on more than {2} positions. Give an example that is longer."
    ),
    RunCaveat.BRANCH_UNREACHED: (
        "Results are unknown: {0} in {module} lies on a path that no run took. Give an example that takes it."
    ),
    RunCaveat.CAST_UNREACHED: (
        "Results are unknown: {0} in {module} rounds to {2} in only one version, and the probe does not round."
    ),
    RunCaveat.NUMPY_UNSEEN: (
        "Results are unknown: NumPy code in {module} changed, and it is not seen whether any run reached that edit."
    ),
    RunCaveat.RANKS_UNREACHED: "Results are unknown: {0} in {module} changed, and it acts only across several ranks.",
    RunCaveat.STAND_INS: "Stand-ins: {stand_ins}.",
    RunCaveat.ABSENT_PACKAGES: "Not installed, and not needed by the model: {all}.",
    RunCaveat.VALUES_UNREACHED: (
        "Results are unknown: the values that changed in {0} had no effect in any run. Give an example that uses them."
    ),
    RunCaveat.SETTING_UNREACHED: (
        "Results are unknown: the new {2} of {0} in {module} had no effect in any run. Give an example on which it has."
    ),
    RunCaveat.MAY_BE_UNREACHED: (
        "Results are unknown: a snapshot in format 2 does not tell whether {0} in {module} ever acted. "
        "`graphdiff snapshot --rewrite` adds that."
    ),
    RunCaveat.CONVERTED_RUN_FAILS: "On converted weights, the new model raises an error in {module}.",
    RunCaveat.CONVERSION_OFFERED: "Converting the checkpoints would restore the old results: {convert}",
    RunCaveat.CONVERSION_UNTRIED: "The weights may only have moved. To convert them and compare the results: {diff}",
    RunCaveat.CONVERSION_FAILED: "graphdiff itself failed to work out a conversion, so none was verified.",
    RunCaveat.VARIANTS_UNTRIED: "Variants of the recipe may reach the changed code. To run them: {diff}",
    RunCaveat.LEFT_OVER: "No conversion was verified: the new model has no place for {all}.",
    RunCaveat.WEIGHTS_UNREACHED: "No conversion was verified: no run used {all}. Give an example that reaches them.",
    RunCaveat.NOT_NEEDED: "The conversion drops {all}, which had no effect on the results.",
    RunCaveat.KEPT_AS_BUILT: "These weights are new, and keep the values that they are built with: {all}.",
    RunCaveat.NO_CONVERSION_HELPS: (
        "The weights pair up, but in no layout that graphdiff knows do the results agree. If you have a converter, "
        "verify it with `diff --converter`."
    ),
    RunCaveat.RUN_FAILED: "Results are unknown: the {0} model cannot be run: {1}",
    RunCaveat.RUNTIME_ENDED: "Results are unknown: the run did not finish: {1}",
    RunCaveat.HIDDEN_BY_WEIGHTS: "With their own weights the two agree, but on drawn weights their code does not.",
    RunCaveat.OUTPUTS_UNPAIRED: "These outputs have no partner, and were not compared: {all}.",
    RunCaveat.GUESSED: (
        "Other values in {all} were taken for learned ones, by their look alone. A snapshot of a recipe would know."
    ),
}
_STAND_INS: dict[str, str] = {
    StandIn.GPU: "the CPU for cuda",
    StandIn.RANKS: "a world of one rank for torch.distributed",
    StandIn.FLASH_ATTN: "plain attention for flash_attn",
    StandIn.XFORMERS: "plain attention for xformers",
}
_FURTHER_RUNS: dict[str, str] = {
    Variation.VARIED: "when masks have padding, plain numbers vary, and each argument has values of its own",
    Variation.LARGE: "on far larger values, exact zeros and negative scales, without autograd",
    Variation.GIVEN: "on the example's own values",
    Variation.RANGE: "on values in the range of the example's own",
    Variation.INDICES: "when indices repeat, leave out a row and are paired otherwise",
    Variation.AGAIN: "when the model is called again",
}


def run_sentence(caveat: RunCaveat, about: Sequence[str], **counted: str) -> str:
    """Return a caveat's sentence. Its first subject may be a further run, and its second a module."""
    run, module = (*about, "", "")[:2]
    module = "the model's own forward" if module == "." else module
    commands = {"convert": convert_command(about), "diff": _diff_command(about)}
    words = {"run": _FURTHER_RUNS.get(run, ""), "stand_ins": ", ".join(_STAND_INS.get(name, name) for name in about)}
    return RUN_SENTENCES[caveat].format(*about, module=module, input=input_text(run), **words, **commands, **counted)


def convert_command(model: Sequence[str]) -> str:
    """Return how to convert a checkpoint. `model` holds the options that name the two versions, if there are any."""
    return shell.command_line(["graphdiff", "convert", "old.pt", "-o", "new.pt", *model]) if model else "Diff.convert"


def _diff_command(model: Sequence[str]) -> str:
    return shell.command_line(["graphdiff", "diff", *(word for word in model if word not in ("--from", "--to"))])


def module_text(module: str, quote: Callable[[str], str] = str) -> str:
    return quote(module) if module else "the model's own forward"


def input_text(name: str) -> str:
    if not (name.startswith("#") and name[1:].isdecimal()):
        return name
    return "the input" if name == "#0" else f"input {int(name[1:]) + 1}"


def first_in(module: str | None, quote: Callable[[str], str] = str) -> str:
    """Return the end of a sentence that names where something starts, or "" if that is not known."""
    return "" if module is None else f", first in {module_text(module, quote)}"


def converted_text(results: Results) -> str:
    if not results.is_converted:
        return ""
    return " with your converter" if results.is_given else " with converted weights"


def results_text(results: Results, quote: Callable[[str], str] = str) -> str:
    if results.is_converted and results.answer is Answer.SAME:
        return f"Same results,{converted_text(results)}"
    if results.answer is Answer.DIFFERENT:
        return f"Results differ{converted_text(results)}{first_in(results.diverges_at, quote)}"
    if results.differs_in is not None:
        return f"Results unknown, but {module_text(results.differs_in, quote)} gives other outputs"
    return "Same results" if results.answer is Answer.SAME else "Results unknown"
