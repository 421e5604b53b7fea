"""Make a second call in train mode, which shows what the first step left behind and whether its noise is renewed."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from graphdiff.graph.probe import LeftValue, Trace
from graphdiff.record.backend import ModelError
from graphdiff.record.torch.running.backend import Session
from graphdiff.record.torch.running.observation import Detail
from graphdiff.record.torch.running.sketching import exact_bytes
from graphdiff.record.torch.scenarios.expected_noise import ExpectedNoise
from graphdiff.record.torch.scenarios.left_values import LeftValues
from graphdiff.record.torch.tracing import calls
from graphdiff.record.torch.tracing.forward import Arguments


class NextStep(NamedTuple):
    trace: Trace
    left: tuple[LeftValue, ...] = ()
    repeats_noise: tuple[str, ...] = ()


class NoiseWithDraws(ExpectedNoise):
    """Also notes the state that each draw starts from. Two draws from one state give the same numbers."""

    def __init__(self, salt: int, running: list[str]) -> None:
        super().__init__(salt, running)
        self.draws: list[tuple[str, int]] = []  # a module, and a hash of its generator's state

    def handles(self, name: calls.OpName) -> bool:
        count = len(self.sampled)
        return super().handles(name) or len(self.sampled) > count

    def call(self, func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        generator = kwargs.get("generator") or torch.default_generator
        before = generator.get_state()
        result = super().call(func, args, kwargs)
        if not self.is_backward and not torch.equal(generator.get_state(), before):
            self.draws.append((self._running[-1], hash(exact_bytes(before))))
        return result


def next_step(
    session: Session,
    arguments: Arguments,
    inputs: str,
    first: NoiseWithDraws,
    left: LeftValues,
    parameters: Sequence[torch.Tensor],
) -> NextStep:
    """Return what the next forward pass shows. No optimiser ran, so a model without state gives the same again."""
    second = NoiseWithDraws(0, session.running)
    session.new_rng = lambda salt: second
    try:
        observed = session.call(arguments, Detail.SKETCHES | Detail.OUTLINE, left.entry)
    except ModelError as error:
        return NextStep(Trace((), (), (), inputs=inputs, failed_in=error.module))
    second.is_backward = True
    repeating = _repeating(first.draws, second.draws, {"", *(call.module for call in observed.calls)})
    return NextStep(observed.trace(inputs), left.found(session, parameters), repeating)


def _repeating(first: list[tuple[str, int]], second: list[tuple[str, int]], called: set[str]) -> tuple[str, ...]:
    """Return the modules that draw from the same state in both steps, or that drew once and for all."""
    # The next draw from torch's own generator counts too, since `forward` may seed that after its draws.
    used = {state for _, state in first}
    upcoming = hash(exact_bytes(torch.get_rng_state()))
    repeating = [module for module, state in second if state in used or state == upcoming]
    drawing = {module for module, _ in second}
    repeating += [module for module, _ in first if module in called and module not in drawing]
    return tuple(dict.fromkeys(repeating))
