"""How a revision's code may reach the user's files, and what to try when that stops it.

A job first gets links that the kernel keeps read-only. If it fails on one, it runs again with copies. If it fails on
a write elsewhere, it runs again with no links and no confinement, as it does where the kernel cannot confine.
A script, and a job that nobody asked for, stay confined.
"""

from msgspec import Struct

_MOST_ATTEMPTS = 5  # compiled code that reads one left-out file after another needs an attempt for each


class Blocked(Struct):
    """What may have stopped a job."""

    paths: list[str] = []  # in the checkout; each is read-only or left out
    lacking: str = ""  # a path that exists today, and was left out in whole or in part
    is_elsewhere: bool = False  # it named a read-only place that is none of the project's files

    def advice(self) -> str:
        """Return the end of a fault's message, which names the key that would share what the job lacked."""
        if not self.lacking:
            return ""
        folder = self.lacking.partition("/")[0]
        return f'; {self.lacking} is not in git, and shared-paths = ["{folder}"] would let every revision use it'


class Access(Struct):
    is_unasked: bool = False  # what it writes is not wanted, so it gets a copy of the working tree too
    is_confined: bool = False
    may_link: bool = False
    shared: list[str] = []  # from the root; the user lets a revision write to these
    writable: list[str] = []  # under confinement, besides the scratch folder
    left_out: dict[str, str] = {}
    copied: list[str] = []  # of those left out, before the recipe starts
    attempt: int = 1

    def after(self, blocked: Blocked) -> "Access | None":
        """Return the access with which another attempt may get further, or None."""
        new = [path for path in blocked.paths if path not in self.copied]
        is_set_free = blocked.is_elsewhere and not self.is_unasked
        if self.attempt == _MOST_ATTEMPTS or not (new or is_set_free):
            return None
        is_confined, copied = self.is_confined and not is_set_free, self.copied + new
        return Access(self.is_unasked, is_confined, shared=self.shared, copied=copied, attempt=self.attempt + 1)
