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
import time
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from importlib.machinery import EXTENSION_SUFFIXES
from types import FrameType
from typing import Any

from graphdiff.record.copying import Copier
from graphdiff.record.states import MODULE_ENDINGS, PathUse, ProjectFiles, Reads, digest, installed_stamp
from graphdiff.record.system_calls import Action, PathLog

OWN_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_PACKAGE_FOLDERS = frozenset(("site-packages", "dist-packages"))
_SYSTEM_FOLDERS = (OWN_FOLDER, *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "platlib", "scripts")))
_READING_EVENTS = ("open", "sqlite3.connect", "ctypes.dlopen")
_LISTING_EVENTS = ("os.listdir", "os.scandir")
# These need a file or a folder to be in its place, and do not read it.
_TOUCHING_EVENTS = (
    *(f"os.{name}" for name in ("remove", "mkdir", "rmdir", "truncate", "chmod", "utime", "chdir")),
    "shutil.rmtree",
)
_MOVING_EVENTS = ("os.rename", "os.link")
_PROCESS_EVENTS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn", "os.fork", "os.forkpty")
_EVENTS = {*_READING_EVENTS, *_LISTING_EVENTS, *_TOUCHING_EVENTS, *_MOVING_EVENTS, *_PROCESS_EVENTS, "socket.connect"}
# These differ between a shell, an editor and a hook. Libraries read them, and no model depends on that.
_INCIDENTAL_VARIABLES = re.compile(
    r"_|(OLD)?PWD|SHLVL|(PYTHON)?PATH|COLUMNS|LINES|(TERM|GIT_|PRE_COMMIT|VIRTUAL_ENV|KMP_|TORCHIND).*"
)
_SHARED_LIBRARY = re.compile(r"\.so(\.|$)")
_KERNEL_FOLDERS = ("/proc/", "/sys/", "/dev/")
_MEMORY_FOLDER = "/dev/shm/"  # holds ordinary files
# Their compiled code opens only files that Python has opened or looked for, apart from torch's `from_file`.
_WATCHABLE_PACKAGES = frozenset(("torch", "numpy", "msgspec", *sys.stdlib_module_names))


