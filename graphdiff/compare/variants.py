"""Choose the variants that could reach changed code, and account for what they showed."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from graphdiff.compare import compare
from graphdiff.compare.comparison import Comparison, JudgedVariant
from graphdiff.compare.library import Library, is_settled_by
from graphdiff.compare.outcomes import Answer, Difference, Different, Doubt, Fault, Outcome, Same, Unknown, verdict
from graphdiff.compare.runs.portability import give_the_same
from graphdiff.compare.unreached import Unreached, compare_code
from graphdiff.graph.code import Gap, Variant
from graphdiff.graph.model import Graph

_MOST_FOR_CODE, _MOST_VALUES = 4, 2  # each costs as much as recording both versions again


class RecordedVariant(NamedTuple):
    """Both versions with one thing set otherwise. A side that raised an error has no graph."""

    variant: Variant
    old: Graph | None
    new: Graph | None
    fault: str = ""

    @property
    def what(self) -> str:
        """What was set or called, with the values that the recording chose."""
        graph = self.new or self.old
        return graph.facts.variant if graph else ""

    @property
    def is_usable(self) -> bool:
        """False if neither side could be built, or if the two took other values."""
        return len({graph.facts.variant for graph in (self.old, self.new) if graph}) == 1


def variants_for(old: Graph, new: Graph, library: Library | None = None) -> list[Variant]:
    """Return the variants that are worth recording. There are none if the example already shows other results."""
    if not (old.code and new.code and old.probe and new.probe):
        return []
    code = compare_code(old.code, new.code, runs_agree=True)
    if not give_the_same(old.probe, new.probe) or not (code.has_changed or old.probe.graph != new.probe.graph):
        return []
    unreached = [each for each in code.unreached if not (library and library.has_reached(each))]
    # One alternative of each piece comes before the second of any.
    wanted = Counter(group for each in unreached for group in each.needs[:1] if group)
    wanted.update({group: 0 for each in unreached for group in each.needs[1:] if group})
    for_code = [Variant(group) for group, _ in wanted.most_common(_MOST_FOR_CODE)]
    values = [Variant((need,)) for need in code.other_values[:_MOST_VALUES]]
    return list(dict.fromkeys([*new.code.named_variants, *for_code, *values]))


def with_variants(comparison: Comparison, recorded: Sequence[RecordedVariant]) -> Comparison:
    """Return the comparison with each variant's outcome, and without the unreached code that they reached."""
    usable = {each.what: each for each in recorded if each.is_usable}
    variants = list(map(_judged, usable.values()))
    reached = [each for each in comparison.unreached if any(_is_reached(each, v.comparison) for v in variants)]
    outcomes = [_as_far_as_reached(each, variants) for each in comparison.outcomes if each.check not in reached]
    return replace(comparison, variants=variants, outcomes=[*outcomes, *(each.outcome for each in variants)])


def _as_far_as_reached(outcome: Outcome, variants: Sequence[JudgedVariant]) -> Outcome:
    """Return the outcome of a piece whose function only a variant called, with the gap that was left there."""
    found = outcome.check
    if not isinstance(found, Unreached) or found.gap is not Gap.NOT_CALLED:
        return outcome
    for left in (each for variant in variants if variant.comparison for each in variant.comparison.unreached):
        if left.identity == found.identity and left.gap is not Gap.NOT_CALLED:
            return replace(outcome, check=left)
    return outcome


def _judged(recorded: RecordedVariant) -> JudgedVariant:
    if not recorded.old or not recorded.new:
        raises = (Difference(Fault.RAISES, None),)
        regressions, mendings = (raises, ()) if recorded.old else ((), raises)
        return JudgedVariant(
            recorded.what, Different(recorded.variant, None, regressions, mendings), None, recorded.fault
        )
    comparison = compare(recorded.old, recorded.new)
    return JudgedVariant(recorded.what, _outcome(recorded.variant, comparison), comparison)


def _outcome(variant: Variant, comparison: Comparison) -> Same | Different | Unknown:
    """Return a variant's one outcome. The code that it did not reach stays listed for the example."""
    different = [each for each in comparison.outcomes if isinstance(each, Different)]
    if different:
        first = min(different, key=lambda each: each.is_mending)
        return Different(variant, first.diverges_at, mendings=first.mendings if first.is_mending else ())
    outcomes = [each for each in comparison.outcomes if not isinstance(each.check, Unreached)]
    is_same = verdict(outcomes, has_changed=True) is Answer.SAME
    return Same(variant) if is_same else Unknown(variant, Doubt.IN_A_VARIANT)


def _is_reached(found: Unreached, variant: Comparison | None) -> bool:
    code = variant.new.graph.code if variant else None
    if not variant or not code or all(each.name != found.where for each in code.definitions):
        return False
    return is_settled_by(found, variant.unreached)
