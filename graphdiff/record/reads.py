"""Note what a block of code read, and tell later, without running it, whether all of that is still the same."""

import contextlib
import functools
import hashlib
import importlib.machinery
import importlib.util
import os
import re
import site
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

_OWN = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_PACKAGE_FOLDERS = frozenset(("site-packages", "dist-packages"))
_PROCESSES = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn", "os.fork", "os.forkpty")
# These differ between a shell, an editor and a hook. Libraries read them, and no model depends on that.
_PASSING = re.compile(
    r"_|(OLD)?PWD|SHLVL|(PYTHON)?PATH|COLUMNS|LINES|(TERM|GIT_|PRE_COMMIT|VIRTUAL_ENV|KMP_|TORCHIND).*"
)
_NO_DATA = (".md", ".rst", ".dot", ".pyc", "__pycache__", ".git")
_FILE_NAME = re.compile(rb"""[\w-][\w.-]*\.\w+|\.\w+(?=["'])""")
_LARGE = 1 << 25  # bytes; a checkpoint is known by its size and time, since hashing it takes longer than recording
_CROWDED = 1000  # files; such a folder is a data set

_active: list["Watch"] = []


class Watch:
    def __init__(self, root: str) -> None:
        self._root = os.path.abspath(root)
        self._environment = dict(os.environ)
        self._seen: dict[tuple[str, str], str] = {}  # by kind and path, the state when it was first read
        self._written: set[str] = set()
        self._variables: set[str] = set()
        self._busy: set[int] = set()  # threads that are in here, whose own reading does not count
        self._in_doubt = False

    def reads(self) -> dict[str, Any] | None:
        """What the block depended on, for `still_holds`. None if that cannot be known."""
        if self._in_doubt:
            return None
        return {
            "installation": _installation(),
            "variables": {name: _digest(self._environment.get(name)) for name in sorted(self._variables)},
            "paths": sorted([kind, self._portable(path), state] for (kind, path), state in self._seen.items()),
        }

    def find_spec(self, name: str, path: Iterable[str] | None = None, target: object = None) -> None:
        """As an importer it finds nothing, and notes each place where a new file would change the answer."""
        with self._noting() as is_outermost:
            for folder in (sys.path if path is None else path) if is_outermost else ():
                self._note("module", os.path.join(folder, name.rpartition(".")[2]))

    @contextlib.contextmanager
    def _noting(self) -> Iterator[bool]:
        if (thread := threading.get_ident()) in self._busy:
            yield False
            return
        self._busy.add(thread)
        try:
            yield True
        except Exception:  # watching must never break the code that is watched
            self._in_doubt = True
        finally:
            self._busy.discard(thread)

    def _hear(self, event: str, arguments: tuple[Any, ...], caller: FrameType | None) -> None:
        with self._noting() as is_outermost:
            if not is_outermost:
                return
            first = arguments[0] if arguments else None
            if event == "open":
                if arguments[2] & (os.O_TRUNC | os.O_EXCL | os.O_WRONLY) and not isinstance(first, int):
                    self._written.add(os.path.abspath(os.fsdecode(arguments[0])))
                else:
                    self._note("file", first)
            elif event in ("sqlite3.connect", "ctypes.dlopen"):
                self._note("file", first)
            elif event == "variable":
                if not _PASSING.fullmatch(arguments[0]) or _is_for_user(caller):
                    self._variables.add(arguments[0])
            elif event == "socket.connect":
                self._in_doubt = True
            elif _is_for_user(caller):
                if event in ("os.listdir", "os.scandir"):
                    self._note("folder", first or os.curdir)
                elif event == "stat":  # by content, since C code often reads what Python only looked for
                    self._note("file", first)
                else:
                    self._in_doubt = True

    def _note(self, kind: str, name: Any) -> None:
        if not isinstance(name, str | bytes | os.PathLike):
            return
        path = os.path.abspath(os.fsdecode(name))
        if kind == "file" and os.path.basename(os.path.dirname(path)) == "__pycache__":
            with contextlib.suppress(ValueError):
                path = importlib.util.source_from_cache(path)
        if (kind, path) not in self._seen and path not in self._written and not _is_installed(path):
            self._seen[kind, path] = _STATES[kind](path)

    def _note_modules(self) -> None:
        for module in list(sys.modules.values()):
            with contextlib.suppress(AttributeError):  # asked in this way, a lazy module stays unloaded
                self._note("file", object.__getattribute__(module, "__dict__").get("__file__"))

    def _note_named_files(self) -> None:
        """C code opens files unheard. So a file counts if a text that was read holds its name, or its bare suffix."""
        names: set[str] = set()
        for kind, path in self._seen:
            if kind == "file" and os.path.isfile(path) and os.path.getsize(path) < 1 << 20:
                with open(path, "rb") as file:
                    if b"\0" not in (text := file.read()):
                        names.update(map(os.fsdecode, _FILE_NAME.findall(text)))
        for folder, folders, files in os.walk(self._root):
            if len(files) + len(folders) > _CROWDED or "pyvenv.cfg" in files or "conda-meta" in folders:
                folders.clear()
            folders[:] = [name for name in folders if not name.startswith(".") and name != "node_modules"]
            for name in files:
                is_named = name in names or (len(files) <= _CROWDED and os.path.splitext(name)[1] in names)
                if is_named and not name.endswith((".py", *_NO_DATA)):
                    self._note("file", os.path.join(folder, name))

    def _portable(self, path: str) -> str:
        for root in (self._root, os.path.realpath(self._root)):
            if (path + os.sep).startswith(os.path.join(root, "")):
                return os.path.relpath(path, root)
        return path


