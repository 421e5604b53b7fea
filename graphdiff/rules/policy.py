"""The settings that the rules are run with."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from graphdiff.rules.violation import ERROR


class Growth(NamedTuple):
    amount: float
    is_percent: bool

    def allowed_from(self, before: int) -> int:
        return int(before * round(self.amount * 10**6) // 10**8 if self.is_percent else self.amount)


@dataclass(frozen=True)
class Policy:
    """The settings that hold for one dump."""

    rules: Mapping[str, str] = field(default_factory=dict)  # the severities that are not the default
    fail_on: str = ERROR
    max_parameters: int | None = None
    max_growth: Growth | None = None
    max_flops: int | None = None
    max_flops_growth: Growth | None = None
    run: bool = False  # whether two ONNX files are run with their own weights
    max_distance: float | None = None
    ignore_modules: tuple[str, ...] = ()
    protected_modules: tuple[str, ...] = ()

    def updated(self, settings: Mapping[str, Any]) -> "Policy":
        if "max_distance" in settings:  # a budget that nothing measures would only seem to protect
            settings = {"run": True, **settings}
        return replace(self, **{**settings, "rules": {**self.rules, **settings.get("rules", {})}})

    def failing_on(self, level: str | None) -> "Policy":
        return replace(self, fail_on=level) if level else self
