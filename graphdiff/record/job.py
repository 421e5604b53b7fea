"""The messages that pass between graphdiff and the process that records."""

from typing import Any

from msgspec import Struct, field

from graphdiff.graph.drift import Drift
from graphdiff.graph.example import Example
from graphdiff.graph.facts import StandIn
from graphdiff.graph.recording import Recording
from graphdiff.record.access import Access, Blocked
from graphdiff.record.borrowing import Loan
from graphdiff.record.states import Reads
from graphdiff.weights.conversion import Port

# The files in a job's scratch folder. What it printed, and its stack at the time limit, must outlast a crash.
JOB, OUTPUT, STACK = "job", "output", "stack"


class Refer(Struct, frozen=True, tag=True):
    """Leave in the shared folder what a new model needs to know of this one."""

    reference: str  # the file's name there


class CarryOver(Struct, frozen=True, tag=True):
    """Carry the weights of the reference's model over to this one, and verify that."""

    reference: str
    converter: str = ""  # the user's own, as module:function or file.py:function
    keeps_initial: bool = False  # the tensors that stay as they are built are left beside the reference


class Convert(Struct, frozen=True, tag=True):
    """Write a converted checkpoint. No model is built, so that memory does not grow with the checkpoint."""

    after: CarryOver
    port: Port
    checkpoint: str
    output: str
    entries: tuple[str, ...] = ()  # the copies of the weights that are to be converted; by default all
    force: bool = False  # an existing output is replaced


class Shipped(Struct, frozen=True):
    path: str  # of an ONNX file, or else the name of a PyTorch model's runs in the shared folder
    is_file: bool


class Measure(Struct, frozen=True, tag=True):
    """Run two models with their own weights, and measure the drift. No model is built."""

    old: Shipped
    new: Shipped
    example: str = ""  # the path of the user's inputs


class RunAsShipped(Struct, frozen=True, tag=True):
    """Leave this model's runs in the shared folder, as one side of a measurement."""

    plan: Measure
    side: Shipped


class ListMembers(Struct, frozen=True, tag=True):
    """Call the function, which returns the arguments of many models."""


Task = ListMembers | Refer | CarryOver | Convert | Measure | RunAsShipped | None  # None only records


class Written(Struct, frozen=True):
    files: list[str]
    dropped: list[str]  # entries of the checkpoint that the output lacks
    unconverted: list[str]  # entries that it has as they were
    copies: list[str] = []  # the entries that were converted, if the checkpoint has several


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
    access: Access = field(default_factory=Access)
    stand_ins: tuple[StandIn, ...] = ()  # those that an earlier attempt lacked
    own_modules: frozenset[str] = frozenset()  # of any version of the project; if one is absent, that is a fault
    task: Task = None
    members: tuple[str, ...] = ()  # the folders of the jobs that branch off once the recipe's module is imported
    is_in_library: bool = False  # it shares its module with many models, so the cache needs to know which parts it ran
    shared: str = ""  # a folder that all jobs of one worker see


class JobAnswer(Struct):
    dot: str = ""
    port: Port | None = None
    written: Written | None = None
    listed: list[Any] | dict[str, Any] | None = None
    drift: Drift | None = None
    reads: Reads | None = None  # None if the answer must not be cached
    fault: str = ""
    blocked: Blocked | None = None  # given if a revision's code raised the fault
    lacking: StandIn | None = None  # with it, another attempt may get further
    is_placed: bool = False  # the fault starts with a file and a line
    is_absent: bool = False  # the revision does not have this model
    has_exited: bool = False  # the code ended Python with a status, and has likely printed why
    is_broken: bool = False  # the revision's own code raised the fault


class Report(Struct, omit_defaults=True):
    """One piece of news about the job in this folder."""

    folder: str
    step: str = ""
    answer: JobAnswer | None = None
    cannot_fork: bool = False  # after the import, so each member has to import for itself
    exit_code: int | None = None
