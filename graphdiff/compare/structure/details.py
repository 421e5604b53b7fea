"""Compare the details of nodes, which graphs hold since format 2."""

from dataclasses import replace

from msgspec import structs

from graphdiff.compare.comparison import Setting
from graphdiff.graph import details, tolerances
from graphdiff.graph.distance import gap
from graphdiff.graph.model import OP, Graph, Node
from graphdiff.graph.names import differing_parts
from graphdiff.graph.versions import in_one_format

NARROW_DTYPES = frozenset(("float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "int8", "uint8", "int16"))


def comparable(old: Graph, new: Graph) -> tuple[Graph, Graph]:
    """Return the two graphs with only the buffers and checkpoint keys that both can show."""
    old, new = in_one_format(old, new)
    if old.shows.details and new.shows.details and _wrapped(old) != _wrapped(new):
        return _by_keys(old), _by_keys(new)
    return old, new


def _wrapped(graph: Graph) -> set[str]:
    """Return each checkpoint key up to its last wrapper, such as `backbone._orig_mod`."""
    keys = ((node.name or "", key) for node in graph.nodes if (key := node.details.key))
    return {".".join(differing_parts(name, key)) for name, key in keys}


def _by_keys(graph: Graph) -> Graph:
    """Return the graph with its tensors named by their checkpoint keys."""
    nodes = [structs.replace(node, name=key) if (key := node.details.key) else node for node in graph.nodes]
    return replace(graph, nodes=nodes)


def changed_details(x: Node, y: Node, has_same_outputs: bool) -> tuple[Setting, ...]:
    """Return the details in which two paired nodes differ."""
    was, now = x.details, y.details
    texts = [
        Setting(details.DTYPE, was.dtype, now.dtype),
        Setting(details.AUTOCAST_DTYPE, was.autocast_dtype, now.autocast_dtype),
        Setting(details.NUMPY, was.numpy, now.numpy),
        Setting(details.CUT_FROM, was.cut_from, now.cut_from),
    ]
    if has_same_outputs:
        texts.append(Setting(details.RETURNS, was.returns, now.returns))
    found = [text for text in texts if text.old and text.new and text.old != text.new]
    if x.role == OP and NARROW_DTYPES.isdisjoint((was.dtype, now.dtype)):  # the probe shows any effect of a wide one
        found = [text for text in found if text.key != details.DTYPE]
    if was.overwritten != now.overwritten:
        found.append(Setting(details.OVERWRITTEN, str(was.overwritten), str(now.overwritten)))
    if was.call != now.call and x.op == y.op and len(x.inputs) == len(y.inputs):
        found.append(Setting(details.CALL, was.call, now.call))
    if was.trainable != now.trainable and x.op == y.op:
        found.append(Setting(details.TRAINABLE, str(was.trainable), str(now.trainable)))
    if x.op == y.op and x.attrs == y.attrs and x.shape == y.shape:
        if was.lists != now.lists:
            found.append(Setting(details.LISTS, was.lists, now.lists))
        if have_other_values(was, now) and not _may_be_learned(was, now):
            found.append(Setting(details.VALUES, was.preview, now.preview))
    return tuple(found)


def _may_be_learned(was: details.Details, now: details.Details) -> bool:
    """Return True if training or a checkpoint explains other values: noise replaced a placeholder or other noise."""
    return bool(was.judged and now.judged) and details.NOISE in (was.judged, now.judged)


def have_other_values(was: details.Details, now: details.Details) -> bool:
    if was.digest and now.digest:
        return was.digest != now.digest
    if not was.values or not now.values:
        return False
    is_short = now.values.count <= tolerances.LONGEST_SHORT_TABLE
    return gap(was.values, now.values) > (tolerances.SHORT_TABLE if is_short else tolerances.LONG_TABLE)
