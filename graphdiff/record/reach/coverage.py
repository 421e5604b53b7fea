"""Count how often each instruction of the project's own code runs. Lines would miss the arms of `a if c else b`."""

import ast
import contextlib
import dis
import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from types import CodeType, FrameType
from typing import Any, NamedTuple, TypeVar

_MOST_COUNTED = 2_000  # runs of one instruction; counting a hot loop further would only slow it
_MOST_CALLS = 64  # of one function, whose arguments are noted
_TOOL_IDS = (3, 4)  # of sys.monitoring; the others are set aside for debuggers, coverage, profilers and optimisers
_IMPORT_SYSTEM = vars(sys.modules["_frozen_importlib"])
PLAIN = (bool, int, float, str, type(None))
TraceFunction = Callable[[FrameType, str, Any], Any]
_T = TypeVar("_T")
_Place = tuple[int, int]  # a line and a column


class _Instruction(NamedTuple):
    order: tuple[int, int]  # inner functions come after the one around them
    start: _Place
    end: _Place
    runs: int


class _Thread(threading.local):
    tracer: TraceFunction | None = None  # ours, while no other has to be passed the events


_thread = _Thread()


class Tracing:
    """Switch tracing on or off meanwhile. On Python 3.11 it slows all code, so our own hot paths turn it off."""

    __slots__ = ("_before", "_wanted")

    def __init__(self, is_on: bool) -> None:
        self._wanted = _thread.tracer if is_on else None

    def __enter__(self) -> None:
        if _thread.tracer:
            self._before = sys.gettrace()
            sys.settrace(self._wanted)

    def __exit__(self, *_: object) -> None:
        if _thread.tracer:
            sys.settrace(self._before)


def untraced(function: Callable[..., _T], /, *args: Any, **kwargs: Any) -> _T:
    """Return a call's result, as under `Tracing(False)`. This is for the hottest path, since it traces fewer frames."""
    if not _thread.tracer or not (before := sys.gettrace()):
        return function(*args, **kwargs)
    sys.settrace(None)
    try:
        return function(*args, **kwargs)
    finally:
        sys.settrace(before)


class Entered:
    """What is known about one function that ran."""

    def __init__(self, code: CodeType, namespace: dict[str, Any]) -> None:
        self.code, self.namespace, self.calls = code, namespace, 0
        self.counts: Counter[int] = Counter()  # by the instruction's offset
        self.arguments: dict[str, list[Any]] = defaultdict(list)  # the plain values that each parameter had
        self._is_seen = False

    @cached_property
    def _ends(self) -> list[int]:
        """The offsets at which the code returns or loops. It has none if the outcomes of a test have to be counted."""
        instructions = list(dis.get_instructions(self.code))
        if self.code.co_exceptiontable or any("_IF_" in each.opname for each in instructions):
            return []
        return [each.offset for each in instructions if each.opname in ("RETURN_VALUE", "JUMP_BACKWARD")]

    def is_seen(self) -> bool:
        """Return True if the code has no test and all of it has run, so that a further call can tell nothing."""
        if not self._is_seen and self.calls > 1 and self._ends:
            self._is_seen = all(self.counts[offset] for offset in self._ends)
        return self._is_seen


