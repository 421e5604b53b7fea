"""In train mode, the outputs, the loss, the amount of noise or the written state differ."""

from functools import partial

from graphdiff.graph.scenarios import Scenario
from graphdiff.rules.rule import Rule
from graphdiff.rules.scenario import breach_in
from graphdiff.rules.violation import ERROR

RULE = Rule(
    "training-changed",
    ERROR,
    "Evaluation looks the same, and the model learns something else.",
    partial(breach_in, Scenario.TRAINING),
)
