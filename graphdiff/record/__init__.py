"""The only way from a model's code to its graph."""

from graphdiff.errors import GraphdiffError


def require_torch() -> None:
    _require("torch", "a snapshot needs torch; install graphdiff into the environment that runs your model")


def require_numpy() -> None:
    _require("numpy", "running models with their own weights needs numpy; run `pip install numpy`")


def _require(package: str, cause: str) -> None:
    from importlib.util import find_spec

    if not find_spec(package):
        raise GraphdiffError(cause)
