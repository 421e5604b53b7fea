"""Make the job's own Python able to record, without installing anything in it."""

import importlib.metadata
import os
import shutil
import subprocess
import sys
import tempfile

from graphdiff.errors import GraphdiffError

# All that recording imports besides torch. They depend on nothing, so no package of the project's is shadowed.
_NEEDED = ("msgspec", "networkx")
_OLDEST = (3, 11)
_QUESTION = """
import importlib.util, sys
print("%d.%d" % sys.version_info[:2], *(name for name in sys.argv[1:] if not importlib.util.find_spec(name)))
"""


def prepared(name: str, environment: dict[str, str]) -> str:
    """Return the path of the job's Python. What it lacks goes into a temporary folder on its PYTHONPATH."""
    advice = "install the project before this step, or name its Python in the input `python`"
    if not (found := shutil.which(name)):
        raise GraphdiffError(f"there is no program {name!r}; {advice}")
    python, folder = os.path.abspath(found), tempfile.mkdtemp(prefix="graphdiff-", dir=os.environ.get("RUNNER_TEMP"))
    answer = _output([python, "-c", _QUESTION, "torch", *_NEEDED], environment, folder, f"{python} does not run")
    version, *missing = answer.strip().rpartition("\n")[2].split() or [""]
    if not version.replace(".", "").isdecimal() or tuple(map(int, version.split("."))) < _OLDEST:
        raise GraphdiffError(f"{python} is not Python {_OLDEST[0]}.{_OLDEST[1]} or newer, which recording needs")
    if "torch" in missing:
        raise GraphdiffError(f"{python} has no torch; {advice}")
    if missing:
        wanted = [f"{name}<={importlib.metadata.version(name)}" for name in missing]
        # Our pip, since the job's Python may have none. With --python it picks the wheels for that version.
        pip = [sys.executable, "-I", "-m", "pip", "--python", python, "install", "--disable-pip-version-check"]
        failure = f"could not fetch {' and '.join(missing)} for {python}"
        _output([*pip, "--quiet", "--no-deps", "--target", folder, *wanted], dict(os.environ), folder, failure)
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [environment.get("PYTHONPATH"), folder]))
    return python


def _output(command: list[str], environment: dict[str, str], folder: str, failure: str) -> str:
    """Run a command and return its output. If it fails, raise GraphdiffError with `failure` and its last line."""
    try:
        done = subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise GraphdiffError(f"{failure}: {error.strerror}") from None
    if done.returncode:
        last = done.stderr.strip().rpartition("\n")[2]
        raise GraphdiffError(f"{failure}: {last or f'exit code {done.returncode}'}")
    return done.stdout
