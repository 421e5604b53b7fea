"""In the recording process: find the paths at which a revision's code may have failed for want of access."""

import contextlib
import os
import re
import traceback
from collections.abc import Iterator
from pathlib import PurePath

from graphdiff.git.checkout import source_of
from graphdiff.record.access import Blocked
from graphdiff.record.confinement import is_below
from graphdiff.record.copying import Copier
from graphdiff.record.job import Job
from graphdiff.record.reads import OWN_FOLDER, is_installed

_LONGEST_LIST = 100  # items of a local variable that are searched for paths


def blocked_by(error: BaseException, job: Job, copier: Copier) -> Blocked:
    """Return what the failed code named and could not use. Compiled code's errors do not say that in a fixed form."""
    copier.stop()
    blocked, access, names_working_tree = Blocked(), job.access, False
    for text in sorted(set(_texts_around(error))):
        with contextlib.suppress(OSError, ValueError):  # most texts are no paths
            place, real = os.path.abspath(text), os.path.realpath(text)
            is_read_only = access.is_confined and not is_below(real, [job.shared, *access.writable])
            if is_below(real, [job.folder]):
                path = PurePath(real).relative_to(job.folder).as_posix()
                if source := source_of(path, access.left_out):
                    if _can_be_fetched(source, real):
                        blocked.paths.append(path)
                    if os.path.exists(source) and not os.path.isfile(real):
                        blocked.lacking = path
            elif not is_read_only or is_installed(real):
                continue
            elif is_below(place, [job.folder]):
                blocked.paths.append(PurePath(place).relative_to(job.folder).as_posix())
            elif is_below(real, [job.root]):  # by its absolute path, or by a link that the recipe resolved
                blocked.paths.append(PurePath(real).relative_to(job.root).as_posix())
                names_working_tree = True
            else:
                blocked.is_elsewhere = True
    blocked.is_elsewhere = blocked.is_elsewhere and not names_working_tree
    return blocked


def _can_be_fetched(source: str, place: str) -> bool:
    """Return True if the checkout lacks this file, or the folder in which it would be written."""
    pairs = (source, place), (os.path.dirname(source), os.path.dirname(place))
    return any(os.path.exists(today) and not os.path.exists(copy) for today, copy in pairs)


def _texts_around(error: BaseException | None) -> Iterator[str]:
    """Return the words of an error and its causes, and the strings in the frames that they passed."""
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        values: list[object] = [getattr(error, "filename", None), *re.findall(r"""[^\s'"(),:]+""", str(error))]
        for frame, _ in traceback.walk_tb(error.__traceback__):
            if frame.f_code.co_filename.startswith((OWN_FOLDER, "<")):
                continue
            if not is_installed(frame.f_code.co_filename):
                values += frame.f_code.co_consts
            for name, value in frame.f_locals.items():
                if type(value) in (list, tuple):
                    values += value[:_LONGEST_LIST]
                elif not name.startswith("__"):
                    values.append(value)
        yield from (str(value) for value in values if issubclass(type(value), str | PurePath))
        error = error.__cause__ or error.__context__
