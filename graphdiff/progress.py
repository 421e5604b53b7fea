"""Lets long work say which step it is on, without knowing who listens."""

from collections.abc import Callable
from contextvars import ContextVar

listener: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)


def announce(step: str, checks_left: int = 0) -> None:
    """Say what is being done. A line break parts the steps of jobs that run at once."""
    if checks_left:
        step += f", {checks_left} more {'check' if checks_left == 1 else 'checks'} to come"
    if listen := listener.get():
        listen(step)