class ReadWatcher:
    """Watches the whole process from its creation on. In a checkout, `copier` fetches each file before it is used."""

    def __init__(self, root: str, scratch: str, copier: Copier | None = None) -> None:
        self._scratch = scratch  # graphdiff's own folder, which holds the checkouts
        self._root, self._files, self._copier = root, ProjectFiles(root), copier
        self._started, self._modules_before = time.time_ns(), set(sys.modules)
        self._log = PathLog(_is_worth_logging)
        self._listings: Counter[str] = Counter()  # how often Python listed each folder, for whomever
        self._has_own_library = False  # the user's code has loaded compiled code through ctypes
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
        if torch := sys.modules.get("torch"):
            for owner in (torch, torch.UntypedStorage):
                self._hear_calls(owner, "from_file", "mapping")
        if copier:
            copier.complete_listings(self.paused)
        self._hear_calls(type(os.environ), "__getitem__", "variable")
        self._hear_calls(type(os.environ), "__iter__", "all variables")
        sys.meta_path.insert(0, self)
        sys.addaudithook(lambda event, arguments: self._hear(event, arguments) if event in _EVENTS else None)

    def finish(self) -> Reads | None:
        """Return what was read, or None if that cannot be known, as when the recipe started a process."""
        self._busy.add(threading.get_ident())
        logged = self._log.entries()
        for module in list(sys.modules.values()):
            with contextlib.suppress(AttributeError):  # asked in this way, a lazy module stays unloaded
                self._note("file", object.__getattribute__(module, "__dict__").get("__file__"))
        if logged is not None:
            self._note_logged(logged)
        elif self._has_own_library or any(map(_is_unwatchable, sys.modules.keys() - self._modules_before)):
            self._in_doubt = True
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

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        thread = threading.get_ident()
        was_busy = thread in self._busy
        self._busy.add(thread)
        try:
            yield
        finally:
            if not was_busy:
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
            self._hear(event, arguments or tuple(options.values()))
            return function(*arguments, **options)

        for able in (
            os.supports_dir_fd,
            os.supports_fd,
            os.supports_follow_symlinks,
        ):  # shutil looks functions up there
            if function in able:
                able.add(heard)
        setattr(owner, name, staticmethod(heard) if event == "mapping" and isinstance(owner, type) else heard)

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _LISTING_EVENTS:
            self._listings[_absolute(arguments[0] or os.curdir)] += 1
        if (thread := threading.get_ident()) in self._busy:
            return
        self._busy.add(thread)
        try:
            if self._copier:
                _fetch(self._copier, event, arguments)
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
        elif event in (*_READING_EVENTS, "mapping"):
            self._has_own_library |= event == "ctypes.dlopen" and _is_called_by_user()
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
        if not path or path in self._written or _is_the_kernels(path) or self._is_scratch(path):
            return
        if not is_installed(path):
            original = self._copier.originals.get(path, path) if self._copier else path
            self._states.setdefault((use, path), self._files.state(use, original))
        elif use == "file":
            self._installed.add(path)

    def _note_logged(self, logged: list[tuple[Action, str]]) -> None:
        """Note the uses that only the kernel saw."""
        imports = {path + ending for use, path in self._states if use == "module" for ending in MODULE_ENDINGS}
        for action, path in ((action, os.path.normpath(path)) for action, path in logged):
            if action is Action.WRITE:
                self._written.add(path)
            elif action is Action.LIST:
                self._listings[path] -= 1
                if self._listings[path] < 0:
                    self._note("folder", path)
            elif ("file", path) in self._states or path in self._written or self._is_scratch(path):
                continue
            elif action is Action.LOOK:
                if path not in imports:
                    self._note("presence", path)
            else:
                self._note_unseen_read(path)

    def _note_unseen_read(self, path: str) -> None:
        self.opened.add(path)
        if is_installed(path):
            self._installed.add(path)
            return
        with contextlib.suppress(OSError):  # its state is taken only now, so it must not have changed
            self._in_doubt |= os.path.isfile(path) and os.stat(path).st_ctime_ns > self._started
        if _SHARED_LIBRARY.search(path) and os.path.isabs(self._relative(path)):
            self._installed.add(path)
            return
        self._note("file", path)
        # Compiled code may have taken the path from a variable, which not even the kernel sees it read.
        for name, value in self._environment.items():
            if (
                value
                and not _INCIDENTAL_VARIABLES.fullmatch(name)
                and os.path.abspath(value) in (path, os.path.dirname(path))
            ):
                self._variables.add(name)

    def _is_scratch(self, path: str) -> bool:
        return (path + os.sep).startswith(self._scratch + os.sep) and os.path.isabs(self._relative(path))

    def _relative(self, path: str) -> str:
        """Return a path of the project from its root. Beside a checkout lies what lies beside the working tree."""
        start = os.path.dirname(self._root) if self._copier else self._root
        is_inside = (path + os.sep).startswith(os.path.join(start, ""))
        return os.path.relpath(path, self._root).replace(os.sep, "/") if is_inside else path


def _fetch(copier: Copier, event: str, arguments: tuple[Any, ...]) -> None:
    """Have the files in place that an event is about to use."""
    path = _absolute(arguments[0]) if arguments else ""
    if event == "import":
        copier.fetch_module(path)
    elif event in _LISTING_EVENTS:
        if path and _is_called_by_user():
            copier.fetch_folder(path)
    elif event in _MOVING_EVENTS:
        copier.fetch(path)
        copier.fetch(_absolute(arguments[1]), keeps_content=False)
    elif event in (*_READING_EVENTS, *_TOUCHING_EVENTS, "stat", "mapping"):
        copier.fetch(path, keeps_content=not (event == "open" and arguments[2] & os.O_TRUNC))


def _is_worth_logging(action: Action, path: str) -> bool:
    """Return False for the paths that an import tries, which are most, and for those that hold no data."""
    if path.endswith((".pyc", "/.git")) or _is_the_kernels(path):
        return False
    return action is Action.READ or not is_installed(path)


def _is_the_kernels(path: str) -> bool:
    return path.startswith(_KERNEL_FOLDERS) and not path.startswith(_MEMORY_FOLDER)


def _is_unwatchable(module: str) -> bool:
    """Return True if this loaded module is compiled code that may open files without Python's knowing."""
    with contextlib.suppress(AttributeError):
        file = object.__getattribute__(sys.modules[module], "__dict__").get("__file__")
        return file.endswith(tuple(EXTENSION_SUFFIXES)) and module.partition(".")[0] not in _WATCHABLE_PACKAGES
    return False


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
