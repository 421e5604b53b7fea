"""Run a model on drawn weights and inputs, and keep a few numbers. docs/probe.md has the method."""

import contextlib
import math
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import torch
from msgspec.structs import replace

from graphdiff.errors import show_if_debugging
from graphdiff.graph.probe import PROBE_VERSION, DrawnWeight, Flow, Obstacle, Probe, Reach, Variation, digest
from graphdiff.graph.recording import Recording
from graphdiff.graph.scenarios import Scenario
from graphdiff.progress import announce
from graphdiff.record.backend import Conditions, Inputs, ModelError, Run
from graphdiff.record.torch.inventory import Inventory
from graphdiff.record.torch.preserve import is_scripted
from graphdiff.record.torch.probe import behaviour, surrogates
from graphdiff.record.torch.probe.planning import Plan, plan_for
from graphdiff.record.torch.probe.variations import Variations, enlarged_weights, is_lazy, table_names
from graphdiff.record.torch.quantised import stored_type
from graphdiff.record.torch.running.backend import TorchBackend, inputs_digest
from graphdiff.record.torch.running.drawn_inputs import DrawnInputs, InputStyle, NoValuesError
from graphdiff.record.torch.running.guards import GuardWatcher
from graphdiff.record.torch.running.held import HeldTensor, Provenance, idle_tensors
from graphdiff.record.torch.running.observation import Detail, Observation
from graphdiff.record.torch.running.sketching import exact_bytes, sketch
from graphdiff.record.torch.scenarios import run_scenarios
from graphdiff.record.torch.scenarios.layout import InputLayout
from graphdiff.record.torch.scenarios.stage import Stage
from graphdiff.record.torch.tracing.construction import RecipeFacts
from graphdiff.record.torch.tracing.forward import Arguments
from graphdiff.record.torch.tracing.tape import Tape
from graphdiff.record.torch.values import input_tensors
from graphdiff.record.weights import Draws, draw_for, seeded_by_order

_SMALL = 3_000_000  # weights and results; one run of such a model takes about 50 ms
_MOST_SAMPLES, _MOST_ROWS = 4, 32  # of a shortened example of images, and of any other
_FIRST_DETAIL = Detail.AXES | Detail.SKETCHES | Detail.EFFECTS


class FirstRun(NamedTuple):
    example: DrawnInputs
    weights: Draws
    conditions: Conditions
    observed: Observation
    guards: GuardWatcher


def probe(
    tape: Tape, inventory: Inventory, held: list[HeldTensor], inputs: Arguments, how: Recording, recipe: RecipeFacts
) -> tuple[Probe, Stage | None]:
    """Return the probe, and if it succeeded the stage for more runs. A model that fails still has its snapshot."""
    found, stage = _probe_on(inputs, tape, inventory, held, how, recipe)
    if not stage:
        return found, None
    shareable = found
    if replaced := surrogates.example_for_sharing(stage, how):
        shareable, _ = _probe_on(replaced, tape, inventory, held, how, recipe)
    if Variation.RANGE in shareable.further:
        shareable = _without_given_run(shareable)
    if shareable is found:
        return found, stage
    return replace(found, shareable=replace(shareable, has_surrogates=True, version=PROBE_VERSION)), stage


def _without_given_run(found: Probe) -> Probe:
    """Return the probe without all that it learned from the values of the inputs which the first run draws."""
    guards = (
        replace(guard, acted_in=tuple(run for run in guard.acted_in if run != Variation.GIVEN))
        for guard in found.idle_guards
    )
    return replace(
        found,
        further={run: trace for run, trace in found.further.items() if run != Variation.GIVEN},
        further_by_order={run: trace for run, trace in found.further_by_order.items() if run != Variation.GIVEN},
        idle_guards=tuple(guards),
        peak=4.0 ** math.ceil(math.log2(found.peak) / 2),  # as coarse as a surrogate
    )


