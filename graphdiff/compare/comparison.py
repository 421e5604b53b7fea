"""Two paired graphs and what differs between them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from graphdiff.compare.caveats import Caveat, Note
from graphdiff.compare.outcomes import Answer, Different, Doubt, Exceptions, Outcome, Same, Unknown, verdict
from graphdiff.compare.runs.profile import Profile
from graphdiff.compare.unreached import Unreached
from graphdiff.compare.weights.changes import WeightChanges
from graphdiff.graph.drift import Drift
from graphdiff.graph.model import Graph, Node
from graphdiff.graph.ops import BATCH_NORM
from graphdiff.graph.probe import Probe, Variation
from graphdiff.graph.scenarios import Scenario
from graphdiff.graph.visibility import Visibility
from graphdiff.weights.move import Move

if TYPE_CHECKING:
    from graphdiff.weights.conversion import Port

ADDED, REMOVED, RESHAPED, RENAMED = "added", "removed", "reshaped", "renamed"
REPLACED, MODIFIED, REWIRED = "replaced", "modified", "rewired"
RESULTS = "results"  # the setting of a change that only the probe shows
KINDS = (ADDED, REMOVED, RESHAPED, RENAMED, REPLACED, MODIFIED, REWIRED)


class Setting(NamedTuple):
    key: str
    old: str
    new: str


class Change(NamedTuple):
    kind: str
    old: int  # -1 on the side that lacks the node
    new: int
    settings: tuple[Setting, ...] = ()
    is_detail: bool = False  # the settings are some of `graph.details`, or RESULTS


class Results(NamedTuple):
    """Whether two models compute the same on the same weights. Modules go by their new names."""

    answer: Answer = Answer.UNKNOWN
    diverges_at: str | None = None
    agreeing: frozenset[str] = frozenset()  # these modules give the same outputs
    differing: frozenset[str] = frozenset()  # these give others, for the same inputs
    by_name: bool = False  # the weights were carried over as a checkpoint would, and not across a rename
    differs_in: str | None = None  # where the answer is unknown, the first differing module that can be compared
    runs_agree: bool = False  # all runs did, even if the answer is unknown
    run: str = ""  # the further run in which results differ, if they agree in the first
    is_converted: bool = False  # the new model ran on converted weights
    distance: float | None = None  # of the outputs, as a share of the old ones' norm
    is_given: bool = False  # the user's own function converted them
    profile: Profile | None = None  # of the first run
    further_profile: Profile | None = None  # of `run`


class JudgedVariant(NamedTuple):
    what: str  # such as "flash=True"
    outcome: Same | Different | Unknown
    comparison: Comparison | None  # None if a side raised an error
    fault: str = ""

    @property
    def has_news(self) -> bool:
        return not isinstance(self.outcome, Same) or bool(self.comparison and self.comparison.changes)


class VariantAnswers(NamedTuple):
    """What the variants set, by how they came out."""

    differing: tuple[str, ...] = ()
    mended: tuple[str, ...] = ()
    unknown: tuple[str, ...] = ()
    same: tuple[str, ...] = ()

    @property
    def are_all_same(self) -> bool:
        return not (self.differing or self.mended or self.unknown)


class Judgement(NamedTuple):
    """What the forward passes of two versions showed."""

    results: Results
    outcomes: Sequence[Outcome]
    notes: Sequence[Note] = ()
    port: Port | None = None  # if its conversion was verified
    moves: Sequence[Move] = ()  # of the conversion that the results were judged with
    probes: tuple[Probe, Probe] | None = None  # on converted weights, if those gave the results


@dataclass(frozen=True, eq=False)
class Version:
    """One side of a comparison."""

    graph: Graph
    partner: list[int]  # for each node, the other side's node or -1
    trainable: int
    probe: Probe | None = None  # unless it was taken with another graph

    @property
    def nodes(self) -> list[Node]:
        return self.graph.nodes

    @cached_property
    def consumers(self) -> list[list[int]]:
        return self.graph.consumers()

    def is_alone(self, index: int) -> bool:
        """Return True if the node has no partner on the other side."""
        return self.partner[index] < 0

    def lone_norms_after(self, layer: int) -> list[int]:
        """Return the batch norms that read a layer and that the other side lacks, which may have folded them in."""
        return [index for index in self.consumers[layer] if self.nodes[index].op == BATCH_NORM and self.is_alone(index)]


@dataclass(frozen=True, eq=False)
class Comparison:
    """Each phase takes one and returns another."""

    old: Version
    new: Version
    changes: Sequence[Change] = ()  # in forward order
    notes: Sequence[Note] = ()
    parameters_only: bool = False
    shares_little: bool = False
    data_paths: Comparison | None = None  # its changes come first in `changes`, and all others are spelling
    results: Results = field(default_factory=Results)
    outcomes: Sequence[Outcome] = ()  # one for each check
    port: Port | None = None  # if its conversion was verified
    drift: Drift | None = None  # if the two were run with their own weights
    moves: Sequence[Move] = ()  # of the conversion that the results were judged with
    model: tuple[str, ...] = ()  # the options that name the two versions to `convert`, if they have code
    variants: Sequence[JudgedVariant] = ()
    has_other_code: bool = False  # the model's own code changed, whether that ran or not
    weights: WeightChanges | None = None  # if both sides came with their weights, or the new side's have a fault

    @property
    def has_news(self) -> bool:
        """True if the structure or the weights are not known to be as they were, or a change of code is in doubt."""
        if self.changes or self.has_other_guards or (self.weights and self.weights.has_news):
            return True
        is_unchecked = self.has_other_code and not all(each.is_excused for each in self.unchecked)
        return is_unchecked or bool(self.unreached) or any(each.has_news for each in self.variants)

    @property
    def has_other_guards(self) -> bool:
        """True if a scenario met a limit or a rounding in only one version, in code that the graphs do not show."""
        return any(isinstance(each, Unknown) and each.reason is Doubt.UNEXERCISED for each in self.outcomes)

    @property
    def has_other_model(self) -> bool:
        """True if the structure, the weights or the model's code are known to differ."""
        has_other_weights = self.weights and self.weights.has_news
        return bool(self.changes or has_other_weights) or self.has_other_code or self.has_other_guards

    @cached_property
    def unreached(self) -> list[Unreached]:
        """The changes to the code that no run reached."""
        return [each.check for each in self.outcomes if isinstance(each, Unknown) and isinstance(each.check, Unreached)]

    @property
    def verdict(self) -> Answer:
        """The answer for the whole change."""
        return verdict(self.outcomes, self.has_other_model)

    @cached_property
    def scenarios(self) -> dict[Scenario, Same | Different | Unknown]:
        """The outcomes of the scenarios that apply."""
        applying = (each for each in self.outcomes if isinstance(each, Same | Different | Unknown))
        return {each.check: each for each in applying if isinstance(each.check, Scenario)}

    @cached_property
    def regressions(self) -> dict[Scenario, Different]:
        """The scenarios in which the new version has a fault of its own."""
        return {name: each for name, each in self.scenarios.items() if isinstance(each, Different) and each.regressions}

    @property
    def unchecked(self) -> list[Unknown]:
        """The checks that apply to a changed model and were not made, apart from those that the results explain."""
        unknown = [each for each in self.outcomes if isinstance(each, Unknown) and self.has_other_model]
        explained = [Doubt.OTHER_RESULTS] if self.results.answer is not Answer.SAME else []
        if isinstance(self.scenarios.get(Scenario.TRAINING), Different):
            explained.append(Doubt.OTHER_TRAINING)
        return [each for each in unknown if each.reason not in explained]

    @property
    def exceptions(self) -> Exceptions:
        mended = (each.check for each in self.outcomes if isinstance(each, Different) and each.is_mending)
        # Where the results are unknown, the headline has said so already.
        named = Scenario if self.results.answer is Answer.UNKNOWN else Scenario | Variation
        unchecked = (each.check for each in self.unchecked if isinstance(each.check, named))
        if self.results.answer is Answer.DIFFERENT:  # a model that computes something else is not the old one mended
            return Exceptions(tuple(self.regressions), (), tuple(unchecked))
        return Exceptions(tuple(self.regressions), tuple(mended), tuple(unchecked))

    @property
    def variant_answers(self) -> VariantAnswers:
        different = {each.what: each.outcome for each in self.variants if isinstance(each.outcome, Different)}
        return VariantAnswers(
            tuple(what for what, outcome in different.items() if not outcome.is_mending),
            tuple(what for what, outcome in different.items() if outcome.is_mending),
            tuple(each.what for each in self.variants if isinstance(each.outcome, Unknown)),
            tuple(each.what for each in self.variants if isinstance(each.outcome, Same)),
        )

    @property
    def has_checkpoint(self) -> bool:
        return self.old.graph.shows.only_tensors or self.new.graph.shows.only_tensors

    @cached_property
    def shows(self) -> Visibility:
        """What both sides show."""
        return self.old.graph.shows.shared_with(self.new.graph.shows)

    def with_probes(self, old: Probe, new: Probe) -> Comparison:
        return replace(self, old=replace(self.old, probe=old), new=replace(self.new, probe=new))

    def with_partners(self, forward: list[int], backward: list[int]) -> Comparison:
        return replace(self, old=replace(self.old, partner=forward), new=replace(self.new, partner=backward))

    def with_notes(self, notes: Iterable[Note]) -> Comparison:
        """Return the comparison with those of the notes added that it lacks."""
        return replace(self, notes=list(dict.fromkeys([*self.notes, *notes])))

    def without_note(self, caveat: Caveat) -> Comparison:
        return replace(self, notes=[note for note in self.notes if note.caveat is not caveat])

    def aligned(self) -> Iterator[tuple[int, int]]:
        """Yield every pair and lone node in forward order. A removed node follows the kept node before it."""
        removed_after: dict[int, list[int]] = {}
        anchor = -1
        for a, b in enumerate(self.old.partner):
            if b >= 0:
                anchor = b
            else:
                removed_after.setdefault(anchor, []).append(a)
        yield from ((a, -1) for a in removed_after.get(-1, ()))
        for b, a in enumerate(self.new.partner):
            yield a, b
            if b in removed_after:
                yield from ((gone, -1) for gone in removed_after[b])

    def nodes_of(self, change: Change) -> tuple[Node | None, Node | None]:
        return (
            self.old.nodes[change.old] if change.old >= 0 else None,
            self.new.nodes[change.new] if change.new >= 0 else None,
        )

    def node_of(self, change: Change) -> Node:
        """Return the node as it is now, or as it was if it is gone."""
        return self.new.nodes[change.new] if change.new >= 0 else self.old.nodes[change.old]

    def traded(self, change: Change) -> tuple[list[int], list[int]]:
        """Return the inputs that a paired node lost, as old nodes, and those that it gained, as new ones."""
        before, after = self.old.nodes[change.old].inputs, self.new.nodes[change.new].inputs
        had, has = set(before), set(after)
        return [a for a in before if self.old.partner[a] not in has], [
            b for b in after if self.new.partner[b] not in had
        ]

    def growth(self, change: Change) -> int:
        """Return the trainable elements that the node gained. Of a node's several changes, only one counts them."""
        x, y = self.nodes_of(change)
        if x and y and change.kind != (MODIFIED if x.shape == y.shape else RESHAPED):
            return 0
        before, after = (node.parameters if node and node.trainable else 0 for node in (x, y))
        return after - before
