"""The GitHub Action: judge the commit, and tell the runner and the pull request."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from graphdiff.errors import GraphdiffError
from graphdiff.files import write_atomically
from graphdiff.gate import freshness
from graphdiff.gate.check import check_trees
from graphdiff.gate.command import accept_command
from graphdiff.gate.from_code import unchecked_models
from graphdiff.gate.weighing import exit_code
from graphdiff.git import trees
from graphdiff.git.repository import Repository
from graphdiff.github import events, git_access, handover, inputs, models, precautions, recording, runner
from graphdiff.github.client import GitHub, GitHubError
from graphdiff.github.comment import Comment
from graphdiff.github.onnx_package import install_if_needed
from graphdiff.overview import MOST_IN_FULL, Overview, stale_by_cause
from graphdiff.report import checks, folded
from graphdiff.report.summary import Summary
from graphdiff.report.unreached import UnreachedRow
from graphdiff.rules.violation import ERROR, LEVELS, WARNING, Violation
from graphdiff.verdict import Verdict
from graphdiff.wording.counts import listing

_Mark = tuple[str, str, str, str | None, int | None]  # level, message, title, file and line

_MOST_ANNOTATIONS = 10  # of each level; the runner drops the rest
_UNRECORDED = "{} was not checked: it has `store = false`, and only `record: true` runs its code"
_FAILED_EARLIER = "the pull request's own run failed, as it does for a stale snapshot; see that run's summary"
_GONE = "## ✅ graphdiff · No model changes\n\nThis pull request no longer changes any model.\n"


def run() -> int:
    try:
        return {"prepare": recording.prepare, "record": recording.record}.get(inputs.text("step"), _run)()
    except GraphdiffError as error:
        runner.annotate("error", str(error))
        runner.set_outputs(passed="false")
        return 2


def _run() -> int:
    event, records = inputs.event(), inputs.choice("record", "true", "false") == "true"
    if records:
        precautions.refuse_privileged_event()
    name, token = os.environ.get("GITHUB_REPOSITORY", ""), inputs.text("token")
    github = GitHub(os.environ.get("GITHUB_API_URL") or "https://api.github.com", token)
    wants_comment = inputs.choice("comment", "true", "false") != "false"
    pull, earlier_run = event.get("pull_request"), event.get("workflow_run")
    if earlier_run and not (pull := events.pull_request_of_run(github, name, earlier_run)):
        runner.log("No open pull request ends in the commit of that run.")
        return 0
    with contextlib.closing(git_access.open_checkout(token)) as repository:
        verdict = _check(repository, event, pull, records)
        if earlier_run and earlier_run.get("conclusion") == "failure" and verdict.passed:
            verdict.unchecked.append(_FAILED_EARLIER)
        runner.log(checks.render(verdict, "text"))
        _annotate(verdict)
        runner.add_summary(checks.to_markdown(verdict, runner.SUMMARY_BYTES))
        _set_outputs(verdict)
    if pull and wants_comment:
        _comment(Comment(github, name, int(pull["number"]), inputs.text("name") or "graphdiff"), verdict, pull, token)
    return 0 if earlier_run else exit_code(verdict)  # the earlier run was the gate


def _check(repository: Repository, event: Mapping[str, Any], pull: Mapping[str, Any] | None, records: bool) -> Verdict:
    fail_on = inputs.choice("fail-on", *LEVELS[1:])
    base, head, branch, caveat = events.range_of(events.History(repository), event, pull, inputs.text("base"))
    if caveat:
        runner.annotate("warning", caveat)
    paths = inputs.paths(repository)
    command = accept_command(["--base", branch or base[:12]] if base else [], paths, fail_on)
    old = trees.of_commit(repository, base, (branch or (base or "nothing")[:10]).removeprefix("origin/"))
    new = trees.of_commit(repository, head, pull["head"]["sha"][:10] if pull else head[:10])
    install_if_needed(old, new, paths)
    wanted = models.wanted(new, paths, partial(handover.members, inputs.text("recorded")) if records else None)
    unstored = [model.name for model in wanted if not model.recipe.output]
    recorded = [handover.read(inputs.text("recorded"), model.name) for model in wanted if records]
    from_code = [found for found in recorded if found.path in unstored]
    variants = {found.path: found.variants for found in recorded}
    verdict = check_trees(old, new, paths, fail_on or None, command, from_code=from_code, variants=variants)
    names = [f"Each of {listing(unstored)}"] if len(unstored) > MOST_IN_FULL else unstored
    verdict.unchecked = unchecked_models(from_code) if records else list(map(_UNRECORDED.format, names))
    for found in recorded:
        if found.path not in unstored:
            verdict.add_stale(freshness.staleness(new, found))
    if not records:
        freshness.verify_by_reading(verdict, old, new, paths, "only `record: true` runs it")
    return verdict


def _annotate(verdict: Verdict) -> None:
    marks: list[_Mark] = [
        ("error", folded.as_one(same).advice(), "graphdiff: stale snapshot", same[0].path, None)
        for same in stale_by_cause(verdict)
    ]
    marks += [("warning", line, "graphdiff: not checked", None, None) for line in verdict.unchecked]
    marks += [("warning", line, "graphdiff: weakened rule", None, None) for line in verdict.weakened]
    overview = Overview.of(verdict)
    marks += _folded_marks(overview) if overview.is_folded else _marks_of_each_dump(verdict)
    for level in ("error", "warning", "notice"):
        for mark in [mark for mark in marks if mark[0] == level][: _MOST_ANNOTATIONS - 1]:  # one is kept for our own
            runner.annotate(*mark)


def _marks_of_each_dump(verdict: Verdict) -> Iterator[_Mark]:
    for dump in verdict.dumps:
        if dump.error:
            yield "error", str(dump.error), "graphdiff: unreadable model", dump.path, dump.error.line
        yield from (_mark_of(violation, violation.message, dump.path) for violation in dump.worth_telling)
    for dump in verdict.dumps:
        if not dump.analysis or dump.status == "added":
            continue
        summary = Summary(dump.analysis)
        yield from (_unreached_mark(row, [dump.path]) for row in summary.unreached)
        for finding in (*summary.findings, *summary.variant_findings):
            if finding.source:
                yield "notice", finding.one_line(), f"graphdiff: {dump.path}", *finding.source


def _folded_marks(overview: Overview) -> Iterator[_Mark]:
    for fault in overview.faults:
        yield "error", folded.fault_text(fault), "graphdiff: unreadable model", fault.models[0], fault.error.line
    for rule in overview.rules:
        if not rule.is_accepted:
            yield _mark_of(rule.example, f"{rule.example.message} ({folded.in_models(rule.models)})", rule.models[0])
    yield from (_unreached_mark(*each) for each in folded.unreached_places(overview).items())
    added = {dump.path for dump in overview.dumps if dump.status == "added"}
    for edit in overview.shared_edits:
        if edit.source and not added.issuperset(edit.models):
            yield "notice", folded.edit_row(edit).one_line(), "graphdiff: shared edit", *edit.source
    for own in overview.own_edits:
        if own.source and own.model not in added:
            yield "notice", folded.own_row(own).one_line(), f"graphdiff: {own.model}", *own.source


def _unreached_mark(row: UnreachedRow, models: list[str]) -> _Mark:
    message = f"{row.one_line()} ({folded.in_models(models)})"
    return "notice", message, "graphdiff: not reached", row.file, next(iter(row.lines), None)


def _mark_of(violation: Violation, message: str, path: str) -> _Mark:
    level = violation.severity if violation.severity in (ERROR, WARNING) else "notice"
    file, line = violation.source or (path, violation.line)
    return level, message, f"graphdiff: {violation.rule}", file, line


def _set_outputs(verdict: Verdict) -> None:
    folder = tempfile.mkdtemp(prefix="graphdiff-", dir=os.environ.get("RUNNER_TEMP"))
    paths = {name: os.path.join(folder, f"graphdiff.{name}") for name in ("json", "html")[: 1 + verdict.has_news]}
    for name, path in paths.items():
        write_atomically(path, checks.render(verdict, name))
    runner.set_outputs(
        passed=str(verdict.passed).lower(),
        changed=str(bool(verdict.analyses_of_stale) or any(dump.has_changes for dump in verdict.dumps)).lower(),
        errors=str(verdict.count(ERROR) + len(verdict.unreadable) + len(verdict.stale)),
        warnings=str(verdict.count(WARNING)),
        verdict=verdict.answer.value,
        results=verdict.results.answer.value,
        **{"diverges-at": verdict.results.diverges_at or ""},
        **{"differing-scenarios": " ".join(map(str, verdict.exceptions.regressed))},
        json=paths["json"],
        html=paths.get("html", ""),
    )


def _comment(comment: Comment, verdict: Verdict, pull: Mapping[str, Any], token: str) -> None:
    """A comment that cannot be written never changes the verdict."""
    text = checks.to_markdown(verdict, footer=_footer()) if verdict.has_news else _GONE
    try:
        if not token:
            raise GitHubError("there is no token")
        runner.log(f"graphdiff: {comment.publish(text, verdict.has_news, pull['head']['sha'])}")
    except GitHubError as error:
        level, why = "warning", error.cause
        if error.status == 403 and _runs_for_a_fork(pull):
            level, why = "notice", "the token is read-only, as it is for a pull request from a fork"
        elif error.status == 403:
            why += "; see that the token has `pull-requests: write`, and that the conversation is not locked"
        runner.annotate(level, f"No comment was written: {why}. The report is in the job summary.")


def _runs_for_a_fork(pull: Mapping[str, Any]) -> bool:
    if inputs.is_privileged():
        return False
    source = pull["head"].get("repo") or {}  # none once the fork is deleted
    return bool(source.get("full_name") != os.environ.get("GITHUB_REPOSITORY"))


def _footer() -> str:
    place = [os.environ.get(f"GITHUB_{name}") for name in ("SERVER_URL", "REPOSITORY", "RUN_ID")]
    if not all(place) or inputs.text("artifact") == "false":
        return ""
    return "The [workflow run]({}/{}/actions/runs/{}) has the interactive report as an artifact.".format(*place)
