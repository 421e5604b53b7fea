"""Padding left a sample's outputs alone, and no longer does."""

from functools import partial

from graphdiff.graph.scenarios import Scenario
from graphdiff.rules.rule import Rule
from graphdiff.rules.scenario import breach_in
from graphdiff.rules.violation import ERROR

RULE = Rule(
    "padding-leak", ERROR, "Results change with the longest sample in the batch.", partial(breach_in, Scenario.PADDING)
)
