"""Hold every changed dump to the rules, less what was accepted."""

import contextlib
import posixpath
from collections.abc import Iterable, Sequence
from dataclasses import replace

from graphdiff.api import summarise
from graphdiff.ci import acceptances
from graphdiff.ci.dumps import Changed, changed_dumps
from graphdiff.ci.trees import Tree
from graphdiff.errors import GraphdiffError
from graphdiff.explain import compare_with_nothing
from graphdiff.report.summary import Summary
from graphdiff.report.verdict import Checked, Verdict
from graphdiff.rules.accepted import Acceptance, entries_of, storable
from graphdiff.rules.config import Config, Policy
from graphdiff.rules.config_file import FILE_NAMES
from graphdiff.rules.judge import judge
from graphdiff.rules.weakening import weakenings


def check_trees(base: Tree, head: Tree, paths: Sequence[str], fail_on: str | None, accept_command: str) -> Verdict:
    head.config("")  # a fault in it is told even when no dump changed
    weakened = _weakened(base, head)
    dumps = changed_dumps(base, head, paths)
    fresh = acceptances.new_since(base, head) if dumps else []
    checked = []
    for changed in dumps:
        policy = head.config(posixpath.dirname(changed.path)).policy(changed.path)
        names = {storable(changed.path), storable(changed.old_path)}
        own = [acceptance for acceptance in fresh if acceptance.dump in names]
        heading = f"{changed.path}   {base.label} → {head.label}"
        checked.append(check_dump(changed, heading, replace(policy, fail_on=fail_on or policy.fail_on), own))
        if changed.old_path != changed.path:  # moving a dump can take it out from under its settings
            before = Config(general=head.config(posixpath.dirname(changed.old_path)).policy(changed.old_path))
            weakened += [f"moving {changed.old_path}: {line}" for line in weakenings(before, Config(general=policy))]
    return Verdict(checked, accept_command, weakened)


def check_dump(changed: Changed, heading: str, policy: Policy, accepted: Iterable[Acceptance]) -> Checked:
    old, new = changed.old, changed.new
    if old and new:
        status = "modified" if changed.path == changed.old_path else "renamed"
        summary = summarise(old, new, heading=heading + f" (renamed from {changed.old_path})" * (status == "renamed"))
    elif graph := new or old:
        status = "added" if new else "deleted"
        summary = Summary(compare_with_nothing(graph, is_new=graph is new), heading)
    else:
        return Checked(changed.path, "unreadable", error=changed.error)
    summary.comparison.notes += filter(None, [changed.note])
    checked = Checked(changed.path, status, summary, old_path=changed.old_path, fail_on=policy.fail_on)
    entries = {entry for acceptance in accepted for entry in acceptance.entries}
    for violation in judge(summary.comparison, summary.findings, policy):
        (checked.accepted if entries.issuperset(entries_of(violation)) else checked.violations).append(violation)
    return checked


def _weakened(base: Tree, head: Tree) -> list[str]:
    found: list[str] = []
    edited = [path for path in base.differing(head) if posixpath.basename(path) in FILE_NAMES]
    for folder in dict.fromkeys(map(posixpath.dirname, edited)):
        if folder and head.config(posixpath.dirname(folder)).excludes(folder):
            continue
        now, before = head.config(folder), Config()
        with contextlib.suppress(GraphdiffError):  # this change may be the one that mends it
            before = base.config(folder)
        if folder in (now.folder, before.folder):
            found += [f"in {folder}, {line}" if folder else line for line in weakenings(before, now)]
    return found
