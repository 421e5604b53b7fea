"""Cut a module's ops into visits, so that a module which the data leaves and enters again is not drawn as a loop."""

from collections.abc import Iterable, Mapping, Sequence


def find_visits(ops: Iterable[tuple[int, str]], sources: Mapping[int, Sequence[int]]) -> list[tuple[str, list[int]]]:
    """Return each visit's module and ops. The ops come in forward order with their modules; one with "" stands alone.

    >>> find_visits([(0, "f"), (1, "f"), (2, ""), (3, "f")], {1: [0], 2: [1], 3: [2]})
    [('f', [0, 1]), ('', [2]), ('f', [3])]
    """
    visits: list[tuple[str, list[int]]] = []
    readers: list[set[int]] = []  # for each visit, those that read from it
    visit_of: dict[int, int] = {}
    latest: dict[str, int] = {}
    for op, module in ops:
        read = {visit_of[source] for source in sources.get(op, ()) if source in visit_of}
        visit = latest.get(module) if module else None
        if visit is None or _reaches(
            readers, visit, {other for other in read - {visit} if visit not in readers[other]}
        ):
            visit = latest[module] = len(visits)
            visits.append((module, []))
            readers.append(set())
        visits[visit][1].append(op)
        visit_of[op] = visit
        for other in read - {visit}:
            readers[other].add(visit)
    return visits


def _reaches(readers: Sequence[set[int]], start: int, goals: set[int]) -> bool:
    seen, todo = {start}, [start] if goals else []
    while todo:
        found = readers[todo.pop()] - seen
        if not found.isdisjoint(goals):
            return True
        seen |= found
        todo += found
    return False
