"""In the recording process: see where the model's code came from, so that other code never passes for a revision's."""

import filecmp
import os
import sys
from typing import Any

from graphdiff.errors import GraphdiffError
from graphdiff.project import path_within
from graphdiff.record.job import Job
from graphdiff.record.redirect import Redirect

_OWN = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))


class AbsentError(GraphdiffError):
    """The revision does not have the model."""


class Provenance:
    def __init__(self, job: Job) -> None:
        self._job, self._opened = job, set[str]()
        self._classes: list[tuple[str, str, str, bool]] = []  # file, module, name, and whether it only wraps
        self._modules: dict[str, str] = {}
        sys.addaudithook(self._audit)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], str | bytes | os.PathLike):
            self._opened.add(os.path.abspath(os.fsdecode(arguments[0])))

    def see(self, classes: list[tuple[type, bool]]) -> None:
        """Call this while the model's modules are still loaded."""
        files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
        self._modules = {name: file for name, file in files.items() if isinstance(file, str) and os.path.isabs(file)}
        self._classes = [(self._modules.get(k.__module__, ""), k.__module__, k.__name__, wraps) for k, wraps in classes]

    def verify(self) -> bool:
        """Gives whether the answer rests on the revision's own files alone."""
        job = self._job
        files = {file for file in {*self._opened, *self._modules.values()} if not file.endswith(".pyc")}
        files = {file for file in files if os.path.isfile(file) and not path_within(_OWN, file)}
        self._refuse_copies()
        used = {path for file in files if (path := self._own_path(file))}
        if job.lent_file:
            self._refuse_lent_model(used)
        elif not used:
            raise GraphdiffError("uses no file of this repository, so every revision would look the same")
        redirect = Redirect(job.root, job.folder)
        strays = {file: other for file in sorted(files) if (other := redirect.counterpart(file))}
        for file, other in strays.items():
            if not os.path.isfile(other) or not filecmp.cmp(file, other, shallow=False):
                raise GraphdiffError(
                    f"it read today's {path_within(job.root, file)}, which that revision has otherwise"
                )
        return not strays

    def _own_path(self, file: str) -> str | None:
        return None if "site-packages" in file.split(os.sep) else path_within(self._job.folder, file)

    def _refuse_copies(self) -> None:
        """An installed copy of the project, or another clone of it, is the same at every revision."""
        packages = {module.partition(".")[0] for _, module, _, _ in self._classes} - {"torch", "builtins"}
        packages.add(self._job.target.rpartition(":")[0].partition(".")[0])
        sources = set(self._job.sources)
        for name, file in self._modules.items():
            if name.partition(".")[0] in packages and self._own_path(file) not in sources:
                ending = "/" + name.replace(".", "/") + ("/__init__.py" if file.endswith("__init__.py") else ".py")
                for path in sources:
                    above = f"/{path}".removesuffix(ending)
                    if above != f"/{path}" and f"{above}/__init__.py"[1:] not in sources:
                        raise GraphdiffError(f"{name} was imported from {file}, not from {path}; install it editable")

    def _refuse_lent_model(self, used: set[str]) -> None:
        job, has_old_class = self._job, False
        for file, _, name, only_wraps in self._classes:
            path = self._own_path(file) if file else None
            if path == job.lent_file and name in job.lent_classes:
                if not only_wraps:
                    raise AbsentError(f"it has no class {name}")
            else:
                has_old_class |= bool(path)
        others = [path for path in used if path != job.lent_file and os.path.basename(path) != "__init__.py"]
        if not (has_old_class or others or job.uses_old_code):
            raise AbsentError("it has none of this model's code")
