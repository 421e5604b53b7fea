"""Choose the variants that could reach changed code, and account for what they showed."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from graphdiff.compare import compare
from graphdiff.compare.comparison import Comparison, JudgedVariant
from graphdiff.compare.library import Library, is_settled_by
from graphdiff.compare.outcomes import Answer, Difference, Different, Doubt, Fault, Outcome, Same, Unknown, verdict
from graphdiff.compare.runs.portability import give_the_same, loads_as_it_is, look_alike
from graphdiff.compare.unreached import CodeChange, Unreached, compare_code
from graphdiff.graph.code import CALL, DEFAULT_IN, DefinitionKind, Gap, ModelCode, Need, Variant
from graphdiff.graph.model import Graph
from graphdiff.graph.names import last
from graphdiff.graph.scenarios import Omission, Scenario

if TYPE_CHECKING:
    from graphdiff.weights.conversion import Port

_MOST_FOR_CODE, _MOST_VALUES = 4, 2  # each costs as much as recording both versions again


class RecordedVariant(NamedTuple):
    """Both versions with one thing set otherwise. A side that raised an error has no graph."""

    variant: Variant
    old: Graph | None
    new: Graph | None
    fault: str = ""
    needs_port: bool = False  # its weights have to be converted, as the example's were
    port: "Port | None" = None

    @property
    def what(self) -> str:
        """What was set or called, with the values that the recording chose."""
        graph = self.new or self.old
        return graph.facts.variant if graph else ""

    @property
    def is_usable(self) -> bool:
        """False if neither side could be built, or if the two took other values."""
        return len({graph.facts.variant for graph in (self.old, self.new) if graph}) == 1


def variants_for(old: Graph, new: Graph, library: Library | None = None, port: "Port | None" = None) -> list[Variant]:
    """Return the variants that are worth recording. There are none if the example already shows other results."""
    if not (old.code and new.code and old.probe and new.probe):
        return []
    code = compare_code(old.code, new.code, runs_agree=True)
    is_converted = agrees_once_converted(old, new, port)
    if not (is_converted or give_the_same(old.probe, new.probe)):
        return []
    if not code.has_changed and old.probe.graph == new.probe.graph:
        return []
    unreached = [each for each in code.unreached if not (library and library.has_reached(each))]
    # One alternative of each piece comes before the second of any.
    wanted = Counter(group for each in unreached for group in each.needs[:1] if group)
    wanted.update({group: 0 for each in unreached for group in each.needs[1:] if group})
    for_code = [Variant(group) for group, _ in wanted.most_common(_MOST_FOR_CODE)]
    values = [Variant((need,)) for need in code.other_values[:_MOST_VALUES]]
    defaults = [_at_default(each, new.code) for each in unreached if each.change is CodeChange.OTHER_DEFAULT]
    # Layers that moved may have passed unchanged code which only an option runs.
    untaken = list(dict.fromkeys(_untaken(new.code))) if is_converted else []
    picked = [*for_code, *values, *defaults[:_MOST_VALUES], *untaken[:_MOST_VALUES]]
    if mask := _unclear_mask(old, new):
        picked += [_masked(each, mask) for each in (Variant(), *picked)]
    return list(dict.fromkeys([*new.code.named_variants, *picked]))


def agrees_once_converted(old: Graph, new: Graph, port: "Port | None") -> bool:
    """Return True if the outputs look alike on weights that graphdiff converted. A user's converter fits one size."""
    return bool(port and not port.is_given and not loads_as_it_is(old, new) and look_alike(*port.runs[""]))


def _at_default(found: Unreached, code: ModelCode) -> Variant:
    default = Need(found.about[0], DEFAULT_IN + found.where)
    definition = next(each for each in code.definitions if each.name == found.where)
    if definition.kind is DefinitionKind.METHOD and not definition.was_entered:
        return Variant((Need(last(found.where), CALL), default))
    return Variant((default,))


def _untaken(code: ModelCode) -> Iterator[Variant]:
    """Yield the known values of options that take the forward pass another way."""
    for definition in code.definitions:
        if definition.was_entered and last(definition.name) != "__init__":
            groups = (group for each in definition.unrun if each.gap is Gap.NEVER_RAN for group in each.needs[:1])
            yield from (Variant(group) for group in groups if group and all(need.value for need in group))


def _unclear_mask(old: Graph, new: Graph) -> str:
    """Return the mask that both versions take and that the padding scenario could not use, or ""."""
    names = set()
    for graph in (old, new):
        record = graph.probe.scenarios.get(Scenario.PADDING) if graph.probe else None
        names.add(record.about if record and record.omission is Omission.NOT_FOUND else "")
    name = names.pop()
    return name if name.endswith("mask") and not names else ""


def _masked(variant: Variant, mask: str) -> Variant:
    needs = [need for need in variant.needs if need.name != mask]
    return Variant((*needs, Need(mask)), variant.name)


