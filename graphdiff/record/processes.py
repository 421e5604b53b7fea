"""What differs between systems in talking to the worker, and in ending it."""

import contextlib
import os
import signal
import subprocess
import sys

if sys.platform == "win32":
    import msvcrt
    from multiprocessing.connection import PipeConnection as Pipe
else:
    from multiprocessing.connection import Connection as Pipe

__all__ = ["Pipe", "descriptor_of", "kill_group", "take_standard_input"]


def descriptor_of(pipe: Pipe) -> int:
    """Return a file descriptor with which the pipe can be a program's standard input."""
    if sys.platform == "win32":
        return msvcrt.open_osfhandle(pipe.fileno(), 0)
    return pipe.fileno()


def take_standard_input() -> Pipe:
    """Return the pipe that is standard input, and put the null device in its place.

    On Windows, a Python that inherits a pipe which its parent is reading hangs as it starts.
    """
    descriptor = os.dup(0)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    if sys.platform == "win32":
        return Pipe(msvcrt.get_osfhandle(descriptor))
    return Pipe(descriptor)


def kill_group(leader: int = 0) -> None:
    """Kill a process that was started in a new session, and all that it started. 0 stands for this one."""
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(leader or os.getpid())], capture_output=True)
    else:
        with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS refuses where only zombies are left
            os.killpg(leader, signal.SIGKILL)
