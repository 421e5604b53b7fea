"""Where in the user's code a node was made. An anchor holds no line number, so moving code leaves it as it is.

Anchors only explain. They are never compared, and are in no fingerprint.
"""

from collections.abc import Mapping

from msgspec import Struct


class Anchor(Struct, frozen=True, array_like=True):
    file: str  # from the repository's root
    scope: str  # the classes and functions around it, as in Block.forward
    statement: str  # a digest of the statement's syntax
    repeat: int = 0  # how many equal statements stand before it in the scope
    part: int = 0  # which of the statement's expressions; 0 is the whole


class ModuleAnchors(Struct, frozen=True):
    """By the module's path."""

    built: Mapping[str, Anchor] = {}
    called: Mapping[str, Anchor] = {}


class Uses(Struct, frozen=True, array_like=True):
    """An anchor as it is stored: once, with all that it stands for."""

    anchor: Anchor
    nodes: list[str]  # keys
    builds: list[str]  # module paths
    calls: list[str]


def tabulated(nodes: Mapping[str, Anchor], modules: ModuleAnchors) -> list[Uses]:
    """Return the anchors as stored, in the order of the nodes, so that distant edits change distant lines."""
    built, called = sorted(modules.built), sorted(modules.called)
    anchors = [*nodes.values(), *(modules.built[path] for path in built), *(modules.called[path] for path in called)]
    table = {anchor: Uses(anchor, [], [], []) for anchor in dict.fromkeys(anchors)}
    for key, anchor in nodes.items():
        table[anchor].nodes.append(key)
    for path in built:
        table[modules.built[path]].builds.append(path)
    for path in called:
        table[modules.called[path]].calls.append(path)
    return list(table.values())


def spread(table: list[Uses]) -> tuple[dict[str, Anchor], ModuleAnchors]:
    """Return the anchors of the nodes and of the modules in a stored table."""
    return {key: uses.anchor for uses in table for key in uses.nodes}, ModuleAnchors(
        {path: uses.anchor for uses in table for path in uses.builds},
        {path: uses.anchor for uses in table for path in uses.calls},
    )
