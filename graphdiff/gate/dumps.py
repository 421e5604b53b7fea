"""Find the dumps that differ between two trees."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from graphdiff.compare.caveats import Note
from graphdiff.compare.runs.caveats import RunCaveat
from graphdiff.compare.variants import RecordedVariant
from graphdiff.errors import GraphdiffError, MissingPackageError, NewerFormatError
from graphdiff.formats import holds_model
from graphdiff.formats.dot.stable_reader import VERSION_KEY
from graphdiff.formats.onnx import has_onnx_name
from graphdiff.gate.data_files import has_other_data, may_name_files
from graphdiff.gate.lineage import find_moves
from graphdiff.gate.versions import FileVersion
from graphdiff.git.trees import Tree
from graphdiff.graph.model import Graph
from graphdiff.graph.names import is_under
from graphdiff.rules.judge import refuse_if_blank

if TYPE_CHECKING:
    from graphdiff.weights.conversion import Port


@dataclass
class ModelChange:
    """A changed model with its graphs read, or with the error that prevented that."""

    path: str
    old_path: str
    old: Graph | None = None
    new: Graph | None = None
    error: GraphdiffError | None = None
    notes: Sequence[Note] = ()
    is_untouched: bool = False  # both sides have the same bytes, so their graphs were not read
    port: "Port | None" = None
    variants: Sequence[RecordedVariant] = ()
    options: Sequence[str] = ()  # those that name the two versions to `convert`, if the model has code


@dataclass
class FileChange:
    """A changed file that may be a dump, not yet read. It has at least one of the two versions."""

    old: FileVersion | None
    new: FileVersion | None
    old_path: str
    path: str
    is_named: bool  # by the user or the configuration, and so a dump whatever it holds
    has_other_data: bool = False  # its external data or shards may differ, even if its own bytes do not

    @property
    def is_only_moved(self) -> bool:
        if not self.old or not self.new or self.path == self.old_path or self.has_other_data:
            return False
        return self.old.content_or_none is not None and self.old.content_or_none == self.new.content_or_none

    def loaded(self) -> ModelChange | None:
        """Return the file with its graphs read, or None if it is unchanged or no dump after all."""
        try:
            return _read_graphs(self)
        except GraphdiffError as error:
            return ModelChange(self.path, self.old_path, error=error)


def changed_files(base: Tree, head: Tree, paths: Sequence[str] = ()) -> list[FileChange]:
    """Return the changed files that may be dumps, with moves paired. `paths` selects by the old or the new name."""
    for wanted in paths:  # a misspelt path would let everything through
        if not any(is_under(path, wanted) for tree in (head, base) for path in tree.blobs):
            raise GraphdiffError("no such file or folder under git's control", wanted)

    def is_named(path: str) -> bool:
        return path in paths or head.config_for(path).names(path)

    def is_excluded(path: str) -> bool:
        return path not in paths and head.config_for(path).excludes(path)

    def is_wanted(path: str) -> bool:
        return not is_excluded(path) and (not paths or any(is_under(path, wanted) for wanted in paths))

    differing = base.differing(head)
    olds = {path: FileVersion(base, path, base.prefix + path) for path in differing if path in base.blobs}
    news = {path: FileVersion(head, path, path) for path in differing if path in head.blobs}
    removed = [
        old
        for path, old in olds.items()
        if path not in news and not is_excluded(path) and (is_named(path) or old.may_be_dump)
    ]
    moves = {old: FileVersion(head, target, target) for old in removed if (target := head.link_target(old.path))}
    removed = [old for old in removed if old not in moves]
    if any(has_onnx_name(path) and is_named(path) for path in news.keys() - olds.keys()):
        # Only the new name of a renamed ONNX file may be listed.
        unlisted = (path for path in olds if path not in news and not is_named(path) and not is_excluded(path))
        removed += [olds[path] for path in unlisted if has_onnx_name(path)]
    if removed:
        linked = {new.path for new in moves.values()}
        added = [new for path, new in news.items() if path not in linked and (path not in olds or is_excluded(path))]
        moves |= find_moves(removed, [new for new in added if is_named(new.path) or new.may_be_dump])
    changes = [
        FileChange(old, new, old.path, new.path, is_named(old.path) or is_named(new.path))
        for old, new in moves.items()
        if is_wanted(old.path) or is_wanted(new.path)
    ]
    taken = {old.path for old in moves} | {new.path for new in moves.values() if new.path not in olds}
    for path in differing:
        if path not in taken and is_wanted(path):
            sides = olds.get(path), news.get(path)
            if is_named(path) or any(side and side.may_be_dump for side in sides):
                changes.append(FileChange(*sides, path, path, is_named(path)))
    for file in changes:
        if file.is_named and file.old and file.new:
            file.has_other_data = has_other_data(file.old, file.new, differing)
    for path in filter(may_name_files, head.blobs.keys() - news.keys() if differing else ()):
        if is_named(path) and is_wanted(path):
            before, after = FileVersion(base, path, base.prefix + path), FileVersion(head, path, path)
            if has_other_data(before, after, differing):
                changes.append(FileChange(before, after, path, path, is_named=True, has_other_data=True))
    return sorted(changes, key=lambda file: file.path)


def _read_graphs(file: FileChange) -> ModelChange | None:
    before, after = (side and side.content for side in (file.old, file.new))
    if before == after and file.path == file.old_path and not file.has_other_data:
        return None
    if not file.is_named and not any(holds_model(data) for data in (before, after) if data):
        return None
    changed = ModelChange(file.path, file.old_path, new=file.new.graph if file.new else None)
    try:
        if file.old and (file.is_named or file.old.may_be_dump):
            changed.old = refuse_if_blank(file.old.graph)
    except GraphdiffError as error:  # an error here would block the commit that repairs the dump
        if isinstance(error, NewerFormatError | MissingPackageError):
            raise
        changed.notes = [Note(RunCaveat.OLD_UNUSABLE, (str(error),))]
    sides = [(graph, data) for graph, data in ((changed.old, before), (changed.new, after)) if graph and data]
    if not any(file.is_named or _is_checked_by_default(graph, data) for graph, data in sides):
        return None
    if changed.new:
        refuse_if_blank(changed.new)
        if changed.old and changed.old.shows.ops and not changed.new.shows.ops:
            raise GraphdiffError("is no longer a dump that torchviz or graphdiff wrote", file.path)
    return changed


def _is_checked_by_default(graph: Graph, data: bytes) -> bool:
    """Return True for a torchviz dump or a snapshot. Other tools' drawings are mostly kept as illustrations."""
    return (graph.shows.ops and not graph.shows.omissions) or VERSION_KEY.encode() in data
