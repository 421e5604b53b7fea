"""Let Linux's Landlock refuse every write of a process, and of its children, outside a few folders."""

import contextlib
import ctypes
import errno
import os
import struct
import sys
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # the same on every architecture
_ASK_VERSION, _PATH_BENEATH, _SET_NO_NEW_PRIVILEGES = 1, 1, 38
_FIRST_WITH_TRUNCATE = 3  # under an older ABI, a file can be emptied through a link
# Writing a file (bit 1), removing and making each kind of file (4 to 12), moving or linking (13), and truncating (14).
_ALL_WRITES, _FILE_WRITES = 0b111_1111_1111_0010, 0b100_0000_0000_0010
_CACHE_VARIABLES = ("XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "TORCH_HOME", "TORCHINDUCTOR_CACHE_DIR")
_METADATA_EVENTS = frozenset(("os.chmod", "os.chown", "os.utime", "os.setxattr", "os.removexattr"))


def may_use_kernel() -> bool:
    return sys.platform == "linux" and not os.environ.get("GRAPHDIFF_PORTABLE")


def can_confine() -> bool:
    """Return True if this kernel can make a link read-only."""
    with contextlib.suppress(OSError):
        return may_use_kernel() and system_call(_CREATE_RULESET, None, 0, _ASK_VERSION) >= _FIRST_WITH_TRUNCATE
    return False


def writable_folders(protected: Collection[str]) -> list[str]:
    """Return the folders of devices and caches, but for any that overlaps a protected path."""
    caches = (os.environ.get(name) for name in _CACHE_VARIABLES)
    folders = map(
        os.path.realpath, ("/dev", "/dev/null", "/proc", os.path.expanduser("~/.cache"), *filter(None, caches))
    )
    starts = [os.path.join(path, "") for path in protected]
    return [
        folder
        for folder in folders
        if not any(start.startswith(f"{folder}/") or f"{folder}/".startswith(start) for start in starts)
    ]


def confine(scratch: str, writable: Collection[str]) -> None:
    """Give up writing, except in these folders. Temporary files go to `scratch`, which must be among them."""
    # The system's temporary folder may hold the user's files, and Landlock cannot exempt a part of a folder.
    tempfile.tempdir = tempfile.mkdtemp(dir=scratch)
    os.putenv("TMPDIR", tempfile.tempdir)
    ruleset = system_call(_CREATE_RULESET, struct.pack("=Q", _ALL_WRITES), 8, 0)
    for folder in filter(os.path.exists, writable):
        allowed = _ALL_WRITES if os.path.isdir(folder) else _FILE_WRITES
        descriptor = os.open(folder, os.O_PATH)
        system_call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", allowed, descriptor), 0)
        os.close(descriptor)
    give_up_new_privileges()
    system_call(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)

    def guard_metadata(event: str, arguments: tuple[Any, ...]) -> None:
        """Refuse a change of a file's mode, owner or times, which Landlock does not cover."""
        if event in _METADATA_EVENTS and not isinstance(arguments[0], int):
            path = os.fsdecode(arguments[0])
            if not is_below(os.path.realpath(path), writable):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)

    sys.addaudithook(guard_metadata)


def is_below(path: str, folders: Collection[str]) -> bool:
    """Return True if the path is one of the folders, or lies in one."""
    return any(Path(path).is_relative_to(folder) for folder in folders)


def give_up_new_privileges() -> None:
    """Promise not to gain privileges, which the kernel asks of a process that restricts itself."""
    ctypes.CDLL(None).prctl(_SET_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def system_call(number: int, *arguments: int | bytes | None) -> int:
    """Return the result of a system call that Python has no function for, or raise OSError."""
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in (number, *arguments)]
    result: int = ctypes.CDLL(None, use_errno=True).syscall(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