def _probe_on(
    inputs: Arguments, tape: Tape, inventory: Inventory, held: list[HeldTensor], how: Recording, recipe: RecipeFacts
) -> tuple[Probe, Stage | None]:
    plan = plan_for(tape, held, _draws(held, all_positive=False), how.probe_limit)
    if plan.built > how.probe_limit:
        return Probe(Obstacle.TOO_LARGE, f"{plan.built:,}"), None
    if blank := next((each.name for each in held if each.provenance is None), None):
        return Probe(Obstacle.NO_VALUES, blank), None
    if compiled := [path for path, module in inventory.modules.values() if is_scripted(module) and module.state_dict()]:
        return Probe(Obstacle.COMPILED, compiled[0] or "the model"), None
    if packed := inventory.quantised or [each.name for each in held if stored_type(each.tensor)]:
        return Probe(Obstacle.QUANTISED, packed[0]), None
    idle = idle_tensors(tape, inventory, held, recipe.origin_of)
    backend = TorchBackend(inventory, held + idle, inputs, tape.written)
    ran_own_code = bool(tape.sites or tape.module_sites or recipe.usage)
    has_one_path = not (tape.value_reads or tape.drew_random_numbers or inventory.opaque)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            torch.inference_mode(False),
            torch.enable_grad(),
            backend.holding(ran_own_code, has_one_path),
        ):
            announce("probing the results", len(how.scenarios) + 2)
            first = _first_run(backend, tape, held, how.mode, plan)
            backend.choose_outline(first.observed)
            quick = _quick_run(backend, first, plan)
            found, varied = _probed(backend, first, quick, held, tape, plan.size, len(how.scenarios))
            if found.obstacle:
                return found, None
            weights = {**quick.weights, **_draws(idle, all_positive=False)}
            if found.has_factors:
                weights = dict(plan.for_scenarios(weights))
            stage = Stage(
                backend,
                first.example,
                varied,
                weights,
                table_names(held, tape),
                first.conditions,
                first.guards,
                found.flows,
                tape,
                recipe,
            )
            scenarios, turned_off = run_scenarios(stage, how), tuple(s for s in Scenario if s not in how.scenarios)
            return replace(found, scenarios=scenarios, turned_off=turned_off, idle_guards=first.guards.idle()), stage
    except ModelError as error:
        show_if_debugging(error)
        return Probe(Obstacle.FAILED, str(error)), None
    except NoValuesError as error:
        return Probe(Obstacle.NO_VALUES, str(error)), None
    except Exception as error:  # the graph is still worth having
        show_if_debugging(error)
        return Probe(Obstacle.OWN_FAULT, type(error).__name__), None


def _first_run(backend: TorchBackend, tape: Tape, held: list[HeldTensor], mode: str, plan: Plan) -> FirstRun:
    """Make the first run. If it fails or is not finite, try tamer values, and then float32."""
    floats = [given for _, given in input_tensors(backend.example) if given.is_floating_point() and not given.is_meta]
    is_positive = any(given.layout == torch.strided and bool((given > 0).all()) for given in floats)
    ways = [*((style, False) for style in InputStyle), (InputStyle.FREE, True)]
    runs: list[FirstRun] = []
    failures: list[Exception] = []
    for conditions in (Conditions(mode), Conditions(mode, "float32")):
        for style, all_positive in ways:
            if runs and style is not InputStyle.FREE and not is_positive:
                continue
            weights, guards = plan.for_first_run(_draws(held, all_positive)), GuardWatcher()
            try:
                example = DrawnInputs(backend.example, tape, style)
                observed = backend.run(weights, example.values(), conditions, _FIRST_DETAIL, guards)
            except (ModelError, NoValuesError) as error:
                failures.append(error)
                continue
            runs.append(FirstRun(example, weights, conditions, observed, guards))
            if observed.is_finite:
                return runs[-1]
        if runs:
            return runs[0]
    raise failures[-1]


def _quick_run(backend: TorchBackend, first: FirstRun, plan: Plan) -> FirstRun:
    """Return the first run on the scenarios' weights and on a short example, as far as the model takes those.

    The weights stay dense if the model needs a full rank, as to invert.
    """
    weights = plan.for_scenarios(first.weights)
    examples = list(_shortened(first.example)) if plan.shortens else []
    if weights != first.weights:
        examples.append(first.example)
    for example in examples:
        with contextlib.suppress(ModelError):
            observed = backend.run(weights, example.values(), first.conditions, Detail.AXES)
            if observed.is_finite or not first.observed.is_finite:
                return first._replace(example=example, weights=weights, observed=observed)
    return first


def _shortened(example: DrawnInputs) -> Iterator[DrawnInputs]:
    if layout := InputLayout.of(example, ()):
        # No run has shown yet which axis holds the samples, so the first may be a sequence.
        batch = min(layout.batch, _MOST_SAMPLES if len(layout.lengths) > 1 else _MOST_ROWS)
        for inputs in layout.shortened(example.values(), batch):
            if inputs[layout.main.name].shape != layout.main.value.shape:
                yield example.with_values(inputs)


