"""Let git read the checkout and fetch from its server, without changing any of the job's settings."""

import base64
import os
import tempfile
from pathlib import Path

from graphdiff.git.repository import Repository


def open_checkout(token: str) -> Repository:
    """Return the job's repository, which git then trusts and fetches for with the token."""
    os.environ.update(_safe_directory_variables(Path.cwd()))
    repository = Repository.around()
    repository.credentials = _credential_variables(token) if token else {}
    return repository


def _safe_directory_variables(folder: Path) -> dict[str, str]:
    """Return variables that let git read a checkout of another user's, as in a container.

    Older gits take `safe.directory` only from a global file, so a temporary one is written.
    """
    workspace = Path(os.environ.get("GITHUB_WORKSPACE") or folder).resolve()
    folders = [folder, *(parent for parent in folder.parents if parent.is_relative_to(workspace))]
    home = tempfile.mkdtemp(prefix="graphdiff-git-", dir=os.environ.get("RUNNER_TEMP"))
    config = Path(home, "git", "config")
    config.parent.mkdir()
    if (replaced := os.environ.get("GIT_CONFIG_GLOBAL")) is not None:
        environment = {"GIT_CONFIG_GLOBAL": str(config)}
    else:  # every git reads this file, and ~/.gitconfig as well
        replaced = os.path.join(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git", "config")
        environment = {"XDG_CONFIG_HOME": home}
    settings = [("include.path", os.path.abspath(replaced))] if os.path.isfile(replaced) else []
    for key, value in settings + [("safe.directory", path.as_posix()) for path in folders]:
        Repository(home).run("config", "--file", str(config), "--add", key, value)
    return environment


def login(token: str) -> str:
    """Return the token as HTTP basic authentication sends it."""
    return base64.b64encode(f"x-access-token:{token}".encode()).decode()


def _credential_variables(token: str) -> dict[str, str]:
    """Return variables that make git send the token to its server alone. Arguments would show it to any process."""
    key = f"http.{os.environ.get('GITHUB_SERVER_URL') or 'https://github.com'}/.extraheader"
    count = int(os.environ.get("GIT_CONFIG_COUNT") or 0)  # the job's own settings stay
    return {
        "GIT_CONFIG_COUNT": str(count + 1),
        f"GIT_CONFIG_KEY_{count}": key,
        f"GIT_CONFIG_VALUE_{count}": f"Authorization: Basic {login(token)}",
    }
