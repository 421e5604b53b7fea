"""Translate between torch and a conversion's steps: describe an op on weights as a step, and carry a step out."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from graphdiff.weights import steps
from graphdiff.weights.steps import Step

_RESHAPING = frozenset(("view", "_unsafe_view", "squeeze", "unsqueeze", "alias", "detach", "clone", "_to_copy"))
_CUTTING = {
    "slice": 1,
    "select": 1,
    "unbind": 1,
    "split": 2,
    "split_with_sizes": 2,
    "unsafe_split": 2,
}  # the axis's place
_POWERS = {"rsqrt": -0.5, "sqrt": 0.5, "reciprocal": -1.0}


def evaluate(step: Step, leaf: Callable[[steps.Key | steps.Initial], torch.Tensor]) -> torch.Tensor:
    """Return a step's value. Steps that only move values keep their dtype, and the others compute in float64."""
    if isinstance(step, steps.Key | steps.Initial):
        return leaf(step)
    if isinstance(step, steps.Fill):
        return torch.tensor(step.value, dtype=torch.float64).expand(step.shape)
    operands = [evaluate(operand, leaf) for operand in step.operands]
    first = operands[0]
    match step:
        case steps.Permute():
            return first.permute(step.axes)
        case steps.Reshape():
            return first.reshape(step.shape)
        case steps.Broadcast():
            return first.expand(step.shape)
        case steps.Take():
            return first.index_select(step.axis, torch.tensor(step.indices))
        case steps.Join():
            stored = (value for value, own in zip(operands, step.operands, strict=True) if steps.keys_in(own))
            dtype = functools.reduce(torch.promote_types, {value.dtype for value in stored} or {first.dtype})
            return torch.cat([value.to(dtype) for value in operands], step.axis)
    return _computed(step, *(value if value.is_complex() else value.double() for value in operands))


def _computed(step: Step, first: torch.Tensor, *others: torch.Tensor) -> torch.Tensor:
    match step:
        case steps.Add():
            return first + others[0]
        case steps.Multiply():
            return first * others[0]
        case steps.MatMul():
            return first @ others[0]
        case steps.Power():
            return first**step.exponent
        case steps.Diagonal():
            return torch.diag(first)
        case steps.WeightNorm():
            return first * others[0] / first.square().sum_to_size(others[0].shape).sqrt()
    return first.square().sum_to_size(step.shape).sqrt()


def described(
    name: str, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any], results: Sequence[torch.Tensor],
    step_of: Callable[[Any], Step | None],
) -> list[Step] | None:  # fmt: skip
    """Return a step for each result of an op on weights and numbers alone, or None if the op is no such step."""
    if name in ("cat", "stack"):
        return _joined(args[0], (args[1] if len(args) > 1 else 0) % results[0].dim(), results[0], name, step_of)
    first, second = (step_of(value) for value in (*args, None)[:2])
    if not first:
        return None
    if name in _RESHAPING and results[0].numel() == steps.size(first):
        return [steps.reshape(first, results[0].shape)]
    if name in _CUTTING:
        axis = (args[_CUTTING[name]] if len(args) > _CUTTING[name] else kwargs.get("dim", 0)) % len(first.shape)
        indices = torch.arange(first.shape[axis]).view([-1 if own == axis else 1 for own in range(len(first.shape))])
        cuts = func(indices, *args[1:], **kwargs)
        if torch.is_tensor(cuts):
            cuts = [cuts]
        taken = (steps.take(first, axis, cut.flatten().tolist()) for cut in cuts)
        return [steps.reshape(step, result.shape) for step, result in zip(taken, results, strict=True)]
    if name in ("t", "transpose", "permute"):
        sizes = func(torch.empty([axis + 2 for axis in range(len(first.shape))], device="meta"), *args[1:]).shape
        return [steps.permute(first, (size - 2 for size in sizes))]
    if name == "flip":
        for axis in args[1]:
            first = steps.take(first, axis % len(first.shape), reversed(range(first.shape[axis])))
        return [first]
    if name == "expand":
        return [steps.broadcast(first, results[0].shape)]
    step = None if kwargs else _arithmetic(name, first, second, len(args))
    return [step] if step else None


def _arithmetic(name: str, first: Step, second: Step | None, arguments: int) -> Step | None:
    minus = steps.fill(-1)
    if name in _POWERS or name == "neg":
        return steps.multiply(first, minus) if name == "neg" else steps.power(first, _POWERS[name])
    if second and name == "_weight_norm_interface":
        return steps.WeightNorm(first.shape, (first, second))
    if not second or arguments > 2:
        return None
    if name == "pow" and isinstance(second, steps.Fill):
        return steps.power(first, second.value)
    if name in ("add", "sub", "rsub"):
        first, second = (second, first) if name == "rsub" else (first, second)
        return steps.add(first, second if name == "add" else steps.multiply(second, minus))
    if name in ("mul", "div"):
        return steps.multiply(first, second if name == "mul" else steps.power(second, -1))
    if name not in ("mm", "mv", "dot", "vdot"):
        return None
    inner = first.shape[-1]
    left, right = (
        steps.reshape(first, (steps.size(first) // inner, inner)),
        steps.reshape(second, (inner, steps.size(second) // inner)),
    )
    return steps.reshape(steps.matmul(left, right), (*first.shape[:-1], *second.shape[1:]))


def _joined(
    parts: Sequence[torch.Tensor], axis: int, result: torch.Tensor, name: str, step_of: Callable[[Any], Step | None]
) -> list[Step] | None:
    """Describe weights that are joined, with zeros among them where a part has no bias."""
    found = []
    for part in parts:
        if not (step := step_of(part)) and part.any():
            return None
        shape = (*result.shape[:axis], 1, *result.shape[axis + 1 :]) if name == "stack" else part.shape
        found.append(steps.reshape(step, shape) if step else steps.fill(0, shape))
    return [steps.join(found, axis)]
