"""Everything that is known about a change to one model. The rules judge it, and the reports only put it into words."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from graphdiff.behaviour import behaviour_of
from graphdiff.behaviour.traits import Fact
from graphdiff.compare import compare, compare_with_nothing
from graphdiff.compare.caveats import Caveat, Note
from graphdiff.compare.comparison import Comparison
from graphdiff.edits import find_edits
from graphdiff.edits.costs import cost_changes
from graphdiff.edits.edit import Group
from graphdiff.edits.facts.parts import Blocks
from graphdiff.edits.source_lines import source_lines
from graphdiff.errors import GraphdiffError
from graphdiff.formats import read_alike
from graphdiff.graph.costs import Cost, Costs, costs_of
from graphdiff.graph.drift import Drift
from graphdiff.graph.lines import Lines, SourceLine
from graphdiff.graph.model import Graph
from graphdiff.project import Code, CodeOnDisk

if TYPE_CHECKING:
    from graphdiff.compare.library import Library
    from graphdiff.compare.variants import RecordedVariant
    from graphdiff.weights.conversion import Port


class VariantEdit(NamedTuple):
    """An edit of which a variant shows more than the example does."""

    what: str  # the variant
    analysis: "Analysis"
    number: int  # of its group there
    overrules: int | None  # the number of the example's group in which the same edit seemed to keep the results

    @property
    def group(self) -> Group:
        return self.analysis.groups[self.number]

    @property
    def source(self) -> SourceLine | None:
        return self.analysis.source_lines[self.number]


@dataclass(frozen=True, eq=False)
class Analysis:
    """Each part is worked out when it is first asked for, since many callers need only the comparison."""

    comparison: Comparison
    heading: str  # which two things were compared
    code: Code | None = None  # the files that go with the new graph; by default those on disk
    old_code: Code | None = None  # known only for a revision
    whole: tuple[Graph, Graph] | None = None  # the two graphs, if the comparison holds only their parameters

    @cached_property
    def groups(self) -> list[Group]:
        """The edits, with the same edit in several places as one group."""
        return find_edits(self.comparison)

    @cached_property
    def behaviour(self) -> list[Fact]:
        """How a model behaves that has no old version to be compared with. Any other has none."""
        return [] if self.comparison.old.nodes else behaviour_of(self.comparison.new.graph)

    @cached_property
    def costs(self) -> tuple[Costs | None, Costs | None]:
        """The costs of the old and the new model, where the graphs show them."""
        if self.comparison.has_checkpoint:
            return None, None
        old, new = self.whole or (self.comparison.old.graph, self.comparison.new.graph)
        return costs_of(old), costs_of(new)

    @cached_property
    def cost_changes(self) -> Sequence[Cost | None]:
        """For each group, the cost that it added."""
        old, new = self.costs
        return cost_changes(self.comparison, self.groups, old, new) if old and new else [None] * len(self.groups)

    @cached_property
    def source_lines(self) -> Sequence[SourceLine | None]:
        """For each group, the line of the user's code that it points at."""
        old, new = self.comparison.old.graph, self.comparison.new.graph
        if not self.groups or not new.nodes or not (new.anchors() or old.anchors()):
            return [None] * len(self.groups)
        return source_lines(self.comparison, self.groups, self.code or CodeOnDisk(new.source))

    @cached_property
    def variants(self) -> "dict[str, Analysis]":
        """The analysis of each variant that both versions ran, by what it sets."""
        compared = ((each.what, each.comparison) for each in self.comparison.variants)
        return {what: Analysis(own, self.heading, self.code, self.old_code) for what, own in compared if own}

    @cached_property
    def variant_edits(self) -> list[VariantEdit]:
        """The edits that only a variant shows, or shows to change the results, each once."""
        if not self.variants:
            return []
        own = list(zip(self.groups, self.source_lines, strict=True))
        told, found = list(own), list[VariantEdit]()
        # The variant that is most like the example comes first, so that it speaks for the example's edits.
        for what, analysis in sorted(self.variants.items(), key=lambda item: len(item[1].comparison.changes)):
            edits = list(zip(analysis.groups, analysis.source_lines, strict=True))
            for number, edit in enumerate(edits):
                if any(_is_same_edit(edit, other) and _tells_no_more(edit[0], other[0]) for other in told):
                    continue
                taken = {each.overrules for each in found}
                harmless = (n for n, other in enumerate(own) if other[0].keeps_results and _is_same_edit(edit, other))
                found.append(VariantEdit(what, analysis, number, next((n for n in harmless if n not in taken), None)))
            told += edits
        return found

    @cached_property
    def lines(self) -> Lines:
        return Lines(self.code or CodeOnDisk(self.comparison.new.graph.source))

    @cached_property
    def unreached_lines(self) -> list[int | None]:
        """For each change that no run reached, its line in its file."""
        return [self.lines.of_piece(each.file, each.where, each.piece) for each in self.comparison.unreached]

    @property
    def notes(self) -> Sequence[Note]:
        """The caveats of the comparison and of the edits."""
        facts = (edit.fact for group in self.groups for edit in group.edits)
        if any(isinstance(fact, Blocks) and fact.is_place_a_tie for fact in facts):
            return [*self.comparison.notes, Note(Caveat.PLACE_IS_A_TIE)]
        return self.comparison.notes

    def with_code_read(self) -> "Analysis":
        """Find the source lines now and return this analysis, for a caller whose files will not stay open."""
        if self.comparison.old.graph.anchors() or self.comparison.new.graph.anchors():
            _ = self.source_lines
        _ = self.unreached_lines
        if self.comparison.unreached and (code := self.comparison.new.graph.code):
            self.lines.read_now({each.file for each in code.definitions})  # the advice shows how to call a method
        for variant in self.variants.values():
            variant.with_code_read()
        return self


