"""Give indices another pattern than the example's, which may reach every row once and have each edge both ways."""

import torch

from graphdiff.graph import ops
from graphdiff.graph.model import INPUT, STATE_ROLES
from graphdiff.graph.operands import Dependents
from graphdiff.record.inputs import are_positions
from graphdiff.record.torch.running import noise
from graphdiff.record.torch.running.drawn_inputs import DrawnInput, DrawnInputs
from graphdiff.record.torch.tracing.tape import Tape

_READING = frozenset((ops.SLICE, "gather", "index_select", "take", "take_along_dim"))


def other_indices(example: DrawnInputs, tape: Tape) -> dict[str, torch.Tensor]:
    """Return other values for each input that indexes data. The values depend on the example alone."""
    kept = [each for each in example.inputs if not each.can_vary and _holds_several_whole_numbers(each.value)]
    is_data = Dependents(tape.nodes)
    return {
        each.name: _other_pattern(each.value, f"indices {place}")
        for place, each in enumerate(kept)
        if _is_index(each, tape, is_data)
    }


def _holds_several_whole_numbers(value: torch.Tensor) -> bool:
    is_whole = not value.is_floating_point() and not value.is_complex() and value.dtype != torch.bool
    return is_whole and value.layout == torch.strided and not value.is_nested and len(value.unique()) > 1


def _is_index(each: DrawnInput, tape: Tape, is_data: Dependents) -> bool:
    """Return True if it chooses rows of the data. Positions in a table or in a cache have to stay in their order."""
    for node, slot in each.uses:
        if not slot:
            continue
        target = node.inputs[0]
        if node.op in ops.SCATTERS and tape.nodes[target].role not in (INPUT, *STATE_ROLES):
            return True
        if node.op in ops.SCATTERS | _READING and is_data[target] and not are_positions(each.value):
            return True
    return False


def _other_pattern(indices: torch.Tensor, seed: str) -> torch.Tensor:
    """Return indices that repeat, that leave out a row, and that are paired otherwise.

    Each line draws from its own values and keeps its largest, so it stays valid for whatever it indexes.
    """
    axis = max(range(indices.dim()), key=indices.size)
    lines = indices.movedim(axis, -1).long()
    drawn = lines.gather(-1, (noise.fractions(seed, lines.shape) * lines.size(-1)).long())
    largest = lines.amax(-1, keepdim=True)
    smallest = lines.where(lines >= 0, largest).amin(-1, keepdim=True)  # a negative one may mean "none"
    drawn = drawn.where(drawn != smallest, largest)
    chosen = (noise.fractions(f"{seed} largest", largest.shape) * lines.size(-1)).long()
    drawn = drawn.scatter(-1, chosen, largest)
    steps = lines.diff()
    are_segments = (steps >= 0).all(-1, keepdim=True) & (steps == 0).any(-1, keepdim=True)  # code may rely on that
    return drawn.sort().values.where(are_segments, drawn).movedim(-1, axis).to(indices.dtype).contiguous()
