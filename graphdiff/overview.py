"""What the models of one check have in common, so that a report can tell each edit, rule and fault once."""

import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import combinations
from typing import NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import astuple

from graphdiff.analysis import Analysis
from graphdiff.compare.caveats import Note
from graphdiff.compare.comparison import VariantAnswers
from graphdiff.compare.outcomes import Answer, Exceptions
from graphdiff.edits.edit import Group
from graphdiff.edits.facts.base import Fact
from graphdiff.edits.facts.remarks import GradientCut, NextLayerResized, SameResults
from graphdiff.edits.facts.values import Heads, Scaled, Widths
from graphdiff.edits.place import Mention
from graphdiff.errors import GraphdiffError
from graphdiff.graph.lines import SourceLine
from graphdiff.rules.violation import LEVELS, Violation
from graphdiff.verdict import Checked, Stale, Verdict

MOST_IN_FULL = 3  # the shortest report on a model has 10 lines, so four fill a screen
_DEPEND_ON_THE_MODEL = GradientCut | Heads | NextLayerResized | SameResults
_Item = TypeVar("_Item")


class Occurrence(NamedTuple):
    """One model's edit, in all its places."""

    model: str
    group: Group
    source: SourceLine | None
    variant: str = ""  # if only that shows it

    @property
    def facts(self) -> tuple[Fact, ...]:
        """The fact and the remarks, without places and side effects."""
        edit = self.group.edits[0]
        return edit.fact.group_key(), *(r.group_key() for r in edit.remarks if not isinstance(r, _DEPEND_ON_THE_MODEL))

    @property
    def identity(self) -> Hashable:
        """One line may give each model other sizes. With no line to go by, the sizes must agree too."""
        return self.variant, (self.source, _without_numbers(self.facts)) if self.source else self.facts


@dataclass(frozen=True)
class SharedEdit:
    occurrences: Sequence[Occurrence]

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(each.model for each in self.occurrences))

    @property
    def source(self) -> SourceLine | None:
        return self.occurrences[0].source

    @property
    def varies(self) -> bool:
        """True if its sizes, or the places that it names, are not the same in all models."""
        return len({each.facts for each in self.occurrences}) > 1


class Effect(NamedTuple):
    """What a change did to a model's behaviour."""

    answer: Answer
    is_converted: bool
    exceptions: Exceptions
    has_other_weights: bool
    variants: VariantAnswers
    has_unreached: bool


class BrokenRule(NamedTuple):
    """A rule, with each model that breaks it at one severity, or is excused for one reason."""

    breaches: Sequence[tuple[Checked, Violation]]
    is_accepted: bool = False
    reason: str = ""

    @property
    def example(self) -> Violation:
        return self.breaches[0][1]

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(dump.path for dump, _ in self.breaches))


class Fault(NamedTuple):
    """Why some models could not be built or read."""

    cause: str
    models: list[str]
    error: GraphdiffError  # the first model's


