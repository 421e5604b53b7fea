"""Compare models that live in this process: record them, and carry the weights over where they moved."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from graphdiff.compare.runs.portability import may_need_converting
from graphdiff.compare.variants import RecordedVariant, agrees_once_converted, variants_for
from graphdiff.errors import GraphdiffError, GraphdiffWarning
from graphdiff.formats.checkpoints.converting import old_keys, refuse_other_copies
from graphdiff.formats.checkpoints.torch_tensors import LiveWeights
from graphdiff.graph.model import Graph
from graphdiff.graph.recording import Recording
from graphdiff.record.torch import Captured, capture, is_model
from graphdiff.record.torch.entry import record_recipe
from graphdiff.record.torch.port.applying import ConvertedState
from graphdiff.record.torch.port.converter import Converter
from graphdiff.record.torch.port.reference import reference_of
from graphdiff.record.torch.port.verifying import attempted, initial_tensors, port_of
from graphdiff.weights.conversion import Port
from graphdiff.weights.marks import mark_of_port, marked, marks_of, with_mark

StateDict = Mapping[str, Any]


class LivePort(NamedTuple):
    port: Port
    convert: Callable[[StateDict], dict[str, Any]]


def captured(
    model: Any, args: Any, kwargs: Mapping[str, Any] | None, how: Recording, needs_weights: bool = False
) -> Captured:
    """Record a module, a method of one, or a recipe. A recipe that gives only a model gets these arguments."""
    if is_model(model) or not callable(model):
        return capture(model, args, kwargs, how)
    has_example = kwargs is not None or not isinstance(args, tuple) or bool(args)

    def recipe() -> Any:
        made = model()
        return (made[0] if isinstance(made, tuple | list) else made, args) if has_example else made

    return record_recipe(lambda: recipe, how, kwargs=kwargs, needs_weights=needs_weights)[0]


def recorded_variants(
    old: Any, new: Any, args: Any, how: Recording, before: Graph, after: Graph, port: Port | None
) -> list[RecordedVariant]:
    """Record two recipes with each variant. A method that the recipe does not name is run only in a worker."""
    found = []
    for variant in variants_for(before, after, port=port):
        if variant.calls_a_method:
            continue
        sides: list[Captured | None] = []
        fault = ""
        for recipe in (old, new):
            try:
                sides.append(captured(recipe, args, None, how._replace(variant=variant)))
            except GraphdiffError:  # this version has no such variant
                break
            except Exception as error:  # whatever the recipe or the model raises
                sides.append(None)
                fault = f"{type(error).__name__}: {error}".partition("\n")[0]
        else:
            was, now = sides
            recorded = RecordedVariant(variant, was.graph if was else None, now.graph if now else None, fault)
            if was and now and agrees_once_converted(before, after, port) and needs_port(was, now, None):
                own = ported(was, now, how, None)
                recorded = recorded._replace(needs_port=True, port=own.port if own else None)
            found.append(recorded)
    return found


def weights_of(model: Any, source: str) -> LiveWeights:
    """Return the weights of a module, or of the module that a method belongs to."""
    return LiveWeights(getattr(model, "__self__", model).state_dict(), source)


def needs_port(old: Captured, new: Captured, converter: Converter | None) -> bool:
    """Return True if a conversion could tell more than the two snapshots do."""
    return bool(old.stage and new.stage and (converter or may_need_converting(old.graph, new.graph)))


def ported(old: Captured, new: Captured, how: Recording, converter: Converter | None) -> LivePort | None:
    """Return the port, or None if graphdiff failed to work one out."""
    if not (port := attempted(lambda: port_of(reference_of(old), new, how, converter))):
        return None
    initial = initial_tensors(new, port.conversion)

    def convert(state: StateDict) -> dict[str, Any]:
        marks = with_mark(marks_of(state), mark_of_port(port))
        refuse_other_copies(state, old_keys(port.conversion))
        forms = {key: (tuple(value.shape), value.dtype) for key, value in state.items() if hasattr(value, "dtype")}
        converted = ConvertedState(port.conversion, forms, state.__getitem__, initial, converter)
        if converted.dropped:
            left_out = f"left out, as no part of the old model: {', '.join(converted.dropped)}"
            warnings.warn(left_out, GraphdiffWarning, stacklevel=3)
        return marked({key: converted.tensor(key) for key in converted.forms}, marks)

    return LivePort(port, convert)
