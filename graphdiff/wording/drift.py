"""What a run with the models' own weights showed."""

from collections.abc import Callable

from graphdiff.graph.drift import Drift, Mismatch
from graphdiff.wording.counts import listing
from graphdiff.wording.results import first_in, module_text

_MOST_RANKED = 5
_FEWEST_RANKED = 3  # with fewer, the place of the first says it all


def distance_text(distance: float) -> str:
    return f"{distance:.2g}" if distance >= 1e-3 or not distance else f"{distance:.0e}"


def drift_answer(drift: Drift, quote: Callable[[str], str] = str) -> str:
    """Return the answer of a run that could be made."""
    apart = f"{distance_text(drift.distance)} apart" if drift.distance else "exactly"
    if drift.is_same:
        return f"Same results ({apart}{f', from rounding in {drift.rounding}' if drift.rounding else ''})"
    where = f" on inputs of {drift.trials[drift.failed_trial]}" if drift.failed_trial else ""
    amount = f" by {distance_text(drift.distance)}" if drift.distance else ""
    return f"Results differ{amount}{where}{first_in(drift.diverges_at, quote)}"


def mismatch_text(drift: Drift) -> str:
    """Return a sentence for a difference that has no distance, or "" if there is none."""
    if drift.mismatch is Mismatch.NOT_FINITE and not drift.about:
        return "Both models' outputs hold NaN or infinity, but of other kinds or in other places."
    return {
        None: "",
        Mismatch.FAILS: f"The new model fails where the old one runs: {drift.about}",
        Mismatch.OTHER_SHAPE: f"An output has another shape: {drift.about}.",
        Mismatch.NOT_FINITE: f"The {drift.about} model's outputs hold NaN or infinity where the other's do not.",
    }[drift.mismatch]


def untried_text(drift: Drift) -> str:
    """Return a sentence for the tables whose changed rows were not tried, or "" if there are none."""
    if not drift.untried_tables:
        return ""
    return f"Some rows of {listing(drift.untried_tables)} changed, and no input could be made to read them."


def ranked_lines(drift: Drift) -> dict[str, str]:
    """Return the line for each of the layers that add most error, with that layer's path."""
    worst = drift.added_errors[:_MOST_RANKED]
    return {f"  {distance_text(error):<6}  {module_text(module)}": module for module, error in worst}


def drift_lines(drift: Drift) -> list[str]:
    """Return what a report says beneath its edits: a mismatch, the layers that add most error, and the inputs."""
    if drift.obstacle:
        return []
    lines, ranked = [mismatch_text(drift), untried_text(drift)], drift.added_errors
    if drift.shares_no_weight:
        lines.append(
            "None of the model's weights is in the file as it is. Does the recipe load those that were exported?"
        )
    if len(ranked) >= _FEWEST_RANKED:
        lines.append(f"Of {len(ranked):,} layers that add error, these add the most:")
        lines += ranked_lines(drift)
    sizes = listing(dict.fromkeys(filter(None, drift.trials)), len(drift.trials))
    lines.append(f"Run with their own weights, on {'drawn inputs' if drift.is_drawn else 'the example'} at {sizes}")
    lines += [f"Not compared at {sizes}, where the old model fails: {reason}" for sizes, reason in drift.not_run]
    return [line for line in lines if line]
