"""Pass recorded graphs from the step that runs the code to the step that has the token, which only parses them."""

import hashlib
import json
import os
from typing import Any

import msgspec

from graphdiff.compare.caveats import Note
from graphdiff.compare.runs.caveats import RunCaveat
from graphdiff.compare.variants import RecordedVariant
from graphdiff.errors import GraphdiffError
from graphdiff.files import read_bytes, write_atomically
from graphdiff.formats import read_data
from graphdiff.formats.dot import stable_writer
from graphdiff.gate.dumps import ModelChange
from graphdiff.graph.code import Variant
from graphdiff.graph.model import Graph
from graphdiff.record.models import Lister, Model
from graphdiff.redaction import redacted
from graphdiff.weights.conversion import Port


class _Receipt(msgspec.Struct):
    """Says which graphs there are, so that a lost file is never taken for an unchanged model."""

    has_old: bool = False
    has_new: bool = False
    error: str | None = None
    notes: list[tuple[RunCaveat, tuple[str, ...]]] = []
    is_untouched: bool = False
    port: Port | None = None
    options: tuple[str, ...] = ()
    variants: list[
        tuple[Variant, str, str, str]
    ] = []  # each with the two snapshots, and the fault of a side that has none


def write(folder: str, changed: ModelChange) -> None:
    stem = _path_without_extension(folder, changed.path)
    for side, graph in (("old", changed.old), ("new", changed.new)):
        if graph:
            write_atomically(f"{stem}.{side}.dot", stable_writer.render(graph, is_private=True))
    # The step that judges may lack this step's variables, and so would not know their values.
    error = redacted(str(changed.error)).encode(errors="backslashreplace").decode() if changed.error else None
    notes = [
        (note.caveat, tuple(map(redacted, note.about))) for note in changed.notes if isinstance(note.caveat, RunCaveat)
    ]
    receipt = _Receipt(
        bool(changed.old), bool(changed.new), error, notes, changed.is_untouched, changed.port, tuple(changed.options)
    )
    for each in changed.variants:
        old, new = (stable_writer.render(graph, is_private=True) if graph else "" for graph in (each.old, each.new))
        receipt.variants.append((each.variant, old, new, redacted(each.fault)))
    write_atomically(f"{stem}.json", msgspec.json.encode(receipt).decode())


def read(folder: str, name: str) -> ModelChange:
    """Return the recorded model. A missing or damaged file becomes its error."""
    stem = _path_without_extension(folder, name)
    try:
        receipt = msgspec.json.decode(_read_regular(f"{stem}.json", name), type=_Receipt)
        old, new = (
            read_data(_read_regular(f"{stem}.{side}.dot", name), name) if is_there else None
            for side, is_there in (("old", receipt.has_old), ("new", receipt.has_new))
        )
        variants = [
            RecordedVariant(variant, _graph_or_none(before, name), _graph_or_none(after, name), fault)
            for variant, before, after, fault in receipt.variants
        ]
    except msgspec.DecodeError:
        return ModelChange(name, name, error=GraphdiffError("its recording is damaged", name))
    except GraphdiffError as fault:
        return ModelChange(name, name, error=fault)
    if not new and not receipt.error and not receipt.is_untouched:
        return ModelChange(name, name, error=GraphdiffError("was not recorded", name))
    notes = [Note(*note) for note in receipt.notes]
    error = GraphdiffError(receipt.error) if receipt.error else None
    return ModelChange(
        name, name, old, new, error, notes, receipt.is_untouched, receipt.port, variants, receipt.options
    )


def _graph_or_none(text: str, name: str) -> Graph | None:
    return read_data(text.encode(), name) if text else None


def noting(folder: str, listed: Lister) -> Lister:
    """Return a lister that also leaves what it lists for the step that judges."""

    def noted(family: Model) -> Any:
        write_atomically(f"{_path_without_extension(folder, family.name)}.members", json.dumps(found := listed(family)))
        return found

    return noted


def members(folder: str, family: Model) -> Any:
    try:
        data = _read_regular(f"{_path_without_extension(folder, family.name)}.members", family.name)
        return msgspec.json.decode(data, type=list[Any] | dict[str, Any])
    except msgspec.DecodeError:
        raise GraphdiffError("its recording is damaged", family.name) from None


def _path_without_extension(folder: str, name: str) -> str:
    return os.path.join(folder, hashlib.sha256(os.fsencode(name)).hexdigest()[:16])


def _read_regular(path: str, name: str) -> bytes:
    """Read a file, but refuse a link, which could lead to this process's environment and so to the token."""
    if os.path.islink(path) or not os.path.isfile(path):
        raise GraphdiffError("was not recorded", name)
    return read_bytes(path)