def _is_same_edit(first: tuple[Group, SourceLine | None], second: tuple[Group, SourceLine | None]) -> bool:
    """Return True if two recordings show one edit of the author's. Its sizes and its ops may differ between them."""
    (group, source), (other, other_source) = first, second
    return source == other_source if source and other_source else group.where == other.where


def _tells_no_more(group: Group, told: Group) -> bool:
    return group.keeps_results or (not told.keeps_results and len(group.changes) <= len(told.changes))


def analyse(
    old: Graph | None,
    new: Graph | None,
    heading: str = "",
    *,
    strict: bool = False,
    code: Code | None = None,
    old_code: Code | None = None,
    notes: Sequence[Note] = (),
    port: "Port | None" = None,
    model: Sequence[str] = (),
    drift: Drift | None = None,
    variants: "Sequence[RecordedVariant]" = (),
    library: "Library | None" = None,
) -> Analysis:
    """Compare two graphs. One side is None for a file that was added or deleted. `notes` are the caller's caveats."""
    if old and new:
        if old.probe and new.probe:  # a stored snapshot is redacted, and a live one is not
            from graphdiff.graph.redacting import redacted_graph

            old, new = redacted_graph(old), redacted_graph(new)
        if old.shows.only_tensors or new.shows.only_tensors:
            from graphdiff.compare.weights.checkpoints import compare_checkpoints

            comparison = compare_checkpoints(old, new)
        else:
            comparison = compare(*read_alike(old, new), strict, port, model, drift)
        if variants:
            from graphdiff.compare.variants import with_variants

            comparison = with_variants(comparison, variants)
        if library:
            comparison = library.without_reached(comparison)
        heading = heading or f"{old.source} → {new.source}"
    elif graph := new or old:
        comparison = compare_with_nothing(graph, is_new=graph is new)
    else:
        raise GraphdiffError("is on neither side", heading)
    if any(graph and graph.weights for graph in (old, new)):
        from graphdiff.compare.weights.values import with_weights

        comparison = with_weights(comparison, old.weights if old else None, new.weights if new else None)
    whole = (old, new) if old and new and comparison.parameters_only else None
    return Analysis(comparison.with_notes(notes), heading, code, old_code, whole)
