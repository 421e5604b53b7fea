"""Judge every changed dump by the rules, and apply the acceptances."""

import contextlib
import posixpath
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

from graphdiff.analysis import analyse
from graphdiff.compare.library import Library
from graphdiff.compare.runs.caveats import OLD_UNKNOWN
from graphdiff.compare.variants import RecordedVariant
from graphdiff.errors import GraphdiffError
from graphdiff.gate import acceptances
from graphdiff.gate.acceptance_file import entries_of
from graphdiff.gate.dumps import FileChange, ModelChange, changed_files
from graphdiff.gate.from_code import add_runs_of_its_code, library_of
from graphdiff.gate.ownership import assign_acceptances
from graphdiff.gate.versions import FileVersion
from graphdiff.gate.weakening import weakened_by_moves, weakened_by_settings
from graphdiff.gate.weighing import apply_acceptances, verdict_on
from graphdiff.git.trees import Tree
from graphdiff.graph.names import is_under
from graphdiff.project import Code
from graphdiff.record.models import chosen, configured
from graphdiff.record.own_runs import can_run, drift_of_files
from graphdiff.record.recorder import Recorder
from graphdiff.rules.judge import judge
from graphdiff.rules.policy import Policy
from graphdiff.verdict import Checked, Verdict

_DUMP_SUFFIXES = ("", ".dot", ".gv", ".gz")


def check_trees(
    base: Tree,
    head: Tree,
    paths: Sequence[str],
    fail_on: str | None,
    command: str,
    left_over: Collection[str] = (),
    is_checked: Callable[[FileChange], bool] = lambda file: False,
    from_code: Sequence[ModelChange] = (),
    with_dumps: bool = True,
    recorder: Recorder | None = None,
    variants: Mapping[str, Sequence[RecordedVariant]] | None = None,
) -> Verdict:
    """Return the verdict on the dumps that differ between two trees, and on the models recorded `from_code`.

    `left_over` are acceptance files to ignore, and `is_checked` picks the changes that need no second check.
    With a `recorder`, the code of stored snapshots is run for ports and variants. `variants` were recorded earlier.
    """
    head.config("")  # an invalid configuration is reported even when no dump changed

    def policy(path: str) -> Policy:
        return head.config_for(path).policy(path).failing_on(fail_on)

    def check_changed(changed: ModelChange) -> Checked:
        heading = f"{changed.path}   {base.label} → {head.label}"
        return check_dump(changed, heading, policy(changed.path), head, base, library)

    def check_moved(file: FileChange) -> Checked | None:
        return check_changed(changed) if (changed := file.loaded()) else None

    files = [path for path in paths if not _names_only_code(path, from_code, head)]
    changes = changed_files(base, head, files) if with_dumps and (files or not paths) else []
    differing = {file.path for file in changes}
    changes = [file for file in changes if not is_checked(file)]
    stored = [changed for file in changes if not file.is_only_moved and (changed := file.loaded())]
    for changed in stored:
        changed.variants = (variants or {}).get(changed.path, ())
    library = library_of([*stored, *from_code])
    for changed in stored:
        add_runs_of_its_code(recorder, changed, base, head, library)
    dumps = list(map(check_changed, stored))
    is_told_anyway = not with_dumps and len(from_code) == 1
    touched = (changed for changed in from_code if is_told_anyway or not changed.is_untouched)
    of_code = [dump for dump in map(check_changed, touched) if dump.has_changes or is_told_anyway]
    dumps += of_code
    needs = {dump.path: {entry for found in dump.violations for entry in entries_of(found)} for dump in dumps}
    assigned = assign_acceptances(
        acceptances.new_since(base, head, left_over) if dumps else [], changes, needs, head, [c.path for c in from_code]
    )
    for dump in dumps:
        apply_acceptances(dump, assigned[dump.path], policy(dump.path).fail_on)
    verdict = verdict_on(dumps, command, [*weakened_by_settings(base, head), *weakened_by_moves(changes, base, head)])
    known = {changed.path for changed in from_code}.union(_stored_snapshots(head, paths) if with_dumps else ())
    verdict.untouched = sorted(known - differing - {dump.path for dump in of_code})
    verdict.moved = [partial(check_moved, file) for file in changes if file.is_only_moved]
    verdict.has_models = bool(dumps or verdict.moved or known) or _holds_models(head, paths)
    return verdict


def _stored_snapshots(head: Tree, paths: Sequence[str]) -> list[str]:
    """Return the configured snapshots under the paths. A function that lists models is not run for this."""
    stored = [model for model in configured(head) if model.recipe.output]
    files, folders = {model.name for model in stored}, tuple(f"{m.name}/" for m in stored if m.recipe.lister)
    found = (path for path in head.blobs if path in files or (path.startswith(folders) and path.endswith(".dot")))
    return [path for path in found if not paths or any(is_under(path, wanted) for wanted in paths)]


def _holds_models(head: Tree, paths: Sequence[str]) -> bool:
    """Return True if a model is configured or stored under the paths. Only files with a dump's suffix are opened."""
    if chosen(configured(head), [] if "." in paths else paths, None):
        return True
    for path in head.blobs:
        if paths and not any(is_under(path, wanted) for wanted in paths):
            continue
        with contextlib.suppress(GraphdiffError):  # a fault in a folder that did not change stops nothing
            config = head.config_for(path)
            is_likely = posixpath.splitext(path)[1] in _DUMP_SUFFIXES
            is_model = config.names(path) or (is_likely and FileVersion(head, path, path).may_be_dump)
            if path in paths or (is_model and not config.excludes(path)):
                return True
    return False


def _names_only_code(path: str, from_code: Sequence[ModelChange], head: Tree) -> bool:
    names_model = any(is_under(changed.path, path) for changed in from_code)
    return names_model and not any(is_under(file, path) for file in head.blobs)


def check_dump(
    changed: ModelChange,
    heading: str,
    policy: Policy,
    code: Code | None = None,
    old_code: Code | None = None,
    library: Library | None = None,
) -> Checked:
    """Return a dump's analysis and all its violations. Acceptances are not applied yet."""
    old, new = changed.old, changed.new
    if not old and not new:
        return Checked(changed.path, "unreadable", error=changed.error)
    is_added = not old and not any(note.caveat in OLD_UNKNOWN for note in changed.notes)
    status = "added" if is_added else "deleted" if not new else "modified"
    if status == "modified" and changed.path != changed.old_path:
        status, heading = "renamed", f"{heading} (renamed from {changed.old_path})"
    drift = drift_of_files(old, new) if policy.run and old and new and can_run(old) and can_run(new) else None
    analysis = analyse(
        old, new, heading, code=code, old_code=old_code, library=library,
        notes=changed.notes, port=changed.port, model=changed.options, drift=drift, variants=changed.variants,
    ).with_code_read()  # fmt: skip
    violations = judge(analysis, policy)
    return Checked(changed.path, status, analysis, old_path=changed.old_path, violations=violations)
