"""The sentences about changed code that the example did not reach, and about the variants that did."""

from collections.abc import Callable, Sequence

from graphdiff.compare.comparison import JudgedVariant, Results, VariantAnswers
from graphdiff.compare.outcomes import Answer, Different, Exceptions
from graphdiff.compare.unreached import CodeChange, Unreached
from graphdiff.graph.code import CALL, Gap, Need, Needs
from graphdiff.graph.names import last
from graphdiff.wording.counts import plural
from graphdiff.wording.results import results_text
from graphdiff.wording.scenarios import with_exceptions

UNREACHED_TITLE = "Not reached"
RECIPE_ADVICE = "To run it, let the recipe return this after the model and its inputs:"
_MOST_NAMED = 3  # variants in one part of a headline
_OF_CALLERS = (CodeChange.OPTION_GONE, CodeChange.OPTION_RENAMED, CodeChange.OTHER_DEFAULT, CodeChange.METHOD_GONE)


def unreached_text(found: Unreached) -> str:
    """Return what changed, and why no run shows its effect."""
    name, *values = found.about or ("",)
    needs = needs_text(found.needs)
    match found.change:
        case CodeChange.OPTION_GONE:
            return f"the option {name} is gone"
        case CodeChange.OPTION_RENAMED:
            return f"the option {name} is gone, and {values[0]} is new"
        case CodeChange.OTHER_DEFAULT if any(value.startswith("#") for value in values):
            return f"{name} has another default, which the example does not use"
        case CodeChange.OTHER_DEFAULT:
            return f"the default of {name} went from {values[0]} to {values[1]}, which the example does not use"
        case CodeChange.METHOD_GONE:
            return "the method is gone"
        case CodeChange.CONSTANT:
            return "changed, and no run shows its effect"
        case CodeChange.ATTRIBUTE:
            return f"{name} holds other values, which no run used"
        case CodeChange.ATTRIBUTE_GONE:
            return f"still reads {name}, which nothing sets any more"
        case CodeChange.REMOVED if found.gap is not Gap.UNSEEN:
            return f"removed code that ran only with {needs}" if needs else "removed code that no run took"
    match found.gap:
        case Gap.NOT_CALLED if found.needs in ((), ((Need(last(found.where), CALL),),)):
            return "changed, and not called by any run"
        case Gap.NEVER_RAN | Gap.NOT_CALLED:
            return f"changed code runs only with {needs}" if needs else "changed code never ran"
        case Gap.ONE_WAY:
            return "a changed test went only one way" + (f"; the other needs {needs}" if needs else "")
        case Gap.NOT_CHOSEN:
            return f"a changed entry is looked up only with {needs}" if needs else "no run looked up a changed entry"
        case Gap.UNSEEN:
            return "changed in code that cannot be seen into, where a limit may never have acted"
        case Gap.BOUND:
            return "a changed test has a bound that the runs may not have met"
        case Gap.CHECK if found.needs and not any(need.value for group in found.needs for need in group):
            names = dict.fromkeys(need.name for group in found.needs for need in group)
            return f"a new or changed check may refuse some values of {' and '.join(names)}"
        case Gap.CHECK:
            return f"a new or changed check may refuse {needs or 'what it took before'}"
    return "a changed value is read only by code that no run took"


def needs_text(needs: Needs) -> str:
    """Return the settings that would reach some code, as in "flash=True and mask", or "" if they are not known."""
    groups = (" and ".join(map(_need_text, group)) for group in needs)
    return " or ".join(filter(None, groups))


def _need_text(need: Need) -> str:
    if need.value == CALL:
        return f"a call of {need.name}"
    return f"{need.name}={need.value}" if need.value else f"another {need.name}"


def unreached_count_text(unreached: Sequence[Unreached]) -> str:
    """Return the part of a headline that counts the changes which no run reached."""
    of_callers = sum(each.change in _OF_CALLERS for each in unreached)
    counts = []
    if unrun := len(unreached) - of_callers:
        counts.append(f"{plural(unrun, 'change')} that no run reached")
    if of_callers:
        counts.append(f"{plural(of_callers, 'change')} for callers")
    return ", ".join(counts)


def advice_text(unreached: Sequence[Unreached]) -> str:
    if all(each.change in _OF_CALLERS for each in unreached):
        return "make sure that no caller relies on it"
    return "let the recipe reach it, or review those lines by eye"


def answer_text(
    results: Results,
    exceptions: Exceptions,
    variants: VariantAnswers,
    has_unreached: bool,
    quote: Callable[[str], str] = str,
    measured: str = "",
) -> str:
    """Return the answer for the whole change: the example's, how far that holds, and what the variants showed.

    `measured` is the example's answer from a run with the models' own weights.
    """

    def settings(names: Sequence[str], joint: str) -> str:
        more = f" {joint} {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        return f" {joint} ".join(f"with {quote(name)}" for name in names[:_MOST_NAMED]) + more

    is_same = results.answer is Answer.SAME and not any(exceptions)
    is_plain = is_same and not measured and not results.is_converted
    if is_plain and not variants.are_all_same:
        answer = "Same results on the example"
    elif is_plain and has_unreached:
        answer = "Same results where the code ran"
    else:
        answer = with_exceptions(measured or results_text(results, quote), results, exceptions)
    if variants.differing:
        answer += f"{', but not' if is_same else '; not the same'} {settings(variants.differing, 'or')}"
    if variants.mended:
        answer += f"; mended {settings(variants.mended, 'and')}"
    if variants.unknown:
        answer += f"; unknown {settings(variants.unknown, 'or')}"
    if is_same and variants.same and variants.are_all_same:
        answer += f", also {settings(variants.same, 'and')}"
    return answer


def fault_text(variant: JudgedVariant) -> str:
    """Return the sentence for a variant in which one version raises an error."""
    is_mending = isinstance(variant.outcome, Different) and variant.outcome.is_mending
    return f"With {variant.what}, only the {'old' if is_mending else 'new'} version fails: {variant.fault}"
