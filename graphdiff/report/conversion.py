"""What `convert` prints: the steps with their repeats folded, and the files."""

from collections.abc import Iterator, Sequence

from graphdiff.compare.comparison import Results
from graphdiff.compare.outcomes import Answer
from graphdiff.compare.runs.caveats import RunCaveat
from graphdiff.edits.moved_weights import told_locally
from graphdiff.edits.place import Place
from graphdiff.graph.names import stem
from graphdiff.record.job import Written
from graphdiff.report.inert import printable
from graphdiff.report.summary import Summary
from graphdiff.report.text import padded
from graphdiff.weights.classifying import assumed_epsilons, assumed_heads, moves_of
from graphdiff.weights.conversion import Conversion, Port
from graphdiff.weights.move import Move, MoveKind
from graphdiff.wording.counts import listing, plural
from graphdiff.wording.moves import move_text
from graphdiff.wording.notes import note_text
from graphdiff.wording.places import fold_places
from graphdiff.wording.results import results_text
from graphdiff.wording.scenarios import places_text

_TOLD = (RunCaveat.KEPT_AS_BUILT, RunCaveat.NOT_NEEDED)


def render(summary: Summary, port: Port, written: Written) -> str:
    steps = [] if port.is_given else ["", *(list(step_lines(port.conversion)) or ["no tensor has to change"])]
    answer = results_text(Results(Answer.SAME, is_converted=True, is_given=port.is_given))
    lines = [summary.heading, answer, *steps, ""]
    lines.append(f"Wrote {listing(written.files)}")
    notes = [note_text(note) for note in summary.analysis.notes if note.caveat in _TOLD]
    if (
        exceptions := places_text(list(summary.comparison.regressions))
        if summary.comparison.results.is_converted
        else ""
    ):
        notes.append(f"The results are not the same {exceptions}; `graphdiff diff` tells more.")
    if written.copies:
        notes.append(f"Converted the weights under {', '.join(written.copies)}.")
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


def step_lines(conversion: Conversion) -> Iterator[str]:
    """Yield a line for each move, with equal moves in several places as one. Plain renames are only counted."""
    moves, places = moves_of(conversion), dict[str, list[Place]]()
    for move in (move for move in moves if move.kind is not MoveKind.RENAMED):
        local, place = told_locally(move)
        places.setdefault(move_text(local) + _assumptions(conversion, move), []).append(place)
    for where, text in zip(padded(list(map(fold_places, places.values()))), places, strict=True):
        yield f"{where}  {text}"
    if renamed := [move for move in moves if move.kind is MoveKind.RENAMED]:
        count = plural(sum(len(move.new) for move in renamed), "tensor")
        yield f"{count} only renamed, such as {renamed[0].old[0]} → {renamed[0].new[0]}"


def _assumptions(conversion: Conversion, move: Move) -> str:
    """Return what a move takes for granted, and no checkpoint shows."""
    assumed = [f"eps={epsilon:g}" for epsilon in assumed_epsilons(conversion, move)]
    if heads := assumed_heads(conversion, move):
        assumed.append(f"{plural(heads.queries or heads.keys, 'head')} of size {heads.size}")
        if heads.queries and heads.keys and heads.keys != heads.queries:
            assumed.append(plural(heads.keys, "key/value head"))
    elif move.orders:
        assumed.append("the recipe's number of heads or groups")
    return f"; assumes {' and '.join(assumed)}" if assumed else ""


def _folded(names: Sequence[str]) -> str:
    return listing(stem(name).replace("#", "*") if len(names) > 3 else name for name in names)


def _text(lines: Sequence[str]) -> str:
    return "".join(f"{printable(line)}\n" for line in lines)
