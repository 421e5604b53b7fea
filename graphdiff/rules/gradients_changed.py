"""The same outputs give other gradients."""

from functools import partial

from graphdiff.graph.scenarios import Scenario
from graphdiff.rules.rule import Rule
from graphdiff.rules.scenario import breach_in
from graphdiff.rules.violation import ERROR

RULE = Rule(
    "gradients-changed",
    ERROR,
    "Nothing fails, and training follows another direction.",
    partial(breach_in, Scenario.GRADIENTS),
)
