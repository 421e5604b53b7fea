"""Tell the Action's verdict why a committed snapshot may not show the code of its commit."""

from graphdiff.analysis import analyse
from graphdiff.errors import GraphdiffError, NewerFormatError
from graphdiff.gate.dumps import ModelChange
from graphdiff.gate.versions import FileVersion
from graphdiff.git.trees import Tree
from graphdiff.record.staleness import Staleness, staleness_of
from graphdiff.verdict import Stale


def staleness(head: Tree, recorded: ModelChange) -> Stale | None:
    """Return why the snapshot is stale, or None. A model that cannot be recorded counts as stale."""
    path, graph = recorded.path, recorded.new
    if not graph:
        return Stale(path, f"could not be verified: {str(recorded.error).removeprefix(f'{path}: ')}")
    command, file = "graphdiff snapshot", head.link_target(path) or path
    if file not in head.blobs:
        return Stale(path, "is not committed", command)
    try:
        stored = FileVersion(head, file, path).graph
    except NewerFormatError as error:
        return Stale(path, error.cause)
    except GraphdiffError as error:
        return Stale(path, f"cannot be read: {error.cause}", command)
    analysis = analyse(stored, graph, f"{path}   as stored → as the code gives it", code=head)
    why = staleness_of(analysis.comparison)
    if why is Staleness.OTHER_MODEL:
        return Stale(path, "is stale: the code gives another model", command, analysis.with_code_read())
    if why is Staleness.OTHER_EXAMPLE:
        return Stale(path, "is stale: the recipe gives another example", command)
    return Stale(path, "is stale: it was not taken as it is now configured", command) if why else None
