"""The hooks that git runs before a commit and a merge commit: read them, install them, and prove that they stop one."""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from graphdiff.formats.dot.stable_reader import VERSION_KEY
from graphdiff.git.repository import Repository
from graphdiff.setup.hook_files import DEFAULT, HookFile
from graphdiff.setup.launcher import LAUNCHER
from graphdiff.setup.pre_commit import CHECK_HOOK, COMMIT_STAGE, MERGE_STAGE

_TRIAL_FILE = "graphdiff-trial.dot"
_TRIAL_DUMP = f'digraph {{\n  graph [{VERSION_KEY}=1]\n  "cut off" ->\n}}\n'
_TRIAL_SECONDS = 300  # the manager first clones the repositories of the project's other hooks


class GitHook(NamedTuple):
    """What a git hook that pre-commit or prek installed runs."""

    manager: str
    program: list[str]  # empty if it is gone
    config: str  # empty if the manager looks for it
    only: list[str]  # prek can be installed for some of the hooks
    options: list[str]  # those that choose hooks


def installed_hook(repository: Repository, stage: str = COMMIT_STAGE) -> GitHook | None:
    """Return what git runs at this stage, if that is pre-commit or prek."""
    return next(filter(None, map(_parse_script, _scripts(repository, stage))), None)


def _scripts(repository: Repository, stage: str) -> list[str]:
    # A recent git also runs the commands that its configuration lists, and prek registers itself there.
    listed = (repository.line("hook", "list", stage) or "").splitlines()
    scripts = [repository.line("config", f"hook.{name}.command") or "" for name in listed]
    file = Path(repository.root, repository.line("rev-parse", "--git-path", f"hooks/{stage}") or "")
    if file.is_file() and os.access(file, os.X_OK):
        scripts.append(file.read_text(errors="replace"))
    return scripts


def _parse_script(script: str) -> GitHook | None:
    if not (call := re.search(r"\bhook-impl (.*?)(?:\)$| -- |$)", script, re.M)):
        return None
    words = _words(call[1])
    manager, variable, module = ("pre-commit", "INSTALL_PYTHON", ["-mpre_commit"])
    if "PREK=" in script:
        manager, variable, module = ("prek", "PREK", [])
    named = _words(found[1]) if (found := re.search(rf"^{variable}=(.*?)(?:; |$)", script, re.M)) else []
    program = [*named, *module] if named and shutil.which(named[0]) else [manager] if shutil.which(manager) else []
    config = next((word.removeprefix("--config=") for word in words if word.startswith("--config=")), "")
    values = {index + 1 for index, word in enumerate(words) if word in ("--hook-dir", "--script-version")}
    only = [word for index, word in enumerate(words) if not word.startswith("-") and index not in values]
    options = [word for word in words if word.startswith(("--config=", "--cd=", "--skip="))]
    return GitHook(manager, program, config, only, options)


def reads(hook: GitHook | None, file: HookFile) -> bool:
    """Return True if the git hook can start, and takes its hooks from this file."""
    return bool(hook and hook.program and hook.config in ("", file.name))


def install(repository: Repository, file: HookFile) -> str:
    """Install the git hook with a manager that can read the file, and return a line that says how it went."""
    if repository.line("config", "core.hooksPath") and not installed_hook(repository):  # another tool owns that folder
        commands = f"`{'prek' if file.is_toml else 'pre-commit'} run`"
        return f"to do    core.hooksPath is set, so have the pre-commit and {MERGE_STAGE} scripts there call {commands}"
    path = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    managers = ["prek"] if file.is_toml else ["pre-commit", "prek"] if file == DEFAULT else ["prek", "pre-commit"]
    for manager in managers:
        words = ["install", *(["--config", file.name] if manager == "pre-commit" and file != DEFAULT else [])]
        if program := shutil.which(manager, path=path):
            return _installation(repository, manager, [program], words)
    return f"to do    install the hooks: pip install {managers[0]} && graphdiff init"


def install_for_merges(repository: Repository) -> str | None:
    """Install the commit's hook for merge commits too. Return a line that says how it went, or None if none is due."""
    hook = installed_hook(repository)
    if not hook or not hook.program or _merges_run_commit_hook(repository):
        return None
    if installed_hook(repository, MERGE_STAGE) == hook:
        return None
    words = ["install", "--hook-type", MERGE_STAGE, *hook.options, *hook.only]
    return _installation(repository, hook.manager, hook.program, words)


def _merges_run_commit_hook(repository: Repository) -> bool:
    """Return True if the script for merges calls the one for commits, as git's sample does.

    pre-commit would keep that script, and then refuse every merge, since it does not run inside itself.
    """
    return any(re.search(r"hooks/pre-commit\b", script) for script in _scripts(repository, MERGE_STAGE))


def _installation(repository: Repository, manager: str, program: list[str], words: list[str]) -> str:
    """Run the manager's command, and return a line that says how it went."""
    done, command = _run([*program, *words], repository), shlex.join([manager, *words])
    said = done.stdout.strip().partition("\n")[0]
    return f"to do    `{command}` failed: {said}" if done.returncode else f"ran      {command}"


def why_not_in_force(repository: Repository) -> str | None:
    """Return None if the hooks stop a bad commit and a bad merge commit, and else what went wrong."""
    if cause := _why_trial_passes(repository, COMMIT_STAGE):
        return cause
    if not _merges_run_commit_hook(repository) and (cause := _why_trial_passes(repository, MERGE_STAGE)):
        return f"for a merge, {cause}"
    return None


def _why_trial_passes(repository: Repository, stage: str) -> str | None:
    """Give the check a trial commit with a damaged dump. Return None if it is stopped, and else what went wrong.

    The commit exists only in a temporary index. None of the project's other hooks runs, and nothing is stashed.
    """
    hook = installed_hook(repository, stage)
    if not hook or not hook.program:
        return f"git's {stage} hook is not one of pre-commit or prek"
    if hook.only and CHECK_HOOK not in hook.only:
        return f"prek was installed only for {', '.join(hook.only)}"
    with tempfile.TemporaryDirectory() as folder:
        index, dump = {"GIT_INDEX_FILE": os.path.join(folder, "index")}, Path(folder, _TRIAL_FILE)
        dump.write_text(_TRIAL_DUMP)
        blob = repository.run("hash-object", "-w", "--no-filters", str(dump)).decode().strip()
        repository.run("read-tree", repository.commit("HEAD") or "--empty", env=index)
        repository.run("update-index", "--add", "--cacheinfo", "100644", blob, _TRIAL_FILE, env=index)
        command = [*hook.program, "run", CHECK_HOOK, *hook.options, "--hook-stage", stage, "--files", LAUNCHER]
        done = _run(command, repository, **index)
    if not done.returncode:
        return f"{hook.manager} let a trial commit with a damaged dump pass"
    if _TRIAL_FILE not in done.stdout:
        return f"`{hook.manager} run {CHECK_HOOK}` failed: {' '.join(done.stdout.split())[:300]}"
    return None


def _words(text: str) -> list[str]:
    with contextlib.suppress(ValueError):
        return shlex.split(text)
    return []


def _run(command: list[str], repository: Repository, **variables: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            cwd=repository.root,
            env={**os.environ, "GIT_TERMINAL_PROMPT": "0", "NO_COLOR": "1", **variables},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            timeout=_TRIAL_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(command, 1, str(error))
