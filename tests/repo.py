"""A real git repository to test in."""

import json
import os
import subprocess
import sys
from pathlib import Path

from helpers import NEW, OLD, run

IDENTITY = {
    f"GIT_{who}_{what}": value
    for who in ("AUTHOR", "COMMITTER")
    for what, value in (("NAME", "test"), ("EMAIL", "test@example.invalid"))
}
WITH_OUR_PROGRAMS = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
BEFORE, AFTER = OLD.read_text(), NEW.read_text()


class Repo:
    def __init__(self, path, *clone):
        self.path, self.env = path, {**IDENTITY, "PATH": WITH_OUR_PROGRAMS}
        path.mkdir(parents=True, exist_ok=True)
        self.git("clone", "-q", *clone, ".") if clone else self.git("init", "-q", "-b", "main")

    def shell(self, *command):
        env = {**os.environ, **self.env}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.run(command, cwd=self.path, env=env, **pipes, encoding="utf-8", errors="replace")

    def git(self, *arguments):
        done = self.shell("git", *arguments)
        assert done.returncode == 0, done.stdout
        return done.stdout.strip()

    def write(self, files):
        for name, content in files.items():
            path = self.path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                path.unlink()
            else:
                path.write_bytes(content.encode() if isinstance(content, str) else content)

    def stage(self, files=()):
        self.write(dict(files))
        self.git("add", "-A")

    def commit(self, files=()):
        self.stage(files)
        self.git("commit", "-q", "--allow-empty", "-m", "change")
        return self.git("rev-parse", "HEAD")

    def run(self, *arguments, folder=".", **environment):
        return run(*arguments, cwd=self.path / folder, **environment)

    def check(self, *arguments, **options):
        """The exit code, and each dump's entry by its path."""
        done = self.run("check", "--format", "json", *arguments, **options)
        assert done.stdout, done.stderr
        return done.returncode, {dump["path"]: dump for dump in json.loads(done.stdout)["dumps"]}

    def acceptances(self):
        return sorted((self.path / ".graphdiff" / "accepted").glob("*"))
