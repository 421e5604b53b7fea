"""Whether a stored snapshot is what the code of its commit gives."""

from graphdiff.analysis import analyse
from graphdiff.errors import GraphdiffError, NewerFormatError
from graphdiff.gate.dumps import Changed
from graphdiff.gate.versions import Version
from graphdiff.git.trees import Tree
from graphdiff.verdict import Stale


def staleness(head: Tree, recorded: Changed) -> Stale | None:
    """A model that cannot be recorded is not known to be fresh, and so fails too."""
    path, graph = recorded.path, recorded.new
    if not graph:
        return Stale(path, f"could not be verified: {str(recorded.error).removeprefix(f'{path}: ')}")
    command, file = "graphdiff snapshot", head.link_target(path) or path
    if file not in head.blobs:
        return Stale(path, "is not committed", command)
    try:
        stored = Version(head, file, path).graph
    except NewerFormatError as error:
        return Stale(path, error.cause)
    except GraphdiffError as error:
        return Stale(path, f"cannot be read: {error.cause}", command)
    analysis = analyse(stored, graph, f"{path}   as stored → as the code gives it", code=head)
    if analysis.comparison.changes:
        return Stale(path, "is stale: the code gives another model", command, analysis.with_code_read())
    if not stored.shows.modules or (stored.facts.mode, stored.facts.seed) != (graph.facts.mode, graph.facts.seed):
        return Stale(path, "is stale: it was not taken as it is now configured", command)
    return None
