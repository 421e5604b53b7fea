"""Give each op, tensor and module an anchor in the user's code."""

import contextlib
import itertools
import os
from functools import cache

from graphdiff.graph.anchors import Anchor, ModuleAnchors
from graphdiff.graph.names import last, parent
from graphdiff.graph.syntax import LARGEST_FILE, Syntax, parsed
from graphdiff.project import path_within, project_root, repository_around
from graphdiff.record.torch.frames import Site, is_library
from graphdiff.record.torch.inventory import Inventory
from graphdiff.record.torch.tracing.assignments import Assignments, Expression
from graphdiff.record.torch.tracing.building import BuildSites
from graphdiff.record.torch.tracing.tape import Tape


def add_anchors(tape: Tape, inventory: Inventory, builds: BuildSites | None, files: "ProjectFiles") -> ModuleAnchors:
    """Give the tape's nodes their anchors, and return those of the modules."""
    of_site, assignments = cache(files.anchor_of_site), Assignments(files.syntax)
    for index, site in tape.sites.items():
        tape.nodes[index].anchor = of_site(site, site[0].co_filename)
    modules = dict(inventory.modules.values())
    for key, index in tape.state_nodes.items():
        state = inventory.state[key]
        if (owner := modules.get(parent(state.names[0]))) is not None:
            tape.nodes[index].anchor = files.anchor(assignments.of_attribute(owner, last(state.names[0]), state.tensor))
    written: dict[str, Expression | None] = {}
    built = {}
    for path, module in modules.items():  # owners come first
        if path and (owner := modules.get(parent(path))) is not None and last(path) in owner._modules:
            written[path] = assignments.of_child(owner, last(path), module, written.get(parent(path)))
        watched = builds.site_of(module) if builds else None
        if anchor := (watched and of_site(watched, watched[0].co_filename)) or files.anchor(written.get(path)):
            built[path] = anchor
    called = ((path, of_site(site, site[0].co_filename)) for path, site in tape.module_sites.items())
    return ModuleAnchors(built, {path: anchor for path, anchor in called if anchor})


class ProjectFiles:
    def __init__(self) -> None:
        self._root = project_root()
        self._known: dict[str, tuple[str, Syntax] | None] = {}

    def syntax(self, file: str) -> Syntax | None:
        return found[1] if (found := self.opened(file)) else None

    def anchor(self, expression: Expression | None) -> Anchor | None:
        if not expression or not (found := self.opened(expression.file)):
            return None
        return found[1].anchor(found[0], expression.statement, expression.node)

    def anchor_of_site(self, site: Site, file: str) -> Anchor | None:
        """Return an instruction's anchor. `file` is in the cache's key, as equal code in two files compares equal."""
        if not (found := self.opened(file)):
            return None
        code, offset = site
        line, end_line, column, end_column = next(itertools.islice(code.co_positions(), max(offset, 0) // 2, None))
        place = found[1].at(line or 0, column, (end_line, end_column))
        return found[1].anchor(found[0], *place) if place else None

    def opened(self, file: str) -> tuple[str, Syntax] | None:
        """Return a file's path in its project and its syntax, or None if it is not the project's own."""
        if file not in self._known:
            self._known[file] = None
            if file and not is_library(file) and (path := self._path(file)):
                with contextlib.suppress(OSError), open(file, "rb") as stream:
                    if syntax := parsed(stream.read(LARGEST_FILE + 1)):
                        self._known[file] = path, syntax
        return self._known[file]

    def _path(self, file: str) -> str | None:
        """Return a file's path in its project, or None if it is in none, as that path would tell about the machine."""
        own_root = repository_around(os.path.dirname(file) or os.curdir)
        if own_root and not os.path.exists(os.path.join(self._root, ".git")):
            return path_within(own_root, file)
        is_project = os.path.dirname(self._root) != self._root
        return (path_within(self._root, file) if is_project else None) or (own_root and path_within(own_root, file))
