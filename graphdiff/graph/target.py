"""A recipe as a user names it: `module:function`, `file.py:function` or `script.py`, perhaps with arguments."""

import ast
import re
import shlex
from collections.abc import Mapping
from typing import Any, NamedTuple

from graphdiff.redaction import remember_secrets, with_values

_FORM = re.compile(r"(.*?):([\w.]*)\s*(\(.*\))?", re.S)
_SCRIPT = re.compile(r"((?:[A-Za-z]:[\\/])?[^:]+?\.py)(?:\s+(.*))?", re.S)  # only a drive on Windows brings a colon


class Target(NamedTuple):
    module: str
    function: str
    call: str  # the arguments in their brackets, a script's command line, or ""
    is_script: bool = False

    def __str__(self) -> str:
        if self.is_script:
            return f"{self.module} {self.call}".rstrip()
        return f"{self.module}:{self.function}{self.call}"

    def arguments(self) -> tuple[list[Any], dict[str, Any]]:
        """Return the arguments by position and by name. Raise ValueError unless all are plain values.

        A reference to a secret, such as "${HF_TOKEN}", is replaced by its value.
        """
        if self.is_script:
            return self._words(), {}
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
        >>> str(parse_target("train.py --quick").with_arguments({"depth": 4}))
        'train.py --quick --depth=4'
        """
        if self.is_script:
            return self._replace(call=f"{self.call} {shlex.join(_as_words(more))}".strip())
        by_place, by_name = self.arguments()
        if isinstance(more, Mapping):
            by_name |= more
        else:
            by_place[:0] = more if isinstance(more, list | tuple) else [more]
        words = [*map(repr, by_place), *(f"{name}={value!r}" for name, value in by_name.items())]
        return self._replace(call=f"({', '.join(words)})")

    def _words(self) -> list[str]:
        try:
            return [with_values(word) for word in shlex.split(self.call)]
        except ValueError as error:
            raise ValueError(f"its arguments cannot be split as a shell would: {str(error).lower()}") from None


def _as_words(arguments: Any) -> list[str]:
    if isinstance(arguments, Mapping):
        return [f"--{name}={value}" for name, value in arguments.items()]
    return list(map(str, arguments)) if isinstance(arguments, list | tuple) else [str(arguments)]


def is_recipe(text: str) -> bool:
    """Return True if a text names a function or a script, and not a configured model."""
    return ":" in text or bool(_SCRIPT.fullmatch(text))


def script_advice(file: str) -> str:
    return f"If that trains, name {shlex.quote(file)} alone as the model; it is then stopped at the model's first call"


def parse_target(text: str) -> Target:
    remember_secrets(text)
    if script := _SCRIPT.fullmatch(text):
        return Target(script[1], "", script[2] or "", is_script=True)
    found = _FORM.fullmatch(text)
    return Target(found[1], found[2], found[3] or "") if found else Target(*text.rpartition(":")[::2], "")
