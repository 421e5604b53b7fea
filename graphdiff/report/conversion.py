"""What `convert` prints: the steps with their repeats folded, and the files."""

from collections.abc import Iterator, Sequence

from graphdiff.compare.comparison import Results
from graphdiff.compare.run_caveats import RunCaveat
from graphdiff.compare.scenario_results import Answer
from graphdiff.edits.moved_weights import told_locally
from graphdiff.edits.place import Place
from graphdiff.graph.names import stem
from graphdiff.record.job import Written
from graphdiff.report.inert import printable
from graphdiff.report.summary import Summary
from graphdiff.report.text import padded
from graphdiff.weights.classifying import moves_of
from graphdiff.weights.conversion import Conversion, Port
from graphdiff.weights.move import Move, MoveKind
from graphdiff.wording.counts import listing, plural
from graphdiff.wording.moves import move_text
from graphdiff.wording.notes import note_text
from graphdiff.wording.places import fold_places
from graphdiff.wording.results import results_text
from graphdiff.wording.scenarios import exceptions_text

_TOLD = (RunCaveat.KEPT_AS_BUILT, RunCaveat.NOT_NEEDED)


def render(summary: Summary, port: Port, written: Written) -> str:
    steps = [] if port.is_given else ["", *(list(_step_lines(port.conversion)) or ["no tensor has to change"])]
    answer = results_text(Results(Answer.SAME, is_converted=True, is_given=port.is_given))
    lines = [summary.heading, answer, *steps, ""]
    lines.append(f"Wrote {listing(written.files)}")
    notes = [note_text(note) for note in summary.analysis.notes if note.caveat in _TOLD]
    if exceptions := exceptions_text(summary.comparison.scenarios) if summary.comparison.results.is_converted else "":
        notes.append(f"The results are not the same {exceptions}; `graphdiff diff` tells more.")
    if written.dropped:
        notes.append(f"Left out, as no part of the model: {_folded(written.dropped)}.")
    if written.unconverted:
        notes.append(f"Copied as they were: {_folded(written.unconverted)}.")
    notes.append("An optimiser's state is not converted, so start a new optimiser if you go on training.")
    return _text([*lines, *(f"note: {note}" for note in notes)])


def render_refusal(summary: Summary) -> str:
    return _text(
        [summary.heading, f"Nothing was written, since no conversion was verified. {summary.why_unconverted()}"]
    )


def _step_lines(conversion: Conversion) -> Iterator[str]:
    """Yield a line for each move, with equal moves in several places as one. Plain renames are only counted."""
    moves, places = moves_of(conversion), dict[Move, list[Place]]()
    for move in (move for move in moves if move.kind is not MoveKind.RENAMED):
        local, place = told_locally(move)
        places.setdefault(local, []).append(place)
    for where, move in zip(padded(list(map(fold_places, places.values()))), places, strict=True):
        yield f"{where}  {move_text(move)}"
    if renamed := [move for move in moves if move.kind is MoveKind.RENAMED]:
        count = plural(sum(len(move.new) for move in renamed), "tensor")
        yield f"{count} only renamed, such as {renamed[0].old[0]} → {renamed[0].new[0]}"


def _folded(names: Sequence[str]) -> str:
    return listing(stem(name).replace("#", "*") if len(names) > 3 else name for name in names)


def _text(lines: Sequence[str]) -> str:
    return "".join(f"{printable(line)}\n" for line in lines)
