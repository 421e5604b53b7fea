"""Compare a whole pass with single steps, and with further chunks, through the model's cache."""

import contextlib
import copy
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import torch
from msgspec.structs import replace

from graphdiff.graph import tolerances
from graphdiff.graph.distance import Distance, Incomparable, distance
from graphdiff.graph.model import OUTPUT
from graphdiff.graph.probe import Reach, ScenarioRecord
from graphdiff.graph.scenarios import Consistency, Omission
from graphdiff.record.backend import Inputs, ModelError
from graphdiff.record.torch.running.backend import Session
from graphdiff.record.torch.running.observation import Detail, Observation
from graphdiff.record.torch.scenarios.consistency import consistency
from graphdiff.record.torch.scenarios.stage import Stage, UnclearUseError
from graphdiff.record.torch.values import tensors

_CACHE = re.compile(r"(\w+_)?(cache|caches|past|state|states|mems|hx|hidden|h|h0|kv)|past_\w+|cache_params")
_NO_CACHE = re.compile(r"(output|use|return|encoder|reset|update)_\w+")
_START = re.compile(r"start(_pos|_idx|_index)?|(\w+_)?offset|pos")
_POSITIONS = re.compile(r"input_pos|cache_position|(decoder_)?position(s|_ids)")
_LABELS = ("labels", "targets", "target")
_LENGTH = 21  # past small windows and chunks, and unlike the usual sizes of heads

# Calls the model on the positions from `start` to `end` with a cache, and returns the call and the next cache.
Step = Callable[[Session, int, int, Any], tuple[Observation, Any]]


class _NoCacheError(Exception):
    """The model returned nothing that could be its cache."""


class _Sequence(NamedTuple):
    inputs: Inputs
    name: str  # of the input that is fed in pieces
    axis: int

    @property
    def length(self) -> int:
        return int(self.inputs[self.name].size(self.axis))


def record(stage: Stage) -> ScenarioRecord | None:
    handles = _handles(stage)
    has_step, layout = "step" in stage.recipe.usage, stage.layout
    if not layout or len(layout.lengths) != 1:
        return ScenarioRecord(Omission.NO_SEQUENCE) if has_step else None
    if not handles and not has_step:
        return None
    causal = [flow for flow in stage.flows if flow.reach is Reach.EARLIER and flow.input in stage.inputs]
    name, axis = (causal[0].input, causal[0].axis) if causal else (layout.main.name, layout.length_axes[0])
    batch = min(layout.batch, 2)
    stage.afford([layout.resized(stage.inputs, batch, [length]) for length in (_LENGTH,) * 3 + (1,) * 6])
    longer = stage.resized(stage.inputs, batch, [_LENGTH])
    sequence = _Sequence(longer if name == layout.main.name and stage.takes(longer) else stage.inputs, name, axis)
    if sequence.length < 4:
        return ScenarioRecord(Omission.TOO_SHORT)
    if has_step:
        return ScenarioRecord(checks=_measured(stage, sequence, _step_by_recipe))
    found: list[ScenarioRecord] = []
    for handle in handles:
        guessed = handle if causal else ""  # only a causal model is sure to have this use
        try:
            checks = _measured(stage, sequence, partial(_step_by_signature, handle))
        except _NoCacheError:
            continue
        except ModelError as error:
            found.append(ScenarioRecord(Omission.FAILED, str(error), error.module, guessed=guessed))
            continue
        found.append(ScenarioRecord(checks=checks, guessed=guessed))
        if all(check.is_measured and check.error == 0 for check in checks):
            return found[-1]
    if found:
        return min(found, key=lambda each: bool(each.omission))
    return ScenarioRecord(Omission.NOT_FOUND, handles[0]) if causal else None


