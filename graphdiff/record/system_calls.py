"""Learn from Linux which paths a process opens or looks for, also in compiled code that Python cannot watch.

A seccomp filter holds each such system call until a listener has logged its path. The listener is a process, since
compiled code keeps Python's lock while it waits.
"""

import contextlib
import ctypes
import os
import select
import socket
import struct
import sys
import tempfile
from collections.abc import Callable, Iterator
from enum import IntEnum
from functools import cache
from typing import NamedTuple

from graphdiff.record.confinement import give_up_new_privileges, may_use_kernel, system_call


class Action(IntEnum):
    READ = 0
    WRITE = 1
    LIST = 2
    LOOK = 3  # only asks whether the path is there
    UNKNOWN = 4  # the path could not be read


class _Call(NamedTuple):
    """A system call's numbers on x86-64 and on ARM64, and the positions of its arguments."""

    numbers: tuple[int, int | None]
    path: int  # if it is not the first, the first is the folder at which it starts
    open_flags: int | None = None
    stat_flags: int | None = None
    action: Action = Action.LOOK


_CALLS = (
    _Call((2, None), 0, open_flags=1),  # open
    _Call((257, 56), 1, open_flags=2),  # openat
    _Call((437, 437), 1, action=Action.READ),  # openat2
    _Call((4, None), 0),  # stat
    _Call((262, 79), 1, stat_flags=3),  # newfstatat
    _Call((332, 291), 1, stat_flags=2),  # statx
    _Call((21, None), 0),  # access
    _Call((269, 48), 1),  # faccessat
    _Call((439, 439), 1),  # faccessat2
)
_MACHINES = {"x86_64": (0, 0xC000003E, 317), "aarch64": (1, 0xC00000B7, 277)}  # column, audit id, seccomp's number
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06  # BPF's instructions
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_NO_FOLLOW_OR_NO_PATH = 0x1100  # lstat and fstat, which are many and lead to no file's content
_SET_FILTER, _WITH_LISTENER_IN_ALL_THREADS = 1, 0b11001
_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104  # the listener's ioctls
_CONTINUE, _WAKE_ON_THIS_CORE, _SET_PTRACER, _CURRENT_FOLDER = 1, 1, 0x59616D61, -100
_NOTIFICATION = struct.Struct("=QIIiIQ6Q")
_LONGEST_PATH = 4096


class PathLog:
    """The paths that this process uses from now on, but for those that `is_wanted` rejects."""

    def __init__(self, is_wanted: Callable[[Action, str], bool]) -> None:
        self._first_process, self._log = os.getpid(), -1
        if may_use_kernel() and os.uname().machine in _MACHINES and sys.maxsize > 2**32:
            with contextlib.suppress(OSError):  # an old kernel, or a container that forbids it
                self._log = _start_listener(is_wanted)

    def entries(self) -> list[tuple[Action, str]] | None:
        """Return the uses by this process, its children and the process that began the log; None if not known."""
        if self._log < 0:
            return None
        found, own = [], os.getpid()
        for entry in os.pread(self._log, os.fstat(self._log).st_size, 0).split(b"\0")[:-1]:
            process, parent, action, path = entry.split(b" ", 3)
            if int(process) in (0, own, self._first_process) or int(parent) == own:
                found.append((Action(int(action)), os.fsdecode(path)))
        return None if any(action is Action.UNKNOWN for action, _ in found) else found


