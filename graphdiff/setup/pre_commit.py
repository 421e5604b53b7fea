"""Add the hooks to .pre-commit-config.yaml, and have git run them."""

import os
import shutil
import subprocess
import sys
from typing import Any

from ruamel.yaml.error import MarkedYAMLError, YAMLError

from graphdiff.errors import GraphdiffError
from graphdiff.record.interpreter import SETTING, USUAL_FOLDERS
from graphdiff.setup.text import append_lines
from graphdiff.setup.yaml_file import edit_yaml, load_yaml

FILE = ".pre-commit-config.yaml"
LAUNCHER = ".graphdiff/run"
LAUNCHER_TEXT = f"""\
#!/bin/sh
# Runs graphdiff in the project's Python, also where no environment is active, as in an editor.
python=$(git config {SETTING})
[ -x "$python" ] && exec "$python" -P -m graphdiff "$@"
for folder in {" ".join(USUAL_FOLDERS)}; do
  [ -x "$folder/graphdiff" ] && exec "$folder/graphdiff" "$@"
done
command -v graphdiff >/dev/null && exec graphdiff "$@"
echo "graphdiff: error: not found; install it beside the project's torch, and run 'graphdiff init' there" >&2
exit 2
"""

_SNAPSHOT, _CHECK = "graphdiff-snapshot", "graphdiff"
_ENTRIES = {_SNAPSHOT: f"sh {LAUNCHER} snapshot --hook", _CHECK: f"sh {LAUNCHER} check --staged --quiet"}


def with_hooks(text: str, has_recipes: bool) -> str:
    """Return the file's text with the hooks that it lacks. They are local, since they need the project's packages."""
    try:
        if "repos" not in (load_yaml(text) or {}):
            text = append_lines(text, "repos:\n")
        present = _hooks_by_id(load_yaml(text))
        if _SNAPSHOT in present and "entry" not in present[_SNAPSHOT]:  # the published hook only searches the PATH
            text = edit_yaml(text, lambda file: _hooks_by_id(file)[_SNAPSHOT].insert(1, "entry", _ENTRIES[_SNAPSHOT]))
        missing = [name for name in _ENTRIES if name not in present and (has_recipes or name == _CHECK)]
        return edit_yaml(text, lambda file: _add_hooks(file, missing)) if missing else text
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        raise GraphdiffError(f"cannot take the hooks: {error.problem}", FILE, line) from None
    except (YAMLError, TypeError, LookupError, AttributeError):
        raise GraphdiffError("cannot take the hooks: it is not a list of `repos`, each with `hooks`", FILE) from None


def install(root: str, script: str) -> str:
    """Install the git hook, whose present text is `script`, and return a line that says how it went."""
    if "hook-impl" in script:
        return "kept     the installed git hook"
    path = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    program = shutil.which("pre-commit", path=path) or shutil.which("prek", path=path)
    if not program:
        return "to do    install the hooks: pip install pre-commit && pre-commit install"
    done = subprocess.run([program, "install"], cwd=root, capture_output=True, text=True, errors="replace")
    command, said = f"{os.path.basename(program)} install", (done.stdout + done.stderr).strip().partition("\n")[0]
    return f"to do    `{command}` failed: {said}" if done.returncode else f"ran      {command}"


def _hooks_by_id(document: Any) -> dict[str, Any]:
    return {hook["id"]: hook for repository in document["repos"] or () for hook in repository["hooks"]}


def _add_hooks(document: Any, names: list[str]) -> None:
    """Add the hooks as one local repository: last, or first if the check is there, which must follow the snapshot."""
    if document["repos"] is None:
        document["repos"] = []
    position = len(document["repos"]) if _CHECK in names else 0
    document["repos"].insert(position, {"repo": "local", "hooks": [_hook_settings(name) for name in names]})


def _hook_settings(name: str) -> dict[str, Any]:
    hook = {"id": name, "name": name.replace("-", " "), "entry": _ENTRIES[name], "language": "system"}
    stages = ["pre-commit", "manual"] if name == _SNAPSHOT else ["pre-commit", "pre-push", "manual"]
    shown = {"verbose": True} if name == _CHECK else {}  # pre-commit would hide the findings of a change that passes
    return {**hook, "always_run": True, "pass_filenames": False, "stages": stages, **shown}
