"""Reserve the changes of some nodes for one edit."""

from collections.abc import Container, Iterable

from graphdiff.compare.comparison import KINDS, REWIRED
from graphdiff.edits.context import Context


def claim(context: Context, old: Iterable[int], new: Iterable[int], kinds: Container[str] = KINDS) -> list[int]:
    """Claim and return the open changes of these nodes, and of readers that were only rewired among them."""
    old, new = set(old), set(new)
    numbers = {n for a in old for n in context.by_old_node.get(a, ())}
    numbers.update(n for b in new for n in context.by_new_node.get(b, ()))
    readers = {user for b in new for user in context.new.consumers[b]} - new
    for number in (n for b in readers for n in context.by_new_node.get(b, ()) if context.changes[n].kind == REWIRED):
        lost, gained = context.comparison.traded(context.changes[number])
        if lost and old.issuperset(lost) and new.issuperset(gained):
            numbers.add(number)
    free = sorted(number for number in numbers - context.claimed if context.changes[number].kind in kinds)
    context.claimed.update(free)
    return free