def _draws(held: list[HeldTensor], all_positive: bool) -> Draws:
    return {
        each.name: draw_for(
            each.name, tuple(each.tensor.shape), each.is_parameter, each.tensor.is_complex(), all_positive
        )
        for each in held
        if each.is_drawn
    }


def _probed(
    backend: TorchBackend,
    first: FirstRun,
    quick: FirstRun,
    held: list[HeldTensor],
    tape: Tape,
    size: int,
    checks_left: int,
) -> tuple[Probe, Inputs]:
    """Make the runs after the first. Return the probe, and the inputs with their lazy values varied."""
    example, weights, conditions, base, guards = first

    def rerun(changed: dict[str, torch.Tensor], salt: int = 0) -> Observation:
        return backend.run(quick.weights, quick.example.values(changed), conditions._replace(salt=salt), Detail.AXES)

    announce("probing the behaviour", checks_left + 1)
    flows: tuple[Flow, ...] = ()
    with contextlib.suppress(ModelError):  # the model need not take every input
        flows = tuple(behaviour.flows(quick.example, quick.observed, rerun))
    # A sample that stood still while another changed shows that the model repeats itself.
    again = rerun({}) if base.plain_outputs or all(flow.reach is Reach.LATER for flow in flows) else None
    if again and (module := behaviour.first_difference(quick.observed, again)) is not None:
        return Probe(Obstacle.UNSTEADY, module or "the model", random_in=module), {}
    if again and list(map(sketch, again.plain_outputs)) != list(map(sketch, quick.observed.plain_outputs)):
        backend.compares_plain_outputs, base.plain_outputs = False, []  # such as the time that the call took
    announce("probing other inputs", checks_left)
    backend.runs[""] = Run(weights, example.values(), conditions)
    by_name, by_order = base.trace(inputs_digest(example.values())), seeded_by_order(weights)
    variations, large = Variations(backend, example, weights, conditions, tape), enlarged_weights(weights, held, tape)
    is_small = size <= _SMALL
    further = dict(variations.traces(weights, large, base.keeps_state, is_small, guards))
    reordered = dict(
        variations.traces(by_order, seeded_by_order(large), base.keeps_state, is_small, on_example=is_small)
    )
    found = replace(
        _about_values(example, held, tape),
        weights=tuple(DrawnWeight(name, draw.form) for name, draw in weights.items()),
        by_name=by_name,
        by_order=backend.run(by_order, example.values(), conditions, Detail.SKETCHES).trace(by_name.inputs),
        flows=flows,
        single_axes=behaviour.single_axes(example, base),
        random_in=behaviour.first_difference(quick.observed, rerun({}, salt=1)) if base.is_random else None,
        not_finite_in=None if base.is_finite else behaviour.first_not_finite(base),
        dtype=conditions.dtype,
        has_factors=any(draw.rank for draw in quick.weights.values()),
        fixed_inputs=variations.fixed_inputs(),
        further={name: trace.shortened(by_name) for name, trace in further.items()},
        further_by_order={name: replace(trace, sketches=(), calls=()) for name, trace in reordered.items()},
    )
    return found, variations.varied


def _about_values(example: DrawnInputs, held: list[HeldTensor], tape: Tape) -> Probe:
    """Return a probe that holds the facts about all values which were not drawn."""
    kept = [each for each in held if not each.is_real and each.provenance in (Provenance.LEARNED, Provenance.NOISE)]
    used = (digest(exact_bytes(each.tensor.long())) for each in kept if not tape.nodes[each.node].attr("unused"))
    constants = (digest(exact_bytes(each.tensor)) for each in held if each.is_real and not each.is_drawn)
    given = [each.given for each in example.inputs if not each.given.is_meta and each.given.layout == torch.strided]
    floats = (each.detach().nan_to_num(0, 0, 0) for each in given if each.is_floating_point() and each.numel())
    peak = max((float(each.abs().max()) for each in floats if not each.is_nested), default=0.0)
    return Probe(
        example=digest(str([example.facts(), sorted(str(sketch(each.tensor)) for each in kept)])),
        kept=digest("".join(sorted(used))),
        kept_inputs={
            str(example.places[each.name]): inputs_digest({"": each.value})
            for each in example.inputs
            if not each.can_vary
        },
        constants=digest("".join(sorted(set(constants)))),
        peak=2.0 ** math.ceil(math.log2(min(max(peak, 8), 1e30))),
        is_lazy=any(is_lazy(each.given) and each.can_vary for each in example.inputs),
    )
