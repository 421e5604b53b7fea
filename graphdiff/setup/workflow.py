"""Write the GitHub workflow that gates pull requests and fails on a stale snapshot."""

import json
import re
import shlex
import sys
from pathlib import Path

from graphdiff.setup.installation import InstallSource
from graphdiff.setup.text import text_of

VARIABLE = "GRAPHDIFF_SOURCE"
_PACKAGE_TABLE = re.compile(r"(?m)^\[(project|build-system)]")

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
"""
_PYTHON = f"""\
      - uses: actions/setup-python@v6
        with:
          python-version: "{sys.version_info.major}.{sys.version_info.minor}"
"""
_FROM_VARIABLE = f"""\
      - run: command -v graphdiff || pip install "${{{VARIABLE}:?set this repository variable to the URL of graphdiff}}"
        env:
          {VARIABLE}: ${{{{ vars.{VARIABLE} }}}}
"""
_CHECK = """\
      - run: graphdiff check --base "$BASE"
        env:
          BASE: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha }}
"""


def workflow(
    root: Path, project: Path, origin: InstallSource, has_recipes: bool, has_onnx: bool = False
) -> tuple[Path, str]:
    """Return the workflow's file and text. An existing one is never changed; what it lacks goes into a second."""
    folder = root / ".github" / "workflows"
    present = {file: re.sub(r"(?m)(^|\s)#.*", "", text_of(file)) for file in sorted(folder.glob("*.y*ml"))}
    gates = [file for file, text in present.items() if re.search(r"graphdiff(@| check)|record: \W?true", text)]
    records = [file for file, text in present.items() if re.search(r"snapshot --check|record: \W?true", text)]
    if gates and (records or not has_recipes):
        return gates[0], text_of(gates[0])
    name = "graphdiff-snapshots" if gates else "graphdiff"
    file = folder / f"{name}.yml"
    while file.exists():
        file = file.with_stem(f"{file.stem}-models")
    action = None if gates else origin.action
    text = _START.format(name=name, permission="\n  pull-requests: write" if action else "")
    if has_recipes or not action:
        text += _PYTHON + (
            _run_step(["pip", "install", *_pip_arguments(root, project), "torch"]) if has_recipes else ""
        )
        text += _run_step(["pip", "install", origin.requirement]) if origin.requirement else _FROM_VARIABLE
        text += _run_step(["pip", "install", "onnx"]) if has_onnx and not action and not gates else ""
    if action:
        inputs = "        with:\n          record: true\n" if has_recipes else ""
        return file, f"{text}      - uses: {action}\n{inputs}"
    text += _run_step(["graphdiff", "snapshot", "--check"]) if has_recipes else ""
    return file, text if gates else text + _CHECK


def _pip_arguments(root: Path, project: Path) -> list[str]:
    """Return the arguments with which pip installs the project and its requirements."""
    words = []
    for folder in dict.fromkeys((root, project)):
        place = folder.relative_to(root)
        if (folder / "requirements.txt").is_file():
            words += ["-r", (place / "requirements.txt").as_posix()]
        if (folder / "setup.py").is_file() or _PACKAGE_TABLE.search(text_of(folder / "pyproject.toml")):
            words += ["-e", "." if folder == root else f"./{place.as_posix()}"]
    return words


def _run_step(words: list[str]) -> str:
    command = shlex.join(words)
    return f"      - run: {json.dumps(command) if re.search(r': | #', command) else command}\n"
