"""Make surrogates for an example's small inputs: other values of the same order of magnitude.

Weights are drawn from public seeds, so whoever has the code can try values until a run's sketches match. No way of
storing a run prevents that for a small input. So the runs that a snapshot stores never see one.
"""

import contextlib
import warnings
from collections.abc import Iterator

import torch

from graphdiff.graph import ops
from graphdiff.graph.masks import MASKED_BELOW
from graphdiff.graph.model import OP, STATE_ROLES
from graphdiff.graph.recording import Recording
from graphdiff.record.inputs import are_positions
from graphdiff.record.torch import values
from graphdiff.record.torch.running import noise
from graphdiff.record.torch.running.drawn_inputs import DrawnInput, DrawnInputs
from graphdiff.record.torch.running.sketching import as_reals
from graphdiff.record.torch.scenarios.stage import Stage
from graphdiff.record.torch.tracing.forward import Arguments, record
from graphdiff.record.torch.tracing.tape import Tape

_FEW_VALUES = 64  # a run stores nine numbers for an output, and two for each tensor between modules
_FEW_CHOICES = 2**80  # of all ids together; more cannot be tried one by one
_INDEXING = ops.SCATTERS | {ops.SLICE, "gather", "index_select", "take", "take_along_dim"}


def for_drawn_inputs(example: DrawnInputs) -> dict[str, torch.Tensor]:
    """Return a surrogate for each small input that only the run on the example's own values sees."""
    found = {}
    for each in example.inputs:
        if not _has_own_values(each) or _is_kept(each) or each.given.numel() > _FEW_VALUES:
            continue
        given = each.given.detach().cpu()
        if not each.choices:
            found[each.name] = next(_candidates(given))
        elif each.choices ** given.numel() <= _FEW_CHOICES:
            ids = next(_candidates(given.clamp(min=0).flatten())).long().clamp(max=each.choices - 1)
            found[each.name] = torch.where(given < 0, given, ids.view(given.shape).to(given.dtype))
    return found


def example_for_sharing(stage: Stage, how: Recording) -> Arguments | None:
    """Return the example with a surrogate for each small input that every run sees, or None if it has no such."""
    found: dict[str, torch.Tensor] = {}
    for each in stage.example.inputs:
        if not _has_own_values(each) or not _is_kept(each) or _is_structure(each, stage.example, stage.tape):
            continue
        if each.given.dim() and each.given[0].numel() > _FEW_VALUES:  # a scenario runs one sample alone
            continue
        for candidate in _candidates(each.given.detach().cpu()):
            if _takes(stage, found | {each.name: candidate}, how):
                found[each.name] = candidate
                break
    return _example_with(stage, found) if found else None


def _example_with(stage: Stage, changed: dict[str, torch.Tensor]) -> Arguments:
    changed = changed | {alias: changed[name] for alias, name in stage.example.aliases.items() if name in changed}
    named = values.named_inputs(stage.backend.example)
    by_id = {id(named[name]): value.to(named[name].device, copy=True) for name, value in changed.items()}
    example: Arguments = values.replaced(stage.backend.example, lambda given: by_id.get(id(given), given))
    return example


def _takes(stage: Stage, changed: dict[str, torch.Tensor], how: Recording) -> bool:
    """Return True if the model runs on these inputs, and makes the calls that its graph shows."""
    backend, conditions = stage.backend, stage.first_conditions
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"), torch.inference_mode(False):
        if stage.tape.value_reads:  # Python may choose another branch
            other = record(backend.inventory, _example_with(stage, changed), how.mode, how.seed)
            if other.call_sequences != stage.tape.call_sequences:
                return False
        with torch.enable_grad():
            if backend.run(stage.weights, stage.example.values(changed), conditions).is_finite:
                return True
            return not backend.run(stage.weights, stage.example.values(), conditions).is_finite
    return False


def _has_own_values(each: DrawnInput) -> bool:
    """Return False for an input that has no values, or that is all zeros or all ones."""
    given = each.given
    if given.is_meta or given.is_nested or given.layout != torch.strided:
        return False
    return not (bool((given == 0).all()) or bool((given == 1).all()))


def _is_kept(each: DrawnInput) -> bool:
    return torch.equal(each.value, each.given.detach().cpu().to(each.value.dtype))


def _is_structure(each: DrawnInput, example: DrawnInputs, tape: Tape) -> bool:
    """Return True for a mask, positions, lengths or indices into other data. They have to fit the other inputs."""
    given = each.given
    if given.dim() > 1 and bool(((given == 0) | (given == 1)).all()):
        return True
    if given.is_floating_point():
        return bool(given.min() < MASKED_BELOW) and bool(given.max() == 0) and len(given.unique()) == 2
    if given.dtype == torch.bool:
        return False
    sizes = {size for other in example.inputs if other is not each for size in other.value.shape[1:]}
    are_lengths = given.dim() == 1 and int(given.min()) > 0 and int(given.max()) in sizes
    indexed = (tape.nodes[node.inputs[0]] for node, slot in each.uses if node.op in _INDEXING and slot == 1)
    is_index = any(node.role not in STATE_ROLES and (node.role, node.op) != (OP, ops.CONSTANT) for node in indexed)
    return are_positions(given) or are_lengths or is_index


def _candidates(given: torch.Tensor) -> Iterator[torch.Tensor]:
    """Yield surrogates, the widest first. Each column keeps its own range, since features differ in scale."""
    if given.is_complex():
        yield from map(torch.view_as_complex, _candidates(as_reals(given)))
        return
    table = given.double().nan_to_num(0, 0, 0).reshape(-1, given.size(-1) if given.dim() > 1 else 1)
    lowest, lowest_top = _bracket(table.amin(0))
    highest_bottom, highest = _bracket(table.amax(0))
    if not given.is_floating_point():
        are_flags = ((table == 0) | (table == 1)).all(0)
        highest = torch.where(are_flags, 1, torch.where(highest > 0, highest - 1, highest))
        lowest = torch.where(are_flags, 0, lowest)
        if given.dtype != torch.bool:
            limits = torch.iinfo(given.dtype)
            lowest, highest = lowest.clamp(min=limits.min), highest.clamp(max=limits.max)
    # An input of one repeated value stays one, so that the same runs apply to it.
    is_constant = bool((table == table[0, 0]).all())
    shares = torch.ones(table.shape, dtype=torch.float64) if is_constant else _spread(table.shape)
    if given.is_floating_point():
        shares = 0.01 + 0.98 * shares  # off the ends, which may be zero
    middle = (lowest + highest) / 2
    for low, high in ((lowest, highest), (lowest, highest_bottom), (lowest_top, highest_bottom), (middle, middle)):
        drawn = low + (high - low) * shares
        yield (drawn if given.is_floating_point() else drawn.round()).to(given.dtype).view(given.shape)


def _bracket(numbers: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the powers of four that lie below and above each value, with its sign. Zero stays zero."""
    exponents = (torch.frexp(numbers).exponent - 1) // 2  # exact, where a logarithm would round
    inner = numbers.sign() * 4.0 ** exponents.double()
    return torch.minimum(inner, inner * 4), torch.maximum(inner, inner * 4)


def _spread(shape: torch.Size) -> torch.Tensor:
    """Return even steps from 1 to 0 in each column, in a drawn order."""
    steps = torch.linspace(1, 0, shape[0], dtype=torch.float64)
    return steps[noise.fractions("surrogates", shape).argsort(0)]
