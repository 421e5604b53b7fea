"""What graphdiff raises and warns about."""

import os


class GraphdiffError(Exception):
    """Input that graphdiff cannot use. The message names the file, the line and the cause."""

    def __init__(
        self, cause: str, source: str | None = None, line: int | None = None, column: int | None = None
    ) -> None:
        self.cause, self.source, self.line, self.column = cause, source, line, column
        place = ":".join(str(part) for part in (source, line, column) if part is not None)
        super().__init__(f"{place}: {cause}" if place else cause)


class NewerFormatError(GraphdiffError):
    """Unlike a damaged file, this one must be neither passed over nor written again."""

    def __init__(self, version: int, newest: int, source: str) -> None:
        cause = f"is in format {version}, and this graphdiff reads up to format {newest}; upgrade graphdiff"
        super().__init__(cause, source)


class MissingPackageError(GraphdiffError):
    """The file may well be sound, so it must not be passed over as a damaged one is."""


class GraphdiffWarning(UserWarning):
    """A graph loaded, but probably is not the one that its author meant to record."""


def show_if_debugging(error: BaseException) -> None:
    """Print the traceback of an error that graphdiff goes on after, if GRAPHDIFF_DEBUG is set."""
    if os.environ.get("GRAPHDIFF_DEBUG"):
        import traceback

        traceback.print_exception(error)
