"""Old checkpoints still load, and now give other outputs."""

from graphdiff.compare.comparison import Version
from graphdiff.compare.outcomes import Answer
from graphdiff.graph.fingerprint import fingerprint
from graphdiff.graph.probe import Variation
from graphdiff.rules import checkpoint_break
from graphdiff.rules.behaviour import probes
from graphdiff.rules.evidence import Evidence
from graphdiff.rules.rule import Breach, Rule
from graphdiff.rules.violation import ERROR
from graphdiff.wording.results import first_in


def check(evidence: Evidence) -> Breach | None:
    results, both = evidence.comparison.results, probes(evidence)
    if results.answer is not Answer.DIFFERENT or not results.by_name or not both or checkpoint_break.check(evidence):
        return None
    subjects = results_subject(evidence.new, results.run)
    former = results_subject(evidence.new, results.run, is_private=True)
    message = f"old checkpoints load, and give other outputs{first_in(results.diverges_at)}"
    return Breach(message, subjects, evidence.line_in(results.diverges_at or ""), former)


def results_subject(new: Version, run: str = "", is_private: bool = False) -> dict[str, str]:
    """Return a subject under which an acceptance holds for this graph and these results only."""
    probe = new.probe
    if probe and probe.shareable and not is_private:  # the marks of its own runs would give back a small input
        probe = probe.shareable
        run = Variation.RANGE if run == Variation.GIVEN and run not in probe.further else run
    trace = (probe.further.get(run) or probe.by_name) if probe else None
    outputs = trace.outputs if trace else ()
    # Three digits are the same on any machine.
    marks = [f"{mark:.3f}" for _, output in outputs[:1] for mark in output.marks[:2]]
    return {"results": " ".join([fingerprint(new.graph), *marks])}


RULE = Rule("results-changed", ERROR, "Nothing fails, and the trained model is silently another.", check)
