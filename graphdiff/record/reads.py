"""In the recording process: note every file, folder, module and variable that the recipe depends on."""

import contextlib
import functools
import glob
import importlib.util
import linecache
import os
import re
import sys
import sysconfig
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

from graphdiff.record.states import NO_DATA, PathUse, ProjectFiles, Reads, digest, installed_stamp

OWN_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_PACKAGE_FOLDERS = frozenset(("site-packages", "dist-packages"))
_SYSTEM_FOLDERS = (OWN_FOLDER, *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "platlib", "scripts")))
_READING_EVENTS = ("open", "sqlite3.connect", "ctypes.dlopen")
_LISTING_EVENTS = ("os.listdir", "os.scandir")
_WRITING_EVENTS = tuple(f"os.{name}" for name in ("remove", "rename", "mkdir", "rmdir", "truncate", "chmod", "utime"))
_PROCESS_EVENTS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn", "os.fork", "os.forkpty")
_EVENTS = {*_READING_EVENTS, *_LISTING_EVENTS, *_WRITING_EVENTS, *_PROCESS_EVENTS, "socket.connect", "shutil.rmtree"}
# These differ between a shell, an editor and a hook. Libraries read them, and no model depends on that.
_INCIDENTAL_VARIABLES = re.compile(
    r"_|(OLD)?PWD|SHLVL|(PYTHON)?PATH|COLUMNS|LINES|(TERM|GIT_|PRE_COMMIT|VIRTUAL_ENV|KMP_|TORCHIND).*"
)
_FILE_NAME = re.compile(rb"""[\w-][\w.-]*\.\w+|\.\w+(?=["'])""")
_CROWDED = 1000  # files; such a folder is a data set


