"""Find the files from which pre-commit and prek take their hooks."""

from pathlib import Path
from typing import NamedTuple

from graphdiff.config.toml import parse_toml
from graphdiff.setup.text import text_of


class HookFile(NamedTuple):
    name: str  # from the repository's root
    table: tuple[str, ...] = ()  # the keys above `repos`

    @property
    def is_toml(self) -> bool:
        return self.name.endswith(".toml")


DEFAULT = HookFile(".pre-commit-config.yaml")  # the only one that pre-commit finds by itself
_IN_PREKS_ORDER = (
    HookFile("prek.toml"),
    DEFAULT,
    HookFile(".pre-commit-config.yml"),
    HookFile("pyproject.toml", ("tool", "prek")),
    HookFile("Cargo.toml", ("package", "metadata", "prek")),
    HookFile("Cargo.toml", ("workspace", "metadata", "prek")),
)


def in_force(root: Path, named: str = "") -> list[HookFile]:
    """Return the file that this clone uses, then any other that a teammate's pre-commit or prek would.

    `named` is the file that the installed git hook was given.
    """
    present = [file for file in _IN_PREKS_ORDER if _holds_hooks(root, file)]
    own = [file for file in present if file.name == named][:1]
    if not own and named and (root / named).is_file():
        own = [HookFile(named)]
    return list(dict.fromkeys([*own, *present[:1], *(file for file in present if file == DEFAULT)])) or [DEFAULT]


def shadowed(root: Path, used: list[HookFile]) -> list[str]:
    """Return the names of the files that hold hooks and are not read."""
    names = {file.name for file in used}
    return [file.name for file in _IN_PREKS_ORDER if file.name not in names and _holds_hooks(root, file)]


def _holds_hooks(root: Path, file: HookFile) -> bool:
    if not file.table:
        return (root / file.name).is_file()
    text = text_of(root / file.name)
    table = parse_toml(text.encode(), file.name) if "prek" in text else {}
    for key in file.table:
        if not isinstance(table, dict) or key not in table:
            return False
        table = table[key]
    return True
