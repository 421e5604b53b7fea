"""A verdict in the words that every format uses."""

from collections.abc import Callable

from graphdiff.compare.outcomes import Answer
from graphdiff.rules.violation import ERROR, WARNING, Violation
from graphdiff.verdict import Checked, Verdict
from graphdiff.wording.counts import plural
from graphdiff.wording.unreached import answer_text


def rule_rows(dump: Checked) -> list[tuple[str, str, str]]:
    """Return the level, rule and message of each violation. A reason gets one row, beneath all that it excuses."""
    if dump.error:
        return [(ERROR, "unreadable", str(dump.error))]
    rows = [(violation.severity, violation.rule, violation.message) for violation in dump.worth_telling]
    by_reason: dict[str, list[Violation]] = {}
    for violation in dump.accepted:
        by_reason.setdefault(dump.reasons.get(violation, ""), []).append(violation)
    for reason in sorted(by_reason, key=lambda reason: not reason):
        rows += [("accepted", violation.rule, violation.message) for violation in by_reason[reason]]
        rows += [("reason", "", reason)] if reason else []
    return rows


def verdict_headline(verdict: Verdict, quote: Callable[[str], str] = str) -> str:
    if not verdict.has_models and not verdict.has_news:
        return "Nothing was checked: no model was found"
    counts = (
        (len(verdict.stale), "stale snapshot"),
        (len(verdict.unreadable), "unreadable model"),
        (verdict.count(ERROR), "error"),
        (verdict.count(WARNING), "warning"),
        (sum(len(dump.accepted) for dump in verdict.dumps), "accepted violation"),
        (len(verdict.weakened), "weakened setting"),
    )
    changed = sum(dump.has_changes for dump in verdict.dumps)
    text = ", ".join(plural(count, noun) for count, noun in counts if count)
    if not text:
        subject = plural(changed, "model") if changed else "no stored model" if verdict.unchecked else "no model"
        added = sum(dump.status == "added" for dump in verdict.dumps)
        text = plural(added, "new model") if added and added == changed else f"{subject} changed"
        text += f"; {plural(len(verdict.moved), 'model')} moved" if verdict.moved else ""
    variants, is_same = verdict.variant_answers, verdict.results.answer is Answer.SAME
    if is_same and (any(verdict.exceptions) or verdict.has_unreached or not variants.are_all_same):
        answer = answer_text(verdict.results, verdict.exceptions, variants, verdict.has_unreached, quote)
        text += f"; {answer[0].lower()}{answer[1:]}"
    elif changed:
        text += {Answer.SAME: "; same results", Answer.DIFFERENT: "; results differ"}.get(verdict.results.answer, "")
        is_converted = any(dump.analysis and dump.analysis.comparison.results.is_converted for dump in verdict.dumps)
        text += ", with converted weights" if is_converted and verdict.results.answer is Answer.SAME else ""
    outcome = "Failed" if not verdict.passed else "Passed with warnings" if verdict.count(WARNING) else "Passed"
    return f"{outcome}: {text}" + ("; not all was checked" if verdict.unchecked else "")
