"""A parameter starts from another distribution, or from memory that nothing wrote."""

from functools import partial

from graphdiff.graph.scenarios import Scenario
from graphdiff.rules.rule import Rule
from graphdiff.rules.scenario import breach_in
from graphdiff.rules.violation import ERROR

RULE = Rule(
    "init-changed",
    ERROR,
    "Old checkpoints are fine, and the next training run is another.",
    partial(breach_in, Scenario.INITIAL_WEIGHTS),
)
