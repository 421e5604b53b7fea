"""Decide which runs of a large model get factored weights, and count what a run then has to make."""

import os
from typing import NamedTuple

from graphdiff.graph.model import INPUT
from graphdiff.graph.ops import REARRANGING
from graphdiff.graph.probe import DEFAULT_LIMIT
from graphdiff.record.torch.running.held import HeldTensor
from graphdiff.record.torch.tracing.tape import Tape
from graphdiff.record.weights import Draws, with_factors

# Weights of a model. Snapshots of format 3 hold scenarios up to about this size, and a ResNet-50's take 3 s without.
_FEWEST_FOR_FACTORS = 50_000_000
# Weights and results. Snapshots of format 3 and their acceptances hold dense runs up to this size, so it must stay.
_MOST_DENSE = 10**9
_MOST_UNSHORTENED = 1 << 25  # values that a run computes; a ResNet-50 has twice as many for two images, and takes 0.3 s


class Plan(NamedTuple):
    size: int  # the weights, and the values that one run computes
    built: int  # those of them that a run has to make
    factors_first_run: bool  # and with it each run whose outputs are stored
    factors_scenarios: bool  # and the runs that tell the model's behaviour
    is_forced: bool
    shortens: bool  # the example, for the runs that tell the model's behaviour

    def for_first_run(self, draws: Draws) -> Draws:
        return with_factors(draws, self.is_forced) if self.factors_first_run else draws

    def for_scenarios(self, draws: Draws) -> Draws:
        return with_factors(draws, self.is_forced) if self.factors_scenarios else draws


def plan_for(tape: Tape, held: list[HeldTensor], draws: Draws, limit: int) -> Plan:
    """Return the plan for a model whose dense draws are these. It is the same on every machine."""
    size = sum(node.elements for node in tape.nodes if node.op not in REARRANGING and node.role != INPUT)
    is_forced = os.environ.get("GRAPHDIFF_FACTORS") == "all"
    factored = with_factors(draws, is_forced)
    spared = sum(each.tensor.numel() for each in held if each.name in factored and factored[each.name].rank)
    most_dense = limit if limit < DEFAULT_LIMIT else _MOST_DENSE  # format 3 was dense up to any limit that was set
    factors_first_run = is_forced or size > most_dense
    factors_scenarios = factors_first_run or spared >= _FEWEST_FOR_FACTORS
    computed = size - sum(each.tensor.numel() for each in held)
    return Plan(size, size - spared, factors_first_run, factors_scenarios, is_forced, computed > _MOST_UNSHORTENED)
