"""An analysis in the words that every format uses."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from graphdiff.analysis import Analysis, VariantEdit
from graphdiff.compare.caveats import Caveat
from graphdiff.compare.comparison import KINDS, MODIFIED, RENAMED, REPLACED, RESHAPED, RESULTS, REWIRED, Change
from graphdiff.compare.outcomes import Answer, Different
from graphdiff.compare.runs.caveats import OLD_UNKNOWN, RunCaveat
from graphdiff.graph.model import PLAIN_DOT, SNAPSHOT, TORCHVIZ, Node, show_shape
from graphdiff.report.finding import Finding, finding_of
from graphdiff.report.unreached import UnreachedRow, recipe_lines, unreached_rows
from graphdiff.wording.behaviour import holding_line, remark_lines
from graphdiff.wording.checkpoints import checkpoint_headline
from graphdiff.wording.costs import costs_text, uncounted_text
from graphdiff.wording.counts import amount, listing, plural
from graphdiff.wording.drift import drift_answer, drift_lines
from graphdiff.wording.notes import NO_CHANGE, SEVERAL_ARE_NO_CHANGE, note_text
from graphdiff.wording.results import results_text
from graphdiff.wording.scenarios import checked_text, mending_lines, unchecked_notes
from graphdiff.wording.unreached import answer_text, fault_text, unreached_count_text
from graphdiff.wording.weights import weight_notes, weights_text

_ONLY_IN_FULL = (Caveat.SAMPLE_SIZES, RunCaveat.ONE_VERSION)  # they ask nothing of the reader


class Summary:
    def __init__(self, analysis: Analysis) -> None:
        self.analysis, self.comparison, self.heading = analysis, analysis.comparison, analysis.heading

    @cached_property
    def findings(self) -> list[Finding]:
        entries = zip(self.analysis.groups, self.analysis.cost_changes, self.analysis.source_lines, strict=True)
        findings = [finding_of(self.comparison, *entry) for entry in entries]
        for edit in self.analysis.variant_edits:
            if edit.overrules is not None:
                told = _finding_in_variant(edit)
                findings[edit.overrules] = replace(
                    findings[edit.overrules], sign=told.sign, title=told.title, variant=told.variant
                )
        return findings

    @cached_property
    def variant_findings(self) -> list[Finding]:
        """The edits that only a variant shows. Their changes are not among this comparison's."""
        return [_finding_in_variant(edit) for edit in self.analysis.variant_edits if edit.overrules is None]

    @cached_property
    def recipe_lines(self) -> list[str]:
        return recipe_lines(self.analysis)

    @cached_property
    def unreached(self) -> list[UnreachedRow]:
        return unreached_rows(self.analysis)

    @property
    def notes(self) -> list[str]:
        notes = list(map(note_text, self.analysis.notes))
        notes += unchecked_notes(self.comparison)
        notes += weight_notes(self.comparison.weights)
        for what in self.comparison.variant_answers.unknown:
            own = Summary(self.analysis.variants[what]).main_notes
            notes += [f"With {what}: {note}" for note in own if note not in notes]
        return [*notes, *self._cost_notes()]

    def _cost_notes(self) -> list[str]:
        uncounted = [op for costs in self.analysis.costs if costs for op in costs.uncounted]
        return [uncounted_text(uncounted)] if uncounted else []

    @property
    def main_notes(self) -> list[str]:
        """The notes for a short report. Several differences that are no change become one note."""
        harmless = [note_text(note) for note in self.analysis.notes if note.caveat in NO_CHANGE]
        hidden = [note_text(note) for note in self.analysis.notes if note.caveat in _ONLY_IN_FULL]
        if self._are_drawings():
            hidden += [note_text(note) for note in self.analysis.notes if note.caveat is RunCaveat.CANNOT_RUN]
        hidden += [] if self.comparison.changes else self._cost_notes()  # no cost is shown then
        if len(harmless) < 2:
            return [note for note in self.notes if note not in hidden]
        return [*(note for note in self.notes if note not in (*harmless, *hidden)), SEVERAL_ARE_NO_CHANGE]

    def headline(self, quote: Callable[[str], str] = str) -> str:
        """Return the answer, with no figure that stayed as it was. `quote` escapes a module's name for the format."""
        if self.comparison.has_checkpoint:
            return checkpoint_headline(self.comparison, len(self.findings))
        old, new = self.comparison.old, self.comparison.new
        if not old.nodes or not new.nodes:
            graph = new.graph if new.nodes else old.graph
            count = (
                f" · {amount(graph.trainable_elements())} trainable parameters" if graph.shows_parameter_count() else ""
            )
            if any(note.caveat in OLD_UNKNOWN for note in self.comparison.notes):
                return f"Results unknown: the old version could not be compared{count}"
            return ("A new model" if new.nodes else "The model was deleted") + count
        if self._are_drawings():
            return self._edits_and_parameters()
        comparison, measured = self.comparison, ""
        results, drift, unreached = comparison.results, comparison.drift, comparison.unreached
        if drift and not drift.obstacle and drift.is_same == (results.answer is Answer.SAME):
            measured = drift_answer(drift, quote)
        parts = [
            answer_text(results, comparison.exceptions, comparison.variant_answers, bool(unreached), quote, measured)
        ]
        if comparison.changes or self.variant_findings or not (unreached or comparison.variants):
            parts.append(self._edits_and_parameters())
        if unreached:
            parts.append(unreached_count_text(unreached))
        return " · ".join(parts)

    def _are_drawings(self) -> bool:
        """Return True if neither side is of a kind that can show results, so that their lack is no news."""
        graphs = self.comparison.old.graph, self.comparison.new.graph
        return not any(graph.origin == SNAPSHOT or graph.shows.conversions for graph in graphs)

    def why_unconverted(self) -> str:
        """Return the answer, and the notes on the runs."""
        notes = (note_text(note) for note in self.analysis.notes if isinstance(note.caveat, RunCaveat))
        return " ".join([f"{results_text(self.comparison.results)}.", *notes])

    def run_lines(self) -> list[str]:
        """Return what the runs showed beyond the answer: mendings, failed variants, and a run on own weights."""
        drift = self.comparison.drift
        faults = [fault_text(each) for each in self.comparison.variants if not each.comparison]
        return [
            *remark_lines(self.analysis.behaviour),
            *mending_lines(self.comparison),
            *faults,
            *(drift_lines(drift) if drift else []),
        ]

    def checked_line(self) -> str:
        """Return the line that says what else is the same, or how a new model behaves, or ""."""
        return checked_text(self.comparison) or holding_line(self.analysis.behaviour)

    def costs_line(self) -> str:
        old, new = self.analysis.costs
        return costs_text(old, new) if old and new else ""

    def totals_line(self) -> str:
        """Return the counts of the changes, and the costs that changed."""
        old, new = self.analysis.costs
        is_pair = old and new and self.comparison.old.nodes and self.comparison.new.nodes
        costs = costs_text(old, new, only_changed=True) if old and new and is_pair else ""
        return " · ".join(filter(None, (self.change_counts(), costs)))

    def _edits_and_parameters(self) -> str:
        old, new = self.comparison.old, self.comparison.new
        if not self.comparison.changes and not self.variant_findings:
            origins = {old.graph.origin, new.graph.origin}
            what = "snapshots" if origins == {SNAPSHOT} else "dumps" if origins <= {TORCHVIZ, PLAIN_DOT} else "files"
            edits = f"No changes in what these {what} show"
        else:
            edits = plural(len(self.findings) + len(self.variant_findings), "edit")
        if weights := weights_text(self.comparison.weights):
            edits = f"{edits if self.comparison.changes else 'Same structure'}, {weights}"
        if not old.graph.shows.ops and not new.graph.shows.ops:
            is_resized = len(old.nodes) != len(new.nodes)
            return f"{edits} · {len(old.nodes):,} → {plural(len(new.nodes), 'node')}" if is_resized else edits
        if old.trainable == new.trainable or not all(side.graph.shows_parameter_count() for side in (old, new)):
            return edits
        before, after = amount(old.trainable), amount(new.trainable)
        if before == after and new.trainable < 10**18:
            before, after = f"{old.trainable:,}", f"{new.trainable:,}"
        return f"{edits} · {before} → {after} trainable parameters{_percent_change_text(old.trainable, new.trainable)}"

    def change_counts(self) -> str:
        counts = Counter(change.kind for change in self.comparison.changes)
        return ", ".join(f"{counts[kind]:,} {kind}" for kind in KINDS if counts[kind])

    def change_row(self, number: int) -> tuple[str, str, str]:
        """Return a change's kind, its node's key, and what became of the node."""
        change = self.comparison.changes[number]
        (x, y), node = self.comparison.nodes_of(change), self.comparison.node_of(change)
        if not (x and y):
            return change.kind, node.key, shape_text(node)
        if change.settings and change.settings[0].key == RESULTS:  # its node only stands for the module
            return change.kind, self._first_differing_module(), "no op of the example changed"
        what = {
            RESHAPED: lambda: f"{show_shape(x.shape)} → {show_shape(y.shape)}",
            RENAMED: lambda: f"→ {y.name}",
            REPLACED: lambda: f"{x.op} → {y.op}",
            MODIFIED: lambda: ", ".join(f"{key} {old} → {new}" for key, old, new in change.settings),
            REWIRED: lambda: self._rewiring_text(change),
        }
        return change.kind, (x if change.kind == RENAMED else y).key, what[change.kind]()

    def _first_differing_module(self) -> str:
        differing = (each for each in self.comparison.outcomes if isinstance(each, Different))
        return next(differing).diverges_at or "model"

    def _rewiring_text(self, change: Change) -> str:
        old, new = self.comparison.old, self.comparison.new
        lost, gained = self.comparison.traded(change)
        if not lost and not gained:
            lost, gained = old.nodes[change.old].inputs, new.nodes[change.new].inputs
        before, after = (
            listing([version.nodes[index].key for index in sources])
            for version, sources in ((old, lost), (new, gained))
        )
        if not (before and after):
            return f"no longer reads {before}" if before else f"also reads {after}"
        return f"read {before}; reads {after}" if before != after else "in another order or number"


def _finding_in_variant(edit: VariantEdit) -> Finding:
    finding = finding_of(edit.analysis.comparison, edit.group, None, edit.source)
    return replace(finding, title=f"{finding.title}, with {edit.what}", changes=(), variant=edit.what)


def shape_text(node: Node) -> str:
    return "" if node.shape is None else show_shape(node.shape)


def _percent_change_text(old: int, new: int) -> str:
    if not old or max(old, new) >= 10**18:
        return ""
    share = abs(new - old) / old * 100
    return f" ({'+' if new > old else '−'}{share:,.1f}%)" if share >= 0.05 else ""
