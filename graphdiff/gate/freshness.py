"""Find out whether the stored snapshots show the code beside them: by running it, or failing that by reading it."""

import contextlib
import os
import posixpath
from collections.abc import Sequence
from dataclasses import replace

from graphdiff.analysis import analyse
from graphdiff.errors import GraphdiffError, NewerFormatError
from graphdiff.gate.dumps import ModelChange
from graphdiff.gate.from_code import as_configured_in
from graphdiff.gate.versions import FileVersion
from graphdiff.git import trees
from graphdiff.git.trees import Tree, TreeKind
from graphdiff.graph.names import is_under
from graphdiff.record.borrowing import file_of
from graphdiff.record.code_changes import CodeChanges
from graphdiff.record.models import Model, chosen, configured
from graphdiff.record.recorder import Recorded, Recorder, UnbuiltError
from graphdiff.record.staleness import Staleness, staleness_of
from graphdiff.verdict import Stale, Verdict
from graphdiff.wording.counts import listing

_REFRESH = "graphdiff snapshot"


def verify_by_running(verdict: Verdict, recorder: Recorder, base: Tree, head: Tree, paths: Sequence[str]) -> None:
    """Add the stale snapshots to the verdict. Code is run only if the change touches a file that it could depend on."""
    families = _stored_models(head, paths)
    if not families:
        return
    changes = CodeChanges(base, head)
    if not changes.paths or not recorder.has_torch:
        _verify_unrun(verdict, families, changes, base, head, paths, "there is no torch here to run it")
        return
    side, models = _on_disk_if_alike(head), []
    for family in families:
        try:
            _refuse_if_sparse(family, side)
            models += chosen([family], _patterns(paths), recorder.lister(side))
        except GraphdiffError as error:
            _verify_unrun(verdict, [family], changes, base, head, paths, _cannot_run(error))
    unbuilt = []
    for model, found in zip(models, _recorded(recorder, models, side), strict=True):
        if isinstance(found, UnbuiltError):
            unbuilt.append((model, found))
        elif head.read(model.name) != found.dot.encode():
            verdict.add_stale(staleness(head, ModelChange(model.name, model.name, new=found.graph)))
    # A model that does not run at the base either lacks something of this machine's, which is no fault of the change.
    earlier = recorder.record([(as_configured_in(base, model), base) for model, _ in unbuilt], head)
    for (model, fault), before in zip(unbuilt, earlier, strict=True):
        if isinstance(before, Recorded):
            verdict.add_stale(staleness(head, ModelChange(model.name, model.name, error=fault)))
        else:
            _verify_unrun(verdict, [model], changes, base, head, paths, _cannot_run(fault))


def verify_by_reading(verdict: Verdict, base: Tree, head: Tree, paths: Sequence[str], why_unrun: str) -> None:
    """Add to the verdict the snapshots that did not follow their code, and those of which that is not known."""
    _verify_unrun(verdict, _stored_models(head, paths), CodeChanges(base, head), base, head, paths, why_unrun)


def staleness(head: Tree, recorded: ModelChange) -> Stale | None:
    """Return why the snapshot is stale, or None. A model that cannot be recorded counts as stale."""
    path, graph = recorded.path, recorded.new
    if not graph:
        return Stale(path, f"could not be verified: {str(recorded.error).removeprefix(f'{path}: ')}")
    file = head.link_target(path) or path
    if file not in head.blobs:
        return _missing(path, head)
    try:
        stored = FileVersion(head, file, path).graph
    except NewerFormatError as error:
        return Stale(path, error.cause)
    except GraphdiffError as error:
        return Stale(path, f"cannot be read: {error.cause}", _REFRESH)
    analysis = analyse(stored, graph, f"{path}   as stored → as the code gives it", code=head)
    why = staleness_of(analysis.comparison)
    if why is Staleness.OTHER_MODEL:
        return Stale(path, "is stale: the code gives another model", _REFRESH, analysis.with_code_read())
    if why is Staleness.OTHER_EXAMPLE:
        return Stale(path, "is stale: the recipe gives another example", _REFRESH)
    return Stale(path, "is stale: it was not taken as it is now configured", _REFRESH) if why else None


