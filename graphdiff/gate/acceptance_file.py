"""Accepted violations, and the files that hold them. docs/formats.md describes those.

Every line starts with the acceptance's id. Otherwise, when a commit adds one file and deletes a used-up one,
git would see a rename, and two branches that each did so would conflict.
"""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from graphdiff.config.toml import parse_toml
from graphdiff.errors import GraphdiffError, NewerFormatError
from graphdiff.redaction import redacted_for_storing
from graphdiff.rules.violation import Violation

FOLDER = ".graphdiff/accepted"
VERSION = 2  # format 1 has no reason


class AcceptedItem(NamedTuple):
    """One subject of a violation, with the value that was accepted for it."""

    rule: str
    subject: str
    value: str


@dataclass(frozen=True)
class Acceptance:
    id: str
    dump: str
    old: str  # with --old and --new, the old graph's fingerprint, which then stands for the base revision
    entries: tuple[AcceptedItem, ...]
    reason: str = ""

    @property
    def path(self) -> str:
        slug = re.sub(r"[^A-Za-z0-9]+", "-", self.dump.rpartition("/")[2].removesuffix(".dot")).strip("-")[:40]
        return f"{FOLDER}/{slug or 'dump'}-{self.id}.toml"


def entries_of(violation: Violation) -> list[AcceptedItem]:
    return [AcceptedItem(violation.rule, storable(key), storable(value)) for key, value in violation.subjects.items()]


def spellings_of(violation: Violation) -> list[list[AcceptedItem]]:
    """Return each list of entries that accepts the violation."""
    if not violation.former_subjects:
        return [entries_of(violation)]
    return [entries_of(violation), entries_of(replace(violation, subjects=violation.former_subjects))]


def storable(text: str) -> str:
    """Return the text without secrets, and with its undecodable bytes escaped, since TOML must be UTF-8."""
    return redacted_for_storing(text).encode(errors="backslashreplace").decode()


def new_acceptance(dump: str, old: str, revision: str, entries: Iterable[AcceptedItem], reason: str = "") -> Acceptance:
    """Return an acceptance whose id depends on all that it holds, and on the base revision.

    So accepting the same thing later makes a new one, and two branches with different reasons do not conflict.
    """
    facts, reason = (storable(dump), old, tuple(entries)), storable(reason.strip())
    identity = json.dumps([revision, *facts, *([reason] if reason else [])])
    return Acceptance(hashlib.sha256(identity.encode()).hexdigest()[:10], *facts, reason)


def render(acceptance: Acceptance) -> str:
    about = {"dump": acceptance.dump, "old": acceptance.old, "reason": acceptance.reason}
    lines = [f"{key} = {_toml_string(value)}" for key, value in about.items() if value]
    lines += [f"{rule}.{_toml_string(subject)} = {_toml_string(value)}" for rule, subject, value in acceptance.entries]
    return f"format = {VERSION}\n" + "".join(f"{acceptance.id}.{line}\n" for line in lines)


def _toml_string(text: str) -> str:
    """Quote as the stored format does. Unlike tomlkit, it escapes every unprintable character, and in one way."""
    escaped = re.sub(r'["\\]', r"\\\g<0>", text)
    return '"' + "".join(c if c.isprintable() else f"\\U{ord(c):08X}" for c in escaped) + '"'


def parse(data: bytes, source: str) -> list[Acceptance]:
    table = parse_toml(data, source)
    version = table.pop("format", None)
    if type(version) is int and version > VERSION:
        raise NewerFormatError(version, VERSION, source)
    damaged = GraphdiffError("is not a file that `graphdiff accept` wrote; delete it and accept again", source, 1)
    if version not in (1, VERSION):
        raise damaged
    acceptances = []
    for name, body in table.items():
        if not isinstance(body, dict):
            raise damaged
        dump, old, reason = body.pop("dump", None), body.pop("old", ""), body.pop("reason", "")
        if not (isinstance(dump, str) and isinstance(reason, str) and all(isinstance(v, dict) for v in body.values())):
            raise damaged
        entries = (
            AcceptedItem(rule, storable(key), storable(str(value)))
            for rule in body
            for key, value in body[rule].items()
        )
        acceptances.append(Acceptance(name, storable(dump), str(old), tuple(entries), reason))
    return acceptances
