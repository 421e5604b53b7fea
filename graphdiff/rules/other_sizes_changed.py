"""At another batch size, length or image size, the model fails or gives other outputs."""

from functools import partial

from graphdiff.graph.scenarios import Scenario
from graphdiff.rules.rule import Rule
from graphdiff.rules.scenario import breach_in
from graphdiff.rules.violation import ERROR

RULE = Rule(
    "other-sizes-changed", ERROR, "The example passes, and real inputs do not.", partial(breach_in, Scenario.SIZES)
)
