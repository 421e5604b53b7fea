"""An activation, as one call or as arithmetic on one tensor, which is identified by its values at a few points."""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

from graphdiff.graph import ops, tolerances
from graphdiff.graph.idioms.idiom import Idiom, Kind, Walker


def _sigmoid(x: float) -> float:
    return 1 / (1 + math.exp(-x))


def _relu6(x: float) -> float:
    return min(max(x, 0), 6)


FUNCTIONS: dict[str, Callable[[float], float]] = {
    "gelu": lambda x: x * (1 + math.erf(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x: x * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "gelu_sigmoid": lambda x: x * _sigmoid(1.702 * x),
    "silu": lambda x: x * _sigmoid(x),
    "mish": lambda x: x * math.tanh(math.log1p(math.exp(x))),
    "hardswish": lambda x: x * _relu6(x + 3) / 6,
    "hardsigmoid": lambda x: _relu6(x + 3) / 6,
    "squared_relu": lambda x: max(x, 0) ** 2,
    "softplus": lambda x: math.log1p(math.exp(x)),
    "sigmoid": _sigmoid,
    "tanh": math.tanh,
    "relu": lambda x: max(x, 0),
    "relu6": _relu6,
}
_UNARY: dict[str | None, Callable[[float], float]] = {
    **{name: FUNCTIONS[name] for name in ("sigmoid", "tanh", "relu", "relu6", "softplus", "hardsigmoid")},
    "erf": math.erf,
    "exp": math.exp,
    "log": math.log,
    "log1p": math.log1p,
    "neg": lambda x: -x,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
}
_BINARY: dict[str | None, Callable[[float, float], float]] = {
    "add": lambda x, y: x + y,
    "sub": lambda x, y: x - y,
    "rsub": lambda x, y: y - x,
    "mul": lambda x, y: x * y,
    "div": lambda x, y: x / y,
    "rdiv": lambda x, y: y / x,
    "pow": math.pow,
}
_STEPS = {*filter(None, (*_UNARY, *_BINARY)), ops.CLAMP}
# Where a graph shows no constants, these ops and a product with the input are enough.
_FUNCTIONS_BY_OPS = {"erf": "gelu", "pow tanh": "gelu_tanh", "sigmoid": "silu", "softplus tanh": "mish"}
_POINTS = (-3.3, -1.2, -0.3, 0.4, 1.7, 6.5)
_MOST_STEPS = 12


class _Step(NamedTuple):
    op: str | None
    operands: tuple[int, ...]  # 0 is the activation's input, and n the result of its nth step
    settings: tuple[tuple[str, str], ...]


def find(walker: Walker, tolerance: float = tolerances.ACTIVATION) -> Iterator[Idiom]:
    written: dict[int, Idiom] = {}
    origins: dict[int, int] = {}  # the one tensor that each step is computed from
    for index in walker.calls(_STEPS):
        sources = walker.nodes[index].inputs
        if len(found := {origins.get(source, source) for source in sources}) == 1:
            origins[index] = found.pop()
            if not origins.keys().isdisjoint(sources) and (idiom := _written_out(walker, index, origins, tolerance)):
                shorter = written.get(min(idiom.members))
                # A further step that leaves the function as it was is a guard, and no part of the activation.
                if not shorter or shorter.settings != idiom.settings:
                    written[min(idiom.members)] = idiom
    yield from written.values()
    taken = {index for idiom in written.values() for index in idiom.members}
    for index in walker.calls(ops.ACTIVATIONS):
        if index not in taken:
            name = "gelu_tanh" if walker.nodes[index].attr("approximate") == "tanh" else walker.op(index)
            yield Idiom(Kind.ACTIVATION, index, frozenset([index]), {"function": name}, is_fused=True)


def _written_out(walker: Walker, end: int, origins: dict[int, int], tolerance: float) -> Idiom | None:
    """Return the shortest run of steps up from `end` that computes a known activation of one tensor."""
    members: list[int] = []
    front = {end}
    while (index := max(front)) in origins and len(members) < _MOST_STEPS:
        members.append(index)
        if len(members) == 2 and ops.ACTIVATIONS.issuperset(map(walker.op, members)):
            return None  # no known function ends with two activations
        front = front - {index} | set(walker.nodes[index].inputs)
        if (
            len(front) == 1
            and len(members) > 1
            and (name := _function_name(walker, members[::-1], max(front), tolerance))
        ):
            is_one_call = name in map(walker.op, members)
            return None if is_one_call else Idiom(Kind.ACTIVATION, end, frozenset(members), {"function": name})
    return None


def _function_name(walker: Walker, steps: list[int], source: int, tolerance: float) -> str | None:
    """Return the name of the activation that these steps compute from `source`, or None."""
    if not walker.graph.shows.all_settings:
        names = " ".join(sorted({walker.op(index) or "" for index in steps} - {ops.ADD, ops.MUL, ops.DIV}))
        is_halved = walker.graph.shows.layer_boxes and names == "erf"  # ONNX's gelu ends with its factor
        gate = walker.nodes[steps[-2 if is_halved else -1]]
        is_gated = walker.op(steps[-1]) == gate.op == ops.MUL and len(gate.inputs) == 2
        return _FUNCTIONS_BY_OPS.get(names) if is_gated and (len(steps) == 2 or names != "sigmoid") else None
    places = {index: place for place, index in enumerate([source, *steps])}
    nodes = map(walker.nodes.__getitem__, steps)
    formula = tuple(_Step(n.op, tuple(places[s] for s in n.inputs), tuple((n.attrs or {}).items())) for n in nodes)
    return _known_function(formula, tolerance)


@lru_cache(maxsize=256)
def _known_function(formula: tuple[_Step, ...], tolerance: float) -> str | None:
    """Return the name of the activation that has the formula's values, or None. Every layer repeats the formula."""
    try:
        runs = [_evaluate(formula, point) for point in _POINTS]
    except (ArithmeticError, ValueError, LookupError, TypeError):
        return None
    for place, step in enumerate(formula, 1):  # a limit that no point reaches may still change the function
        if step.op == ops.CLAMP and not {-math.inf, math.inf, *(run[place] for run in runs)}.issuperset(_limits(step)):
            return None
    values = [run[-1] for run in runs]
    gap, name = min((math.dist(values, list(map(f, _POINTS))), name) for name, f in FUNCTIONS.items())
    return name if gap < tolerance else None


def _limits(clamp: _Step) -> tuple[float, float]:
    settings = dict(clamp.settings)
    return float(settings.get("min") or "-inf"), float(settings.get("max") or "inf")


def _evaluate(formula: tuple[_Step, ...], point: float) -> list[float]:
    """Return the point, and then each step's result."""
    values = [point]
    for step in formula:
        operands = [values[place] for place in step.operands]
        if step.op == ops.CLAMP:
            low, high = _limits(step)
            values.append(min(max(operands[0], low), high))
        elif step.op in _UNARY:
            if any(key not in (ops.QUANTIZED, "dtype") for key, _ in step.settings):
                raise ValueError("the op's settings make it another function")
            values.append(_UNARY[step.op](operands[0]))
        else:
            values.append(_BINARY[step.op](*operands, *(float(value) for _, value in step.settings)))
    return values
