"""Dotted parameter and module names."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

_DIGITS = re.compile(r"\d+")


def parent(name: str) -> str:
    return name.rpartition(".")[0]


def last(name: str) -> str:
    return name.rpartition(".")[2]


def prefixes(name: str) -> list[str]:
    """`a.b.c` gives `a`, `a.b` and `a.b.c`."""
    parts = name.split(".")
    return [".".join(parts[:count]) for count in range(1, len(parts) + 1)]


def is_within(name: str, module: str) -> bool:
    return not module or name == module or name.startswith(module + ".")


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Return True if a glob matches the name or a module around it. `body.*` includes `body` itself."""
    return bool(name) and any(fnmatchcase(part, glob) for glob in patterns for part in (*prefixes(name), f"{name}."))


def common_module(names: Iterable[str]) -> str:
    shared = []
    for parts in zip(*(name.split(".") for name in names), strict=False):
        if len(set(parts)) > 1:
            break
        shared.append(parts[0])
    return ".".join(shared)


def stem(name: str) -> str:
    """Return the name with its numbers blanked, so that renumbering does not change it."""
    return _DIGITS.sub("#", name)


def numbers(name: str) -> list[str]:
    return _DIGITS.findall(name)


def differing_parts(old: str, new: str) -> tuple[str, str, str]:
    """Return the module that two names share, and the parts in which they differ after it.

    >>> differing_parts("body.2.conv.weight", "body.3.conv.weight")
    ('body', '2', '3')
    """
    shared = common_module((old, new))
    skip = shared.count(".") + 1 if shared else 0
    before, after = old.split(".")[skip:], new.split(".")[skip:]
    while before and after and before[-1] == after[-1]:
        before.pop()
        after.pop()
    return shared, ".".join(before), ".".join(after)


def snake_case(name: str) -> str:
    """`MaxPool2d` is `max_pool2d`, and `LSTMCell` is `lstm_cell`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z])", "_", name).lower()
