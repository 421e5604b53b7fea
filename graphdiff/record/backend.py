"""What a framework has to offer so that its models can be run and compared."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from graphdiff.graph.probe import Sketch
from graphdiff.record.weights import Draws, Weights

Inputs = Mapping[str, Any]  # the backend's tensors or plain numbers, by input; one that is left out keeps its value


class Conditions(NamedTuple):
    """All that decides a run besides its weights and inputs."""

    mode: str = "eval"
    dtype: str = "float64"  # every float is computed in this; "" leaves each tensor its own
    salt: int = 0  # runs with the same salt get the same random numbers
    calls: int = 1  # the model is called so often on the same arguments, and the last call counts
    has_autograd: bool = True
    widens: bool = True  # whether the model's own casts and dtypes give way to `dtype` too
    autocast: str = ""  # the dtype of autocast, if that is on
    notes_ops: bool = False  # whether the observation has activations, which may stop a runtime's fusions


OWN_WEIGHTS: Weights = {}
AS_SHIPPED = Conditions(dtype="", has_autograd=False, widens=False)


class Run(NamedTuple):
    """All that is needed to repeat one of the probe's runs."""

    weights: Draws
    inputs: Inputs
    conditions: Conditions


class ModelError(Exception):
    """The model's own call raised an error. A fault in graphdiff's code is never wrapped in this."""

    def __init__(self, kind: str, module: str, reason: str = "") -> None:
        super().__init__(kind, module, reason)
        self.kind, self.module = kind, module
        self.reason = reason  # the error's own words, which no snapshot may store

    def __str__(self) -> str:
        return f"{self.kind} in {self.module or 'the model'}"


class Activation(NamedTuple):
    """The result of one op that depends on the inputs."""

    module: str
    sources: tuple[int, ...]  # the places of the earlier activations that it was made from
    sketch: Sketch | None = None  # None unless it holds floats
    dtype: str = ""
    values: Any = None  # a NumPy array, where there was room for it
    name: str = ""  # if it has one, an input of this name takes its place for its readers
    is_output: bool = False


class Observation(Protocol):
    """What one call of a model showed."""

    @property
    def outputs(self) -> Mapping[str, Any]:
        """The backend's tensors by name, in the model's order."""

    @property
    def activations(self) -> Sequence[Activation]:
        """In forward order, if the conditions ask for them."""


class Backend(Protocol):
    def run(self, weights: Weights, inputs: Inputs, conditions: Conditions) -> Observation:
        """Run the model once, on the CPU. Raise ModelError if its own call fails."""
