"""What `check` and `accept` look at: two files, or the dumps that changed in git."""

import contextlib
import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from graphdiff.config.loading import nearest_config
from graphdiff.errors import GraphdiffError
from graphdiff.gate import acceptances, freshness
from graphdiff.gate.check import check_dump, check_trees
from graphdiff.gate.command import accept_command, program_name
from graphdiff.gate.drafts import Drafts
from graphdiff.gate.dumps import FileChange, ModelChange
from graphdiff.gate.from_code import changed_models, unchecked_models
from graphdiff.gate.merges import verdict_on_merge
from graphdiff.gate.weighing import apply_acceptances, verdict_on
from graphdiff.git import revisions, sources, trees
from graphdiff.git.repository import Repository
from graphdiff.git.trees import Tree, TreeKind
from graphdiff.graph.fingerprint import fingerprint
from graphdiff.graph.target import is_recipe
from graphdiff.record import models
from graphdiff.record.borrowing import loan_for
from graphdiff.record.recorder import Recorder
from graphdiff.rules.judge import refuse_if_blank
from graphdiff.verdict import Checked, Verdict


@dataclass
class Scope:
    paths: list[str]
    base: str | None
    staged: bool
    old: str | None
    new: str | None
    fail_on: str | None
    head: str | None = None
    model: str | None = None
    inputs: Sequence[str] = ()
    cached_sides: Collection[str] = ()  # the labels of the sides that were not recorded afresh
    _old_graph: str = ""  # two files have no base revision, so an acceptance is tied to this fingerprint

    def __post_init__(self) -> None:
        if (self.old is None) != (self.new is None):
            raise GraphdiffError("give both --old and --new")
        if self.old is not None and (self.paths or self.base or self.staged):
            raise GraphdiffError("--old and --new compare two files; they do not go with paths, --base or --staged")
        if self.model and (self.paths or self.old is not None):
            raise GraphdiffError("--model does not go with paths, --old or --new")
        if self.head and (self.staged or self.old is not None):
            raise GraphdiffError("--head is a revision; it does not go with --staged, --old or --new")
        if self.inputs and not self.model:
            raise GraphdiffError("--input goes with --model")
        # Under --from-ref and before a push, pre-commit has staged nothing and names the range in its environment.
        start, end = os.environ.get("PRE_COMMIT_FROM_REF"), os.environ.get("PRE_COMMIT_TO_REF")
        if start and end and self.old is None and not self.head:
            self.base, self.head, self.staged = self.base or start, end, False

    @cached_property
    def repository(self) -> Repository:
        try:
            return Repository.around()
        except GraphdiffError:
            if self.old is None:
                raise
            return Repository(nearest_config().folder)

    @cached_property
    def sides(self) -> revisions.Sides:
        return revisions.sides(self.repository, self.base or (self.head and f"{self.head}^"), self.staged, self.head)

    def verdict(self) -> Verdict:
        """Hold all that changed to the rules, and return the verdict."""
        with contextlib.closing(self.repository), contextlib.ExitStack() as exits:
            if self.old is not None and self.new is not None:
                return self._of_files(self.old, self.new)
            recorder = exits.enter_context(Recorder(self.repository))
            self.cached_sides = recorder.cached_sides
            base, head, _, merge = self.sides
            paths = list(map(self.repository.relative, self.paths))
            left_over = [] if self.head else self._drafts.left_over()

            def check(old: Tree, is_checked: Callable[[FileChange], bool] = lambda file: False) -> Verdict:
                command, from_code = self._accept_command(), self._from_code(recorder, old, head, paths)
                verdict = check_trees(
                    old, head, paths, self.fail_on, command, left_over, is_checked, from_code, not self.model, recorder
                )
                verdict.unchecked += unchecked_models(from_code)
                return verdict

            verdict = verdict_on_merge(base, merge, check) if merge else check(base)
            if not self.model:
                freshness.verify_by_running(verdict, recorder, base, head, paths)
            return verdict

    def _from_code(self, recorder: Recorder, base: Tree, head: Tree, paths: list[str]) -> list[ModelChange]:
        """Record both sides of the models that have no stored snapshot."""
        if not self.model:
            unstored = [model for model in models.configured(head) if not model.recipe.output]
            chosen = models.chosen(unstored, [] if "." in paths else paths, recorder.lister(head))
        else:
            is_known = is_recipe(self.model) or models.chosen(models.configured(head), [self.model], None)
            naming = head if is_known else trees.of_working_tree(self.repository)
            chosen = models.all_named(self.model, self.inputs, naming, recorder.lister(naming))
        return changed_models(recorder, base, head, chosen, self._lender(head, chosen))

    def _lender(self, head: Tree, chosen: Sequence[models.Model]) -> Tree:
        """Return the tree to borrow recipes from: the new side, or the working tree if that side lacks one."""
        if head.kind is TreeKind.WORKING_TREE or not chosen:
            return head
        today = trees.of_working_tree(self.repository)
        return today if any(loan_for(model.recipe, today, head) for model in chosen) else head

    @cached_property
    def _drafts(self) -> Drafts:
        return Drafts(self.repository)

    def _of_files(self, old: str, new: str) -> Verdict:
        """Return the verdict on two files, which need not be in git."""
        before, after = sources.read_sources(old, new, warn=False)
        refuse_if_blank(after)
        file = new if os.path.exists(new) else os.path.join(self.repository.root, new.rpartition(":")[2])
        policy = nearest_config(os.path.dirname(file)).policy_on_disk(file).failing_on(self.fail_on)
        path = self.repository.relative(file)
        path = new if path.startswith("../") else path
        changed, heading = ModelChange(path, path, before, after), f"{old} → {new}"
        self._old_graph = fingerprint(before)
        recorded = acceptances.for_two_files(self.repository.root, path).values()
        own = [acceptance for acceptance in recorded if acceptance.old == self._old_graph]
        with sources.code_of(new, after) as code:
            checked = check_dump(changed, heading, policy, code)
        apply_acceptances(checked, own, policy.fail_on)
        return verdict_on([checked], self._accept_command())

    def accept(self, dumps: list[Checked], reason: str = "") -> tuple[list[str], list[str]]:
        """Record what these dumps break. Return the files that were written, and the useless ones that were removed."""
        root = self.repository.root
        with contextlib.closing(self.repository):
            if self.old is None:
                revision, stale = self.sides.base_commit, self._drafts.left_over()
                stale += [] if self.base else acceptances.superseded(self._drafts.by_path, self.sides.head, dumps)
            else:
                recorded = acceptances.for_two_files(root, dumps[0].path)
                revision, stale = None, [path for path, found in recorded.items() if found.old != self._old_graph]
        written = [acceptances.record(root, dump, revision or "", self._old_graph, reason) for dump in dumps]
        if self.old is None:
            self._drafts.note({path: dump.path for path, dump in zip(written, dumps, strict=True)})
        removed = acceptances.remove(root, [path for path in stale if path not in written])
        if self.staged:
            self.repository.run("update-index", "--add", "--remove", "--", *written, *removed)
        return written, removed

    def _accept_command(self) -> str:
        options = {"--base": self.base, "--old": self.old, "--new": self.new, "--model": self.model}
        inputs = [word for flag, value in options.items() if value for word in (flag, value)]
        inputs += [word for example in self.inputs for word in ("--input", example)]
        return accept_command(
            ["--staged", *inputs] if self.staged else inputs, self.paths, self.fail_on, program_name()
        )
