"""A function as a user names it: `module:function` or `file.py:function`, perhaps with arguments."""

import ast
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from graphdiff.redaction import remember_secrets, with_values

_FORM = re.compile(r"(.*?):([\w.]*)\s*(\(.*\))?", re.S)


class Target(NamedTuple):
    module: str
    function: str
    call: str  # the arguments in their brackets, or ""

    def __str__(self) -> str:
        return f"{self.module}:{self.function}{self.call}"

    def arguments(self) -> tuple[list[Any], dict[str, Any]]:
        """Return the arguments by position and by name. Raise ValueError unless all are plain values.

        A reference to a secret, such as "${HF_TOKEN}", is replaced by its value.
        """
        try:
            call = ast.parse(f"f{self.call or '()'}", mode="eval").body
            if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
                raise ValueError
            for node in ast.walk(call):
                if isinstance(node, ast.Constant) and isinstance(node.value, str):
                    node.value = with_values(node.value)
            named = {str(each.arg): ast.literal_eval(each.value) for each in call.keywords}
            return list(map(ast.literal_eval, call.args)), named
        except (SyntaxError, ValueError, TypeError):
            raise ValueError('its arguments must be plain values, as in build("small", depth=2)') from None

    def with_arguments(self, more: Any) -> "Target":
        """Return the target with more arguments: a table's by name, and a list's or a single value before the others.

        >>> str(parse_target("zoo:build(classes=3)").with_arguments("tiny"))
        "zoo:build('tiny', classes=3)"
        """
        by_place, by_name = self.arguments()
        if isinstance(more, Mapping):
            by_name |= more
        else:
            by_place[:0] = more if isinstance(more, list | tuple) else [more]
        words = [*map(repr, by_place), *(f"{name}={value!r}" for name, value in by_name.items())]
        return self._replace(call=f"({', '.join(words)})")


def parse_target(text: str) -> Target:
    remember_secrets(text)
    found = _FORM.fullmatch(text)
    return Target(found[1], found[2], found[3] or "") if found else Target(*text.rpartition(":")[::2], "")
