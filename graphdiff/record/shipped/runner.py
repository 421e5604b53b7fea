"""What a runtime has to offer so that a model can be run as it is shipped."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = Mapping[str, Array]  # by name, in the model's order

_BUCKETS = 64  # the distance between two marks is then right to about a tenth
_LARGEST = 9_000.0  # beyond this a score is masked, and would drown the others


class RunError(Exception):
    """The model could not be run. The message is the runtime's reason."""


class Trial(NamedTuple):
    inputs: Arrays
    is_drawn: bool = False


class Activation(NamedTuple):
    """One op's result, as far as it depends on the inputs."""

    module: str
    sources: tuple[int, ...]  # the earlier activations that it was made from
    size: int
    marks: Array | None  # None unless it holds floats
    dtype: str = ""
    name: str = ""  # by which its runner knows it
    values: Array | None = None  # kept only where they may be needed
    is_output: bool = False


class Runner(Protocol):
    def outputs(self, trial: Trial) -> Arrays:
        """Run the model plainly. Raise RunError if it fails."""

    def activations(self, trial: Trial, forced: Arrays | None = None) -> list[Activation]:
        """Run the model and return every result on the way, in forward order. That may stop a runtime's fusions.

        The readers of a result whose name is in `forced` get those values instead. A runner that cannot do so gives
        its results no names.
        """


@dataclass
class RecordedRunner:
    """Answers for a model that was run in another process."""

    trials: list[Trial]
    results: list[tuple[Arrays, list[Activation]] | RunError] = field(default_factory=list)

    def outputs(self, trial: Trial) -> Arrays:
        return self._result(trial)[0]

    def activations(self, trial: Trial, forced: Arrays | None = None) -> list[Activation]:
        return self._result(trial)[1]

    def _result(self, trial: Trial) -> tuple[Arrays, list[Activation]]:
        result = next(own for known, own in zip(self.trials, self.results, strict=True) if _is_one_trial(known, trial))
        if isinstance(result, RunError):
            raise result
        return result


def _is_one_trial(first: Trial, second: Trial) -> bool:
    pairs = zip(first.inputs.values(), second.inputs.values(), strict=True)
    return all(np.array_equal(x, y, equal_nan=x.dtype.kind == "f") for x, y in pairs)


def marks_of(values: Array) -> Array | None:
    """Return sums of a tensor's values under fixed random signs, which keep distances. None stands for no floats."""
    if values.dtype.kind != "f" or values.size < 2:
        return None
    flat = np.zeros(-(-values.size // _BUCKETS) * _BUCKETS)
    flat[: values.size] = np.where(np.abs(values) < _LARGEST, values, 0).ravel()
    signs = np.random.default_rng(0).integers(0, 2, len(flat), np.int8) * 2 - 1
    marks: Array = (flat * signs).reshape(-1, _BUCKETS).sum(0)
    return marks if marks.any() else None


def adopted(inputs: Arrays, names: Sequence[str]) -> dict[str, Array]:
    """Return the inputs under a model's own names: by name if it has them all, and else in order."""
    if all(name in inputs for name in names):
        return {name: inputs[name] for name in names}
    if len(names) != len(inputs):
        raise RunError(f"it takes {', '.join(names)}, and the example has {', '.join(inputs)}")
    return dict(zip(names, inputs.values(), strict=True))
