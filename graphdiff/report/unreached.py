"""Changed code that no run reached, as the rows of a report."""

from typing import NamedTuple

from graphdiff.analysis import Analysis
from graphdiff.graph.lines import SourceLine
from graphdiff.wording.unreached import unreached_text


class UnreachedRow(NamedTuple):
    where: str
    text: str
    file: str
    lines: tuple[int, ...]

    @property
    def source(self) -> str:
        """The file and the first line, and how many more there are."""
        if not self.lines:
            return self.file
        more = f" and {len(self.lines) - 1} more" if len(self.lines) > 1 else ""
        return f"{SourceLine(self.file, self.lines[0])}{more}"


def unreached_rows(analysis: Analysis) -> list[UnreachedRow]:
    """Return one row for all the pieces of a definition that lack the same."""
    lines: dict[tuple[str, str, str], set[int]] = {}
    for found, line in zip(analysis.comparison.unreached, analysis.unreached_lines, strict=True):
        own = lines.setdefault((found.where, unreached_text(found), found.file), set())
        if line:
            own.add(line)
    rows = [UnreachedRow(*key, tuple(sorted(own))) for key, own in lines.items()]
    return sorted(rows, key=lambda row: (row.file, row.lines))
