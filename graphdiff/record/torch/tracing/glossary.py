"""Note what the author named: each module's class, and the plain settings that it holds."""

from typing import Any

from graphdiff.graph.glossary import Glossary, ModuleKind
from graphdiff.record.torch.inventory import Inventory
from graphdiff.record.torch.tracing.calls import shown
from graphdiff.record.torch.tracing.tape import Tape

_LONGEST = 6


def glossary_of(tape: Tape, inventory: Inventory) -> Glossary:
    paths: dict[tuple[str, tuple[tuple[str, str], ...]], list[str]] = {}
    for path, module in inventory.modules.values():
        own = ((name, value) for name, value in vars(module).items() if name.isidentifier() and name[0] != "_")
        settings = tuple((name, _text(value)) for name, value in own if name != "training" and _is_plain(value))
        paths.setdefault((type(module).__name__, settings), []).append(path)
    kinds = tuple(ModuleKind(name, dict(settings), tuple(found)) for (name, settings), found in paths.items())
    return Glossary(kinds, dict(sorted(tape.defaults.items())))


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return 0 < len(value) <= _LONGEST and all(type(item) in (int, float, bool) for item in value)
    return value is None or type(value) in (int, float, bool)


def _text(value: Any) -> str:
    return shown(value[0] if isinstance(value, tuple | list) and len(set(value)) == 1 else value)
