"""What must hold before the Action runs a pull request's code."""

import os
import re

from graphdiff.errors import GraphdiffError
from graphdiff.git.repository import Repository
from graphdiff.github import git_access, inputs

_AUTHORIZATION = re.compile(r"http\.(.*\.)?extraheader\n\s*authorization:", re.I)


def refuse_privileged_event() -> None:
    if inputs.is_privileged():
        raise GraphdiffError(
            f"`record: true` is refused under {os.environ['GITHUB_EVENT_NAME']}, where the pull request's code would "
            "run with this repository's secrets and caches; record in a workflow on `pull_request`"
        )


def refuse_kept_credentials(repository: Repository, token: str) -> None:
    """Raise if git's configuration holds credentials, also in an included file, as actions/checkout writes."""
    settings = repository.records("config", "--list", "-z")
    if any(_AUTHORIZATION.match(setting) or _holds_token(setting, token) for setting in settings):
        raise GraphdiffError(
            "`record: true` runs the pull request's code, which could read the credentials in git's configuration; "
            "give actions/checkout `persist-credentials: false`"
        )


def variables_holding(token: str) -> list[str]:
    """Return the variables that hold the token. A job's own `env`, such as GH_TOKEN, reaches every step."""
    return [
        name for name, value in os.environ.items() if _holds_token(value, token) and re.fullmatch(r"\w+", name, re.A)
    ]


def _holds_token(text: str, token: str) -> bool:
    return bool(token) and (token in text or git_access.login(token) in text)
