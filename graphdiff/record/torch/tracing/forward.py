"""Run a model once under the recorder."""

from typing import Any

import torch

from graphdiff.graph.details import Details
from graphdiff.graph.model import BUFFER, INPUT, PARAMETER, Node
from graphdiff.graph.ops import QUANTISER, SCALES
from graphdiff.record.reach.coverage import Tracing
from graphdiff.record.torch import values
from graphdiff.record.torch.calling import call_model, prepared, set_mode, writable_copy
from graphdiff.record.torch.inventory import Inventory, StateEntry
from graphdiff.record.torch.preserve import SavedModel, WriteGuard, random_state_outside_torch
from graphdiff.record.torch.quantised import granularity_of, quantiser_of
from graphdiff.record.torch.tracing.call_recorder import CallRecorder
from graphdiff.record.torch.tracing.custom_functions import watching_custom_functions
from graphdiff.record.torch.tracing.intercept import watch_modules, watching_modes
from graphdiff.record.torch.tracing.meta_values import MetaValues
from graphdiff.record.torch.tracing.outputs import add_outputs
from graphdiff.record.torch.tracing.tape import Tape

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def record(inventory: Inventory, inputs: Arguments, mode: str, seed: int, autocasts: bool = False) -> Tape:
    """Run the model and return its tape. Activations are dropped, unless `forward` itself takes a derivative."""
    try:
        with torch.autograd.graph.saved_tensors_hooks(lambda _: None, _discarded):
            _run(tape := Tape(), inventory, inputs, mode, seed, autocasts)
    except RuntimeError:  # a fault of the model's own comes again
        _run(tape := Tape(), inventory, inputs, mode, seed, autocasts)
    tape.release()
    return tape


def _discarded(_: None) -> torch.Tensor:
    raise RuntimeError("this activation was not kept")


def _run(tape: Tape, inventory: Inventory, inputs: Arguments, mode: str, seed: int, autocasts: bool) -> None:
    held = [state.tensor for state in inventory.state.values() if state.tensor is not None]
    can_learn = not any(tensor.is_inference() for tensor in held)
    with (
        torch.inference_mode(not can_learn),
        prepared(saved := SavedModel(inventory), seed),
        saved.new_guard() as guard,
    ):
        args, kwargs = values.replaced(inputs, lambda given: writable_copy(given, given.requires_grad))
        meta_values = MetaValues() if any(tensor.is_meta for tensor in held) else None
        recorder = CallRecorder(tape, guard, mode == "train", meta_values, autocasts)
        recorder.packed = [state for state in inventory.state.values() if state.is_packed]
        with recorder, recorder.paused(), Tracing(True):  # a module's own `train` may write to its weights
            set_mode(inventory, mode)
        _add_leaves(tape, inventory, args, kwargs)
        given_tensors = list(values.named_inputs((args, kwargs)).values())
        watch_modules(inventory, recorder)
        before = random_state_outside_torch()
        with watching_custom_functions(recorder), watching_modes(inventory, tape), Tracing(True):
            tape.is_running = True
            result = call_model(inventory.entry, (args, kwargs), can_learn, recorder)
            tape.is_running = False
        tape.drew_random_numbers = random_state_outside_torch() != before
        add_outputs(tape, result)
        _note_changes(tape, inventory, guard)
        for index, given in enumerate(given_tensors):
            if tape.was_written(given):
                tape.nodes[index].add_details(overwritten=True)
    if inventory.is_for_inference:
        tape.reached.update(map(id, held))  # nobody trains it, so no gradient is lost
    elif not can_learn:
        tape.reached.update(map(id, held))
        tape.unseen["gradients, since the model was built in inference mode"] = None


def _add_leaves(tape: Tape, inventory: Inventory, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Put a node for each input, parameter and buffer on the tape."""
    for path, leaf in values.input_tensors((args, kwargs)):
        if not tape.knows(leaf):
            attrs = {"dtype": values.dtype_of(leaf)}
            tape.bind(leaf, tape.append(Node(INPUT, None, values.name_of(path), values.shape_of(leaf), attrs)))
    for key, state in inventory.state.items():
        tape.state_nodes[key] = tape.append(_state_node(state, inventory.is_for_inference))
        if state.tensor is not None and not tape.knows(state.tensor):
            tape.bind(state.tensor, tape.state_nodes[key])


def _state_node(state: StateEntry, is_for_inference: bool) -> Node:
    if (tensor := state.tensor) is None:
        return Node(state.role, name=state.names[0])
    is_excused = is_for_inference and (state.stored_as or state.is_packed)  # no such tensor can ask for a gradient
    facts = {
        "dtype": state.stored_as or values.dtype_of(tensor),
        "frozen": "True" if state.role == PARAMETER and not tensor.requires_grad and not is_excused else "",
        QUANTISER: quantiser_of(tensor, state.is_packed) if state.stored_as else "",
        SCALES: granularity_of(tensor),
        "tied": ", ".join(state.names[1:]),
        "persistent": "" if state.is_saved else "False",
    }
    attrs, keyed = {k: v for k, v in facts.items() if v}, Details(key=state.key or "")
    return Node(state.role, None, state.names[0], values.shape_of(tensor), attrs, details=keyed)


def _note_changes(tape: Tape, inventory: Inventory, guard: WriteGuard) -> None:
    """Note which tensors the run wrote or replaced, and which it added to the checkpoint."""
    now = {id(tensor) for tensor in (*inventory.root.parameters(), *inventory.root.buffers())}
    held = {id(state.tensor) for state in inventory.state.values()}
    tape.written = guard.written() | (held - now)
    names = {name for state in inventory.state.values() for name in state.names}
    if now - held:
        for name, (_, value) in inventory.checkpoint().items():
            if name not in names and isinstance(value, torch.Tensor):
                attrs = {"dtype": values.dtype_of(value)}
                tape.late_buffers.append(
                    Node(BUFFER, None, name, values.shape_of(value), attrs, details=Details(late=True))
                )