def with_variants(comparison: Comparison, recorded: Sequence[RecordedVariant]) -> Comparison:
    """Return the comparison with each variant's outcome, and without the unreached code that they reached."""
    usable = {each.what: each for each in recorded if each.is_usable}
    compared = {each.variant: _compared(each) for each in recorded if each.is_usable}
    own = _with_padding_settled({Variant(): comparison, **{key: each for key, each in compared.items() if each}})
    comparison = own[Variant()]
    variants = [_judged(each, own.get(each.variant)) for each in usable.values()]
    reached = [each for each in comparison.unreached if any(_is_reached(each, v.comparison) for v in variants)]
    outcomes = [_as_far_as_reached(each, variants) for each in comparison.outcomes if each.check not in reached]
    return replace(comparison, variants=variants, outcomes=[*outcomes, *(each.outcome for each in variants)])


def _with_padding_settled(compared: dict[Variant, Comparison]) -> dict[Variant, Comparison]:
    """Drop the doubt about an unclear mask wherever the two versions agree under one that hides a position."""
    example = compared[Variant()]
    mask = _unclear_mask(example.old.graph, example.new.graph)
    masked = compared.get(_masked(Variant(), mask))
    plain, hidden = example.old.graph.probe, masked.old.graph.probe if masked else None
    if not (plain and hidden) or give_the_same(plain, hidden):  # a mask without effect shows nothing
        return compared
    settled = dict(compared)
    for variant, comparison in compared.items():
        twin = compared.get(_masked(variant, mask))
        if twin and twin.results.answer is Answer.SAME:
            doubt = Unknown(Scenario.PADDING, Omission.NOT_FOUND, mask)
            settled[variant] = replace(comparison, outcomes=[each for each in comparison.outcomes if each != doubt])
    return settled


def _as_far_as_reached(outcome: Outcome, variants: Sequence[JudgedVariant]) -> Outcome:
    """Return the outcome of a piece whose function only a variant called, with the gap that was left there."""
    found = outcome.check
    if not isinstance(found, Unreached) or found.gap is not Gap.NOT_CALLED:
        return outcome
    for left in (each for variant in variants if variant.comparison for each in variant.comparison.unreached):
        if left.identity == found.identity and left.gap is not Gap.NOT_CALLED:
            return replace(outcome, check=left)
    return outcome


def _compared(recorded: RecordedVariant) -> Comparison | None:
    """Return None if a side raised an error, or if the weights that had to be converted were not."""
    old, new, port = recorded.old, recorded.new, recorded.port
    # A port runs after the recording, when an argument that the variant set for a call is as it was.
    is_ported = bool(port and old and old.probe and look_alike(old.probe.by_name, port.runs[""][0]))
    if not old or not new or (recorded.needs_port and not is_ported):
        return None
    return compare(old, new, port=port)


def _judged(recorded: RecordedVariant, comparison: Comparison | None) -> JudgedVariant:
    if not recorded.old or not recorded.new:
        raises = (Difference(Fault.RAISES, None),)
        regressions, mendings = (raises, ()) if recorded.old else ((), raises)
        return JudgedVariant(
            recorded.what, Different(recorded.variant, None, regressions, mendings), None, recorded.fault
        )
    if not comparison:
        return JudgedVariant(recorded.what, Unknown(recorded.variant, Doubt.IN_A_VARIANT), None)
    return JudgedVariant(recorded.what, _outcome(recorded.variant, comparison), comparison)


def _outcome(variant: Variant, comparison: Comparison) -> Same | Different | Unknown:
    """Return a variant's one outcome. The code that it did not reach stays listed for the example."""
    different = [each for each in comparison.outcomes if isinstance(each, Different)]
    if different:
        first = min(different, key=lambda each: each.is_mending)
        return Different(variant, first.diverges_at, mendings=first.mendings if first.is_mending else ())
    if comparison.results.answer is Answer.UNKNOWN and _has_other_sizes(comparison):
        return Different(variant, None)
    outcomes = [each for each in comparison.outcomes if not isinstance(each.check, Unreached)]
    is_same = verdict(outcomes, has_changed=True) is Answer.SAME
    return Same(variant) if is_same else Unknown(variant, Doubt.IN_A_VARIANT)


def _has_other_sizes(comparison: Comparison) -> bool:
    """Return True if the outputs have other sizes, and so differ whatever the weights are."""
    runs = [side.probe.by_name for side in (comparison.old, comparison.new) if side.probe]
    return len({tuple(sketch.count for _, sketch in run.outputs) for run in runs if run and run.outputs}) > 1


def _is_reached(found: Unreached, variant: Comparison | None) -> bool:
    if found.change is CodeChange.OTHER_DEFAULT:  # it stays a finding for the callers that rely on it
        return False
    code = variant.new.graph.code if variant else None
    if not variant or not code or all(each.name != found.where for each in code.definitions):
        return False
    return is_settled_by(found, variant.unreached)
