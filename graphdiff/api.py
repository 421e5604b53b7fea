"""The public functions, and `Diff`."""

from __future__ import annotations

import contextlib
import gc
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

from graphdiff.analysis import analyse
from graphdiff.compare.caveats import Note
from graphdiff.compare.runs.caveats import RunCaveat
from graphdiff.compare.weights.checkpoint_keys import key_map, renamed_state, verified_key_map
from graphdiff.errors import GraphdiffError
from graphdiff.files import write_atomically
from graphdiff.formats import path_as_drawn, read_onnx_model, text_as_drawn, unboxed, warned_if_blank
from graphdiff.formats.digraph import DiGraph, from_digraph, to_digraph
from graphdiff.graph.drift import Drift
from graphdiff.graph.model import Graph
from graphdiff.graph.probe import DEFAULT_LIMIT
from graphdiff.graph.recording import Recording, chosen_scenarios
from graphdiff.graph.scenarios import DEFAULT_SCENARIO_LIMIT
from graphdiff.record import require_numpy, require_torch
from graphdiff.report import data, formats
from graphdiff.report.summary import Summary
from graphdiff.rules.violation import Violation


class _GraphvizObject(Protocol):
    @property
    def source(self) -> str: ...


class _PydotObject(Protocol):
    def to_string(self) -> str: ...


class _OnnxModel(Protocol):
    @property
    def opset_import(self) -> Any: ...


Source: TypeAlias = "str | os.PathLike[str] | _GraphvizObject | _PydotObject | _OnnxModel | DiGraph"


class Diff:
    """What differs between two graphs. `diff` makes one; `print` it, or let a notebook show it."""

    def __init__(self, summary: Summary, convert: Callable[[Mapping[str, Any]], dict[str, Any]] | None = None) -> None:
        self._summary, self._convert = summary, convert

    @property
    def identical(self) -> bool:
        """True only after every node and edge was checked one to one."""
        return not self._summary.comparison.changes

    @property
    def results(self) -> str:
        """Whether the two models compute the same on the same weights: "same", "different" or "unknown"."""
        return self._summary.comparison.results.answer.value

    @property
    def verdict(self) -> str:
        """The answer for the whole change, from every check that applies: "same", "different" or "unknown"."""
        return self._summary.comparison.verdict.value

    def to_dict(self, *, matches: bool = False) -> dict[str, Any]:
        """Return what `--format json` prints. With `matches`, it also lists every pair of nodes, changed or not."""
        with _collector_paused():
            document: dict[str, Any] = json.loads(formats.to_json(data.to_dict(self._summary, matches)))
            return document

    def key_map(self) -> dict[str, str]:
        """Return the new name of each renamed checkpoint key. A torchviz dump shows no buffers; a snapshot does."""
        return key_map(self._summary.comparison)

    def convert(self, state_dict: Mapping[str, Any]) -> dict[str, Any]:
        """Return a state dict on which the new model gives the results that the old one gave on this one.

        Raises `GraphdiffError` unless a run has verified that, for a state dict that has had this conversion, and for
        one with a second copy of the weights. An optimiser's state is not converted.
        """
        comparison = self._summary.comparison
        if comparison.port and self._convert:
            return self._convert(state_dict)
        if (renamed := verified_key_map(comparison)) is None:
            raise GraphdiffError(f"no conversion was verified: {self._summary.why_unconverted()}")
        return renamed_state(comparison, renamed, state_dict)

    def render(self, format: str = "text") -> str:
        """Return the report as text, json, markdown, html, dot or svg."""
        with _collector_paused():
            return formats.render(self._summary, format)

    def __bool__(self) -> bool:
        """Raise TypeError, since true could mean either that the models differ or that they agree."""
        raise TypeError(
            "a Diff has no truth value; assert `diff.identical`, or `diff.results == 'same'`, or in pytest use the "
            "model_snapshot fixture"
        )

    def __str__(self) -> str:
        return self.render().rstrip("\n")

    def __repr__(self) -> str:
        return f"<Diff: {self._summary.headline()}>"

    def _repr_html_(self) -> str:
        import html

        if self.identical:
            return f"<pre>{html.escape(str(self))}</pre>"
        page = html.escape(self.render("html"))  # a frame keeps the page's style and keys out of the notebook
        return f'<iframe sandbox="allow-scripts" style="width:100%;height:560px;border:0" srcdoc="{page}"></iframe>'