class ReadWatcher:
    """Watches the whole process from its creation on. `before_write` gets each path that Python is about to change."""

    def __init__(self, root: str, before_write: Callable[[str], None] = lambda path: None) -> None:
        self._root, self._files, self._before_write = root, ProjectFiles(root), before_write
        self._environment = dict(os.environ)
        self._states: dict[tuple[PathUse, str], str] = {}  # each as it was when it was first read
        self._installed = {sys.executable}
        self._written: set[str] = set()
        self._variables: set[str] = set()
        self._busy: set[int] = set()  # the threads that are inside the watcher, whose own reading does not count
        self._in_doubt = False
        self.opened: set[str] = set()
        self._called: set[str | None] = set()  # the files whose functions ran since the import, if that is watched
        self._called_at_import: set[tuple[str, str]] | None = None
        # Python raises no audit event for these. On Windows, the tests in os.path do not go through os.stat.
        for owner, names in ((os, ("stat", "lstat", "access")), (os.path, ("exists", "isfile", "isdir"))):
            for name in names:
                self._hear_calls(owner, name, "stat")
        self._hear_calls(type(os.environ), "__getitem__", "variable")
        self._hear_calls(type(os.environ), "__iter__", "all variables")
        sys.meta_path.insert(0, self)
        sys.addaudithook(lambda event, arguments: self._hear(event, arguments) if event in _EVENTS else None)

    def finish(self) -> Reads | None:
        """Return what was read, or None if that cannot be known, as when the recipe started a process."""
        self._busy.add(threading.get_ident())
        for module in list(sys.modules.values()):
            with contextlib.suppress(AttributeError):  # asked in this way, a lazy module stays unloaded
                self._note("file", object.__getattribute__(module, "__dict__").get("__file__"))
        self._note_named_files()
        only_imported = self._only_imported()
        for folder in (folder for folder in sys.path if os.path.basename(folder) in _PACKAGE_FOLDERS):
            self._installed.update([folder, *glob.glob(os.path.join(glob.escape(folder), "*.pth"))])
        installed = zlib.compress(b"\0".join(map(os.fsencode, sorted(self._installed))))
        variables = {name: digest(self._environment.get(name)) for name in sorted(self._variables)}
        paths = sorted((use, self._relative(path), state) for (use, path), state in self._states.items())
        reads = Reads(variables, paths, installed, installed_stamp(installed), only_imported=only_imported)
        return None if self._in_doubt else reads

    @contextlib.contextmanager
    def importing(self) -> Iterator[None]:
        """From here on, note which functions run. In a library, most files are only imported for any one model."""
        imported: set[tuple[str, str]] = set()  # the file and the name of each function
        note_file = self._called.add

        def note_call(frame: FrameType, event: str, argument: object) -> None:
            note_file(frame.f_globals.get("__file__"))  # asking for the code would raise an audit event, which is slow

        sys.settrace(lambda frame, *_: imported.add((frame.f_code.co_filename, frame.f_code.co_name)))
        yield
        threading.settrace(note_call)
        sys.settrace(note_call)
        self._called_at_import = imported
        with self.paused():
            self._names_in_texts()  # each model would else read every source again

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self._busy.add(thread := threading.get_ident())
        try:
            yield
        finally:
            self._busy.discard(thread)

    def _only_imported(self) -> dict[str, list[str]]:
        """Return the sources of which no function ran after the import, each with the functions that ran during it."""
        if self._called_at_import is None or not sys.gettrace():
            return {}
        sys.settrace(None)
        ran: dict[str, set[str]] = {}
        for file, name in self._called_at_import:
            ran.setdefault(file, set()).add(name)
        used = self._called.union(linecache.cache)  # TorchScript reads what it compiles
        idle = (file for file in ran.keys() - used if ("file", file) in self._states)
        return {self._relative(file): sorted(ran[file]) for file in idle}

    def find_spec(self, name: str, path: Iterable[str] | None = None, target: object = None) -> None:
        """As an importer, find nothing, and note each place where a new file would change what is imported."""
        for folder in sys.path if path is None else path:
            self._hear("import", (os.path.join(folder, name.rpartition(".")[2]),))

    def _hear_calls(self, owner: Any, name: str, event: str) -> None:
        function = getattr(owner, name)

        @functools.wraps(function)
        def heard(*arguments: Any, **options: Any) -> Any:
            self._hear(event, arguments)
            return function(*arguments, **options)

        for able in (
            os.supports_dir_fd,
            os.supports_fd,
            os.supports_follow_symlinks,
        ):  # shutil looks functions up there
            if function in able:
                able.add(heard)
        setattr(owner, name, heard)

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if (thread := threading.get_ident()) in self._busy:
            return
        self._busy.add(thread)
        try:
            for path in filter(None, map(_absolute, _paths_written(event, arguments))):
                self._before_write(path)
            try:
                self._note_event(event, arguments)
            except Exception:  # watching must never break the code that is watched
                self._in_doubt = True
        finally:
            self._busy.discard(thread)

    def _note_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        first = arguments[0] if arguments else None
        if event == "open" and arguments[2] & (os.O_TRUNC | os.O_EXCL | os.O_WRONLY):
            self._written.add(_absolute(first))
        elif event in _READING_EVENTS:
            self.opened.add(_absolute(first))
            self._note("file", first)
        elif event == "import":
            self._note("module", first)
        elif event == "variable":
            if not _INCIDENTAL_VARIABLES.fullmatch(arguments[1]) or _is_called_by_user():
                self._variables.add(arguments[1])
        elif event == "socket.connect" or (event in (*_PROCESS_EVENTS, "all variables") and _is_called_by_user()):
            self._in_doubt = True
        elif event in _LISTING_EVENTS and _is_called_by_user():
            self._note("folder", first or os.curdir)
        elif event == "stat" and _is_called_by_user():  # by content, since C code often reads what Python looked for
            self._note("file", first)

    def _note(self, use: PathUse, name: Any) -> None:
        path = _absolute(name)
        if use == "file" and os.path.basename(os.path.dirname(path)) == "__pycache__":
            with contextlib.suppress(ValueError):
                path = importlib.util.source_from_cache(path)
        if not path or path in self._written or path.startswith(("/proc/", "/sys/", "/dev/")):
            return
        if not is_installed(path):
            self._states[use, path] = self._files.state(use, path)
        elif use == "file":
            self._installed.add(path)

    def _note_named_files(self) -> None:
        """Note each file whose name or bare suffix stands in a text that was read, since C code opens files unseen."""
        names = self._names_in_texts()
        for folder, folders, own in os.walk(self._root):
            if len(own) + len(folders) > _CROWDED or "pyvenv.cfg" in own or "conda-meta" in folders:
                folders.clear()
            folders[:] = [name for name in folders if not name.startswith(".") and name != "node_modules"]
            for name in own:
                is_named = name in names or (len(own) <= _CROWDED and os.path.splitext(name)[1] in names)
                if is_named and not name.endswith((".py", *NO_DATA)):
                    self._note("file", os.path.join(folder, name))

    def _names_in_texts(self) -> set[str]:
        return set[str]().union(*(_file_names_in(path) for use, path in self._states if use == "file"))

    def _relative(self, path: str) -> str:
        is_inside = (path + os.sep).startswith(os.path.join(self._root, ""))
        return os.path.relpath(path, self._root).replace(os.sep, "/") if is_inside else path


@functools.cache
def _file_names_in(path: str) -> frozenset[str]:
    is_small = os.access(path, os.R_OK) and os.path.isfile(path) and os.path.getsize(path) < 1 << 20
    text = Path(path).read_bytes() if is_small else b""
    return frozenset(() if b"\0" in text else map(os.fsdecode, _FILE_NAME.findall(text)))


def _paths_written(event: str, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    if event == "open":
        return arguments[:1] if arguments[2] & (os.O_WRONLY | os.O_RDWR | os.O_TRUNC) else ()
    if event == "os.rename":
        return arguments[:2]
    return arguments[:1] if event in (*_WRITING_EVENTS, "sqlite3.connect", "shutil.rmtree") else ()


def _absolute(name: Any) -> str:
    """Return an absolute path, or "" for a file descriptor."""
    return os.path.abspath(os.fsdecode(name)) if isinstance(name, str | bytes | os.PathLike) else ""


def _is_called_by_user() -> bool:
    """Return True if the user's code is on the stack, other than by importing the library that is running."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        file = frame.f_code.co_filename
        if file != __file__ and (file.startswith(OWN_FOLDER) or "importlib._" in file or "importlib/metadata" in file):
            return False
        if not file.startswith("<") and not is_installed(file):
            return True
        frame = frame.f_back
    return False


@functools.lru_cache(maxsize=4096)
def is_installed(path: str) -> bool:
    """Return True if the path belongs to Python, to an installed package or to graphdiff."""
    return (path + os.sep).startswith(_SYSTEM_FOLDERS) or not _PACKAGE_FOLDERS.isdisjoint(path.split(os.sep))
