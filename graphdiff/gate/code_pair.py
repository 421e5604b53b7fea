"""The two versions that `diff --model` and `convert` record: one model at two revisions, or two models."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from graphdiff.analysis import Analysis, analyse
from graphdiff.compare.caveats import Note
from graphdiff.compare.runs.caveats import RunCaveat
from graphdiff.compare.runs.portability import has_runs, may_need_converting
from graphdiff.errors import GraphdiffError
from graphdiff.gate.dumps import ModelChange
from graphdiff.gate.from_code import as_configured_in, carry_over, options_naming, recorded_change, recorded_variants
from graphdiff.git import revisions, trees
from graphdiff.git.repository import Repository
from graphdiff.git.trees import Tree, TreeKind
from graphdiff.project import repository_around
from graphdiff.record import models
from graphdiff.record.job import CarryOver
from graphdiff.record.models import Model
from graphdiff.record.own_runs import drift_between
from graphdiff.record.recorder import Recorder, UnbuiltError


@dataclass
class CodePair:
    recorder: Recorder
    old: tuple[Model, Tree | None]
    new: tuple[Model, Tree | None]
    today: Tree | None  # None if both are taken as they are on disk, wherever their code comes from
    heading: str
    options: list[str]

    def analysed(
        self, strict: bool = False, converter: str = "", converts: bool = False, example: str | None = None
    ) -> tuple[Analysis, CarryOver]:
        """Record and compare the two, with converted weights where that tells more. Return the task that did so too.

        If `example` is a path or "", the two are also run with their own weights.
        """
        changed = self._recorded()
        if not changed.old or not changed.new:
            raise changed.error or GraphdiffError(changed.notes[0].about[0])
        task = replace(carry_over(changed.old), converter=converter, keeps_initial=converts)
        if converter or converts or may_need_converting(changed.old, changed.new):
            changed.port = self.recorder.port(self.old, self.new, self.today, task)
            if not changed.port and has_runs(changed.old) and has_runs(changed.new):
                changed.notes = [*changed.notes, Note(RunCaveat.CONVERSION_FAILED)]
        options = [*self.options, *(("--converter", converter) if converter else ())]
        old, new = (partial(self.recorder.prepare, *side, self.today) for side in (self.old, self.new))
        drift = None if example is None else drift_between(old, new, example, self.recorder)
        variants = [] if converts else recorded_variants(self.recorder, changed, self.old, self.new, self.today)
        analysis = analyse(
            changed.old, changed.new, self.heading, strict=strict, code=self.new[1], old_code=self.old[1],
            notes=changed.notes, port=changed.port, model=options, drift=drift, variants=variants,
        )  # fmt: skip
        return analysis, task

    def _recorded(self) -> ModelChange:
        (old, base), (new, head) = self.old, self.new
        if self.today and base and head:
            return recorded_change(new, base, head, *self.recorder.record([(old, base), (new, head)], self.today))
        graphs = []
        for found in self.recorder.record_on_disk([old, new], head):
            if isinstance(found, UnbuiltError):
                raise found
            graphs.append(found.graph)
        return ModelChange(new.name, old.name, graphs[0], graphs[1])


@contextlib.contextmanager
def code_pair(names: Sequence[str], inputs: Sequence[str], given: Sequence[str]) -> Iterator[CodePair]:
    """Yield the pair that one or two models stand for, at the revisions that are `given` as `git diff` takes them."""
    if len(names) > 2:
        raise GraphdiffError("give --model once for two revisions of a model, or twice for an old and a new model")
    if len(names) == 2 and not given and not repository_around(os.curdir):
        with Recorder(None) as recorder:
            old, new = (models.named(name, inputs, None, recorder.lister(None)) for name in names)
            yield CodePair(
                recorder, (old, None), (new, None), None, " → ".join(names), options_naming([old, new], None, None)
            )
        return
    if not repository_around(os.curdir) and "GIT_DIR" not in os.environ:
        raise GraphdiffError("this is not a git repository, so there are no revisions; give --model OLD --model NEW")
    with contextlib.closing(Repository.around()) as repository, Recorder(repository) as recorder:
        is_on_disk = len(names) == 2 and not given
        base, head = [trees.of_working_tree(repository)] * 2 if is_on_disk else revisions.between(repository, given)
        today = head if head.kind is TreeKind.WORKING_TREE else trees.of_working_tree(repository)
        chosen = [models.named(name, inputs, today, recorder.lister(today)) for name in names]
        old, new = as_configured_in(base, chosen[0]), as_configured_in(head, chosen[-1])
        heading = " → ".join(names) + ("" if is_on_disk else f"   {base.label} → {head.label}")
        options = options_naming(chosen, base, head)
        yield CodePair(recorder, (old, base), (new, head), None if is_on_disk else today, heading, options)
