"""Where this graphdiff was installed from, so that a workflow can install the same."""

import json
import re
from importlib import metadata
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import url2pathname

_DISTRIBUTION = "model-graphdiff"


class InstallSource(NamedTuple):
    requirement: str | None = None  # for pip; None if only this machine can reach it
    action: str | None = None  # OWNER/REPOSITORY@COMMIT
    is_private: bool = False  # if so, its URL will hold a token


def install_source(root: Path) -> InstallSource:
    """Return where the running graphdiff was installed from. `root` is the user's repository."""
    try:
        installed = metadata.distribution(_DISTRIBUTION)
    except metadata.PackageNotFoundError:
        return InstallSource()
    record = installed.read_text("direct_url.json")
    return parse_direct_url(record, root) if record else InstallSource()


def parse_direct_url(direct_url: str, root: Path) -> InstallSource:
    """Return the source that pip's direct_url.json describes, without any credentials in its URL."""
    record = json.loads(direct_url)
    url = urlsplit(record["url"])
    if url.scheme == "file":
        file = Path(url2pathname(url.path))
        is_vendored = file.is_file() and file.is_relative_to(root)
        return InstallSource(f"./{file.relative_to(root).as_posix()}" if is_vendored else None)
    if url.scheme == "ssh":  # a job has no key
        return InstallSource(is_private=True)
    address = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"
    if not (source := record.get("vcs_info")):
        return InstallSource(None if url.query else address)
    commit = source["commit_id"]
    if url.hostname == "github.com" and (name := re.fullmatch(r"/([\w.-]+/[\w.-]+?)(?:\.git)?/?", url.path)):
        return InstallSource(f"git+https://github.com/{name[1]}@{commit}", f"{name[1]}@{commit}")
    return InstallSource(f"{source['vcs']}+{address}@{commit}")