class Coverage:
    def __init__(self, is_own: Callable[[str], bool]) -> None:
        self.entered: dict[int, Entered] = {}  # by the id of the code, since equal code in two files compares equal
        self.objects: dict[int, Any] = {}  # the arguments that are instances of the project's classes
        self._is_own, self._known_files = is_own, dict[object, bool]()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with self._monitoring() if hasattr(sys, "monitoring") else self._tracing():
            yield

    def runs_of(self, file: str, nodes: Sequence[ast.AST]) -> int:
        """Return how often these nodes, which follow each other, were begun. Ask only when all runs are over."""
        placed: list[Any] = [node for node in nodes if hasattr(node, "lineno")]
        if not placed:
            return 0
        start, end = (placed[0].lineno, placed[0].col_offset), (placed[-1].end_lineno, placed[-1].end_col_offset)
        lines = (self._instructions.get((file, line), ()) for line in range(start[0], end[0] + 1))
        inside = [each for line in lines for each in line if start <= each.start and each.end <= end]
        # The compiler may copy a block, and the first copy need not be the one that ran.
        return next((each.runs for each in sorted(inside) if each.runs), 0)

    @cached_property
    def _instructions(self) -> dict[tuple[str, int], list[_Instruction]]:
        by_line = defaultdict(list)
        for entered in self.entered.values():
            code = entered.code
            for each in dis.get_instructions(code):
                line, end_line, column, end_column = each.positions or (None,) * 4
                if line and end_line and column is not None and end_column:
                    order, runs = (code.co_qualname.count("."), each.offset), entered.counts[each.offset]
                    by_line[code.co_filename, line].append(
                        _Instruction(order, (line, column), (end_line, end_column), runs)
                    )
        return by_line

    def is_own(self, file: object) -> bool:
        if file not in self._known_files:
            self._known_files[file] = isinstance(file, str) and self._is_own(file)
        return self._known_files[file]

    def _enter(self, frame: FrameType) -> Entered | None:
        """Note a call. Return None for an import hook, which runs only if a module has not been imported yet."""
        code = frame.f_code
        if not (entered := self.entered.get(id(code))):
            if frame.f_back and frame.f_back.f_globals is _IMPORT_SYSTEM and code.co_name != "<module>":
                return None
            entered = self.entered[id(code)] = Entered(code, frame.f_globals)
        entered.calls += 1
        if entered.calls <= _MOST_CALLS:
            given = frame.f_locals
            for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]:
                self._note_argument(entered, name, given.get(name))
        return entered

    def _note_argument(self, entered: Entered, name: str, value: Any) -> None:
        if type(value) in PLAIN or (type(value) in (tuple, list) and all(type(item) in PLAIN for item in value)):
            entered.arguments[name].append(value)
        elif self.is_own(getattr(sys.modules.get(type(value).__module__), "__file__", None)):
            self.objects.setdefault(id(type(value)), value)

    @contextlib.contextmanager
    def _monitoring(self) -> Iterator[None]:
        monitoring: Any = getattr(sys, "monitoring")  # noqa: B009  # Python 3.11 lacks it
        tool, events = next(each for each in _TOOL_IDS if not monitoring.get_tool(each)), monitoring.events

        def on_start(code: CodeType, _: int) -> Any:
            if not self.is_own(code.co_filename) or not self._enter(sys._getframe(1)):
                return monitoring.DISABLE
            return monitoring.set_local_events(tool, code, events.INSTRUCTION)

        def on_instruction(code: CodeType, offset: int) -> Any:
            counts = self.entered[id(code)].counts
            counts[offset] = min(counts[offset] + 1, _MOST_COUNTED)
            return monitoring.DISABLE if counts[offset] >= _MOST_COUNTED else None

        monitoring.use_tool_id(tool, "graphdiff")
        monitoring.register_callback(tool, events.PY_START, on_start)
        monitoring.register_callback(tool, events.INSTRUCTION, on_instruction)
        monitoring.set_events(tool, events.PY_START)
        monitoring.restart_events()
        try:
            yield
        finally:
            monitoring.set_events(tool, 0)
            for entered in self.entered.values():
                monitoring.set_local_events(tool, entered.code, 0)
            monitoring.free_tool_id(tool)

    @contextlib.contextmanager
    def _tracing(self) -> Iterator[None]:
        """Python 3.11 has one trace function, so that of coverage.py or a debugger is passed every event."""
        other: Any = sys.gettrace()

        def on_call(frame: FrameType, event: str, argument: Any) -> TraceFunction | None:
            theirs: TraceFunction | None = None
            if other:
                theirs = other(frame, event, argument)
                sys.settrace(on_call)  # coverage.py puts itself back whenever it is called
            # Asking a frame for its code raises an audit event, which is slow.
            if not self.is_own(frame.f_globals.get("__file__")) or not self.is_own(frame.f_code.co_filename):
                return theirs
            entered = self._enter(frame)
            if not entered or entered.is_seen():
                return theirs
            frame.f_trace_opcodes = True
            return _counter(entered.counts, theirs)

        _thread.tracer = None if other else on_call
        sys.settrace(on_call)
        try:
            yield
        finally:
            sys.settrace(other)
            _thread.tracer = None


def _counter(counts: Counter[int], theirs: TraceFunction | None) -> TraceFunction:
    """Return the trace function of one frame. It passes over the instructions of a line that has run often enough."""

    def count(frame: FrameType, event: str, argument: Any) -> TraceFunction:
        if event == "opcode":
            if counts[frame.f_lasti] < _MOST_COUNTED:
                counts[frame.f_lasti] += 1
            return count
        if event == "line":
            frame.f_trace_opcodes = counts[frame.f_lasti] < _MOST_COUNTED
        if theirs:
            theirs(frame, event, argument)
        return count

    return count
