"""Run a model in float64 on drawn weights and inputs, and keep a few numbers. docs/probe.md has the method."""

import contextlib
import os
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import torch
from msgspec.structs import replace

from graphdiff.graph.model import INPUT
from graphdiff.graph.ops import REARRANGING
from graphdiff.graph.probe import Flow, Obstacle, Probe, Reach, digest
from graphdiff.progress import announce
from graphdiff.record.torch.held import Held
from graphdiff.record.torch.inventory import Inventory
from graphdiff.record.torch.preserve import is_scripted
from graphdiff.record.torch.probe import behaviour
from graphdiff.record.torch.probe.example import Example, Style
from graphdiff.record.torch.probe.trial import Bench, Trial
from graphdiff.record.torch.probe.weights import Weights
from graphdiff.record.torch.provenance import Provenance
from graphdiff.record.torch.run import Inputs
from graphdiff.record.torch.sketching import sketch
from graphdiff.record.torch.tape import Tape
from graphdiff.record.torch.values import input_tensors


class _Start(NamedTuple):
    example: Example
    weights: Weights
    trial: Trial


def probe(tape: Tape, inventory: Inventory, held: list[Held], inputs: Inputs, mode: str, limit: int) -> Probe:
    """Never raises: a model that cannot be probed still has its snapshot."""
    if (size := sum(node.elements for node in tape.nodes if node.op not in REARRANGING and node.role != INPUT)) > limit:
        return Probe(Obstacle.TOO_LARGE, f"{size:,}")
    if blank := next((each.name for each in held if each.provenance is None), None):
        return Probe(Obstacle.NO_VALUES, blank)
    modules = inventory.modules.values()
    if compiled := [path for path, module in modules if is_scripted(module) and module.state_dict()]:
        return Probe(Obstacle.COMPILED, compiled[0] or "the model")
    own = {id(state.tensor) for state in inventory.state.values()} | {id(each.tensor) for each in held}
    bench = Bench(inventory, own, mode)
    try:
        with _plain_settings():
            return _probed(bench, _start(bench, tape, held, inputs), held)
    except Exception as error:  # whatever the model's code raises
        if os.environ.get("GRAPHDIFF_DEBUG"):
            raise
        return Probe(Obstacle.FAILED, f"{type(error).__name__} in {bench.running[-1] or 'the model'}")


@contextlib.contextmanager
def _plain_settings() -> Iterator[None]:
    with warnings.catch_warnings(action="ignore"), torch.inference_mode(False), torch.enable_grad():
        yield


def _start(bench: Bench, tape: Tape, held: list[Held], inputs: Inputs) -> _Start:
    """The first run. If it fails or is not finite, that may be for the drawn values, so tamer ones are tried."""
    announce("probing the results")
    floats = [given for _, given in input_tensors(inputs) if given.is_floating_point() and not given.is_meta]
    is_positive = any(given.layout == torch.strided and bool((given > 0).all()) for given in floats)
    starts: list[_Start] = []
    failure = None
    for style, all_positive in (
        (Style.FREE, False),
        (Style.POSITIVE, False),
        (Style.GIVEN_IDS, False),
        (Style.FREE, True),
    ):
        if starts and style is not Style.FREE and not is_positive:
            continue
        try:
            example, weights = Example(inputs, tape, style), Weights(held, all_positive)
            starts.append(_Start(example, weights, bench.run(weights.by_name(), example.arguments(), sketches=True)))
        except Exception as error:
            failure = error
            continue
        if starts[-1].trial.is_finite:
            return starts[-1]
    if failure and not starts:
        raise failure
    return starts[0]


def _probed(bench: Bench, start: _Start, held: list[Held]) -> Probe:
    example, weights, base = start

    def rerun(changed: dict[str, torch.Tensor], salt: int = 0) -> Trial:
        return bench.run(weights.by_name(), example.arguments(changed), salt)

    kept = sorted(str(sketch(each.tensor)) for each in held if each.provenance is Provenance.UNKNOWN)
    found = Probe(example=digest(str([example.facts(), kept])), weights=weights.listed, by_name=base.stored())
    announce("probing the results under other names")
    found = replace(found, by_order=bench.run(weights.by_order(), example.arguments(), sketches=True).stored())
    if not base.is_finite:
        found = replace(found, not_finite_in=behaviour.first_not_finite(base))
    announce("probing the behaviour")
    flows: tuple[Flow, ...] = ()
    with contextlib.suppress(Exception):  # the model need not take every input
        flows = tuple(behaviour.flows(example, base, rerun))
    # A sample that stood still while another changed shows that the model repeats itself.
    if not any(flow.reach is not Reach.LATER for flow in flows):
        if (module := behaviour.first_difference(base, rerun({}))) is not None:
            return Probe(Obstacle.UNSTEADY, module or "the model", random_in=module)
    random_in = behaviour.first_difference(base, rerun({}, salt=1)) if base.used_chance else None
    return replace(found, flows=flows, single_axes=behaviour.single_axes(example, base), random_in=random_in)
