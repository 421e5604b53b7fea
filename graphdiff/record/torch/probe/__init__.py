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
from graphdiff.graph.probe import DrawnWeight, Flow, Obstacle, Probe, Reach, digest
from graphdiff.progress import announce
from graphdiff.record.backend import Conditions
from graphdiff.record.torch.backend import Observation, TorchBackend
from graphdiff.record.torch.held import HeldTensor
from graphdiff.record.torch.inventory import Inventory
from graphdiff.record.torch.preserve import is_scripted
from graphdiff.record.torch.probe import behaviour
from graphdiff.record.torch.probe.inputs import DrawnInputs, InputStyle
from graphdiff.record.torch.provenance import Provenance
from graphdiff.record.torch.sketching import sketch
from graphdiff.record.torch.tape import Tape
from graphdiff.record.torch.tracing import Arguments
from graphdiff.record.torch.values import input_tensors
from graphdiff.record.weights import Weights, draw_for, seeded_by_order


class _Start(NamedTuple):
    example: DrawnInputs
    weights: Weights
    observed: Observation


def probe(tape: Tape, inventory: Inventory, held: list[HeldTensor], inputs: Arguments, mode: str, limit: int) -> Probe:
    """Never raises: a model that cannot be probed still has its snapshot."""
    if (size := sum(node.elements for node in tape.nodes if node.op not in REARRANGING and node.role != INPUT)) > limit:
        return Probe(Obstacle.TOO_LARGE, f"{size:,}")
    if blank := next((each.name for each in held if each.provenance is None), None):
        return Probe(Obstacle.NO_VALUES, blank)
    modules = inventory.modules.values()
    if compiled := [path for path, module in modules if is_scripted(module) and module.state_dict()]:
        return Probe(Obstacle.COMPILED, compiled[0] or "the model")
    backend = TorchBackend(inventory, held, inputs)
    try:
        with _plain_settings():
            return _probed(backend, _start(backend, tape, held, inputs, mode), held, mode)
    except Exception as error:  # whatever the model's code raises
        if os.environ.get("GRAPHDIFF_DEBUG"):
            raise
        return Probe(Obstacle.FAILED, f"{type(error).__name__} in {backend.running[-1] or 'the model'}")


@contextlib.contextmanager
def _plain_settings() -> Iterator[None]:
    with warnings.catch_warnings(action="ignore"), torch.inference_mode(False), torch.enable_grad():
        yield


def _start(backend: TorchBackend, tape: Tape, held: list[HeldTensor], inputs: Arguments, mode: str) -> _Start:
    """The first run. If it fails or is not finite, that may be for the drawn values, so tamer ones are tried."""
    announce("probing the results")
    floats = [given for _, given in input_tensors(inputs) if given.is_floating_point() and not given.is_meta]
    is_positive = any(given.layout == torch.strided and bool((given > 0).all()) for given in floats)
    starts: list[_Start] = []
    failure = None
    for style, all_positive in (
        (InputStyle.FREE, False),
        (InputStyle.POSITIVE, False),
        (InputStyle.GIVEN_IDS, False),
        (InputStyle.FREE, True),
    ):
        if starts and style is not InputStyle.FREE and not is_positive:
            continue
        try:
            example, weights = DrawnInputs(inputs, tape, style), _draws(held, all_positive)
            starts.append(_Start(example, weights, backend.observe(weights, example.values, Conditions(mode), True)))
        except Exception as error:
            failure = error
            continue
        if starts[-1].observed.is_finite:
            return starts[-1]
    if failure and not starts:
        raise failure
    return starts[0]


def _draws(held: list[HeldTensor], all_positive: bool) -> Weights:
    return {
        each.name: draw_for(
            each.name, tuple(each.tensor.shape), each.is_parameter, each.tensor.is_complex(), all_positive
        )
        for each in held
        if each.provenance is Provenance.LEARNED
    }


def _probed(backend: TorchBackend, start: _Start, held: list[HeldTensor], mode: str) -> Probe:
    example, weights, base = start

    def rerun(changed: dict[str, torch.Tensor], salt: int = 0) -> Observation:
        return backend.observe(weights, example.values | changed, Conditions(mode, salt=salt))

    kept = sorted(str(sketch(each.tensor)) for each in held if each.provenance is Provenance.UNKNOWN)
    listed = tuple(DrawnWeight(name, draw.form) for name, draw in weights.items())
    found = Probe(example=digest(str([example.facts(), kept])), weights=listed, by_name=base.trace())
    announce("probing the results under other names")
    found = replace(found, by_order=backend.run(seeded_by_order(weights), example.values, Conditions(mode)))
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
    random_in = behaviour.first_difference(base, rerun({}, salt=1)) if base.is_random else None
    return replace(found, flows=flows, single_axes=behaviour.single_axes(example, base), random_in=random_in)
