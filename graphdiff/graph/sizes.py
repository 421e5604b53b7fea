"""How the sizes of two shapes relate."""

from graphdiff.graph.model import Shape

Resize = tuple[int, int]


def resizes(old: Shape | None, new: Shape | None) -> list[Resize]:
    """Return the distinct pairs of an old and a new size, for the axes that differ."""
    if old is None or new is None or len(old) != len(new):
        return []
    return list(dict.fromkeys((a, b) for a, b in zip(old, new, strict=True) if a != b))


def keep_step(a: int, b: int, x: int, y: int) -> bool:
    """Return True if a → b may follow from x → y, as `length - 1` or `width // 2` would."""
    return a - b == x - y or a * y == b * x