def load(source: Source) -> DiGraph:
    """Read a path, what `make_dot` returns, a `pydot.Dot` or an `onnx.ModelProto`, as a canonical graph.

    Raises `GraphdiffError` for input that is not one usable graph.
    """
    with _collector_paused():
        return to_digraph(_as_drawn(source))


def loads(text: str) -> DiGraph:
    """Read DOT text as a canonical graph.

    >>> list(loads("digraph { embed -> pool }").edges)
    [('embed', 'pool')]
    """
    with _collector_paused():
        return to_digraph(warned_if_blank(text_as_drawn(text, "<text>")))


def save(graph: Source, path: str | os.PathLike[str]) -> None:
    """Write a graph as stable, versioned DOT. One model always gives the same bytes, and the write is atomic."""
    from graphdiff.formats.dot import stable_writer

    with _collector_paused():
        write_atomically(os.fspath(path), stable_writer.render(_graph(graph)))


def diff(
    old: Source | Callable[..., Any],
    new: Source | Callable[..., Any],
    *,
    strict: bool = False,
    example: Any = None,
    converter: Callable[[dict[str, Any]], Mapping[str, Any]] | None = None,
    run: bool = False,
) -> Diff:
    """Compare two sources, loaded graphs, live modules or recipes. With `strict`, layout ops and spellings count too.

    `example` is what a live module takes: a tensor, a tuple or a dict. If both sides are live and the weights moved,
    a conversion is inferred and verified. A `converter` from an old state dict to a new one is verified in its place.
    With `run`, live models and ONNX files are run with their own weights, on the example or else on drawn inputs.

    >>> before, after = loads("digraph { a -> b }"), loads("digraph { a -> b -> c }")
    >>> [change["kind"] for change in diff(before, after).to_dict()["changes"]]
    ['added']
    """
    if converter and not (callable(old) and callable(new)):
        raise GraphdiffError("a converter is verified by running both models, so give two live modules or recipes")
    if callable(old) or callable(new):
        return _live_diff(old, new, strict, example, converter, run)
    with _collector_paused():
        before, after = _graph(old), _graph(new)
        return Diff(
            Summary(analyse(before, after, strict=strict, drift=_drift(before, after, example) if run else None))
        )


def _drift(old: Any, new: Any, example: Any) -> Drift:
    require_numpy()
    from graphdiff.record.live_runs import live_drift

    return live_drift(old, new, example)


def _live_diff(old: Any, new: Any, strict: bool, example: Any, converter: Callable[..., Any] | None, run: bool) -> Diff:
    require_torch()
    from graphdiff.record import live
    from graphdiff.record.torch import is_model

    if example is None and any(map(is_model, (old, new))):
        raise GraphdiffError("a live module needs its inputs: diff(old, new, example=inputs)")
    stored = [None if callable(side) else _graph(side) for side in (old, new)]
    # Scenarios are worth their time only if both sides can have them.
    has_probes = all(graph is None or graph.probe for graph in stored)
    how, args = Recording() if has_probes else Recording(scenarios=()), () if example is None else example
    before, after = (live.captured(side, args, None, how, run) if callable(side) else None for side in (old, new))
    found, notes = None, []
    if before and after and live.needs_port(before, after, converter):
        found = live.ported(before, after, how, converter)
        notes = [] if found else [Note(RunCaveat.CONVERSION_FAILED)]
    was, now = (
        _graph(to_digraph(own.graph)) if own else graph for own, graph in zip((before, after), stored, strict=True)
    )
    variants = []
    if before and after and not is_model(old) and not is_model(new):
        variants = live.recorded_variants(old, new, args, how, before.graph, after.graph, found and found.port)
    drift = _drift(before or was, after or now, example) if run else None
    for graph, side, other in ((was, old, now), (now, new, was)):
        # Two modules that were just built differ in every weight, which says nothing about their code.
        if graph and other and is_model(side) and (run or other.weights):
            graph.weights = live.weights_of(side, graph.source)
    with _collector_paused():
        analysis = analyse(
            was, now, strict=strict, notes=notes, port=found and found.port, drift=drift, variants=variants
        )
    return Diff(Summary(analysis), found and found.convert)


