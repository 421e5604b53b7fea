"""The configurations of a repository that holds several projects."""

import os
import posixpath

from graphdiff.config.loading import FILE_NAMES, nearest_config
from graphdiff.config.model import Config
from graphdiff.git.repository import Repository


def configs_from_here() -> list[Config]:
    """Return the nearest configuration, then those beneath it that neither git ignores nor it excludes."""
    top = nearest_config()
    names = [f":(glob)**/{name}" for name in FILE_NAMES]
    listed = Repository(top.folder).attempt("ls-files", "-z", "--cached", "--others", "--exclude-standard", *names)
    found = {top.folder: top}
    for folder in sorted({posixpath.dirname(path) for path in os.fsdecode(listed.output or b"").split("\0")} - {""}):
        place = os.path.normpath(os.path.join(top.folder, folder))
        above = [config for config in found.values() if place.startswith(os.path.join(config.folder, ""))]
        is_excluded = any(
            config.excludes(os.path.relpath(place, config.folder).replace(os.sep, "/")) for config in above
        )
        if not is_excluded and "site-packages" not in folder.split("/"):
            config = nearest_config(place)
            found.setdefault(config.folder, config)
    return list(found.values())
