"""Add the hooks to .pre-commit-config.yaml, and have git run them."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from typing import Any

import yaml

from graphdiff.errors import GraphdiffError
from graphdiff.record.interpreter import SETTING, USUAL_FOLDERS
from graphdiff.setup.text import appended, inserted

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
    """The hooks are local ones, since they need the project's packages. Text is only added, so comments stay."""
    try:
        if "repos" not in (yaml.safe_load(text) or {}):
            text = appended(text, "repos:\n")
        present = {hook["id"]: hook for hook in _hooks(text)}
        if _SNAPSHOT in present and "entry" not in present[_SNAPSHOT]:
            text = _with_entry(text)
        missing = [name for name in _ENTRIES if name not in present and (has_recipes or name == _CHECK)]
        if missing:  # the snapshot has to be taken before the check
            text = _with_repository(text, missing, is_first=_CHECK in present)
        if {*present, *missing} == {hook["id"] for hook in _hooks(text)}:
            return text
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        raise GraphdiffError(f"cannot take the hooks: {error.problem}", FILE, line) from None
    except (yaml.YAMLError, TypeError, LookupError, AttributeError):
        pass
    raise GraphdiffError("cannot take the hooks: it is not a list of `repos`, each with `hooks`", FILE)


def install(root: str, script: str) -> str:
    """Gives the line that tells how it went. `script` is git's pre-commit hook as it is now."""
    if "hook-impl" in script:
        return "kept     the installed git hook"
    path = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    program = shutil.which("pre-commit", path=path) or shutil.which("prek", path=path)
    if not program:
        return "to do    install the hooks: pip install pre-commit && pre-commit install"
    done = subprocess.run([program, "install"], cwd=root, capture_output=True, text=True, errors="replace")
    command, said = f"{os.path.basename(program)} install", (done.stdout + done.stderr).strip().partition("\n")[0]
    return f"to do    `{command}` failed: {said}" if done.returncode else f"ran      {command}"


def _hooks(text: str) -> list[dict[str, Any]]:
    return [hook for repository in yaml.safe_load(text)["repos"] or () for hook in repository["hooks"]]


def _child(mapping: Any, key: str) -> Any:
    return {name.value: value for name, value in mapping.value}[key]


def _with_entry(text: str) -> str:
    """The published snapshot hook looks for graphdiff only on the PATH."""
    for repository in _child(yaml.compose(text), "repos").value:
        for hook in _child(repository, "hooks").value:
            if (name := _child(hook, "id")).value == _SNAPSHOT:
                if hook.flow_style:
                    return inserted(text, name.end_mark.index, f', "entry": "{_ENTRIES[_SNAPSHOT]}"')
                line = f"{' ' * hook.start_mark.column}entry: {_ENTRIES[_SNAPSHOT]}\n"
                return _after_line(text, name.end_mark.index, line)
    return text


def _with_repository(text: str, names: list[str], is_first: bool) -> str:
    repository = {"repo": "local", "hooks": [_hook(name) for name in names]}
    repos = _child(yaml.compose(text), "repos")
    is_list = isinstance(repos, yaml.SequenceNode)
    if is_list and repos.flow_style:
        if is_first or not repos.value:
            return inserted(text, repos.start_mark.index + 1, json.dumps(repository) + ", " * bool(repos.value))
        return inserted(text, repos.value[-1].end_mark.index, f", {json.dumps(repository)}")
    block = yaml.safe_dump([repository], sort_keys=False)
    block = textwrap.indent(block, " " * (repos.start_mark.column if is_list else 2))
    if not is_list:
        return _after_line(text, repos.end_mark.index, block)
    if is_first:
        return inserted(text, repos.start_mark.index - repos.start_mark.column, block)
    if not text[repos.end_mark.index :].strip():
        return appended(text, block)
    return inserted(text, repos.end_mark.index - repos.end_mark.column, block)


def _after_line(text: str, index: int, lines: str) -> str:
    end = text.find("\n", index)
    return appended(text, lines) if end < 0 else inserted(text, end + 1, lines)


def _hook(name: str) -> dict[str, Any]:
    hook = {"id": name, "name": name.replace("-", " "), "entry": _ENTRIES[name], "language": "system"}
    stages = ["pre-commit", "manual"] if name == _SNAPSHOT else ["pre-commit", "pre-push", "manual"]
    shown = {"verbose": True} if name == _CHECK else {}  # pre-commit would hide the findings of a change that passes
    return {**hook, "always_run": True, "pass_filenames": False, "stages": stages, **shown}
