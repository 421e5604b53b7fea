"""Write a checkpoint like another, a tensor at a time, with new tensors in the place of its copies of the weights."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from graphdiff.errors import GraphdiffError
from graphdiff.files import NewFile
from graphdiff.formats.checkpoints import nesting, pickled
from graphdiff.formats.checkpoints.copies import Copy
from graphdiff.formats.checkpoints.kinds import Kind, kind_of_output
from graphdiff.formats.checkpoints.nesting import Route, dotted
from graphdiff.formats.checkpoints.opening import Checkpoint, StoredTensor
from graphdiff.formats.checkpoints.safetensors_file import DTYPES, StoredForm, write_safetensors
from graphdiff.formats.checkpoints.shards import checked_output, write_shards
from graphdiff.record.job import Written
from graphdiff.weights.marks import MARKS, marked

Form = tuple[tuple[int, ...], torch.dtype]

_CODE_OF_DTYPE = {getattr(torch, dtype.name): code for code, dtype in DTYPES.items() if hasattr(torch, dtype.name)}


class Replacement(NamedTuple):
    """What takes the place of the tensors of one copy."""

    copy: Copy
    forms: Mapping[str, Form]
    tensor: Callable[[str], torch.Tensor]  # is called once for each key, in the order of `forms`
    marks: str


class _Output(NamedTuple):
    form: Form
    make: Callable[[], torch.Tensor]


def form_of(stored: StoredTensor) -> Form:
    if not hasattr(torch, stored.dtype):
        raise GraphdiffError(f"holds values as {stored.dtype}, which needs a newer torch")
    return stored.shape, getattr(torch, stored.dtype)


def tensor_of(stored: StoredTensor) -> torch.Tensor:
    """Return a tensor that is the caller's own: changing it changes nothing in the file."""
    return pickled.tensor_over(stored.read(), *form_of(stored))


def write_checkpoint(
    path: str, like: Checkpoint, replacements: Sequence[Replacement], inputs: Collection[str], force: bool
) -> Written:
    """Write the kind of checkpoint that `path` names, whole or not at all. `inputs` are the files of `like`."""
    kind, target = kind_of_output(path), checked_output(path, inputs, force)
    # A .safetensors file of one copy is for a strict load, so it gets the model's keys and nothing else.
    keeps_layout = kind is Kind.PICKLE or len(replacements) > 1
    keeps_wrapper = kind is Kind.PICKLE and like.pickle is not None
    if kind is not Kind.PICKLE and keeps_layout and like.pickle:
        names = ", ".join(each.copy.name for each in replacements)
        cause = f"holds the weights more than once ({names}); write a .pt file, or choose one with --entry"
        raise GraphdiffError(cause, like.source)
    outputs: dict[Route, _Output] = {}
    for copy, forms, tensor, _ in replacements:
        for key, form in forms.items():
            route = (*copy.home, copy.prefix + key) if keeps_layout else (key,)
            outputs[route] = _Output(form, partial(tensor, key))
    others = _others(like, [each.copy for each in replacements])
    if keeps_layout and not keeps_wrapper:
        for route in others:
            outputs[route] = _Output(form_of(like.tensors[route]), partial(tensor_of, like.tensors[route]))

    def bytes_of(route: Route) -> bytearray:
        (shape, dtype), tensor = outputs[route].form, outputs[route].make()
        if tuple(tensor.shape) != shape:
            raise GraphdiffError(f"{dotted(route)!r} came out with shape {tuple(tensor.shape)}, not {shape}", path)
        return pickled.raw_bytes(tensor.to(dtype))

    files = [target]
    if kind is Kind.PICKLE:
        with NewFile(target) as new:
            all_forms = {route: output.form for route, output in outputs.items()}
            pickled.write_pickle(new, all_forms, bytes_of, partial(_content, like, replacements), like.pickle)
            new.publish(replaces=force)
    else:
        stored = {key: _stored_form(key, output.form, path) for (key,), output in outputs.items()}
        parts = stored, like.metadata | {MARKS: replacements[0].marks}, lambda key: bytes_of((key,))
        if kind is Kind.SHARDED:
            files = write_shards(target, *parts, shard_bytes=like.shard_bytes, inputs=inputs, force=force)
        else:
            with NewFile(target) as new:
                write_safetensors(new.file, *parts)
                new.publish(replaces=force)
    beside = [dotted(route) for route in others]
    return Written(files, [], beside) if keeps_layout else Written(files, beside, [])


def _others(checkpoint: Checkpoint, copies: Sequence[Copy]) -> list[Route]:
    """Return all that a checkpoint holds beside these copies, such as an epoch or an optimiser's state."""
    taken = {route for copy in copies for route in copy.routes.values()}
    if not checkpoint.pickle:
        return [route for route in checkpoint.tensors if route not in taken]
    around = dict.fromkeys(copy.home[:length] for copy in copies for length in range(len(copy.home) + 1))
    content = checkpoint.pickle.content
    entries = ((*home, key) for home in around for key, _ in nesting.entries(nesting.at(content, home)))
    return [route for route in entries if route not in taken and route not in around]


def _content(like: Checkpoint, replacements: Sequence[Replacement], tensors: Mapping[Route, torch.Tensor]) -> Any:
    """Return what is to be saved: the old wrapper, if there is one, with these tensors in its state dicts."""
    content = like.pickle.content if like.pickle else {}
    for home, marks in {each.copy.home: each.marks for each in replacements}.items():
        state_dict = marked(nesting.at(content, home), marks)
        for copy in (each.copy for each in replacements if each.copy.home == home):
            for route in copy.routes.values():
                state_dict.pop(route[-1], None)
        state_dict.update({route[-1]: tensor for route, tensor in tensors.items() if route[:-1] == home})
        content = nesting.replaced(content, home, state_dict)
    return content


def _stored_form(key: str, form: Form, path: str) -> StoredForm:
    shape, dtype = form
    if dtype not in _CODE_OF_DTYPE:
        raise GraphdiffError(f"cannot hold {key!r}, which is {dtype}; write a .pt file", path)
    return StoredForm(shape, _CODE_OF_DTYPE[dtype])