def check(diff: Diff, *, config: str | os.PathLike[str] | Mapping[str, Any] | None = None) -> list[Violation]:
    """The rules that a change breaks, the gravest first. Accepted violations are listed too.

    `config` is a TOML file, or its table as a dict. By default the nearest configuration is used.
    Raises `GraphdiffError` if the new graph has no operations.

    >>> [violation.rule for violation in check(diff(loads("digraph { a }"), loads("digraph { b }")), config={})]
    ['graph-changed']
    """
    from graphdiff.config import loading
    from graphdiff.rules.judge import judge, refuse_if_blank

    if isinstance(config, Mapping):
        settings = loading.from_table(config)
    else:
        settings = loading.nearest_config() if config is None else loading.load_config(os.fspath(config))
    summary = diff._summary
    new = summary.comparison.new.graph
    if not summary.comparison.parameters_only:
        refuse_if_blank(new)
    with _collector_paused():
        return judge(summary.analysis, settings.policy_on_disk(new.source))


def snapshot(
    model: Any,
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    mode: str = "eval",
    seed: int = 0,
    opaque: Sequence[str] = (),
    probe: bool = True,
    probe_limit: int = DEFAULT_LIMIT,
    scenarios: bool | Sequence[str] = True,
    scenario_limit: int = DEFAULT_SCENARIO_LIMIT,
) -> DiGraph:
    """Record the graph of a model. The model and all random state stay as they were.

    `model` is a `torch.nn.Module`, a method of one, or a recipe: a function that returns `(model, inputs)`. A recipe
    is better, since graphdiff then sees which tensors the code computes, and need not guess.

    A lone tensor stands for `(tensor,)`. Of the modules that match an `opaque` glob, only the parameters are recorded.
    With `probe`, the model is also run on drawn weights, unless one run makes more values than `probe_limit`.
    `scenarios` chooses among the further ways of running it, and each is skipped if it costs over `scenario_limit`.
    """
    require_torch()
    from graphdiff.record.live import captured

    try:
        patterns = (opaque,) if isinstance(opaque, str) else tuple(opaque)
        how = Recording(mode, seed, patterns, probe, probe_limit, chosen_scenarios(scenarios), scenario_limit)
    except ValueError as error:
        raise GraphdiffError(str(error)) from None
    return to_digraph(captured(model, args, kwargs, how).graph)


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Pause the garbage collector, whose scans of a large graph's objects would double the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _graph(source: Any) -> Graph:
    return unboxed(_as_drawn(source, depth=5))


def _as_drawn(source: Any, depth: int = 4) -> Graph:
    """Read any kind of source as a graph whose boxes are not yet opened."""
    if isinstance(source, str | os.PathLike):
        return warned_if_blank(path_as_drawn(os.fsdecode(source)), depth)
    if hasattr(source, "pred"):  # duck typing spares importing four libraries
        return from_digraph(source)
    if hasattr(source, "opset_import") and hasattr(source, "ir_version"):
        return warned_if_blank(read_onnx_model(source, "<onnx model>"), depth)
    if hasattr(source, "to_string"):
        return warned_if_blank(text_as_drawn(source.to_string(), "<pydot graph>"), depth)
    if isinstance(getattr(source, "source", None), str):
        return warned_if_blank(text_as_drawn(source.source, "<graphviz graph>"), depth)
    kinds = "a path, a graphviz.Digraph, a pydot.Dot, an onnx.ModelProto or a networkx.DiGraph"
    raise TypeError(f"expected {kinds}, not {type(source).__name__}")
