"""Find the Python that has the project's packages, when no environment is active."""

import os
import shutil
import subprocess

SETTING = "graphdiff.python"  # in the clone's git configuration, which is never committed
USUAL_FOLDERS = (".venv/bin", ".venv/Scripts", "venv/bin", "venv/Scripts")


def project_python(root: str) -> str | None:
    """Return the Python that `graphdiff init` ran in, or else that of a usual environment that has graphdiff."""
    if shutil.which("git"):
        said = subprocess.run(["git", "-C", root, "config", SETTING], capture_output=True).stdout
        if (remembered := os.fsdecode(said).strip()) and os.path.isfile(path := os.path.join(root, remembered)):
            return os.path.abspath(path)
    for folder in USUAL_FOLDERS:
        place = os.path.abspath(os.path.join(root, folder))
        if shutil.which("graphdiff", path=place) and (python := shutil.which("python", path=place)):
            return python
    return None