@contextlib.contextmanager
def watching(root: str) -> Iterator[Watch]:
    """Files inside `root` are kept by their relative paths, so the record also serves another checkout."""
    from unittest import mock  # slow to load, and `still_holds` has to be quick

    _listen()
    watch = Watch(root)
    with watch._noting():
        watch._note_modules()
    with contextlib.ExitStack() as undo:
        # Python raises no audit event for these.
        for name in ("stat", "lstat", "access"):
            undo.enter_context(mock.patch.object(os, name, _announcing("stat", getattr(os, name))))
        for name in ("exists", "isfile", "isdir"):  # on Windows they do not go through `os.stat`
            undo.enter_context(mock.patch.object(os.path, name, _announcing("stat", getattr(os.path, name))))
        kind = type(os.environ)
        undo.enter_context(mock.patch.object(kind, "__getitem__", _announcing("variable", kind.__getitem__, 1)))
        undo.enter_context(mock.patch.object(kind, "__iter__", _announcing("all variables", kind.__iter__)))
        sys.meta_path.insert(0, watch)
        undo.callback(sys.meta_path.remove, watch)
        _active.append(watch)
        undo.callback(_active.remove, watch)
        yield watch
    with watch._noting():
        watch._note_modules()
        watch._note_named_files()


def still_holds(reads: dict[str, Any], root: str) -> bool:
    """Whether the block would read the same again, in the checkout at `root`. A damaged record does not hold."""
    try:
        return (
            all(_digest(os.environ.get(name)) == value for name, value in reads["variables"].items())
            and all(_STATES[kind](os.path.join(root, path)) == state for kind, path, state in reads["paths"])
            and reads["installation"] == _installation()
        )
    except Exception:
        return False


@functools.cache  # an audit hook cannot be removed, so there is one for all watches
def _listen() -> None:
    events = {"open", "os.listdir", "os.scandir", "sqlite3.connect", "ctypes.dlopen", "socket.connect", *_PROCESSES}

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if event in events:
            for watch in _active:
                watch._hear(event, arguments, sys._getframe().f_back)

    sys.addaudithook(hear)


def _announcing(event: str, function: Callable[..., Any], skipped: int = 0) -> Callable[..., Any]:
    @functools.wraps(function)
    def announce(*arguments: Any, **options: Any) -> Any:
        for watch in _active:
            watch._hear(event, arguments[skipped:], sys._getframe().f_back)
        return function(*arguments, **options)

    for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):  # shutil looks functions up there
        if function in able:
            able.add(announce)
    return announce


def _is_for_user(frame: FrameType | None) -> bool:
    """Whether the user's code asked, perhaps through a library. What a library does as it loads is its own affair."""
    while frame:
        file = frame.f_code.co_filename
        if file != __file__ and (file.startswith(_OWN) or "importlib._" in file or "importlib/metadata" in file):
            return False
        if not file.startswith("<") and not _is_installed(file):
            return True
        frame = frame.f_back
    return False


@functools.lru_cache(maxsize=4096)
def _is_installed(path: str) -> bool:
    return (path + os.sep).startswith(_system_folders()) or not _PACKAGE_FOLDERS.isdisjoint(path.split(os.sep))


@functools.cache
def _system_folders() -> tuple[str, ...]:
    python = (sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib", "scripts"))
    return (_OWN, "/proc/", "/sys/", "/dev/", *python)


def _installation() -> str:
    """The Python, the installed packages, and graphdiff's code, which may be installed editable."""
    files = [os.path.join(at, name) for at, _, names in os.walk(_OWN) for name in names if name.endswith(".py")]
    on_path = [folder for folder in sys.path if os.path.basename(folder) in _PACKAGE_FOLDERS]
    for folder in filter(os.path.isdir, {*site.getsitepackages(), *on_path}):
        names = [name for name in os.listdir(folder) if name.endswith(("-info", ".pth", ".py", ".egg", ".egg-link"))]
        files += [os.path.join(folder, name) for name in names]
    stamps = [(file, os.lstat(file).st_mtime_ns) for file in sorted(files)]
    return _digest((sys.version, sys.prefix, sys.flags.optimize, stamps))


def _file_state(path: str) -> str:
    try:
        if not os.path.isfile(path):
            return "folder" if os.path.isdir(path) else "absent"
        if (status := os.stat(path)).st_size > _LARGE:
            return f"{status.st_size} bytes at {status.st_mtime_ns}"
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return "unreadable"


def _folder_state(path: str) -> str:
    try:
        return _digest(sorted(name for name in os.listdir(path) if not name.endswith(_NO_DATA)))
    except OSError:
        return "absent"


def _module_state(stem: str) -> str:
    endings = (os.sep, f"{os.sep}__init__.py", *importlib.machinery.all_suffixes())
    return " ".join(ending for ending in endings if os.path.exists(stem + ending))


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()


_STATES = {"file": _file_state, "folder": _folder_state, "module": _module_state}
