"""In the recording process: check where the model's code came from, so that no other code passes for a revision's."""

import filecmp
import os
import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from graphdiff.errors import GraphdiffError
from graphdiff.graph.target import parse_target
from graphdiff.project import path_within
from graphdiff.record.borrowing import Loan
from graphdiff.record.job import Job
from graphdiff.record.reads import OWN_FOLDER
from graphdiff.record.redirect import Redirect


class AbsentError(GraphdiffError):
    """The revision does not have the model."""


class ModelClass(NamedTuple):
    module: str  # the Python module that defines it
    name: str
    only_wraps: bool  # it holds one other module and no parameters


def verify_origin(job: Job, classes: Sequence[ModelClass], opened: Iterable[str]) -> bool:
    """Raise unless the revision's own code ran. Return True if no file of the working tree was read either."""
    loaded = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
    modules = {name: file for name, file in loaded.items() if isinstance(file, str) and os.path.isabs(file)}
    files = {file for file in {*opened, *modules.values()} if not file.endswith(".pyc") and os.path.isfile(file)}
    files = {file for file in files if not file.startswith(OWN_FOLDER)}
    _refuse_installed_copies(job, classes, modules)
    used = {path for file in files if (path := _path_in_revision(job, file))}
    if job.loan:
        placed = [(_path_in_revision(job, modules.get(each.module, "")), each) for each in classes]
        _refuse_borrowed_model(job.loan, placed, used)
    elif not used:
        raise GraphdiffError("uses no file of this repository, so every revision would look the same")
    redirect = Redirect(job.root, job.folder, job.access.left_out)
    of_today = {file: other for file in sorted(files) if (other := redirect.counterpart(file))}
    for file, other in of_today.items():
        if not os.path.isfile(other) or not filecmp.cmp(file, other, shallow=False):
            raise GraphdiffError(f"it read today's {path_within(job.root, file)}, which that revision has otherwise")
    return not of_today


def _path_in_revision(job: Job, file: str) -> str | None:
    return path_within(job.folder, file) if file and "site-packages" not in file.split(os.sep) else None


def _refuse_installed_copies(job: Job, classes: Sequence[ModelClass], modules: dict[str, str]) -> None:
    """Raise if the model came from an installed copy or another clone, which is the same at every revision."""
    packages = {each.module.partition(".")[0] for each in classes} - {"torch", "builtins"}
    packages.add(parse_target(job.target).module.partition(".")[0])
    sources = set(job.sources or ())
    for name, file in modules.items():
        if name.partition(".")[0] in packages and _path_in_revision(job, file) not in sources:
            ending = "/" + name.replace(".", "/") + ("/__init__.py" if file.endswith("__init__.py") else ".py")
            for path in sources:
                above = f"/{path}".removesuffix(ending)
                if above != f"/{path}" and f"{above}/__init__.py"[1:] not in sources:
                    raise GraphdiffError(f"{name} was imported from {file}, not from {path}; install it editable")


def _refuse_borrowed_model(loan: Loan, classes: list[tuple[str | None, ModelClass]], used: set[str]) -> None:
    """Raise if the model itself came with the borrowed recipe, and not from the revision."""
    borrowed = [each for path, each in classes if path == loan.path and each.name in loan.classes]
    if lacking := [each.name for each in borrowed if not each.only_wraps]:
        raise AbsentError(f"it has no class {lacking[0]}")
    has_old_class = any(path and each not in borrowed for path, each in classes)
    has_old_file = any(path != loan.path and os.path.basename(path) != "__init__.py" for path in used)
    if not (has_old_class or has_old_file or loan.uses_old_code):
        raise AbsentError("it has none of this model's code")
