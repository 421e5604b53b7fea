"""Print the description of `odd_source.py` as JSON. Any Python that has msgspec can run this."""

import sys
from pathlib import Path

import msgspec
import odd_source

from graphdiff.graph.syntax import parsed
from graphdiff.record.reach.coverage import Coverage
from graphdiff.record.reach.model_code import CodeFinder


def described():
    def opened(file):
        return ("odd_source.py", parsed(Path(file).read_bytes())) if file == odd_source.__file__ else None

    coverage = Coverage(lambda file: file == odd_source.__file__)
    for _ in range(2):  # a recording watches the construction, and then the runs
        with coverage.watching():
            odd_source.run()
    return msgspec.to_builtins(CodeFinder(coverage, opened, [odd_source.Odd], saw_construction=True).definitions())


if __name__ == "__main__":
    sys.stdout.write("".join(f"{msgspec.json.encode(each).decode()}\n" for each in described()))
