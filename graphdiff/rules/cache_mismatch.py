"""Decoding through the cache agreed with a whole pass, and no longer does."""

from functools import partial

from graphdiff.graph.scenarios import Scenario
from graphdiff.rules.rule import Rule
from graphdiff.rules.scenario import breach_in
from graphdiff.rules.violation import ERROR

RULE = Rule(
    "cache-mismatch",
    ERROR,
    "Training and evaluation pass, and generation is wrong.",
    partial(breach_in, Scenario.DECODING),
)
