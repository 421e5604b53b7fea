"""Mark converted weights, so that a conversion is not applied twice. Where keys and shapes stay, nothing else tells.

A mark is `old:new:steps`, the digests of the two graphs and of what was done. Weights keep the marks of all their
conversions, with spaces between them.
"""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import msgspec

from graphdiff.errors import GraphdiffError
from graphdiff.graph.probe import digest
from graphdiff.weights.conversion import Port

MARKS = "graphdiff_conversions"  # a key of a .safetensors file's metadata, and an attribute of a state dict


def mark_of(graphs: tuple[str, str], steps: Mapping[str, Any]) -> str:
    """Return the mark of a conversion. One without steps, such as the user's own function, goes by its graphs."""
    done = msgspec.json.encode(sorted(steps.items()) or graphs).decode()
    return ":".join((*graphs, digest(done)))


def mark_of_port(port: Port) -> str:
    """Return the mark of a port's conversion. Tensors that are copied under their own name do not count."""
    values = port.conversion.values
    changed = {name: step for name, step in values.items() if not port.conversion.is_copied(name, name)}
    return mark_of(port.graphs, changed)


def with_mark(marks: str, mark: str) -> str:
    """Return the marks that weights have after this conversion. Raise GraphdiffError if they have had it already.

    >>> with_mark("a:b:transposed", "b:a:transposed")  # the same steps lead back
    'a:b:transposed b:a:transposed'
    """
    old, new, steps = mark.split(":")
    history = [each.split(":") for each in marks.split() if each.count(":") == 2]
    was_applied = any(parts[:2] == [old, new] or parts[2] == steps for parts in history)
    if was_applied and (old == new or history[-1][1] != old):
        raise GraphdiffError("these weights have had this conversion already, and a second one would spoil them")
    return f"{marks} {mark}".lstrip()


def marks_of(state_dict: object) -> str:
    return str(getattr(state_dict, MARKS, ""))


def marked(state_dict: Mapping[Any, Any], marks: str) -> OrderedDict[Any, Any]:
    """Return a copy with these marks. As an attribute they are saved and loaded, and a strict load ignores them."""
    copied = OrderedDict(state_dict)
    if isinstance(state_dict, OrderedDict):
        vars(copied).update(vars(state_dict))  # such as the modules' versions
    setattr(copied, MARKS, marks)
    return copied
