"""Dotted parameter and module names, and the globs for them and for paths."""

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


def is_under(path: str, glob: str) -> bool:
    """Return True if the glob is or matches the path or a folder above it. `**/` may stand for no folder at all."""
    if glob in (path, ".") or path.startswith(f"{glob}/"):
        return True
    return any(fnmatchcase(path, form) or fnmatchcase(path, f"{form}/*") for form in (glob, glob.replace("**/", "")))


def paired_modules(tensors: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return the other version's name for each module around these pairs of tensors. The first pair decides.

    >>> paired_modules([("body.fc.weight", "net.dense.weight")])
    {'body.fc': 'net.dense', 'body': 'net', '': ''}
    """
    found: dict[str, str] = {}
    for name, other_name in tensors:
        own, other = parent(name), parent(other_name)
        while own not in found:
            found[own] = other
            own, other = parent(own), parent(other)
    return found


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
