"""What the gate found and decided about a change, which may touch several models."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain

from graphdiff.analysis import Analysis
from graphdiff.compare.comparison import Comparison, Results, VariantAnswers
from graphdiff.compare.outcomes import Answer, Exceptions, gravest
from graphdiff.errors import GraphdiffError
from graphdiff.rules.violation import Violation


@dataclass
class Checked:
    """One model's file after the check. It has an analysis or an error."""

    path: str
    status: str  # modified, added, deleted, renamed or unreadable
    analysis: Analysis | None = None
    error: GraphdiffError | None = None
    old_path: str | None = None
    violations: list[Violation] = field(default_factory=list)
    accepted: list[Violation] = field(default_factory=list)
    failures: list[Violation] = field(default_factory=list)  # those of `violations` that fail the check
    reasons: dict[Violation, str] = field(default_factory=dict)  # for those of `accepted`, in the author's words

    @property
    def worth_telling(self) -> list[Violation]:
        """The violations to show. That the graph changed is left out, unless it matters for the verdict."""
        return [v for v in self.violations if v.rule != "graph-changed" or v.severity != "info" or v in self.failures]

    @property
    def is_pair(self) -> bool:
        """True if two versions were compared."""
        return bool(self.analysis and self.analysis.comparison.old.nodes and self.analysis.comparison.new.nodes)

    @property
    def has_changes(self) -> bool:
        return self.analysis is None or self.analysis.comparison.has_news


@dataclass
class Stale:
    """A stored snapshot that is not known to be what the code gives."""

    path: str
    cause: str
    command: str | None = None  # mends it
    analysis: Analysis | None = None  # from what is stored to what the code gives

    def advice(self) -> str:
        return f"{self.path} {self.cause}" + (f". Run `{self.command}`, and commit the file." if self.command else "")


@dataclass
class Verdict:
    passed: bool
    dumps: list[Checked]
    accept_command: str
    weakened: list[str] = field(default_factory=list)
    moved: list[Callable[[], Checked | None]] = field(default_factory=list)  # as they were; only JSON has them read
    stale: list[Stale] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)  # what this verdict cannot speak for, a sentence each
    untouched: list[str] = field(default_factory=list)  # the configured models that did not change
    has_models: bool = True  # False if there was nothing to check

    def add_stale(self, stale: Stale | None) -> None:
        """Fail for a stale snapshot, unless its file is already reported as unreadable."""
        if stale and all(dump.path != stale.path for dump in self.unreadable):
            self.stale.append(stale)
            self.passed = False
            self.untouched = [path for path in self.untouched if path != stale.path]

    @property
    def analyses_of_stale(self) -> list[Analysis]:
        return [stale.analysis for stale in self.stale if stale.analysis]

    @property
    def has_failures(self) -> bool:
        return any(dump.failures for dump in self.dumps)

    @property
    def unreadable(self) -> list[Checked]:
        return [dump for dump in self.dumps if dump.error]

    @property
    def has_news(self) -> bool:
        return bool(self.weakened or self.stale or self.unchecked) or any(dump.has_changes for dump in self.dumps)

    @property
    def answer(self) -> Answer:
        """The gravest verdict among the models."""
        return gravest([each.verdict if each else Answer.UNKNOWN for each in self._comparisons()])

    @property
    def results(self) -> Results:
        """The gravest results among the models."""
        found = [each.results if each else Results() for each in self._comparisons()]
        answer = gravest([results.answer for results in found])
        return next((results for results in found if results.answer is answer), Results(answer))

    @property
    def exceptions(self) -> Exceptions:
        """The checks that differ, were mended or were not made, in any of the models."""
        found = [each.exceptions for each in self._comparisons() if each]
        return Exceptions(*(tuple(dict.fromkeys(chain(*own))) for own in zip(*found, strict=True)))

    @property
    def variant_answers(self) -> VariantAnswers:
        found = [each.variant_answers for each in self._comparisons() if each]
        return VariantAnswers(*(tuple(dict.fromkeys(chain(*own))) for own in zip(*found, strict=True)))

    @property
    def has_unreached(self) -> bool:
        return any(each.unreached for each in self._comparisons() if each)

    def _comparisons(self) -> list[Comparison | None]:
        """Return each model's comparison, and None for all that could not be compared."""
        analyses = [*(dump.analysis for dump in self.dumps), *(stale.analysis for stale in self.stale)]
        unseen = [None] if self.unchecked or not self.has_models else []
        return [analysis.comparison if analysis else None for analysis in analyses] + unseen

    def count(self, severity: str) -> int:
        return Counter(violation.severity for dump in self.dumps for violation in dump.violations)[severity]
