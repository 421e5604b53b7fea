"""Find the modules whose graph can differ from run to run, as with LayerDrop or routed experts.

That takes Python code that looks at a learned or random value. Most models have none, and run only once.
"""

import contextlib

import torch

from graphdiff.graph.model import PARAMETER, Node
from graphdiff.graph.names import is_within
from graphdiff.graph.operands import Dependents
from graphdiff.graph.ops import SCATTERS
from graphdiff.record.torch import values
from graphdiff.record.torch.inventory import ROOT, Inventory
from graphdiff.record.torch.tracing.forward import Arguments, record
from graphdiff.record.torch.tracing.tape import Tape

_TRIALS = 12
_RANDOM = ("rand", "bernoulli", "multinomial", "normal", "uniform")
_ROUTING = ("nonzero", "index", "int", "tolist")  # these make a size or an index of a value


def varying_modules(tape: Tape, inventory: Inventory, inputs: Arguments, mode: str, seed: int) -> list[str]:
    """Return the outermost modules whose calls depend on learned or random values."""
    unsteady = Dependents(tape.nodes, _is_unsteady)
    value_reads = [(module, how) for module, how, nodes in tape.value_reads if any(unsteady[node] for node in nodes)]
    found = {module for module, how in value_reads if how in _ROUTING}
    suspects = {module for module, _ in value_reads} - found
    for observed in range(1, _TRIALS + 1):
        if not tape.drew_random_numbers and all(any(is_within(s, module) for module in found) for s in suspects):
            break
        with contextlib.suppress(Exception):  # the model need not take an input that its author never gave it
            other = record(inventory, _disturbed(inputs, observed), mode, seed + observed).call_sequences
            found.update(
                module
                for module, call_sequences in tape.call_sequences.items()
                if other.get(module, call_sequences) != call_sequences
            )
    outermost = [module for module in found if not any(is_within(module, other) for other in found - {module})]
    return sorted(module or ROOT for module in outermost)


def mark_varying_rows(tape: Tape) -> None:
    """Mark the nodes whose number of rows the data decides, as with the boxes of a detector."""
    unsteady = Dependents(tape.nodes, _is_unsteady)
    sources = {index for index, nodes in tape.sized_by_values.items() if any(unsteady[node] for node in nodes)}
    sources |= tape.opaque_and_sized
    if sources:
        for index, node in enumerate(tape.nodes):
            if index in sources or not sources.isdisjoint(node.inputs[:1] if node.op in SCATTERS else node.inputs):
                sources.add(index)
                node.add_details(rows_vary=True)


def _is_unsteady(node: Node) -> bool:
    return node.role == PARAMETER or (node.op or "").startswith(_RANDOM)


def _disturbed(inputs: Arguments, observed: int) -> Arguments:
    """Return the inputs with noise on their floats. Whole numbers may be indices or masks, and stay as they are."""
    generator = torch.Generator().manual_seed(observed)

    def noisy(tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_floating_point() or tensor.layout != torch.strided:
            return tensor
        return tensor + torch.randn(tensor.shape, generator=generator, device="cpu").to(tensor)

    disturbed: Arguments = values.mapped(inputs, noisy)
    return disturbed
