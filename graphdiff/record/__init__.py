"""The only way from a model's code to its graph."""

from graphdiff.errors import GraphdiffError


def require_torch() -> None:
    from importlib.util import find_spec

    if not find_spec("torch"):
        raise GraphdiffError("a snapshot needs torch; install graphdiff into the environment that runs your model")
