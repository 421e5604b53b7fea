"""Which settings of two nodes can be compared."""

from collections.abc import Mapping

CUT = "..."  # torchviz ends a value with this when it is longer than max_attr_chars


def comparable(old: Mapping[str, str] | None, new: Mapping[str, str] | None) -> tuple[dict[str, str], dict[str, str]]:
    """Return the settings that both sides show, except those that agree up to where a value was cut."""
    if not old or not new:
        return {}, {}
    keys = [key for key in old if key in new and not _agree_until_cut(old[key], new[key])]
    return {key: old[key] for key in keys}, {key: new[key] for key in keys}


def differ(old: Mapping[str, str] | None, new: Mapping[str, str] | None) -> bool:
    if old is new or old == new:
        return False
    before, after = comparable(old, new)
    return before != after


def is_cut(value: str) -> bool:
    return value.endswith(CUT)


def _agree_until_cut(old: str, new: str) -> bool:
    return any(is_cut(cut) and other.startswith(cut[: -len(CUT)]) for cut, other in ((old, new), (new, old)))
