"""What the scenarios that hold a model against itself say about one version."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from graphdiff.behaviour.mixing import has_causal_attention
from graphdiff.behaviour.traits import Fact, Status, Trait
from graphdiff.graph import tolerances
from graphdiff.graph.model import Graph
from graphdiff.graph.probe import Probe, Reach, ScenarioRecord
from graphdiff.graph.scenarios import (
    NARROW_FORMATS,
    NOT_FINITE,
    OTHER_WEIGHTS,
    REFILLED_PADDING,
    RIGHT_PADDING,
    Consistency,
    Scenario,
)


def cache(graph: Graph, probe: Probe) -> Iterator[Fact]:
    """Yield whether decoding agrees with a whole pass. Only a causal model can."""
    if any(flow.reach is Reach.EARLIER for flow in probe.flows):
        record = probe.scenarios.get(Scenario.DECODING)
        yield from _judged(Trait.CACHE, record, tolerances.INCONSISTENT, lambda check: probe.random_in is None)


def mask(graph: Graph, probe: Probe) -> Iterator[Fact]:
    """Yield whether padding leaves a sample alone. On the left, it shifts positions, which many models count."""
    record = probe.scenarios.get(Scenario.PADDING)
    if record and record.fits_another_mask:
        yield Fact(Trait.MASK, Status.UNKNOWN)
        return
    # Causal attention cannot read padding on the right, so its mask is there for that on the left.
    promised: tuple[str, ...] = (*RIGHT_PADDING, REFILLED_PADDING) if has_causal_attention(graph) else RIGHT_PADDING
    if probe.by_name and not any(probe.by_name.shapes):  # a loss is that of the whole batch, and of its labels
        promised = ()
    is_batch_first = any(flow.axis == 0 and flow.reach is Reach.OWN for flow in probe.flows)
    if record and record.mask_form and not is_batch_first:  # the forms that were tried have the batch first
        promised = ()

    def contradicts(check: Consistency) -> bool:
        return check.trial in promised and probe.random_in is None

    yield from _judged(Trait.MASK, record, tolerances.INCONSISTENT, contradicts)


def current(graph: Graph, probe: Probe) -> Iterator[Fact]:
    """Yield whether kept state changes a later call. A streaming model is meant to remember its inputs."""
    record = probe.scenarios.get(Scenario.HISTORY)
    checks = record.checks if record else ()
    remembers = any(check.error != 0 for check in checks if check.trial != OTHER_WEIGHTS)
    yield from _judged(Trait.CURRENT, record, tolerances.INCONSISTENT, lambda check: not remembers)


def half_precision(graph: Graph, probe: Probe) -> Iterator[Fact]:
    """Yield whether narrow formats work. A finite error depends on the weights, and large inputs may never come."""

    def contradicts(check: Consistency) -> bool:
        return check.trial in NARROW_FORMATS and check.error == NOT_FINITE

    def blames_the_format(check: Consistency) -> bool:
        """Return False where unusual inputs may have failed in full precision too."""
        return check.trial in NARROW_FORMATS or (check.error is not None and check.module is not None)

    record = probe.scenarios.get(Scenario.PRECISION)
    if record and probe.not_finite_in is None:
        record = replace(record, checks=tuple(filter(blames_the_format, record.checks)))
        yield from _judged(Trait.HALF_PRECISION, record, tolerances.UNUSABLE, contradicts)


def _judged(
    trait: Trait, record: ScenarioRecord | None, limit: float, contradicts: Callable[[Consistency], bool]
) -> Iterator[Fact]:
    """Yield the fact of the gravest trial. A model that raises an error has refused a use, and has not got it wrong."""
    if not record:
        return
    measured = [check for check in record.checks if check.is_measured]
    wrong = [check for check in measured if check.error is not None and check.error > limit]
    contradictions = list(filter(contradicts, wrong))
    failed = [check for check in measured if check in wrong or check.error is None]
    if failed:
        check = (contradictions or failed)[0]
        status = Status.CONTRADICTED if contradictions else Status.LACKING
        yield Fact(trait, status, check.module, trial=check.trial, error=check.error)
    else:
        yield Fact(trait, Status.HOLDS if measured else Status.UNKNOWN)
