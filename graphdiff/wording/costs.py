"""FLOPs and bytes."""

from collections.abc import Iterable

from graphdiff.graph.costs import Cost, Costs, costs_of
from graphdiff.graph.model import Graph
from graphdiff.wording.counts import listing

_PREFIXES = ("", "k", "M", "G", "T", "P", "E")
_MEASURES = (("FLOPs", ""), ("B", " activations"), ("B", " weights"), ("B", " key/value cache a token"))


def model_costs_text(graph: Graph) -> str:
    """Return one model's costs, or an empty string if its graph cannot show them."""
    if not (costs := costs_of(graph)):
        return ""
    return costs_text(costs, costs) + (f" (not counted: {listing(costs.uncounted)})" if costs.uncounted else "")


def costs_text(old: Costs, new: Costs, only_changed: bool = False) -> str:
    pairs = zip((*old.total, old.kv_cache_bytes), (*new.total, new.kv_cache_bytes), _MEASURES, strict=True)
    told = [
        (before, after, unit, noun)
        for before, after, (unit, noun) in pairs
        if (quantity(before, unit) != quantity(after, unit) if only_changed else before or after)
    ]
    said = [_from_to(before, after, unit) + noun for before, after, unit, noun in told]
    is_partial = (old.uncounted or new.uncounted) and told and told[0][2] == "FLOPs"
    return ("at least " if is_partial else "") + " · ".join(said)


def cost_change_text(change: Cost | None) -> str:
    pairs = zip(change or (), _MEASURES, strict=False)
    return ", ".join(f"{'+' if n > 0 else '−'}{quantity(abs(n), unit)}{noun}" for n, (unit, noun) in pairs if n)


def uncounted_text(ops: Iterable[str]) -> str:
    return f"The cost of {listing(ops, 6)} is not known, so the FLOPs leave it out."


def quantity(count: int, unit: str) -> str:
    """Return a count with three digits and a prefix, as in 16.1 GFLOPs."""
    power = next((n for n in range(len(_PREFIXES)) if count < 999.5 * 1000**n), len(_PREFIXES) - 1)
    value = count / 1000**power
    digits = 0 if not power or value >= 99.95 else 1 if value >= 9.995 else 2
    return f"{value:,.{digits}f} {_PREFIXES[power]}{unit}"


def _from_to(old: int, new: int, unit: str) -> str:
    before, after = quantity(old, unit), quantity(new, unit)
    if before == after:
        return after
    number, _, own_unit = before.partition(" ")
    return f"{number if after.endswith(' ' + own_unit) else before} → {after}"
