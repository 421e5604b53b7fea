"""Tell which module of the old model each module of the new one can be compared with."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from graphdiff.compare.comparison import Comparison
from graphdiff.graph.model import OP, STATE_ROLES
from graphdiff.graph.names import is_within, paired_modules, prefixes
from graphdiff.graph.ops import REARRANGING


class ModulePairs(NamedTuple):
    """Modules go by their new names."""

    former_names: Mapping[str, str] = {}  # of the renamed modules
    moved_borders: frozenset[str] = frozenset()  # an op is inside on one side and outside on the other

    def former_name(self, module: str) -> str:
        return self.former_names.get(module, module)

    def holds_any(self, module: str, tensors: Iterable[str]) -> bool:
        """Return True if one of these tensors lies in the module, under its old or its new name."""
        return any(is_within(name, module) or is_within(name, self.former_name(module)) for name in tensors)


def module_pairs(comparison: Comparison) -> ModulePairs:
    old, new = comparison.old, comparison.new
    paired = [(old.nodes[a], new.nodes[b]) for a, b in enumerate(old.partner) if b >= 0]
    tensors = ((y.name or "", x.name or "") for x, y in paired if x.role in STATE_ROLES and x.name != y.name)
    former = {after: before for after, before in paired_modules(tensors).items() if after and before}
    later: dict[str, list[str]] = {}
    for after, before in former.items():
        later.setdefault(before, []).append(after)
    moved: set[str] = set()
    homes = {
        (x.module or "", y.module or "") for x, y in paired if x.role == OP and x.op == y.op and x.op not in REARRANGING
    }
    for was, now in homes:
        if was != now:
            moved.update(module for module in prefixes(now) if not is_within(was, former.get(module, module)))
            renamed = (module for before in prefixes(was) for module in later.get(before, [before]))
            moved.update(module for module in renamed if not is_within(now, module))
    return ModulePairs(former, frozenset(moved - {""}))