def _verify_unrun(
    verdict: Verdict,
    models: Sequence[Model],
    changes: CodeChanges,
    base: Tree,
    head: Tree,
    paths: Sequence[str],
    why_unrun: str,
) -> None:
    for model in models:
        files = _snapshots_of(model, head)
        if not files:
            verdict.add_stale(_missing(model.name, head))
        if not changes.paths:
            continue
        recipe_files = list(filter(None, [file_of(model.recipe, head.blobs)]))
        has_other_recipe = _recipe_changed(model, base)
        for path in files:
            if model.recipe.lister and paths and not _is_chosen(path, model, paths):
                continue
            graph = FileVersion(head, head.link_target(path) or path, path).graph_or_none
            if graph and (edited := changes.edited_place(graph)):
                file, scope = edited
                place = f"{scope} in {file}" if scope else file
                verdict.add_stale(Stale(path, f"did not follow an edit to {place}", _REFRESH))
                continue
            was_taken_again = base.blobs.get(path) != head.blobs.get(path)
            if was_taken_again and not (graph and changes.lacks_statements_of(graph)):
                continue
            anchored = {anchor.file for anchor in graph.anchors()} if graph else set()
            defining = {each.file for each in graph.code.definitions} if graph and graph.code else set()
            touched = changes.reached_from([*recipe_files, *anchored, *defining])
            if has_other_recipe:
                touched.append("its recipe")
            if touched:
                verdict.unchecked.append(f"{path} may not show the code: {listing(touched)} changed, and {why_unrun}")
                verdict.untouched = [other for other in verdict.untouched if other != path]


def _stored_models(head: Tree, paths: Sequence[str]) -> list[Model]:
    return chosen([model for model in configured(head) if model.recipe.output], _patterns(paths), None)


def _patterns(paths: Sequence[str]) -> Sequence[str]:
    return [] if "." in paths else paths


def _is_chosen(path: str, family: Model, paths: Sequence[str]) -> bool:
    """Return True if one of the paths names this member of a family, by its file or by its configured name."""
    key = family.key + path.removeprefix(family.name).removesuffix(".dot")
    return any(is_under(name, wanted) for name in (path, key) for wanted in paths)


def _snapshots_of(model: Model, head: Tree) -> list[str]:
    if model.recipe.lister:
        return [path for path in head.blobs if path.startswith(f"{model.name}/") and path.endswith(".dot")]
    return [model.name] if model.name in head.blobs or head.link_target(model.name) else []


def _missing(path: str, head: Tree) -> Stale:
    return Stale(path, "is not committed" if head.kind is TreeKind.COMMIT else f"is not in the {head.label}", _REFRESH)


def _recipe_changed(model: Model, base: Tree) -> bool:
    with contextlib.suppress(GraphdiffError):  # this change may be the one that mends the configuration
        before = base.config(model.recipe.folder).snapshots.get(model.key)
        return before is not None and replace(before, folder=model.recipe.folder) != model.recipe
    return True


def _cannot_run(error: GraphdiffError) -> str:
    return f"it does not run here ({error.answer.fault if isinstance(error, UnbuiltError) else error})"


def _refuse_if_sparse(model: Model, side: Tree) -> None:
    file = file_of(model.recipe, side.blobs)
    if file and side.kind is TreeKind.WORKING_TREE and not os.path.lexists(os.path.join(side.repository.root, file)):
        raise GraphdiffError(f"{file} is outside the sparse checkout")


def _on_disk_if_alike(head: Tree) -> Tree:
    """Return the working tree if it has only untracked files beyond `head`, since its recording is mostly cached."""
    if head.kind is TreeKind.WORKING_TREE:
        return head
    on_disk = trees.of_working_tree(head.repository)
    is_alike = all(path not in head.blobs and not on_disk.blobs[path] for path in head.differing(on_disk))
    return on_disk if is_alike and head.links == on_disk.links and not head.submodules else head


def _recorded(recorder: Recorder, models: Sequence[Model], side: Tree) -> list[Recorded | UnbuiltError]:
    if side.kind is not TreeKind.WORKING_TREE:
        return recorder.record([(model, side) for model in models], side)
    # The folder is spelt as `graphdiff snapshot` spells it, so that the two share their recordings.
    normalised = [replace(m, recipe=replace(m.recipe, folder=posixpath.normpath(m.recipe.folder))) for m in models]
    return recorder.record_on_disk(normalised, side)
