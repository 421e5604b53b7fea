"""The error in float16, in bfloat16 or under autocast is many times what it was."""

from functools import partial

from graphdiff.graph.scenarios import Scenario
from graphdiff.rules.rule import Rule
from graphdiff.rules.scenario import breach_in
from graphdiff.rules.violation import ERROR

RULE = Rule(
    "precision-lost",
    ERROR,
    "Tests in float32 pass, and the deployed model is wrong.",
    partial(breach_in, Scenario.PRECISION),
)
