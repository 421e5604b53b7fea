"""Guards: ops and settings that act only on rare values, in other dtypes or in training, so a probe may miss them."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property

from graphdiff.compare.comparison import ADDED, MODIFIED, REMOVED, REPLACED, Change, Setting, Version
from graphdiff.edits.facts.remarks import Guard
from graphdiff.graph import ops
from graphdiff.graph.idioms import idioms_by_node
from graphdiff.graph.idioms.idiom import Kind, Walker
from graphdiff.graph.model import Node

_TINY = 1e-4


class Guards:
    """Finds the guards of one version."""

    def __init__(self, version: Version) -> None:
        self.graph, self.nodes = version.graph, version.nodes

    @cached_property
    def _carries_data(self) -> list[bool]:
        """For each node, False if it is a mask or a position. Those take few values, and the probe meets them all."""
        return Walker(self.graph).carries_data

    def at(self, index: int) -> Guard | None:
        """Return the guard that this node is, or None if it is none."""
        node = self.nodes[index]
        if not node.op or not self._carries_data[index]:
            return None
        if node.op != ops.CAST and any(
            i.kind in (Kind.NORM, Kind.ACTIVATION) and not i.is_fused for i in idioms_by_node(self.graph).get(index, ())
        ):
            return None  # a step of a formula, whose settings are compared
        listed = ops.GUARD_SETTINGS | {"constant", "dtype"}
        settings = tuple(item for item in sorted((node.attrs or {}).items()) if item[0] in listed)
        if ops.is_dropout(node.op):
            return Guard(node.op, settings) if node.attr("p") != "0" else None
        is_guard = node.op in ops.GUARDS or (node.op == ops.CAST and _is_float(node))
        if is_guard or (node.op == ops.ADD and _is_tiny(node.attr("constant"))):
            return Guard(node.op, settings)
        rate = node.attr("dropout_p")
        return Guard(ops.DROPOUT, (("p", rate),)) if rate and rate != "0" else None


def is_guard_setting(setting: Setting) -> bool:
    return setting.key in ops.GUARD_SETTINGS or (setting.key == "constant" and any(map(_is_tiny, setting[1:])))


def traded_guards(changes: Iterable[Change], old: Guards, new: Guards) -> tuple[tuple[Guard, ...], tuple[Guard, ...]]:
    """Return the guards that were removed and those that were added. A guard that only moved is in neither."""
    changes = list(changes)
    gone = Counter(old.at(change.old) for change in changes if change.kind in (REMOVED, REPLACED, MODIFIED))
    come = Counter(new.at(change.new) for change in changes if change.kind in (ADDED, REPLACED, MODIFIED))
    return tuple(filter(None, gone - come)), tuple(filter(None, come - gone))


def _is_float(node: Node) -> bool:
    return "float" in (node.attr("dtype") or "")


def _is_tiny(text: str | None) -> bool:
    try:
        return 0 < abs(float(text or 0)) < _TINY
    except ValueError:
        return False
