"""The names of idioms, and of what changed in them."""

from collections.abc import Iterator, Mapping

from graphdiff.edits.facts.idioms import IdiomChanged
from graphdiff.edits.steps import IdiomSummary
from graphdiff.graph.idioms.idiom import Kind, Value
from graphdiff.graph.idioms.norm import BY_STD
from graphdiff.graph.ops import RMS_NORM
from graphdiff.wording.counts import listing, plural

Settings = Mapping[str, Value]

_FUNCTIONS = {
    "gelu": "GELU (exact)",
    "gelu_tanh": "GELU (tanh approximation)",
    "gelu_sigmoid": "GELU (sigmoid approximation)",
    "silu": "SiLU",
    "squared_relu": "squared ReLU",
    "relu": "ReLU",
}
_GATED = {"silu": "SwiGLU", "gelu": "GeGLU", "gelu_tanh": "GeGLU", "relu": "ReGLU", "sigmoid": "GLU", "glu": "GLU"}
_NORMS = {"rms_norm": "RMSNorm", "layer_norm": "LayerNorm", BY_STD: "division by the standard deviation"}
_NAMES = {
    Kind.ROTARY: "rotary embedding (RoPE)",
    Kind.SQUEEZE_EXCITE: "squeeze-and-excitation",
    Kind.LORA: "LoRA",
    Kind.PATCHES: "patch embedding",
    Kind.EXPERTS: "routed experts",
    Kind.ATTENTION: "attention",
    Kind.MLP: "MLP",
}
_SWITCHES = {  # when it is turned off, and on
    "padding": ("no longer masks padding", "now masks padding"),
    "bias": ("no longer adds a bias to its scores", "now adds a bias to its scores"),
    "capped": ("no longer caps its scores", "now caps its scores (tanh)"),
    "eps_inside": ("eps now outside the root", "eps now inside the root"),
    "unbiased": ("variance now divided by n", "variance now divided by n − 1"),
    "centred_spread": (
        "the mean is no longer subtracted before squaring",
        "the mean is now subtracted before squaring",
    ),
    "offset": ("scales by weight, not 1 + weight", "scales by 1 + weight"),
}
_LABELS = {
    "head_width": "head width",
    "experts": "number",
    "top_k": "top-k",
    "kv_heads": "key/value heads",
    "patch": "patch size",
    "dropout": "dropout rate",
}


def idiom_text(summary: IdiomSummary) -> str:
    """Return an idiom's name with its settings, as in `causal grouped-query attention with RoPE`."""
    settings = dict(summary.settings)
    if summary.kind is Kind.ATTENTION:
        return _attention_text(settings)
    if summary.kind in (Kind.NORM, Kind.ACTIVATION):
        name = str(settings.get("type") or settings.get("function"))
        if summary.is_fused and not name.startswith("gelu"):
            return name
        return f"{'' if summary.is_fused else 'written-out '}{_NORMS.get(name) or _FUNCTIONS.get(name, name)}"
    if summary.kind is Kind.MLP:
        gate = _GATED.get(str(settings.get("function")), settings.get("function"))
        name = f"gated MLP ({gate})" if settings.get("gated") else "MLP"
        return name + _format_if_set(" of width {}", settings.get("width"))
    if summary.kind is Kind.EXPERTS:
        return (
            _format_if_set("{} ", settings.get("experts"))
            + _NAMES[summary.kind]
            + _format_if_set(" (top {})", settings.get("top_k"))
        )
    sizes = _format_if_set(" of rank {}", settings.get("rank")) + _format_if_set(" {}", settings.get("patch"))
    return _NAMES[summary.kind] + sizes + _format_if_set(" of width {}", settings.get("width"))


def _format_if_set(template: str, value: Value) -> str:
    return template.format(value) if value else ""


def _attention_text(settings: Settings) -> str:
    heads, shared = settings.get("heads"), settings.get("kv_heads")
    kinds = ("causal " if settings.get("causal") else "") + _head_sharing_prefix(settings)
    name = f"{kinds}attention{' with RoPE' if settings.get('rotary') else ''}"
    sizes = [
        plural(heads, "head") if type(heads) is int else "",
        _format_if_set("{} key/value", shared if shared != heads else None),
        _format_if_set("window {}", _window_size(settings)),
    ]
    return f"{name} ({', '.join(filter(None, sizes))})" if any(sizes) else name


def _head_sharing_prefix(settings: Settings) -> str:
    heads, shared = settings.get("heads"), settings.get("kv_heads")
    return "" if shared in (heads, None) else "multi-query " if shared == 1 else "grouped-query "


