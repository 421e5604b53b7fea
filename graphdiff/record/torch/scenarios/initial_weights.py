"""Note the distribution that each parameter and each random buffer starts from."""

import torch
from msgspec.structs import replace

from graphdiff.graph.model import PARAMETER
from graphdiff.graph.probe import ScenarioRecord
from graphdiff.graph.scenarios import InitialValues, Omission
from graphdiff.record.torch.running.sketching import as_reals, exact_bytes, sketch_of_sample
from graphdiff.record.torch.scenarios.stage import Stage
from graphdiff.record.torch.tracing.construction import ConstructionWatcher, Contents, Origin
from graphdiff.record.torch.tracing.replay import Sample
from graphdiff.record.torch.values import storage_of

_MOST_SAMPLES = 1 << 16
_COMPARED, _FEWEST_DISTINCT = 256, 4
_CHANCE_ZEROS = 1e-5  # the share of random values that may round to exactly 0, as some do in float16


def record(stage: Stage) -> ScenarioRecord | None:
    watcher, state = stage.recipe.watcher, stage.backend.inventory.state.values()
    held = [(each.role, name, each.tensor) for each in state for name in each.names if each.tensor is not None]
    parameters = [(name, tensor) for role, name, tensor in held if role == PARAMETER]
    if not watcher:
        return ScenarioRecord(Omission.NO_RECIPE) if parameters else None
    buffers = [(name, tensor) for role, name, tensor in held if role != PARAMETER]
    parameters += [(name, tensor) for name, tensor in buffers if watcher.contents_of(tensor).law]  # random features
    # No checkpoint restores these, so their distribution is a part of the results.
    unsaved = (each for each in stage.backend.held if each.is_drawn and not each.is_saved and each.name[0] != "#")
    listed = {name for name, _ in parameters}
    parameters += [
        (each.name, each.tensor)
        for each in unsaved
        if each.name not in listed and watcher.origin_of(each.tensor) is Origin.RANDOM
    ]
    found, firsts = [], dict[bytes, tuple[str, torch.Tensor]]()
    for name, tensor in parameters:
        contents = watcher.contents_of(tensor)
        is_typed_in = contents.origin is Origin.LITERAL and stage.recipe.origin_of(name, tensor) is Origin.COMPUTED
        origin = Origin.COMPUTED if is_typed_in else watcher.origin_of(tensor)
        values = _values_of(tensor, watcher) if origin <= Origin.RANDOM else None
        start = _start_of(name, values, contents, origin) if origin <= Origin.RANDOM and tensor.numel() else None
        if start and start.kurtosis and values and (numbers := _some_numbers(values.values)):
            first_name, first = firsts.setdefault(numbers, (name, tensor))
            if storage_of(first) != storage_of(tensor):  # tied weights are one, and no copies
                start = replace(start, copy_of=first_name)
        found.append(start)
    starts = () if watcher.has_trained else tuple(filter(None, found))
    asks_for_meta = bool(watcher.allocator and watcher.allocator.has_interfered and not watcher.allocator.left_out)
    return ScenarioRecord(starts=starts, asks_for_meta=asks_for_meta) if starts else None


def _values_of(tensor: torch.Tensor, watcher: ConstructionWatcher) -> Sample | None:
    """Return a tensor's values. For one on meta they are made here, and only a sample of them where that will do."""
    if tensor.is_meta and watcher.allocator:
        size = _COMPARED if watcher.contents_of(tensor).law else _MOST_SAMPLES
        if sample := watcher.allocator.replay.sample_of(tensor, size):
            return sample
    tensor = watcher.with_values(tensor)
    return None if tensor.is_meta else Sample(tensor, None)


def _some_numbers(tensor: torch.Tensor) -> bytes:
    """Return values from all over a tensor, or none if they are so few that another could have them by chance."""
    flat = as_reals(tensor).flatten()
    sample = flat[:: len(flat) // _COMPARED + 1].cpu()
    return exact_bytes(sample) if len(sample.unique()) >= _FEWEST_DISTINCT else b""


def _start_of(name: str, sample: Sample | None, contents: Contents, origin: Origin) -> InitialValues | None:
    """Return where a parameter starts, or None if it has no values."""
    if contents.is_unwritten:
        return InitialValues(name, 0.0, 0.0, is_unwritten=True)
    if (law := contents.law) and law.deviation:
        return InitialValues(name, _short(law.mean), _short(law.deviation), law.kurtosis)
    if not sample:
        return None
    flat = as_reals(sample.values).flatten()
    step = len(flat) // _MOST_SAMPLES + 1
    values = (
        (flat if step == 1 else flat[torch.arange(_MOST_SAMPLES, device=flat.device) * 2_654_435_761 % len(flat)])
        .cpu()
        .double()
    )
    if not values.isfinite().all():
        return InitialValues(name, 0.0, 0.0, is_unwritten=True)
    mean, deviation = float(values.mean()), float(values.std(correction=0)) if values.max() > values.min() else 0.0
    if origin is Origin.COMPUTED or (contents.origin is Origin.COMPUTED and not deviation and mean in (0, 1)):
        pattern = round(sketch_of_sample(flat.cpu()).marks[0], 3) if deviation else 0.0
        return InitialValues(name, _short(mean), _short(deviation), pattern=pattern)
    # Values that repeat, as when one draw fills a whole row, are no independent samples.
    distinct = len(values.unique())
    samples = len(values) if distinct > 100 or (1 < distinct <= 3 < len(values) // 16) else distinct
    kurtosis = float(((values - mean) / deviation).pow(4).mean()) if deviation else 3.0
    zeros = len(flat) - int(flat.count_nonzero())
    zeros = zeros if zeros > 3 + _CHANCE_ZEROS * len(flat) else 0
    zeros = zeros if sample.zeros is None else sample.zeros
    return InitialValues(name, _short(mean), _short(deviation), round(kurtosis, 1), samples, zeros)


def _short(value: float) -> float:
    return float(f"{value:.4g}") + 0.0
