"""Work out what a model must store, so that what its code makes of that has given values.

>>> stored, wanted = steps.key("new", (4, 8)), steps.key("old", (8, 4))
>>> solve([(steps.permute(stored, (1, 0)), wanted)]) == {"new": steps.permute(wanted, (1, 0))}
True
"""

from collections.abc import Iterable

from graphdiff.weights import steps
from graphdiff.weights.steps import Step


def solve(equations: Iterable[tuple[Step, Step]]) -> dict[str, Step]:
    """Return a value for each key on the left sides that the equations determine. The first equation for a key wins."""
    solver = _Solver()
    for pattern, value in equations:
        solver.equate(pattern, value)
    while solver.parts:
        # Solving a tensor may give parts of those that it is made from, so the largest expression goes first.
        solver.assemble(*max(solver.parts, key=lambda cut: _count_steps(cut[0])))
    return solver.values


def _count_steps(step: Step) -> int:
    return sum(1 for _ in steps.walk(step))


class _Solver:
    def __init__(self) -> None:
        self.values: dict[str, Step] = {}
        self.parts: dict[tuple[Step, int], list[tuple[tuple[int, ...], Step]]] = {}  # by the whole, and its axis

    def equate(self, pattern: Step, value: Step) -> None:
        """Undo the outermost step of the pattern on the value, and so on down to its keys."""
        inner = pattern.operands[0] if pattern.operands else pattern
        match pattern:
            case steps.Key():
                self.values.setdefault(pattern.name, value)
            case steps.Permute():
                self.equate(inner, steps.permute(value, map(pattern.axes.index, range(len(pattern.axes)))))
            case steps.Reshape():
                self.equate(inner, steps.reshape(value, inner.shape))
            case steps.Take():
                self.parts.setdefault((inner, pattern.axis), []).append((pattern.indices, value))
            case steps.Join():
                start = 0
                for part in pattern.operands:
                    end = start + part.shape[pattern.axis]
                    self.equate(part, steps.take(value, pattern.axis, range(start, end)))
                    start = end
            case steps.Add(operands=(_, steps.Fill(value=number))) if inner.shape == pattern.shape:
                self.equate(inner, steps.add(value, steps.fill(-number)))
            case steps.Multiply(operands=(_, steps.Fill(value=number))) if inner.shape == pattern.shape:
                self.equate(inner, steps.multiply(value, steps.fill(1 / number)))
            case _:
                self._equate_computed(pattern, value)

    def _equate_computed(self, pattern: Step, value: Step) -> None:
        """Solve a step that has no inverse. Where both sides compute from like tensors, those are copied."""
        own, other = steps.keys_in(pattern), steps.keys_in(value)
        if list(map(steps.size, own)) == list(map(steps.size, other)):
            for target, source in zip(own, other, strict=True):
                self.equate(target, steps.reshape(source, target.shape))
        elif isinstance(pattern, steps.WeightNorm):
            self.equate(pattern.operands[0], value)
            self.equate(pattern.operands[1], steps.Length(pattern.operands[1].shape, (value,)))
        elif isinstance(pattern, steps.Add | steps.Multiply):  # the other operand stays as it is built
            if whole := next((each for each in pattern.operands if each.shape == pattern.shape), None):
                self.equate(whole, value)
            if isinstance(pattern, steps.Add) and isinstance(second := pattern.operands[1], steps.Key):  # a second bias
                self.equate(second, steps.fill(0, second.shape))

    def assemble(self, whole: Step, axis: int) -> None:
        """Solve a tensor from the values of its parts. One with a part that nothing read stays unsolved."""
        parts = self.parts.pop((whole, axis))
        indices = [index for own, _ in parts for index in own]
        position: dict[int, int] = {}  # of each index in the joined parts; the first counts
        for number, index in enumerate(indices):
            position.setdefault(index, number)
        joined = steps.join([value for _, value in parts], axis)
        if len(position) == whole.shape[axis]:
            self.equate(whole, steps.take(joined, axis, [position[index] for index in range(len(position))]))
        elif isinstance(joined, steps.Take) and joined.operands[0].shape == whole.shape:
            if list(joined.indices) == indices:  # both sides read the same part
                self.equate(whole, joined.operands[0])
