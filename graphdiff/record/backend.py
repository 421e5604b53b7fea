"""What a framework has to offer so that its models can be run and compared."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from graphdiff.graph.probe import Trace
from graphdiff.record.weights import Draws, Weights

Inputs = Mapping[str, Any]  # the backend's tensors or plain numbers, by input; one that is left out keeps its value


class Conditions(NamedTuple):
    """All that decides a run besides its weights and inputs."""

    mode: str = "eval"
    dtype: str = "float64"  # every float is computed in this
    salt: int = 0  # runs with the same salt get the same random numbers
    calls: int = 1  # the model is called so often on the same arguments, and the last call counts
    has_autograd: bool = True
    widens: bool = True  # whether the model's own casts and dtypes give way to `dtype` too
    autocast: str = ""  # the dtype of autocast, if that is on


class Run(NamedTuple):
    """All that is needed to repeat one of the probe's runs."""

    weights: Draws
    inputs: Inputs
    conditions: Conditions


class ModelError(Exception):
    """The model's own call raised an error. A fault in graphdiff's code is never wrapped in this."""

    def __init__(self, kind: str, module: str) -> None:
        super().__init__(kind, module)
        self.kind, self.module = kind, module

    def __str__(self) -> str:
        return f"{self.kind} in {self.module or 'the model'}"


class Backend(Protocol):
    def run(self, weights: Weights, inputs: Inputs, conditions: Conditions) -> Trace:
        """Run the model once, and return a summary of its outputs and of each module's inputs and outputs."""
