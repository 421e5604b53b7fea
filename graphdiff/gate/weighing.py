"""Decide which violations fail the check."""

from collections.abc import Sequence

from graphdiff.gate.acceptance_file import Acceptance, spellings_of
from graphdiff.rules.violation import Violation, reaches
from graphdiff.verdict import Checked, Verdict


def apply_acceptances(dump: Checked, acceptances: Sequence[Acceptance], fail_on: str) -> None:
    """Sort a dump's violations into the accepted ones and the rest, and pick those that fail."""
    entries = {entry for acceptance in acceptances for entry in acceptance.entries}
    violations, dump.violations = dump.violations, []
    for violation in violations:
        is_accepted = any(map(entries.issuperset, spellings_of(violation)))
        (dump.accepted if is_accepted else dump.violations).append(violation)
    dump.reasons = {violation: _reason_for(violation, acceptances) for violation in dump.accepted}
    dump.failures = [violation for violation in dump.violations if reaches(violation.severity, fail_on)]


def _reason_for(violation: Violation, acceptances: Sequence[Acceptance]) -> str:
    """Return the authors' reasons. Several commits of a branch may each have accepted a part of one violation."""
    entries = {entry for spelling in spellings_of(violation) for entry in spelling}
    reasons = (found.reason for found in acceptances if found.reason and not entries.isdisjoint(found.entries))
    return "; ".join(dict.fromkeys(reasons))


def verdict_on(dumps: list[Checked], accept_command: str, weakened: Sequence[str] = ()) -> Verdict:
    passed = not any(dump.failures or dump.error for dump in dumps)
    return Verdict(passed, dumps, accept_command, list(weakened))


def exit_code(verdict: Verdict) -> int:
    return 2 if verdict.unreadable else 0 if verdict.passed else 1
