"""Convert every copy of the weights in a checkpoint, or refuse."""

from collections.abc import Mapping, Sequence

import torch
from msgspec.structs import replace

from graphdiff.errors import GraphdiffError
from graphdiff.formats.checkpoints import nesting
from graphdiff.formats.checkpoints.converting import InputFile, old_keys
from graphdiff.formats.checkpoints.copies import Copy, chosen_copies, find_copies, stray_copy
from graphdiff.formats.checkpoints.opening import Checkpoint, open_checkpoint
from graphdiff.graph.names import parent, stem
from graphdiff.progress import announce
from graphdiff.record.job import Convert, Written
from graphdiff.record.torch.checkpoints import Replacement, form_of, tensor_of, write_checkpoint
from graphdiff.record.torch.port.applying import ConvertedState
from graphdiff.record.torch.port.converter import Converter
from graphdiff.weights.marks import MARKS, mark_of_port, marks_of, with_mark


def convert_checkpoint(task: Convert, initial: Mapping[str, torch.Tensor], converter: Converter | None) -> Written:
    """Write the converted checkpoint, and return what became of its entries."""
    file, model = InputFile(task.checkpoint), old_keys(task.port.conversion)
    old = open_checkpoint(file)
    shapes = {route: tensor.shape for route, tensor in old.tensors.items() if route not in old.optimiser}
    found = find_copies(shapes, model)
    if not found:
        raise GraphdiffError(f"the checkpoint has none of the old model's keys, such as {next(iter(model.shapes), '')}")
    copies = chosen_copies(found, task.entries)
    if not task.entries:  # another network with like keys is in no danger if none of them changes
        whole = [copy for copy in copies if model.weights <= copy.routes.keys()]
        copies[1:] = [copy for copy in copies[1:] if copy in whole or not model.changed.isdisjoint(copy.routes)]
    copies = _without_own_extras(copies, model.shapes)
    advice = f"name the entries to convert, as in --entry {copies[0].name}"
    replacements, dropped = [], []
    for copy in copies:
        is_partial = not model.shapes.keys() & copies[0].routes <= copy.routes.keys()
        try:
            marks = with_mark(_marks(old, copy), mark_of_port(task.port))
            state = _converted(task, old, copy, initial, converter, is_partial)
        except GraphdiffError as error:
            if copy is copies[0]:
                raise
            raise GraphdiffError(f"in {copy.name}, {error.cause}. To leave that as it is, {advice}") from None
        replacements.append(Replacement(copy, state.forms, state.tensor, marks))
        dropped += state.dropped
    if not task.entries and (stray := stray_copy(shapes, found, model)):
        cause = f"{stray} seems to hold weights of the old model, but too few or not under their keys"
        raise GraphdiffError(f"{cause}, so it cannot be converted. To leave it as it is, {advice}")
    written = write_checkpoint(task.output, old, replacements, file.paths(), task.force)
    names = [copy.name for copy in copies] if len(found) > 1 else []
    return replace(written, dropped=[*dict.fromkeys(dropped), *written.dropped], copies=names)


def _without_own_extras(copies: Sequence[Copy], known: Mapping[str, object]) -> list[Copy]:
    """Return the copies without what only some of them hold beside the model, such as an average's count of steps."""
    shared = set.intersection(*(set(copy.routes) for copy in copies))
    stems, layers = set(map(stem, known)), set(map(parent, known)) - {""}

    def belongs(key: str) -> bool:
        return key in shared or stem(key) in stems or parent(key) in layers

    return [copy._replace(routes={key: copy.routes[key] for key in filter(belongs, copy.routes)}) for copy in copies]


def _marks(checkpoint: Checkpoint, copy: Copy) -> str:
    if checkpoint.pickle:
        return marks_of(nesting.at(checkpoint.pickle.content, copy.home))
    return checkpoint.metadata.get(MARKS, "")


def _converted(
    task: Convert,
    checkpoint: Checkpoint,
    copy: Copy,
    initial: Mapping[str, torch.Tensor],
    converter: Converter | None,
    is_partial: bool,
) -> ConvertedState:
    def read(key: str) -> torch.Tensor:
        announce(f"converting {nesting.dotted(copy.routes[key])}")
        return tensor_of(checkpoint.tensors[copy.routes[key]])

    forms = {key: form_of(checkpoint.tensors[route]) for key, route in copy.routes.items()}
    return ConvertedState(task.port.conversion, forms, read, initial, converter, is_partial)
