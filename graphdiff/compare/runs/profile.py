"""How far apart two runs are after each module, which the page plots."""

from typing import NamedTuple


class Profile(NamedTuple):
    distances: tuple[tuple[str, float], ...]  # for each call, by the module's new name; "" is the whole model
    tolerance: float  # a module agrees up to this distance
    trial: str = ""  # of a scenario that makes several runs
