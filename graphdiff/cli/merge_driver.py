from pathlib import Path

import typer

from graphdiff.cli import terminal
from graphdiff.errors import GraphdiffError
from graphdiff.files import read_bytes, write_atomically
from graphdiff.report.inert import printable


def run(ours: str, theirs: str, path: str) -> None:
    """For git: merge a snapshot by recording it from the merged code. The result replaces OURS."""
    from graphdiff.git.repository import Repository
    from graphdiff.record.merging import merged_snapshot

    sides = read_bytes(ours), read_bytes(theirs)
    # Until there is a result, the file is one conflict, so that neither side can pass for the merged model.
    Path(ours).write_bytes(b"<<<<<<< ours\n%b=======\n%b>>>>>>> theirs\n" % sides)
    try:
        write_atomically(ours, merged_snapshot(Repository.around(), path, *sides))
    except (GraphdiffError, OSError) as error:
        advice = "Once the code is merged, resolve it with: graphdiff snapshot"
        terminal.complain(f"{path} was not recorded: {error}. {advice}", "note")
        raise typer.Exit(terminal.DIFFERS) from None
    terminal.emit(f"{printable(path)}: recorded from the merged code\n")