class Overview:
    """Each list starts with what weighs most, or what most models share."""

    def __init__(self, dumps: Sequence[Checked], untouched: int = 0) -> None:
        self.dumps = [dump for dump in dumps if dump.has_changes or dump.violations or dump.accepted]
        self.untouched = untouched + len(dumps) - len(self.dumps)
        self.analyses: list[tuple[str, Analysis]] = [(d.path, d.analysis) for d in self.dumps if d.analysis]

    @classmethod
    def of(cls, verdict: Verdict) -> "Overview":
        return cls(verdict.dumps, len(set(verdict.untouched) - {stale.path for stale in verdict.stale}))

    @classmethod
    def of_stale(cls, verdict: Verdict) -> "Overview":
        """Return the overview of what the code gives, against the snapshots that are stale."""
        return cls([Checked(stale.path, "modified", stale.analysis) for stale in verdict.stale if stale.analysis])

    @property
    def is_folded(self) -> bool:
        """True if the models are too many to tell one by one, or would repeat each other."""
        if len(self.dumps) > MOST_IN_FULL or len(self.dumps) < 2:
            return len(self.dumps) > MOST_IN_FULL
        # Two dumps with no source lines may have equal facts by chance, as when both are new.
        if any(edit.source or len(edit.models) > 2 for edit in self.shared_edits):
            return True
        places = [{(each.file, each.identity) for each in own.comparison.unreached} for _, own in self.analyses]
        return any(first & second for first, second in combinations(places, 2))

    @cached_property
    def _edits(self) -> list[SharedEdit]:
        found = (each for model, analysis in self.analyses for each in _occurrences(model, analysis))
        return list(map(SharedEdit, _gathered((each.identity, each) for each in found)))

    @property
    def shared_edits(self) -> list[SharedEdit]:
        return sorted((edit for edit in self._edits if len(edit.models) > 1), key=lambda edit: -len(edit.models))

    @property
    def own_edits(self) -> list[Occurrence]:
        """The edits that only one model has. Those of failing models come first."""
        failing = {dump.path for dump in self.dumps if dump.failures}
        own = (each for edit in self._edits if len(edit.models) == 1 for each in edit.occurrences)
        return sorted(own, key=lambda each: (each.model not in failing, each.model))

    @property
    def effects(self) -> list[tuple[Effect, list[str]]]:
        """Each effect with its models. A model with only one version has none."""
        kept = (d for d in self.dumps if d.is_pair)
        found = [(_effect_of(dump.analysis), dump.path) for dump in kept if dump.analysis]
        return [(same[0][0], [path for _, path in same]) for same in _gathered((pair[0], pair) for pair in found)]

    @property
    def rules(self) -> list[BrokenRule]:
        excused = (((v.rule, d.reasons.get(v, "")), (d, v)) for d in self.dumps for v in d.accepted)
        accepted = [BrokenRule(same, True, same[0][0].reasons.get(same[0][1], "")) for same in _gathered(excused)]
        return broken_rules((dump, found) for dump in self.dumps for found in dump.worth_telling) + accepted

    @property
    def faults(self) -> list[Fault]:
        errors = [(d.error.cause.removeprefix(f"{d.path}: "), d.path, d.error) for d in self.dumps if d.error]
        return [
            Fault(same[0][0], [path for _, path, _ in same], same[0][2])
            for same in _gathered((each[0], each) for each in errors)
        ]

    @property
    def notes(self) -> list[dict[str, Note]]:
        """For each kind of caveat, the note of each model that has it."""
        found = ((note.caveat, (model, note)) for model, analysis in self.analyses for note in analysis.notes)
        return list(map(dict, _gathered(found)))


def broken_rules(breaches: Iterable[tuple[Checked, Violation]]) -> list[BrokenRule]:
    """Return each rule once for each of its severities, the gravest first. A failing model is its example."""
    ordered = sorted(breaches, key=lambda breach: breach[1] not in breach[0].failures)
    rules = map(BrokenRule, _gathered(((found.rule, found.severity), (dump, found)) for dump, found in ordered))
    return sorted(rules, key=lambda rule: -LEVELS.index(rule.example.severity))


def stale_by_cause(verdict: Verdict) -> list[list[Stale]]:
    """Return the stale snapshots, with those of one cause together if they are many."""
    if len(verdict.stale) <= MOST_IN_FULL:
        return [[stale] for stale in verdict.stale]
    return _gathered(((stale.cause, stale.command), stale) for stale in verdict.stale)


def _gathered(items: Iterable[tuple[Hashable, _Item]]) -> list[list[_Item]]:
    """Return the items with equal keys together, the most numerous first."""
    by_key: dict[Hashable, list[_Item]] = {}
    for key, item in items:
        by_key.setdefault(key, []).append(item)
    return sorted(by_key.values(), key=lambda same: -len(same))


def _occurrences(model: str, analysis: Analysis) -> Iterator[Occurrence]:
    overruled = {edit.overrules for edit in analysis.variant_edits}
    for number, (group, source) in enumerate(zip(analysis.groups, analysis.source_lines, strict=True)):
        if number not in overruled:
            yield Occurrence(model, group, source)
    for edit in analysis.variant_edits:
        yield Occurrence(model, edit.group, edit.source, edit.what)


def _effect_of(analysis: Analysis) -> Effect:
    comparison = analysis.comparison
    has_other_weights = bool(comparison.weights and comparison.weights.changed)
    return Effect(
        comparison.results.answer,
        comparison.results.is_converted,
        comparison.exceptions,
        has_other_weights,
        comparison.variant_answers,
        bool(comparison.unreached),
    )


def _without_numbers(value: object) -> Hashable:
    """Return a fact without its sizes, counts and places. A list keeps only its distinct entries."""
    if isinstance(value, Mention | Fraction) or type(value) is int:
        return None
    if isinstance(value, Widths | Scaled):  # whether widths share a ratio depends on the model
        return Widths
    if isinstance(value, str):  # a setting's value, or a tensor's name
        return re.sub(r"\d+", "0", value)
    if isinstance(value, Struct):
        return type(value), *map(_without_numbers, astuple(value))
    if isinstance(value, tuple):
        return tuple(dict.fromkeys(map(_without_numbers, value)))
    return value
