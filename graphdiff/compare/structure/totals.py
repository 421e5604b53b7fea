"""The parameters and FLOPs of one op, which add up to those of a module."""

from typing import NamedTuple

from graphdiff.compare.comparison import Version
from graphdiff.graph.costs import Costs
from graphdiff.graph.model import PARAMETER


class OpTotals(NamedTuple):
    parameters: int = 0
    flops: int = 0


def op_totals(version: Version, index: int, costs: Costs | None) -> OpTotals:
    """Return an op's totals, or zeros for the index -1. A shared weight counts only for its first reader."""
    if index < 0:
        return OpTotals()
    own = {index, *(s for s in version.nodes[index].inputs if version.consumers[s][0] == index)}
    parameters = sum(version.nodes[s].parameters for s in own if version.nodes[s].role == PARAMETER)
    return OpTotals(parameters, costs.by_node[index].flops if costs and len(costs.by_node) == len(version.nodes) else 0)