def _handles(stage: Stage) -> list[str]:
    """Return the arguments through which the model may take a cache, or the position in one that it holds itself."""
    args, kwargs = stage.backend.example
    given = dict(zip(stage.parameters, args, strict=False)) | kwargs
    named = [name for name, each in stage.parameters.items() if each.kind is not each.VAR_KEYWORD][1:] + list(kwargs)
    caches = [name for name in named if _CACHE.fullmatch(name) and not _NO_CACHE.fullmatch(name)]
    caches = [name for name in caches if not isinstance(given.get(name), bool)]
    places = [name for name in named if _START.fullmatch(name) or name == "input_pos"]
    # Whatever its name, a lone optional argument may take back what the model returns beside its output.
    optional = [name for name, each in stage.parameters.items() if each.default is None and given.get(name) is None]
    is_causal = any(flow.reach is Reach.EARLIER for flow in stage.flows)
    returns_more = sum(node.role == OUTPUT for node in stage.tape.nodes) > 1
    lone = optional if is_causal and returns_more and len(optional) == 1 and optional[0] not in _LABELS else []
    return list(dict.fromkeys(caches + places)) or lone


def _measured(
    stage: Stage, sequence: _Sequence, step: Callable[..., tuple[Observation, Any]]
) -> tuple[Consistency, ...]:
    """Return each trial's result. Some models decode only one sample rightly, and give other shapes for a batch."""
    assert stage.layout
    checks = tuple(_checks(stage, sequence, partial(step, stage, sequence)))
    batch, lengths = stage.layout.sizes_in(sequence.inputs)
    if batch == 1 or all(check.is_measured for check in checks):
        return checks
    lone = sequence._replace(inputs=stage.resized(sequence.inputs, 1, lengths))
    if not stage.takes(lone.inputs):
        return checks
    again = _checks(stage, lone, partial(step, stage, lone))
    return tuple(
        check if check.is_measured or other.error is None else replace(other, trial=f"{other.trial} at batch size 1")
        for check, other in zip(checks, again, strict=True)
    )


