"""The Action's inputs and event. action.yml passes each input as a GRAPHDIFF_ variable."""

import json
import os
from collections.abc import Mapping
from typing import Any

from graphdiff.errors import GraphdiffError
from graphdiff.files import read_bytes
from graphdiff.git.repository import Repository


def text(name: str) -> str:
    """Return the input of this name, which is empty if it was not given."""
    return os.environ.get(f"GRAPHDIFF_{name.upper().replace('-', '_')}", "").strip()


def choice(name: str, *choices: str) -> str:
    """Return an input that must be empty or one of the choices."""
    if (value := text(name).lower()) and value not in choices:
        raise GraphdiffError(f"the input {name} cannot be {value!r}; choose from {', '.join(choices)}")
    return value


def paths(repository: Repository) -> list[str]:
    return [repository.relative(line.strip()) for line in text("paths").splitlines() if line.strip()]


def event() -> Mapping[str, Any]:
    found: Mapping[str, Any] = json.loads(read_bytes(os.environ.get("GITHUB_EVENT_PATH") or "GITHUB_EVENT_PATH"))
    return found


def is_privileged() -> bool:
    """Return True for the events that run with the base repository's token and secrets, even for a fork."""
    return os.environ.get("GITHUB_EVENT_NAME") in ("pull_request_target", "workflow_run")
