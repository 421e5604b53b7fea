"""Run a model once under the recorder."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import torch

from graphdiff.capture import values
from graphdiff.capture.intercept import watch_modules, watching_custom_functions
from graphdiff.capture.inventory import Inventory, State
from graphdiff.capture.meta import Twins
from graphdiff.capture.preserve import model_preserved, random_state_outside_torch, seeded
from graphdiff.capture.recorder import Recorder
from graphdiff.capture.tape import Tape
from graphdiff.errors import GraphdiffError
from graphdiff.graph.model import INPUT, OUTPUT, PARAMETER, Node

Inputs = tuple[tuple[Any, ...], dict[str, Any]]


def record(inventory: Inventory, inputs: Inputs, mode: str, seed: int) -> Tape:
    tape = Tape()
    _run(tape, inventory, inputs, mode, seed)
    tape.release()
    return tape


def _run(tape: Tape, inventory: Inventory, inputs: Inputs, mode: str, seed: int) -> None:
    with _with_gradients_and_without_compiler(), seeded(seed), model_preserved(inventory) as undo:
        args, kwargs = values.mapped(inputs, _fresh)
        is_meta = any(state.tensor is not None and state.tensor.is_meta for state in inventory.state.values())
        if twins := Twins() if is_meta else None:
            args, kwargs = values.mapped((args, kwargs), twins.moved)
        recorder = Recorder(tape, undo, mode == "train", twins)
        with recorder, recorder.paused():  # a module's own `train` may write to its weights
            inventory.root.train(mode == "train")
        _add_leaves(tape, inventory, args, kwargs)
        watch_modules(inventory, recorder)
        before = random_state_outside_torch()
        with watching_custom_functions(recorder), recorder:
            result = inventory.root(*args, **kwargs)
        tape.drew_random_numbers = random_state_outside_torch() != before
        _add_outputs(tape, result)


@contextlib.contextmanager
def _with_gradients_and_without_compiler() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        if "torch._dynamo" in sys.modules:  # otherwise nothing was compiled, and importing it takes seconds
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield


def _fresh(tensor: torch.Tensor) -> torch.Tensor:
    """A copy, since the model may change its input in place."""
    return tensor.detach().clone().requires_grad_(tensor.requires_grad).clone()


def _add_leaves(tape: Tape, inventory: Inventory, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    for path, leaf in (*values.leaves(args), *values.leaves(kwargs)):
        if isinstance(leaf, torch.Tensor) and not tape.knows(leaf):
            attrs = {"dtype": values.dtype_of(leaf)}
            tape.bind(leaf, tape.append(Node(INPUT, None, values.name_of(path), values.shape_of(leaf), attrs)))
    for key, state in inventory.state.items():
        tape.state_nodes[key] = tape.append(_state_node(state))
        if state.tensor is not None and not tape.knows(state.tensor):
            tape.bind(state.tensor, tape.state_nodes[key])


def _state_node(state: State) -> Node:
    if (tensor := state.tensor) is None:
        return Node(state.role, name=state.names[0])
    facts = {
        "dtype": values.dtype_of(tensor),
        "frozen": "True" if state.role == PARAMETER and not tensor.requires_grad else "",
        "tied": ", ".join(state.names[1:]),
        "persistent": "" if state.is_saved else "False",
    }
    return Node(state.role, None, state.names[0], values.shape_of(tensor), {k: v for k, v in facts.items() if v})


def _add_outputs(tape: Tape, result: Any) -> None:
    outputs = []
    for path, leaf in values.leaves(result):
        name = values.name_of(path)
        if isinstance(leaf, torch.Tensor):
            outputs.append(leaf)
            tape.append(Node(OUTPUT, None, name, values.shape_of(leaf), inputs=[tape.node_of(leaf)]))
        else:
            tape.unseen["the cache among the outputs"] = None
    if not outputs:
        raise GraphdiffError(f"the model returned {type(result).__name__}, which holds no tensor")
    tape.note_reach(outputs)
