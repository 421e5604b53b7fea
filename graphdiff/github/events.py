"""Which two commits a workflow's event is about. Commits are only fetched and read, never checked out."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote

from graphdiff.errors import GraphdiffError
from graphdiff.git.repository import Repository
from graphdiff.github.client import GitHub

_DEPTHS = (50, 1_000, 2**31 - 1)
_FETCH_SECONDS = 600
_SHA = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


class CommitRange(NamedTuple):
    base: str | None  # None before the first commit
    head: str
    branch: str | None = None  # what the author should give as --base
    caveat: str = ""  # why the base is not the one that the event names


class History:
    """Finds commits, and fetches those that a shallow clone lacks."""

    def __init__(self, repository: Repository) -> None:
        self.repository = repository

    def commit(self, revision: str) -> str:
        """Return the hash of a commit, a branch or a tag."""
        repository = self.repository
        if found := repository.commit(revision) or repository.commit(f"origin/{revision}"):
            return found
        self._fetch(1, revision if _SHA.fullmatch(revision) else revision.removeprefix("origin/"))
        return repository.commit(revision if _SHA.fullmatch(revision) else "FETCH_HEAD") or revision

    def commit_if_kept(self, commit: str) -> str | None:
        """Return the commit, or None if the server has dropped it, as it may after a force push."""
        try:
            return self.commit(commit)
        except GraphdiffError:
            # A server that cannot be reached is an error still, and no reason to check less.
            if self.repository.download("ls-remote", "origin", "HEAD", seconds=_FETCH_SECONDS).output is None:
                raise
            return None

    def fork_point(self, base: str, head: str) -> str:
        if found := self.merge_base(base, head):
            return found
        raise GraphdiffError(f"{self.commit(base)[:10]} and {head[:10]} have no commit in common")

    def merge_base(self, base: str, head: str) -> str | None:
        """Return the merge base, deepening a shallow clone until it is found, or None if there is none."""
        base = self.commit(base)
        for depth in (*_DEPTHS, None):
            if found := self.repository.merge_base(base, head):
                return found
            if depth is None or not self.repository.is_shallow():
                break
            self._fetch(depth, base, head)
        return None

    def parent(self, head: str) -> str | None:
        return next(map(self.commit, self.repository.parents(head)), None)

    def _fetch(self, depth: int, *revisions: str) -> None:
        shallow = [f"--depth={depth}"] if self.repository.is_shallow() else []  # a full clone must stay full
        command = ["fetch", "-q", "--no-tags", "--no-recurse-submodules", *shallow, "--", "origin", *revisions]
        output, complaint = self.repository.download(*command, seconds=_FETCH_SECONDS)
        if output is None:
            cause = f"could not fetch {', '.join(revisions)} ({complaint}); try `fetch-depth: 0` on the checkout"
            raise GraphdiffError(cause)


def range_of(history: History, event: Mapping[str, Any], pull: Mapping[str, Any] | None, base: str) -> CommitRange:
    """Return the two commits to compare. `base` is the Action's input, which overrides the event's base."""
    head = history.commit("HEAD")
    if pull:
        found = _range_of_pull_request(history, pull, head)
        return CommitRange(history.fork_point(base, found.head), found.head, base) if base else found
    if base:
        return CommitRange(history.fork_point(base, head), head, base)
    if group := event.get("merge_group"):
        return CommitRange(history.commit(group["base_sha"]), history.commit(group.get("head_sha", head)))
    if "before" in event:
        return _range_of_push(history, event, head)
    return CommitRange(history.parent(head), head)


def _range_of_pull_request(history: History, pull: Mapping[str, Any], checked_out: str) -> CommitRange:
    """Return the range from the merge commit's first parent if possible, since `base.sha` can be stale."""
    tip, name, parents = pull["head"]["sha"], pull["base"].get("ref"), history.repository.parents(checked_out)
    branch = name and f"origin/{name}"
    if parents[1:] == [tip]:
        return CommitRange(history.commit(parents[0]), checked_out, branch)
    tip = history.commit(tip)
    try:
        return CommitRange(history.fork_point(branch or pull["base"]["sha"], tip), tip, branch)
    except GraphdiffError:  # the branch is gone
        return CommitRange(history.fork_point(pull["base"]["sha"], tip), tip, branch)


def _range_of_push(history: History, event: Mapping[str, Any], head: str) -> CommitRange:
    trunk = (event.get("repository") or {}).get("default_branch")
    before = event["before"]
    is_new = not before.strip("0")
    if (is_new or event.get("forced")) and trunk and event.get("ref") != f"refs/heads/{trunk}":
        if fork := history.merge_base(f"origin/{trunk}", head):
            return CommitRange(fork, head, f"origin/{trunk}")
        if is_new:  # an orphan branch, where every model is new
            return CommitRange(None, head)
    if is_new:
        return CommitRange(history.parent(head), head)
    if base := history.commit_if_kept(before) if event.get("forced") else history.commit(before):
        return CommitRange(base, head)
    oldest = history.commit(event["commits"][0]["id"]) if event.get("commits") else head
    caveat = f"The force push replaced {before[:10]}, which is gone. The check starts at {oldest[:10]}."
    return CommitRange(history.parent(oldest), head, caveat=caveat)


def pull_request_of_run(github: GitHub, repository: str, run: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """Return the open pull request that ends in the run's commit. A fork's run does not list it."""
    owner = (run.get("head_repository") or {}).get("full_name", "").partition("/")[0]
    head = quote(f"{owner}:{run['head_branch']}", safe="")
    pulls = github.pages(f"/repos/{repository}/pulls?state=open&per_page=100&head={head}")
    return next((pull for pull in pulls if pull["head"]["sha"] == run["head_sha"]), None)
