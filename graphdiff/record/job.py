"""The messages that pass between graphdiff and the process that records."""

from msgspec import Struct

from graphdiff.graph.example import Example
from graphdiff.graph.recording import Recording
from graphdiff.record.borrowing import Loan
from graphdiff.record.states import Reads

# The files in a job's scratch folder.
JOB, ANSWER, OUTPUT, STEP, STACK, EXIT_CODE = "job", "answer", "output", "step", "stack", "exit-code"


class Job(Struct):
    target: str  # the recipe, as module:function or file.py:function
    start: str  # the recipe's folder, from the root
    how: Recording
    inputs: tuple[Example, ...]
    root: str  # the working tree
    folder: str  # the revision's files; for the working tree, the same
    seconds: float  # the time limit
    sources: list[str] | None = None  # the revision's Python files, if the model's code has to come from them
    loan: Loan | None = None


class JobAnswer(Struct):
    dot: str = ""
    reads: Reads | None = None  # None if the answer must not be cached
    fault: str = ""
    is_placed: bool = False  # the fault starts with a file and a line
    is_absent: bool = False  # the revision does not have this model
    is_broken: bool = False  # the revision's own code raised the fault
