"""An activation, as one call or as arithmetic on one tensor, which is identified by its values at a few points."""

import math
from collections.abc import Callable, Iterator

from graphdiff.graph import ops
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
TOLERANCE = 2e-5


def find(walker: Walker, tolerance: float = TOLERANCE) -> Iterator[Idiom]:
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
    try:
        runs = [_evaluate(walker, steps, {source: point}) for point in _POINTS]
    except (ArithmeticError, ValueError, KeyError, TypeError):
        return None
    for index in steps:  # a limit that no point reaches may still change the function
        reached = {-math.inf, math.inf, *(run[index] for run in runs)}
        if walker.op(index) == ops.CLAMP and not reached.issuperset(_limits(walker, index)):
            return None
    values = [run[steps[-1]] for run in runs]
    gap, name = min((math.dist(values, list(map(f, _POINTS))), name) for name, f in FUNCTIONS.items())
    return name if gap < tolerance else None


def _limits(walker: Walker, clamp: int) -> tuple[float, float]:
    node = walker.nodes[clamp]
    return float(node.attr("min") or "-inf"), float(node.attr("max") or "inf")


def _evaluate(walker: Walker, steps: list[int], values: dict[int, float]) -> dict[int, float]:
    """Return each step's result, given the source's value in `values`."""
    for index in steps:
        node = walker.nodes[index]
        operands = [values[source] for source in node.inputs]
        if node.op == ops.CLAMP:
            low, high = _limits(walker, index)
            values[index] = min(max(operands[0], low), high)
        elif node.op in _UNARY:
            if set(node.attrs or ()) - {ops.QUANTIZED, "dtype"}:
                raise ValueError("the op's settings make it another function")
            values[index] = _UNARY[node.op](operands[0])
        else:
            values[index] = _BINARY[node.op](*operands, *map(float, (node.attrs or {}).values()))
    return values
