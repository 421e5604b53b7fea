"""Tell whether a parameter starts from another distribution, from exact moments or from a sample's."""

import math

from graphdiff.graph.scenarios import InitialValues

# Six standard errors, widened for small samples, keep false alarms under one in a million for each parameter.
_ERRORS = 6
_EXACT = 2e-3  # moments are stored in four digits


def starts_otherwise(old: InitialValues, new: InitialValues) -> bool:
    if old.is_unwritten or new.is_unwritten:
        return old.is_unwritten != new.is_unwritten
    if abs(old.zeros - new.zeros) > 4 + _ERRORS * math.sqrt(2 * min(old.zeros, new.zeros)):
        return True
    counts = [each.samples for each in (old, new) if each.samples]
    scale = max(old.deviation, new.deviation)
    slack = _EXACT * max(scale, abs(old.mean), abs(new.mean))
    if not counts:
        moments = ((old.mean, new.mean), (old.deviation, new.deviation))
        is_other_shape = old.kurtosis != new.kurtosis or abs(old.pattern - new.pattern) > 0.01
        return is_other_shape or any(abs(before - after) > slack for before, after in moments)
    if min(counts) < 2:
        return False
    spread, few = math.sqrt(sum(1 / count for count in counts)), 1 / (min(counts) - 1)
    if abs(old.mean - new.mean) > slack + _ERRORS * scale * spread * math.exp(8 * few):
        return True
    if not old.deviation or not new.deviation:
        return bool(scale) and bool(old.kurtosis) != bool(new.kurtosis)  # a constant against random values
    # A heavy tail makes the deviation of a sample less sure.
    sureness = math.sqrt(max(old.kurtosis, new.kurtosis, 3) - 1) / 2
    if abs(math.log(old.deviation / new.deviation)) > _EXACT + _ERRORS * sureness * spread + 14 * few:
        return True
    is_light_tailed = 0 < min(old.kurtosis, new.kurtosis) <= max(old.kurtosis, new.kurtosis) < 4
    return is_light_tailed and min(counts) >= 4096 and abs(old.kurtosis - new.kurtosis) > 1  # uniform against normal
