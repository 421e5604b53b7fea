"""Let code for another machine run on this one. A stand-in is used only where the code would otherwise stop.

They change the process for good, so only the worker's jobs get them.
"""

import contextlib
import traceback
from collections.abc import Collection, Iterator

from graphdiff.graph.facts import StandIn
from graphdiff.graph.model import Graph
from graphdiff.record.torch.stand_ins import device, one_rank
from graphdiff.record.torch.stand_ins.imports import Importer, lacking_attention


class StandIns:
    """Installs the wanted stand-ins, and those for absent packages. The project's own modules never get one."""

    def __init__(self, wanted: Collection[StandIn], own_modules: Collection[str]) -> None:
        self._wanted, self._importer = wanted, Importer(own_modules, wanted)
        self._importer.install()
        if StandIn.GPU in wanted:
            device.install()
        if StandIn.RANKS in wanted:
            one_rank.install()

    @contextlib.contextmanager
    def refusing_misuse(self) -> Iterator[None]:
        """Raise afterwards if the model used an absent package, even if something caught the error at the time."""
        try:
            yield
        finally:
            if self._importer.misuses:
                raise self._importer.misuses[0]

    def name_in(self, graph: Graph) -> None:
        used = sorted({*self._wanted, *self._importer.attention})
        graph.add_facts(stand_ins=tuple(map(str, used)), absent_packages=tuple(sorted(self._importer.inert)))


def stand_in_for(error: BaseException) -> StandIn | None:
    """Return the stand-in with which the code would not have raised this error, or the one that led to it."""
    cause: BaseException | None = error
    seen: set[int] = set()
    while cause and id(cause) not in seen:
        seen.add(id(cause))
        places = list(traceback.walk_tb(cause.__traceback__))
        if one_rank.would_mend(cause, places):
            return StandIn.RANKS
        if device.would_mend(places):
            return StandIn.GPU
        if places and (library := lacking_attention(cause, *places[-1])):
            return library
        cause = cause.__cause__ or cause.__context__
    return None
