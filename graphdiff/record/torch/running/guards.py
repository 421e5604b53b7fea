"""Note the ops that act only on some values, such as a clamp or a threshold, and in which runs each did act."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from graphdiff.graph.masks import MASKED_BELOW
from graphdiff.graph.ops import COMPARISONS
from graphdiff.graph.probe import GuardKind, IdleGuard
from graphdiff.record.torch.tracing import calls
from graphdiff.record.torch.tracing.signatures import bind
from graphdiff.record.torch.values import unwrapped

_BOUNDS = {
    **dict.fromkeys(("clamp", "clamp_min", "clamp_max"), ("min", "max")),
    "hardtanh": ("min_val", "max_val"),
    "threshold": ("threshold", ""),
    **dict.fromkeys(("maximum", "max"), ("other", "")),
    **dict.fromkeys(("minimum", "min"), ("", "other")),
}
_FOR_NAN = frozenset(("nan_to_num", "isnan", "isinf", "isfinite", "isposinf", "isneginf"))
_SKIPPING_NAN = frozenset(("nanmean", "nansum", "nanmedian", "nanquantile"))
_CLOSABLE = frozenset(("relu", "mul"))
GUARD_OPS = frozenset(
    (*_BOUNDS, *_FOR_NAN, *_SKIPPING_NAN, *_CLOSABLE, *COMPARISONS, "relu6", "where", "slice", "tril", "triu")
)
_ENDLESS = 1e30  # a bound at the lowest or highest float only stands for infinity

_Finding = tuple[GuardKind, str, bool]  # with the limit, and whether it acted
_Key = tuple[str, str, GuardKind, str]


class GuardWatcher:
    def __init__(self) -> None:
        self.run = ""  # the name of the run that is being made; "" for the first
        self._sizes: dict[_Key, float] = {}
        self._acted: dict[_Key, dict[str, None]] = {}
        self._outcomes: dict[_Key, set[bool]] = {}  # of each comparison in the first run

    def idle(self) -> tuple[IdleGuard, ...]:
        """Return the guards that the first run met and did not set off."""
        idle = (key for key in self._sizes if "" not in self._acted[key])
        return tuple(IdleGuard(*key, self._sizes[key], tuple(self._acted[key])) for key in idle)

    def before(self, module: str, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Look at a call that is about to be made, since it may overwrite its operand."""
        spelling, op, _ = calls.name_of(func)
        subject = args[0] if args else None
        if not isinstance(subject, torch.Tensor) or unwrapped(subject) is not subject or not subject.numel():
            return
        if subject.layout != torch.strided or subject.is_nested or subject.is_complex():
            return
        for kind, limit, acted in self._findings(module, op, spelling, func, subject.detach(), args, kwargs):
            key = module, op, kind, limit
            if not self.run and key not in self._sizes:
                self._sizes[key], self._acted[key] = 0.0 if acted else _size(subject, kind), {}
            if acted and key in self._acted:
                self._acted[key][self.run] = None

    def _findings(
        self,
        module: str,
        op: str,
        spelling: str,
        func: Any,
        subject: torch.Tensor,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Iterator[_Finding]:
        if op in _CLOSABLE:
            if subject.is_floating_point() and "" not in self._acted.get((module, op, GuardKind.ZERO, ""), ()):
                factors = [each for each in args[:2] if isinstance(each, torch.Tensor) and unwrapped(each) is each]
                yield GuardKind.ZERO, "", bool(subject.max() > 0) if op == "relu" else all(map(torch.any, factors))
        elif op in _FOR_NAN | _SKIPPING_NAN:
            yield GuardKind.NOT_FINITE, "" if op in _FOR_NAN else op, not subject.isfinite().all()
        elif op == "where" and subject.dtype == torch.bool and len(args) > 1:
            yield from ((GuardKind.BRANCH, "1", bool(subject.any())), (GuardKind.BRANCH, "2", not subject.all()))
        elif op == "slice":
            yield from _slice_ends(subject, args[1])
        elif op in ("tril", "triu"):
            if diagonal := int(kwargs.get("diagonal", args[1] if len(args) > 1 else 0)):
                yield (
                    GuardKind.LENGTH,
                    str(abs(diagonal)),
                    abs(diagonal) < max(subject.shape[-2:]) - 1 or abs(diagonal) == 1,
                )
        elif op in COMPARISONS and len(args) > 1 and (limit := _number(args[1])) is not None:
            if limit not in (0, 1) or not _is_mask(subject):  # masks are varied, so a test of one is exercised
                outcomes = self._outcomes.setdefault((module, op, GuardKind.THRESHOLD, str(limit)), set())
                found = getattr(subject, op)(limit)
                now = {bool(found.any()), bool(found.all())}
                if not self.run:
                    outcomes |= now
                yield GuardKind.THRESHOLD, calls.shown(limit), len(outcomes | now) > 1
        elif op == "relu6":
            yield GuardKind.UPPER, "6", bool(subject.max() > 6)
        elif op in _BOUNDS:
            given = {argument.name: _number(argument.value) for argument in bind(func, spelling, args, kwargs)}
            lower, upper = (given.get(name) for name in _BOUNDS[op])
            if lower is not None:
                yield GuardKind.LOWER, calls.shown(lower), bool((subject < lower).any())
            if upper is not None:
                yield GuardKind.UPPER, calls.shown(upper), bool((subject > upper).any())


def _slice_ends(subject: torch.Tensor, index: Any) -> Iterator[_Finding]:
    """Yield each end of a plain slice, which acts unless it lies beyond the tensor."""
    parts = index if isinstance(index, tuple) else (index,)
    if not all(part is Ellipsis or isinstance(part, slice | int) for part in parts):
        return
    after = parts.index(Ellipsis) if Ellipsis in parts else len(parts)
    for place, part in enumerate(parts):
        ends = [abs(end) for end in (part.start, part.stop) if type(end) is int] if isinstance(part, slice) else []
        size = subject.size(place if place < after else place - len(parts)) if ends else 0
        yield from ((GuardKind.LENGTH, str(end), end <= size) for end in ends if end < 2**31 - 1)


def _is_mask(tensor: torch.Tensor) -> bool:
    return not tensor.is_floating_point() or bool(((tensor == 0) | (tensor == 1) | (tensor < MASKED_BELOW)).all())


def _number(value: Any) -> float | None:
    """Return a limit that is a plain number, or a tensor of one."""
    if isinstance(value, torch.Tensor) and value.dim() == 0 and unwrapped(value) is value and not value.is_complex():
        value = value.item()
    return float(value) if isinstance(value, int | float) and abs(value) < _ENDLESS else None


def _size(tensor: torch.Tensor, kind: GuardKind) -> float:
    if kind in (GuardKind.LENGTH, GuardKind.BRANCH, GuardKind.ZERO) or not tensor.is_floating_point():
        return 0.0
    return float(f"{float(tensor.detach().nan_to_num(0, 0, 0).asinh().square().mean().sqrt()):.4g}")
