"""The sentences about changed code that the example did not reach, and about the variants that did."""

from collections.abc import Callable, Sequence

from graphdiff.compare.comparison import JudgedVariant
from graphdiff.compare.outcomes import Different, Same
from graphdiff.compare.unreached import CodeChange, Unreached
from graphdiff.graph.code import CALL, Gap, Need, Needs
from graphdiff.graph.names import last
from graphdiff.wording.counts import plural

_ALSO = ", also"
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
            return f"{name} has another default, which no run used"
        case CodeChange.OTHER_DEFAULT:
            return f"the default of {name} went from {values[0]} to {values[1]}, and no run used it"
        case CodeChange.METHOD_GONE:
            return "the method is gone"
        case CodeChange.CONSTANT:
            return "changed, and no run shows its effect"
        case CodeChange.ATTRIBUTE:
            return f"{name} holds other values, which no run used"
        case CodeChange.REMOVED:
            return f"removed code that ran only with {needs}" if needs else "removed code that no run took"
    match found.gap:
        case Gap.NOT_CALLED if found.needs in ((), ((Need(last(found.where), CALL),),)):
            return "changed, and not called by any run"
        case Gap.NEVER_RAN | Gap.NOT_CALLED:
            return f"changed code runs only with {needs}" if needs else "changed code never ran"
        case Gap.ONE_WAY:
            return "a changed test went only one way" + (f"; the other needs {needs}" if needs else "")
        case Gap.BOUND:
            return "a changed test has a bound that the runs may not have met"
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


def with_variants(answer: str, variants: Sequence[JudgedVariant], quote: Callable[[str], str] = str) -> str:
    """Return the answer for the example, followed by that for the variants."""
    by_end: dict[str, list[str]] = {}
    for variant in sorted(variants, key=lambda each: isinstance(each.outcome, Same)):
        by_end.setdefault(_answer_text(variant), []).append(quote(variant.what))
    if by_end.keys() - {_ALSO}:
        by_end.pop(_ALSO, None)
        answer = "Same results on the example" if answer.startswith("Same results") and "," not in answer else answer
    return answer + "".join(
        f"{start} with {' or with '.join(settings) if start != _ALSO else ' and with '.join(settings)}"
        for start, settings in by_end.items()
    )


def _answer_text(variant: JudgedVariant) -> str:
    if isinstance(variant.outcome, Different):
        return "; mended" if variant.outcome.is_mending else ", but not"
    return _ALSO if isinstance(variant.outcome, Same) else "; unknown"