def _start_listener(is_wanted: Callable[[Action, str], bool]) -> int:
    """Fork the listener, hand it this process's system calls, and return the descriptor of its log."""
    column, architecture, seccomp = _MACHINES[os.uname().machine]
    calls = {number: call for call in _CALLS if (number := call.numbers[column]) is not None}
    os.stat(f"/proc/{os.getpid()}/mem")  # the listener cannot work without /proc
    with tempfile.TemporaryFile() as file:
        log = os.dup(file.fileno())
    ours, theirs = socket.socketpair()
    if not (child := os.fork()):
        try:
            ours.close()
            listener = socket.recv_fds(theirs, 1, 1)[1][0]
            # Whoever waits for the end of one of the parent's pipes must not wait for this process.
            for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - {listener, log}:
                os.closerange(descriptor, descriptor + 1)
            _listen(listener, log, calls, is_wanted)
        finally:
            os._exit(0)
    with ours, theirs:
        ctypes.CDLL(None).prctl(_SET_PTRACER, ctypes.c_ulong(child))  # lets it read the paths from our memory
        give_up_new_privileges()
        code = _filter(architecture, calls)
        instructions = ctypes.create_string_buffer(code)
        program = struct.pack("HP", len(code) // 8, ctypes.addressof(instructions))
        listener = system_call(seccomp, _SET_FILTER, _WITH_LISTENER_IN_ALL_THREADS, program)
        socket.send_fds(ours, [b"."], [listener])
        os.close(listener)
    return log


def _filter(architecture: int, calls: dict[int, _Call]) -> bytes:
    """Return the BPF program that sends these calls to the listener. A jump counts the instructions that it skips."""
    allow, notify = (_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _NOTIFY)
    program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, architecture), allow, (_LOAD, 0, 0, 0)]
    for number, call in calls.items():
        body = [notify]
        if call.stat_flags is not None:
            body = [(_LOAD, 0, 0, 16 + 8 * call.stat_flags), (_IF_ANY_BIT, 0, 1, _NO_FOLLOW_OR_NO_PATH), allow, notify]
        program += [(_IF_EQUAL, 0, len(body), number), *body]
    return b"".join(struct.pack("=HBBI", *instruction) for instruction in (*program, allow))


def _listen(listener: int, log: int, calls: dict[int, _Call], is_wanted: Callable[[Action, str], bool]) -> None:
    """Log each call and let it go on, until no watched process is left."""
    import fcntl

    with contextlib.suppress(OSError):  # it only saves time, and came with Linux 6.6
        fcntl.ioctl(listener, _SET_FLAGS, _WAKE_ON_THIS_CORE)
    for notification in _notifications(listener):
        key, thread, _, number, _, _, *arguments = _NOTIFICATION.unpack(notification)
        call = calls[number]
        try:
            action, path = _action(call, arguments), _path(thread, call, arguments)
            if path and is_wanted(action, path):
                os.write(log, b"%b %d %b\0" % (_process_and_parent(thread), action, os.fsencode(path)))
        except (OSError, OverflowError):
            os.write(log, b"0 0 %d \0" % Action.UNKNOWN)
        with contextlib.suppress(FileNotFoundError):  # the caller was killed meanwhile
            fcntl.ioctl(listener, _SEND, struct.pack("=QqiI", key, 0, 0, _CONTINUE))


def _notifications(listener: int) -> Iterator[bytes]:
    import fcntl

    poll = select.poll()
    poll.register(listener, select.POLLIN)
    while poll.poll()[0][1] & select.POLLIN:
        with contextlib.suppress(FileNotFoundError):  # a signal has interrupted the call
            yield fcntl.ioctl(listener, _RECEIVE, bytes(_NOTIFICATION.size))


def _action(call: _Call, arguments: list[int]) -> Action:
    if call.open_flags is None:
        return call.action
    flags = arguments[call.open_flags]
    if flags & (os.O_TRUNC | os.O_EXCL):
        return Action.WRITE
    if flags & (os.O_PATH | os.O_WRONLY):
        return Action.LOOK
    return Action.LIST if flags & os.O_DIRECTORY else Action.READ


def _path(thread: int, call: _Call, arguments: list[int]) -> str:
    """Return the absolute path that a waiting call names, or "" if it names none."""
    if not arguments[call.path]:
        return ""
    memory = os.open(f"/proc/{thread}/mem", os.O_RDONLY)
    try:
        path = os.fsdecode(os.pread(memory, _LONGEST_PATH, arguments[call.path]).partition(b"\0")[0])
    finally:
        os.close(memory)
    if path and not path.startswith("/"):
        folder = ctypes.c_int(arguments[0]).value if call.path else _CURRENT_FOLDER
        start = "cwd" if folder == _CURRENT_FOLDER else f"fd/{folder}"
        path = os.path.join(os.readlink(f"/proc/{thread}/{start}"), path)
    return path


@cache
def _process_and_parent(thread: int) -> bytes:
    with open(f"/proc/{thread}/status", "rb") as status:
        return b" ".join(line.split()[1] for line in status if line.startswith((b"Tgid:", b"PPid:")))
