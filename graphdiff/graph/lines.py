"""Turn an anchor into a line of the code as it is now."""

import posixpath
import re
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from graphdiff.errors import GraphdiffError
from graphdiff.graph.anchors import Anchor
from graphdiff.graph.syntax import LARGEST_FILE, Syntax, parsed
from graphdiff.project import Code

_MOST_FILES = 2_000  # that are searched for code that has moved


class SourceLine(NamedTuple):
    file: str  # from the repository's root
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Lines:
    def __init__(self, code: Code) -> None:
        self._code = code
        self._files: dict[str, Syntax | None] = {}
        self._texts: dict[str, list[bytes]] = {}
        self._files_by_scope: dict[tuple[str, str], list[str]] = {}

    def of(self, anchor: Anchor) -> SourceLine | None:
        """Return the line of the anchor's statement, wherever it has moved, or None."""
        syntax = self._syntax(anchor.file)
        if syntax and anchor.scope in syntax.scopes:
            return SourceLine(anchor.file, line) if (line := syntax.line_of(anchor)) else None
        if syntax and (line := syntax.line_elsewhere(anchor)):
            return SourceLine(anchor.file, line)
        found = [
            SourceLine(file, line)
            for file in self._defining_files(anchor)
            if (other := self._syntax(file)) and (line := other.line_of(anchor))
        ]
        same_name = [place for place in found if posixpath.basename(place.file) == posixpath.basename(anchor.file)]
        return next((places[0] for places in (found, same_name) if len(places) == 1), None)

    def of_function(self, anchor: Anchor) -> SourceLine | None:
        """Return the first line of the function around a statement that is gone."""
        syntax = self._syntax(anchor.file)
        return SourceLine(anchor.file, line) if syntax and (line := syntax.headers.get(anchor.scope)) else None

    def of_piece(self, file: str, name: str, place: int) -> int | None:
        """Return the line of a definition's piece. For a definition that is gone, return that of its class."""
        from graphdiff.graph.pieces import pieces_of

        syntax = self._syntax(file)
        if not syntax:
            return None
        pieces = pieces_of(syntax.definitions(name))
        if pieces:
            return pieces[min(place, len(pieces) - 1)].line
        return syntax.headers.get(name) or syntax.headers.get(name.rpartition(".")[0])

    def required_parameters(self, file: str, method: str) -> list[str]:
        """Return the parameters that a caller of a method has to give."""
        from graphdiff.graph.pieces import Function, parameters_of

        syntax = self._syntax(file)
        found = syntax.definitions(method) if syntax else []
        if not found or not isinstance(found[-1], Function):
            return []
        parameters = parameters_of(found[-1])
        return [name for name, default in parameters.items() if default is None and name not in ("self", "cls")]

    def read_now(self, files: Iterable[str]) -> None:
        for file in files:
            self._syntax(file)

    def text(self, line: SourceLine) -> str:
        if line.file not in self._texts:
            self._texts[line.file] = (self._read(line.file) or b"").splitlines()
        return b"".join(self._texts[line.file][line.line - 1 : line.line]).decode("utf-8-sig", "replace").strip()

    def _defining_files(self, anchor: Anchor) -> list[str]:
        """Return the files that define the anchor's class or function. Top-level code goes by its file's name."""
        key = outermost, name = anchor.scope.partition(".")[0], posixpath.basename(anchor.file)
        if key not in self._files_by_scope:
            self._files_by_scope[key] = [
                path
                for path, defined in self._definitions.items()
                if (outermost.encode(errors="replace") in defined if outermost else posixpath.basename(path) == name)
            ]
        return self._files_by_scope[key]

    @cached_property
    def _definitions(self) -> dict[str, set[bytes]]:
        paths = [path for path in self._code.paths() if path.endswith(".py")][:_MOST_FILES]
        return {path: set(re.findall(rb"(?:class|def) ([^\s(:\[]+)", self._read(path) or b"")) for path in paths}

    def _syntax(self, file: str) -> Syntax | None:
        if file not in self._files:
            self._files[file] = parsed(self._read(file))
        return self._files[file]

    def _read(self, file: str) -> bytes | None:
        try:
            return self._code.read(file, LARGEST_FILE + 1)
        except GraphdiffError:  # a partial clone may lack it, and a verdict does not depend on it
            return None
