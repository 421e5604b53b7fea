"""Run git, and read revisions and blobs through it."""

import contextlib
import os
import subprocess
from collections.abc import Mapping
from typing import NamedTuple

from graphdiff import limits, shell
from graphdiff.errors import GraphdiffError
from graphdiff.files import START_BYTES, check_size

_WORTH_DRAINING = 1 << 20  # bytes; past this it is quicker to start another git than to skip a blob's rest


class GitResult(NamedTuple):
    output: bytes | None  # None if git failed
    complaint: str


class Repository:
    def __init__(self, root: str) -> None:
        self.root = root
        self.credentials: Mapping[str, str] = {}  # variables for `download`
        self._batch: subprocess.Popen[bytes] | None = None

    @classmethod
    def around(cls, folder: str = ".") -> "Repository":
        """Return the repository that holds a folder."""
        output, complaint = cls(folder).attempt("rev-parse", "--show-toplevel")
        if output is None:
            advice = "; to compare two files, give --old and --new" if "not a git" in complaint else ""
            raise GraphdiffError(complaint + advice, os.path.abspath(folder))
        return cls(os.fsdecode(output.removesuffix(b"\n")))

    def attempt(
        self,
        *arguments: str,
        stdin: bytes = b"",
        env: Mapping[str, str] | None = None,
        seconds: float | None = None,
        into: str = "",
    ) -> GitResult:
        """Run git, and return its output or its complaint. With `into`, the output goes to that file instead."""
        with open(into, "wb") if into else contextlib.nullcontext(subprocess.PIPE) as output:
            try:
                done = subprocess.run(
                    ["git", *arguments],
                    cwd=self.root,
                    input=stdin,
                    stdout=output,
                    stderr=subprocess.PIPE,
                    env={**os.environ, "LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0", **(env or {})},
                    timeout=seconds,
                )
            except FileNotFoundError:
                return GitResult(None, "git is not installed")
            except subprocess.TimeoutExpired:
                return GitResult(None, f"git {arguments[0]} took too long")
        complaint = done.stderr.decode(errors="replace").strip().partition("\n")[0].removeprefix("fatal: ")
        return GitResult(None if done.returncode else done.stdout or b"", complaint)

    def download(
        self,
        *arguments: str,
        stdin: bytes = b"",
        env: Mapping[str, str] | None = None,
        seconds: float | None = None,
        into: str = "",
    ) -> GitResult:
        """Run a git command that uses the network: the clone's credentials go first, since two sets are refused."""
        result = self.attempt(*arguments, stdin=stdin, env=env, seconds=seconds, into=into)
        if result.output is None and self.credentials:
            return self.attempt(
                *arguments, stdin=stdin, env={**(env or {}), **self.credentials}, seconds=seconds, into=into
            )
        return result

    def run(self, *arguments: str, env: Mapping[str, str] | None = None) -> bytes:
        """Run git and return its output. Raise GraphdiffError if it fails."""
        output, complaint = self.attempt(*arguments, env=env)
        if output is None:
            raise GraphdiffError(f"git {arguments[0]} failed: {complaint}")
        return output

    def line(self, *arguments: str) -> str | None:
        """Return git's output as text, or None if it fails or prints nothing."""
        output = self.attempt(*arguments).output
        return os.fsdecode(output.removesuffix(b"\n")) if output else None

    def records(self, *arguments: str, env: Mapping[str, str] | None = None) -> list[str]:
        """Return the records of a command that was given -z, with which no file name is quoted."""
        return os.fsdecode(self.run(*arguments, env=env)).split("\0")[:-1]

    def commit(self, revision: str) -> str | None:
        """Return the id of the commit that a revision names, or None."""
        return self.line("rev-parse", "-q", "--verify", "--end-of-options", f"{revision}^{{commit}}")

    def parents(self, commit: str) -> list[str]:
        """Return the parents that the commit itself lists, since a shallow clone says that its oldest have none."""
        header = self.run("cat-file", "commit", commit).partition(b"\n\n")[0]
        return [line[7:].decode() for line in header.split(b"\n") if line.startswith(b"parent ")]

    def ignored(self, env: Mapping[str, str] | None = None) -> list[str]:
        """Return the ignored files on disk, with a wholly ignored folder as one entry."""
        found = self.records("ls-files", "--others", "--ignored", "--exclude-standard", "--directory", "-z", env=env)
        return [path.rstrip("/") for path in found]

    def is_shallow(self) -> bool:
        return self.line("rev-parse", "--is-shallow-repository") == "true"

    def merge_base(self, base: str, head: str) -> str | None:
        return base if base in self.parents(head) else self.line("merge-base", base, head)

    def relative(self, path: str) -> str:
        """Return a path as git names it: from the root, with forward slashes."""
        folder, name = os.path.split(os.path.abspath(path))
        real = os.path.realpath(path) if os.path.isdir(path) else os.path.join(os.path.realpath(folder), name)
        return shell.relative(real, os.path.realpath(self.root)).replace(os.sep, "/")

    def blob(self, oid: str, source: str, most: int | None = None) -> bytes:
        """Return a blob, or its first bytes. One git process serves all, as a commit may touch thousands of files."""
        if self._batch is None:
            pipe, command = subprocess.PIPE, ["git", "cat-file", "--batch"]
            self._batch = subprocess.Popen(command, cwd=self.root, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        requests, answers = self._batch.stdin, self._batch.stdout
        assert requests and answers
        requests.write(f"{oid}\n".encode())
        requests.flush()
        header = answers.readline().split()
        if header[1:2] != [b"blob"]:
            self.close()
            raise GraphdiffError("is a folder" if header[1:2] == [b"tree"] else "is missing from this clone", source)
        size = int(header[2])
        if most is None and size > limits.MAX_BYTES:
            start = answers.read(START_BYTES)
            self.close()
            check_size(size, start, source)
            return self.blob(oid, source, size)
        wanted = size if most is None else min(size, most)
        data = answers.read(wanted)
        if size - wanted > _WORTH_DRAINING:
            self.close()
        else:
            answers.read(size - wanted + 1)
        return data

    def close(self) -> None:
        if batch := self._batch:
            self._batch = None
            with contextlib.suppress(OSError), batch:
                batch.kill()
