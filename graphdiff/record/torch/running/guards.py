"""Note the ops that act only on some values, such as a clamp or a threshold, and in which runs each did act."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from msgspec.structs import replace

from graphdiff.graph.masks import ENDLESS, MASKED_BELOW
from graphdiff.graph.ops import CAST, COMPARISONS
from graphdiff.graph.probe import GuardKind, IdleGuard, Sketch
from graphdiff.record.torch.frames import calling_site, is_checking_arguments
from graphdiff.record.torch.running.factored_weight import FactoredWeight
from graphdiff.record.torch.running.sketching import sketch
from graphdiff.record.torch.tracing import calls
from graphdiff.record.torch.tracing.signatures import bind
from graphdiff.record.torch.values import unwrapped

_BOUNDS = {
    **dict.fromkeys(("clamp", "clamp_min", "clamp_max"), ("min", "max")),
    "hardtanh": ("min_val", "max_val"),
    "threshold": ("threshold", ""),
    **dict.fromkeys(("maximum", "max", "fmax"), ("other", "")),
    **dict.fromkeys(("minimum", "min", "fmin"), ("", "other")),
}
_FOR_NAN = frozenset(("nan_to_num", "isnan", "isinf", "isfinite", "isposinf", "isneginf"))
_SKIPPING_NAN = frozenset(("nanmean", "nansum", "nanmedian", "nanquantile"))
_CLOSABLE = frozenset(("relu", "mul"))
_LIMIT_OPS = frozenset((*_BOUNDS, *_FOR_NAN, *_SKIPPING_NAN, *COMPARISONS, "relu6"))
GUARD_OPS = _LIMIT_OPS | _CLOSABLE | {"where", "slice", "tril", "triu"}
_CASTS = {"half": torch.float16, "bfloat16": torch.bfloat16}
_SOME_TENSOR = "its limit"


class _Finding(NamedTuple):
    kind: GuardKind
    limit: str
    acted: bool
    subject: torch.Tensor | None = None  # what it guards, if that is not the first operand
    tensor: torch.Tensor | None = None  # the limit, if it is no plain number
    place: int = 0  # of that tensor among the operands


class GuardWatcher:
    def __init__(self) -> None:
        self.run = ""  # the name of the run that is being made; "" for the first
        self._guards: dict[Hashable, IdleGuard] = {}
        self._acted: dict[Hashable, dict[str, None]] = {}
        self._outcomes: dict[Hashable, set[bool]] = {}  # of each comparison in the first run

    def idle(self) -> tuple[IdleGuard, ...]:
        """Return the guards that the first run met and did not set off."""
        idle = (key for key in self._guards if "" not in self._acted[key])
        return tuple(replace(self._guards[key], acted_in=tuple(self._acted[key])) for key in idle)

    def before(self, module: str, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Look at a call that is about to be made, since it may overwrite its operand."""
        op = calls.name_of(func).op
        if not args or not _is_readable(args[0]):
            return
        if op in _CLOSABLE and FactoredWeight in map(type, args):  # it is never all zeros, and a look would build it
            return
        subject = args[0] if op == "slice" else args[0].detach()  # only its sizes count there
        is_check = op in COMPARISONS and is_checking_arguments()
        for found in self._findings(module, op, func, subject, args, kwargs):
            # A tensor's values vary from run to run, so the line of code tells one such limit from another.
            site = None if found.tensor is None else (calling_site(), found.place)
            key = module, op, found.kind, found.limit, is_check, site
            if not self.run and key not in self._guards:
                size = 0.0 if found.acted else _size(subject if found.subject is None else found.subject, found.kind)
                tensor = None if found.acted or found.tensor is None else _short_sketch(found.tensor)
                self._guards[key] = IdleGuard(module, op, found.kind, found.limit, size, (), is_check, tensor)
                self._acted[key] = {}
            if found.acted and key in self._acted:
                self._acted[key][self.run] = None

    def note_rounding(self, module: str, spelling: str, arguments: Sequence[Any], own: torch.dtype) -> None:
        """Look at any call before its dtypes are widened. The graph shows the casts of the forward pass already."""

    def _findings(
        self, module: str, op: str, func: Any, subject: torch.Tensor, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Iterator[_Finding]:
        if op in _CLOSABLE:
            key = module, op, GuardKind.ZERO, "", False, None
            if subject.is_floating_point() and "" not in self._acted.get(key, ()):
                factors = [each for each in args[:2] if isinstance(each, torch.Tensor) and unwrapped(each) is each]
                is_open = bool(subject.max() > 0) if op == "relu" else all(map(torch.any, factors))
                yield _Finding(GuardKind.ZERO, "", is_open)
        elif op in _FOR_NAN | _SKIPPING_NAN:
            yield _Finding(GuardKind.NOT_FINITE, "" if op in _FOR_NAN else op, not subject.isfinite().all())
        elif op == "where" and subject.dtype == torch.bool and len(args) > 1:
            yield _Finding(GuardKind.BRANCH, "1", bool(subject.any()))
            yield _Finding(GuardKind.BRANCH, "2", not subject.all())
        elif op == "slice":
            yield from _slice_ends(subject, args[1])
        elif op in ("tril", "triu"):
            if diagonal := abs(int(kwargs.get("diagonal", args[1] if len(args) > 1 else 0))):
                yield _Finding(GuardKind.LENGTH, str(diagonal), diagonal < max(subject.shape[-2:]) - 1 or diagonal == 1)
        elif op in COMPARISONS and len(args) > 1:
            yield from self._threshold(module, op, subject, args[1])
        elif op == "relu6":
            yield _Finding(GuardKind.UPPER, "6", bool(subject.max() > 6))
        elif op in _BOUNDS:
            given = {each.name: each.value for each in bind(func, calls.name_of(func).spelling, args, kwargs)}
            for kind, name in zip((GuardKind.LOWER, GuardKind.UPPER), _BOUNDS[op], strict=True):
                yield from _bound(kind, subject, given.get(name))
                if name == "other" and _is_readable(given.get(name)):  # either operand may be the limit
                    yield from _tensor_bound(kind, given[name].detach(), subject, place=0)

    def _threshold(self, module: str, op: str, subject: torch.Tensor, other: Any) -> Iterator[_Finding]:
        """Yield a comparison, which acts once it has had both outcomes. Masks are varied, so a test of one does."""
        if (limit := _number(other)) is not None:
            if limit in (0, 1) and _is_mask(subject):
                return
            text, tensor, site = calls.shown(limit), None, None
        elif _is_readable(other) and other.dim() and not (_is_mask(subject) and _is_mask(other)):
            text, tensor, site = _limit_text(other), other.detach(), calling_site()
        else:
            return
        outcomes = self._outcomes.setdefault((module, op, text, site), set())
        found = getattr(subject, op)(limit if tensor is None else tensor)
        now = {bool(found.any()), bool(found.all())}
        if not self.run:
            outcomes |= now
        yield _Finding(GuardKind.THRESHOLD, text, len(outcomes | now) > 1, tensor=tensor)


class ScenarioWatcher(GuardWatcher):
    """Notes the limits and roundings of one scenario, which may take code that the graph does not show."""

    def idle(self) -> tuple[IdleGuard, ...]:
        """Return one guard for each limit that never acted."""
        guards = (guard for guard in super().idle() if not guard.is_argument_check and not _may_test_noise(guard))
        return tuple({(guard.kind, guard.limit): replace(guard, size=0.0, tensor=None) for guard in guards}.values())

    def before(self, module: str, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        if calls.name_of(func).op in _LIMIT_OPS:
            super().before(module, func, args, kwargs)

    def note_rounding(self, module: str, spelling: str, arguments: Sequence[Any], own: torch.dtype) -> None:
        for dtype in (_CASTS.get(spelling), *arguments):
            if isinstance(dtype, torch.dtype) and dtype in _CASTS.values() and dtype != own:
                guard = IdleGuard(module, CAST, GuardKind.ROUNDING, calls.shown(dtype), 0.0)
                self._guards[guard], self._acted[guard] = guard, {}


def _may_test_noise(guard: IdleGuard) -> bool:
    """Return True for a test that may be of a position, or of noise, which a scenario replaces by its mean."""
    if guard.kind is not GuardKind.THRESHOLD:
        return False
    return not guard.size or guard.limit == _SOME_TENSOR or abs(float(guard.limit)) <= 1


def _bound(kind: GuardKind, subject: torch.Tensor, value: Any) -> Iterator[_Finding]:
    if (limit := _number(value)) is not None:
        yield _Finding(kind, calls.shown(limit), _is_beyond(kind, subject, limit))
    elif _is_readable(value):
        yield from _tensor_bound(kind, subject, value.detach(), place=1)


def _tensor_bound(kind: GuardKind, subject: torch.Tensor, limit: torch.Tensor, place: int) -> Iterator[_Finding]:
    if limit.dtype != torch.bool and bool((limit.double().abs() < ENDLESS).any()):
        yield _Finding(kind, _limit_text(limit), _is_beyond(kind, subject, limit), subject, limit, place)


def _is_beyond(kind: GuardKind, subject: torch.Tensor, limit: float | torch.Tensor) -> bool:
    return bool((subject < limit if kind is GuardKind.LOWER else subject > limit).any())


def _limit_text(limit: torch.Tensor) -> str:
    """Return the number that a tensor holds throughout, so that it is known for the same limit as that number."""
    first = limit.flatten()[0]
    return calls.shown(float(first)) if bool((limit == first).all()) else _SOME_TENSOR


def _short_sketch(limit: torch.Tensor) -> Sketch:
    whole = sketch(limit.double().nan_to_num(0, 0, 0), 2)
    return Sketch(whole.count, float(f"{whole.size:.5g}"), tuple(round(mark, 4) + 0.0 for mark in whole.marks))


def _is_readable(value: Any) -> bool:
    if not isinstance(value, torch.Tensor) or unwrapped(value) is not value or not value.numel():
        return False
    return value.layout == torch.strided and not value.is_nested and not value.is_complex()


def _slice_ends(subject: torch.Tensor, index: Any) -> Iterator[_Finding]:
    """Yield each end of a plain slice, which acts unless it lies beyond the tensor."""
    parts = index if isinstance(index, tuple) else (index,)
    if not all(part is Ellipsis or isinstance(part, slice | int) for part in parts):
        return
    after = parts.index(Ellipsis) if Ellipsis in parts else len(parts)
    for place, part in enumerate(parts):
        ends = [abs(end) for end in (part.start, part.stop) if type(end) is int] if isinstance(part, slice) else []
        size = subject.size(place if place < after else place - len(parts)) if ends else 0
        yield from (_Finding(GuardKind.LENGTH, str(end), end <= size) for end in ends if end < 2**31 - 1)


def _is_mask(tensor: torch.Tensor) -> bool:
    return not tensor.is_floating_point() or bool(((tensor == 0) | (tensor == 1) | (tensor < MASKED_BELOW)).all())


def _number(value: Any) -> float | None:
    """Return a limit that is a plain number, or a tensor of one."""
    if isinstance(value, torch.Tensor) and value.dim() == 0 and unwrapped(value) is value and not value.is_complex():
        value = value.item()
    return float(value) if isinstance(value, int | float) and abs(value) < ENDLESS else None


def _size(tensor: torch.Tensor, kind: GuardKind) -> float:
    if kind in (GuardKind.LENGTH, GuardKind.BRANCH, GuardKind.ZERO) or not tensor.is_floating_point():
        return 0.0
    return float(f"{float(tensor.detach().nan_to_num(0, 0, 0).asinh().square().mean().sqrt()):.4g}")
