"""What the runs showed of the values of settings: the words that were given, and the numbers that never varied."""

import inspect
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from graphdiff.graph.code import Need, Reading
from graphdiff.record.reach.coverage import Coverage


class SeenValues:
    def __init__(self, coverage: Coverage) -> None:
        self._coverage = coverage

    @cached_property
    def plain_names(self) -> set[str]:
        """The names of the arguments that were plain values."""
        return {name for each in self._coverage.entered.values() for name, values in each.arguments.items() if values}

    @cached_property
    def words(self) -> set[str]:
        arguments = (values for each in self._coverage.entered.values() for values in each.arguments.values())
        given = [value for values in (*arguments, *self._settings.values()) for value in values]
        return {value for value in given if isinstance(value, str)}

    def reading(self, name: str, pieces: tuple[int, ...]) -> Reading | None:
        """Return the reading of a setting, or None unless it was always the same flag or number."""
        values = self._settings.get(name)
        if not values or not all(type(each) in (bool, int, float) and each == values[0] for each in values):
            return None
        value = values[0]
        if type(value) is bool:
            return Reading(Need(name, repr(not value)), False, pieces)
        if type(value) is float and value in (0, 1):
            return Reading(Need(name, "0.25"), True, pieces)
        return Reading(Need(name, repr(2 * value)), value == 1, pieces) if 0 < value < float("inf") else None

    @cached_property
    def _settings(self) -> dict[str, list[Any]]:
        """The values of the constructors' arguments, and of the configurations' fields."""
        seen: dict[str, list[Any]] = defaultdict(list)
        for entered in self._coverage.entered.values():
            if entered.code.co_name == "__init__":
                for name, values in entered.arguments.items():
                    seen[name] += values
        for configuration in self._coverage.objects.values():
            if inspect.getattr_static(configuration, "_modules", None) is None:
                for name, value in _fields(configuration):
                    seen[name].append(value)
        return seen


def _fields(configuration: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(configuration, tuple):
        return zip(getattr(configuration, "_fields", ()), configuration, strict=False)
    return iter(getattr(configuration, "__dict__", {}).items())
