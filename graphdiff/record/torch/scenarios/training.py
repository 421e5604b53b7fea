"""Note the outputs, the loss, the noise and the written state in train mode."""

from msgspec.structs import replace

from graphdiff.graph import tolerances
from graphdiff.graph.probe import ScenarioRecord
from graphdiff.graph.scenarios import NoiseSource
from graphdiff.record.torch.scenarios.stage import Stage
from graphdiff.record.torch.scenarios.training_step import sampled_digest, training_step


def record(stage: Stage) -> ScenarioRecord:
    step = training_step(stage)
    reached = step.noise.sites.values()
    amounts = (
        (site.module, site.deviation * float(site.leaf.grad.nan_to_num().norm()))
        for site in reached
        if site.leaf.grad is not None
    )
    sources = tuple(
        NoiseSource(module, float(f"{amount:.4g}")) for module, amount in amounts if amount > tolerances.NO_NOISE
    )
    traces = {"step": stage.stored(step.trace)}
    first = ScenarioRecord(
        traces=traces, noise=sources, sampled=sampled_digest(step), state=step.state, backward_state=step.backward_state
    )
    if not step.next:
        return first
    traces = traces | {"second step": stage.stored(step.next.trace)}
    return replace(first, traces=traces, left=step.next.left, repeats_noise=step.next.repeats_noise)
