"""One model for a terminal: its totals, and its layers with repeats folded."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from graphdiff.edits.outline import OutlineItem, outline
from graphdiff.edits.place import Module
from graphdiff.graph.model import OP, PARAMETER, Graph, Node, show_shape
from graphdiff.graph.names import last, parent, stem
from graphdiff.report.inert import printable
from graphdiff.report.repeats import find_repeats
from graphdiff.report.text import LONGEST_TEXT, Paint, padded, painter
from graphdiff.wording.costs import model_costs_text
from graphdiff.wording.counts import amount, listing, plural
from graphdiff.wording.ops import steps_text
from graphdiff.wording.places import fold_places, place_text


def model_totals(graph: Graph) -> str:
    """Return the line that counts a model's ops and parameters."""
    if graph.shows.only_tensors:
        dtypes = Counter(node.attr("dtype") or "a missing shard" for node in graph.nodes)
        kinds = ", ".join(f"{count:,} in {dtype}" for dtype, count in dtypes.most_common())
        return f"{amount(graph.trainable_elements())} stored values · {plural(len(graph.nodes), 'tensor')}: {kinds}"
    totals = plural(len(graph.having(OP)), "op" if graph.shows.ops else "node")
    if graph.shows_parameter_count():
        tensors = [graph.nodes[index] for index in graph.having(PARAMETER)]
        frozen = [tensor.parameters for tensor in tensors if not tensor.trainable]
        totals += f" · {amount(graph.trainable_elements())} trainable parameters"
        totals += f" in {plural(len(tensors) - len(frozen), 'tensor')}"
        totals += f" · {amount(sum(frozen))} frozen" if frozen else ""
    return totals


def render_model(graph: Graph, colour: bool = False) -> str:
    if graph.shows.only_tensors:
        return _render_checkpoint(graph, painter(colour))
    paint, rows = painter(colour), list(_folded_rows(list(outline(graph))))
    lines = [paint(printable(graph.source), "dim"), paint(model_totals(graph), "bold")]
    lines += [*filter(None, [printable(model_costs_text(graph))]), ""]
    margin = max((len(bracket) for bracket, _ in rows), default=0)
    places = padded([printable(_place_text(items), LONGEST_TEXT) for _, items in rows], 60)
    contents = padded([printable(_item_text(items[0]), LONGEST_TEXT) for _, items in rows], 60)
    for (bracket, items), place, content in zip(rows, places, contents, strict=True):
        elements = sum(item.elements for item in items)
        size = paint(amount(elements), "cyan") if elements else ""
        lines.append(f"{paint(bracket.rjust(margin), 'dim')}{place}  {content}  {size}".rstrip())
    return "\n".join(lines).rstrip() + "\n"


def _render_checkpoint(graph: Graph, paint: Paint) -> str:
    """Return a row for each run of like modules, with the shapes of their tensors."""
    modules, rows = defaultdict[str, list[Node]](list), defaultdict[tuple[str, str], list[str]](list)
    for node in graph.nodes:
        modules[parent(node.name or "")].append(node)
    for module, nodes in modules.items():
        shapes = ", ".join(f"{last(node.name or '')} {show_shape(node.shape)}" for node in nodes)
        rows[stem(module), shapes].append(module)
    places = [fold_places(Module(name or "model") for name in names) for names in rows.values()]
    places = padded([printable(place, LONGEST_TEXT) for place in places], 60)
    contents = padded([printable(shapes, LONGEST_TEXT) for _, shapes in rows], 60)
    lines = [paint(printable(graph.source), "dim"), paint(model_totals(graph), "bold"), ""]
    for place, content, names in zip(places, contents, rows.values(), strict=True):
        elements = sum(node.elements for name in names for node in modules[name])
        lines.append(f"{place}  {content}  {paint(amount(elements), 'cyan') if elements else ''}".rstrip())
    if graph.weights and graph.weights.missing:
        lines.append(paint(f"note: missing shards: {printable(listing(graph.weights.missing))}", "dim"))
    return "\n".join(lines) + "\n"


def _folded_rows(items: list[OutlineItem]) -> Iterator[tuple[str, list[OutlineItem]]]:
    """Yield each row's piece of the bracket around a repeat, such as `12× ┌`, and the items that the row stands for."""
    for start, period, times in find_repeats((_item_text(item), _unnumbered(place_text(item.where))) for item in items):
        for row, line in enumerate("─" if period == 1 else f"┌{'│' * (period - 2)}└"):
            count = f"{times:,}×" if row == 0 else ""
            yield f"{count} {line} " if times > 1 else "", items[start + row : start + period * times : period]


def _place_text(items: list[OutlineItem]) -> str:
    text = fold_places(item.where for item in items)
    return {"output output": "output", "input input": "input"}.get(text, text)


def _item_text(item: OutlineItem) -> str:
    if item.shape is not None:
        return show_shape(item.shape)
    return " + ".join(map(steps_text, item.steps)).replace("written-out ", "")


def _unnumbered(place: str) -> str:
    """Return a place's text without the numbers in which repeats differ, such as `2nd` or the `3` of `blocks.3`."""
    return place.rpartition(" ")[2] if place[:1].isdigit() and " " in place else stem(place)
