"""Keep typer from importing pydantic for values that need no conversion.

Since 0.29, typer builds a pydantic validator for every parameter of a command, given or not. That adds about half
to the time of a small diff. Numbers and invalid values still go through typer, which converts or refuses them.
"""

import contextlib
from collections.abc import Callable, Iterator
from enum import EnumType
from functools import partial
from typing import Any

from typer.core import TyperCommand, TyperGroup

from graphdiff.redaction import redacted


class PlainValuesCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _skip_plain_values(self.get_params(ctx))
        with _redacting_usage_errors():
            return super().parse_args(ctx, args)


class PlainValuesGroup(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _skip_plain_values(self.get_params(ctx))
        return super().parse_args(ctx, args)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        with _redacting_usage_errors():
            return super().resolve_command(ctx, args)


@contextlib.contextmanager
def _redacting_usage_errors() -> Iterator[None]:
    """Typer prints these itself, and quotes the word that it could not place."""
    try:
        yield
    except Exception as error:
        if hasattr(error, "message"):  # its class has moved between typer's versions
            error.message = redacted(error.message)
        raise


def _skip_plain_values(parameters: list[Any]) -> None:
    for parameter in parameters:
        if hasattr(parameter, "type_descriptor"):  # typer has had this since it took up pydantic
            parameter.process_value = partial(_process_value, parameter, parameter.process_value)


def _process_value(parameter: Any, by_typer: Callable[[Any, Any], Any], ctx: Any, value: Any) -> Any:
    """Return absent values, strings and valid choices directly, and leave all others to `by_typer`."""
    annotation = parameter.type_descriptor.annotation
    if (parameter.required and not value) or (parameter.callback and value is not None):
        return by_typer(ctx, value)
    if annotation == list[str]:
        return list(value or ())
    if value is None or annotation is str or (annotation is bool and isinstance(value, bool)):
        return value
    if isinstance(annotation, EnumType):
        with contextlib.suppress(ValueError):
            return annotation(value)
    return by_typer(ctx, value)