def _window_size(settings: Settings) -> int | None:
    """Return the size of a causal sliding window, or None if the attention has none."""
    back = settings.get("back")
    return back + 1 if settings.get("ahead") == 0 and type(back) is int else None


def change_text(fact: IdiomChanged) -> str:
    """Return what changed in an idiom, as in `attention now fused, and no longer causal`."""
    old, new, kind = dict(fact.old.settings), dict(fact.new.settings), fact.new.kind
    keys = [key for key in fact.differing if key not in ("type", "function")]
    if "centred_spread" in keys and all(
        s["centred_spread"] == (s["type"] not in (RMS_NORM, BY_STD)) for s in (old, new)
    ):
        keys.remove("centred_spread")  # the two names say it
    said = list(
        _attention_change_texts(old, new, keys)
        if kind is Kind.ATTENTION
        else (_setting_change_text(key, old, new) for key in keys)
    )
    if fact.differing_module and not any(fact.traded_ops):
        said.append(f"{fact.differing_module} gives other results")
    details = ", ".join(said)
    if kind is Kind.MLP and new["gated"]:
        return f"MLP now gated ({_GATED.get(str(new['function']), new['function'])})"
    if kind is Kind.MLP:
        return f"MLP no longer gated; its activation is {new['function']}"
    if kind in (Kind.NORM, Kind.ACTIVATION):
        fused = "fused " if old.get("function", "") == new.get("function") else ""
        names = dict.fromkeys((fused if side.is_fused else "") + idiom_text(side) for side in (fact.old, fact.new))
        return " → ".join(names) + _format_if_set(": {}", details)
    if any(fact.traded_ops):
        return f"routed experts rewritten{trade_text(*fact.traded_ops)}"
    if fact.old.is_fused != fact.new.is_fused:
        spelling = "fused" if fact.new.is_fused else "written out"
        return f"{_NAMES[kind]} now {spelling}" + _format_if_set(", and {}", details)
    if kind is Kind.ATTENTION and "kv_heads" in keys and "heads" not in keys:
        return f"{_head_sharing_prefix(new) or 'multi-head '}attention: {details}"
    separator = " " if details.startswith(("now", "no longer", "heads", "rank")) else ": "
    return _NAMES[kind] + separator + details


def trade_text(gone: tuple[str, ...], come: tuple[str, ...]) -> str:
    """Return `: now with a; without b`, or an empty string if no op was added or removed."""
    sides = [f"{word} {_first_names(names)}" for word, names in (("now with", come), ("without", gone)) if any(names)]
    return f": {'; '.join(sides)}" if sides else ""


def _first_names(names: tuple[str, ...]) -> str:
    return listing(names[:4], 4) + (" and others" if len(names) > 4 else "")


def _setting_change_text(key: str, old: Settings, new: Settings) -> str:
    if key in _SWITCHES:
        return _SWITCHES[key][bool(new[key])]
    if key == "pairs":
        return f"now pairs {new[key]}, not {old[key]}"
    before, after = (f"{value:.4g}" if type(value) is float else value for value in (old[key], new[key]))
    if before == after:
        before, after = old[key], new[key]
    return f"{_LABELS.get(key, key)} {before} → {after}"


def _attention_change_texts(old: Settings, new: Settings, keys: list[str]) -> Iterator[str]:
    masks = {"causal", "back", "ahead", "irregular"}
    if "causal" in keys:
        yield "now causal" if new["causal"] else "no longer causal"
    is_plain = not any(side.get("back") is not None or side.get("ahead") not in (None, 0) for side in (old, new))
    if masks & set(keys) and ("causal" not in keys or not is_plain):
        if old["ahead"] == new["ahead"] == 0 and "back" in keys:
            yield f"sliding window {_window_size(old) or 'none'} → {_window_size(new) or 'none'}"
        else:
            yield (
                "another mask"
                if "irregular" in keys
                else f"its mask shows {_visible_positions_text(new)}, not {_visible_positions_text(old)}"
            )
    for key in keys:
        follows_heads = key == "kv_heads" and all(side.get("heads") == side["kv_heads"] for side in (old, new))
        follows_heads |= key == "head_width" and "heads" in keys
        if key not in masks and not follows_heads:
            yield _setting_change_text(key, old, new)


def _visible_positions_text(settings: Settings) -> str:
    back, ahead = settings["back"], settings["ahead"]
    if back is None:
        names: dict[Value, str] = {None: "all positions", 0: "the past", -1: "the past without the position itself"}
        return names.get(ahead, f"the past and {ahead} ahead")
    if ahead is None:
        return "only the future" if type(back) is int and back <= 0 else f"{back} back and all ahead"
    return f"{back} back and {ahead} ahead"
