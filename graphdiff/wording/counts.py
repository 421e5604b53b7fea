"""Numbers, sizes and lists."""

from collections.abc import Iterable, Sequence


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith(("s", "ch")) else "s")


def ordinal(number: int) -> str:
    ending = "th" if 10 < number % 100 < 14 else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number}{ending}"


def amount(count: int) -> str:
    """Return a parameter count in short form, as in 11.69M."""
    for size, suffix in ((10**12, "T"), (10**9, "B"), (10**6, "M")):
        if size * 0.9995 <= count < 10**18:
            return f"{count / size:.2f}{suffix}"
    if count >= 10**18:
        return "too many"
    return f"{count / 1000:.3g}K" if count >= 10_000 else f"{count:,}"


def signed_amount(count: int) -> str:
    return ("+" if count > 0 else "−") + amount(abs(count)) if count else ""


def listing(items: Iterable[str], most: int = 3) -> str:
    """Return the distinct items as `a, b, c and 2 more`."""
    unique = list(dict.fromkeys(items))
    if len(unique) <= most:
        return ", ".join(unique)
    return f"{', '.join(unique[:most])} and {len(unique) - most:,} more"


def sizes_text(sizes: Sequence[int]) -> str:
    """Return sizes as `3×3`."""
    return "×".join(map(str, sizes))