def _checks(stage: Stage, sequence: _Sequence, step: Step) -> Iterator[Consistency]:
    """Yield how far each way of decoding is from the whole pass."""
    length, floor = sequence.length, tolerances.NO_ERROR[stage.conditions.dtype]
    [whole] = _decoded(stage, step, [(0, length)])
    singles, chunk = min(4, length - 2), min(4, length // 3 + 1)
    trials = {"single steps": [length - singles, *[1] * singles], "a second chunk": [length - chunk, chunk]}
    for trial, sizes in trials.items():
        spans = list(pairwise([0, *accumulate(sizes)]))
        try:
            pieces = _decoded_with_room(stage, step, spans)
        except ModelError as error:
            yield Consistency(trial, None, error.module)
            continue
        checks = [
            consistency(trial, whole, piece, partial(_distance_of_piece, length, *span), floor)
            for piece, span in zip(pieces, spans, strict=True)
        ]
        first_wrong = next((check for check in checks if check.error), None)
        if first_wrong:
            yield Consistency(trial, max(check.error or 0.0 for check in checks), first_wrong.module)
        else:
            yield checks[-1]  # it has read all that the others left in the cache


def _decoded_with_room(stage: Stage, step: Step, spans: list[tuple[int, int]]) -> list[Observation]:
    """Return the calls for these spans. A cache that is only as long as its first call is made longer."""
    try:
        return _decoded(stage, step, spans)
    except ModelError:
        with contextlib.suppress(_NoCacheError):
            return _decoded(stage, step, spans, room=spans[-1][1])
        raise


def _emptied(session: Session, cache: Any) -> Any:
    if not hasattr(cache, "reset"):
        raise _NoCacheError
    with session.substituting(), torch.no_grad():
        cache.reset()
    return cache


def _decoded(stage: Stage, step: Step, spans: list[tuple[int, int]], room: int = 0) -> list[Observation]:
    """Return the calls that feed these spans through one cache, which a call on `room` positions makes."""
    pieces: list[Observation] = []

    def decode(session: Session) -> Observation:
        cache = _emptied(session, step(session, 0, room, None)[1]) if room else None
        for start, end in spans:
            piece, cache = step(session, start, end, cache)
            pieces.append(piece)
        return pieces[-1]

    stage.backend.run(stage.weights, decode, stage.conditions)
    return pieces


def _distance_of_piece(length: int, start: int, end: int, whole: torch.Tensor, piece: torch.Tensor) -> Distance:
    """Return how far a piece is from its positions in the whole."""
    if whole.shape == piece.shape and length not in whole.shape:  # both hold only their last position
        return distance(whole, piece) if end == length else Incomparable.OTHER_SHAPE
    for axis in (axis for axis, size in enumerate(whole.shape) if size == length):
        for size in (end - start, 1):
            positions = whole.narrow(axis, end - size, size)
            if positions.shape == piece.shape:
                return distance(positions, piece)
        if (last := whole.select(axis, end - 1)).shape == piece.shape:
            return distance(last, piece)
    return Incomparable.OTHER_SHAPE


def _step_by_recipe(
    stage: Stage, sequence: _Sequence, session: Session, start: int, end: int, cache: Any
) -> tuple[Observation, Any]:
    piece = sequence.inputs[sequence.name].narrow(sequence.axis, start, end - start).clone()
    observed = session.call(
        ((stage.backend.inventory.root, piece, start, cache), {}), Detail.TENSORS, stage.recipe.usage["step"]
    )
    return observed, observed.result[1]


def _step_by_signature(
    handle: str, stage: Stage, sequence: _Sequence, session: Session, start: int, end: int, cache: Any
) -> tuple[Observation, Any]:
    keywords, fed = stage.keywords(sequence.inputs, stage.conditions), stage.keyword_of(sequence.name)
    if not fed:
        raise UnclearUseError(sequence.name)
    whole, is_decoder_input = keywords[fed], fed.startswith("decoder")
    if start == 0 and not isinstance(keywords.get(handle), torch.Tensor | None):
        keywords[handle] = copy.deepcopy(keywords[handle])  # the example's own cache must stay empty
    for name, value in list(keywords.items()):
        goes_along = (
            isinstance(value, torch.Tensor) and name != handle and name.startswith("decoder") == is_decoder_input
        )
        if name in _LABELS:
            keywords[name] = None
        elif goes_along and "mask" in name and value.shape == whole.shape[:2]:
            keywords[name] = value.flatten()[0].expand(len(value), end).clone()
        elif goes_along and _POSITIONS.fullmatch(name):
            keywords[name] = value[..., start:end]
        elif goes_along and value.dim() > sequence.axis and value.size(sequence.axis) == sequence.length:
            keywords[name] = value.narrow(sequence.axis, start, end - start)
    for name in (name for name in (*stage.parameters, *keywords) if name != fed):
        if _START.fullmatch(name) and not isinstance(keywords.get(name), torch.Tensor):
            keywords[name] = start
        elif name in ("input_pos", "cache_position"):
            keywords[name] = torch.arange(start, end)
        elif name == "use_cache":
            keywords[name] = True
    holds_its_cache = bool(_START.fullmatch(handle)) or handle == "input_pos"
    if not holds_its_cache and (start or cache is not None):
        keywords[handle] = cache
    observed = session.call(((), keywords), Detail.TENSORS)
    return observed, None if holds_its_cache else _cache_in(observed.result, handle, keywords.get(handle))


def _cache_in(result: Any, handle: str, given: Any) -> Any:
    """Return the cache among a model's outputs, or the one that it was given and filled. Else raise."""
    named = (
        result
        if isinstance(result, Mapping)
        else result._asdict()
        if hasattr(result, "_asdict")
        else getattr(result, "__dict__", {})
    )
    for name in (handle, *(name for name in named if _CACHE.fullmatch(name) and "hidden_state" not in name)):
        if named.get(name) is not None:
            return named[name]
    if (
        isinstance(result, tuple | list)
        and len(result) > 1
        and (rest := [each for each in result[1:] if each is not None])
    ):
        return next((each for each in rest if not isinstance(each, torch.Tensor)), rest[-1])
    if given is not None and not isinstance(given, torch.Tensor) and (tensors(given) or not isinstance(given, tuple)):
        return given
    raise _NoCacheError
