"""Write the GitHub workflow that gates pull requests and fails on a stale snapshot."""

import json
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from graphdiff.setup.environment import Environment, environment_of
from graphdiff.setup.installation import InstallSource
from graphdiff.setup.text import text_of

VARIABLE = "GRAPHDIFF_SOURCE"

_START = """\
name: {name}
on: [pull_request, merge_group]
permissions:
  contents: read{permission}
jobs:
  {name}:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
          lfs: true
          submodules: recursive
"""
# A pull request is checked out as merged. Its first parent is the base, whereas the event's base.sha can be stale.
_BASE = "BASE: ${{ github.event.merge_group.base_sha || 'HEAD^1' }}"
# This comes before any of the project's code runs, and the token is not stored.
_FETCH_LFS = f"""\
      - name: Fetch the base's Git LFS files
        run: |
          login=$(printf 'x-access-token:%s' "$TOKEN" | base64 | tr -d '\\n')
          git -c "http.$GITHUB_SERVER_URL/.extraheader=Authorization: Basic $login" \\
            lfs fetch origin "$(git rev-parse "$BASE")"
        env:
          TOKEN: ${{{{ github.token }}}}
          {_BASE}
"""
_PYTHON = f"""\
      - uses: actions/setup-python@v6
        with:
          python-version: "{sys.version_info.major}.{sys.version_info.minor}"
"""
_MICROMAMBA = "      - uses: mamba-org/setup-micromamba@v2\n"
_CHECK = f"""\
      - run: graphdiff check --base "$BASE"
        env:
          {_BASE}
"""


def workflow(
    root: Path,
    project: Path,
    origin: InstallSource,
    has_recipes: bool,
    has_onnx: bool = False,
    libraries: Sequence[str] = (),
) -> tuple[Path, str]:
    """Return the workflow's file and text. An existing one is never changed; what it lacks goes into a second."""
    folder = root / ".github" / "workflows"
    present = {file: re.sub(r"(?m)(^|\s)#.*", "", text_of(file)) for file in sorted(folder.glob("*.y*ml"))}
    gates = [file for file, text in present.items() if re.search(r"graphdiff(@| check)|record: \W?true", text)]
    records = [file for file, text in present.items() if re.search(r"snapshot --check|record: \W?true", text)]
    if gates and (records or not has_recipes):
        own = (records if has_recipes else gates)[0]
        return own, text_of(own)
    name = "graphdiff-snapshots" if gates else "graphdiff"
    file = folder / f"{name}.yml"
    while file.exists():
        file = file.with_stem(f"{file.stem}-models")
    action = None if gates else origin.action
    runs_check = not action and not gates
    text = _START.format(name=name, permission="\n  pull-requests: write" if action else "")
    text += _FETCH_LFS if runs_check else ""
    if has_recipes or not action:
        environment = environment_of(root, project) if has_recipes else Environment([])
        # These are left as they are if the project brought them.
        packages = dict.fromkeys(["torch", *libraries] if has_recipes else [])
        text += _install_steps(environment, origin, [*packages, *(["onnx"] if has_onnx and runs_check else [])])
    if action:
        inputs = "        with:\n          record: true\n" if has_recipes else ""
        return file, f"{text}      - uses: {action}\n{inputs}"
    text += _run_step("graphdiff snapshot --check") if has_recipes else ""
    return file, text + (_CHECK if runs_check else "")


def _install_steps(environment: Environment, origin: InstallSource, packages: list[str]) -> str:
    text = _MICROMAMBA if environment.needs_micromamba else _PYTHON
    text += _run_step(*environment.commands) if environment.commands else ""
    install = f"{environment.pip} install"
    text += _run_step(f"{install} {shlex.join(packages)}") if packages else ""
    if origin.requirement:
        return text + _run_step(f"{install} {shlex.quote(origin.requirement)}")
    kind, context = ("secret", "secrets") if origin.is_private else ("variable", "vars")
    source = f'"${{{VARIABLE}:?set this repository {kind} to the URL of graphdiff}}"'
    text += _run_step(f"command -v graphdiff || {install} {source}")
    return f"{text}        env:\n          {VARIABLE}: ${{{{ {context}.{VARIABLE} }}}}\n"


def _run_step(*commands: str) -> str:
    if commands[1:]:
        return "      - run: |\n" + "".join(f"          {command}\n" for command in commands)
    return f"      - run: {json.dumps(commands[0]) if re.search(r': | #', commands[0]) else commands[0]}\n"
