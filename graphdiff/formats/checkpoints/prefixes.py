"""Find the prefix by which a checkpoint's keys differ from a model's."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Set
from typing import NamedTuple

# These only settle a tie, as between a model and its moving average.
USUAL_NAMES = frozenset({"state_dict", "model_state_dict", "model", "module"})
_MOST_PARTS = 16  # keeps the search linear in the length of a key


class KeyFit(NamedTuple):
    added: str  # the prefix that only the file has
    stored_keys: dict[str, str]  # from the model's key to the file's; without those outside the added prefix
    matches: int


def fit_keys(stored: Collection[str], expected: Set[str]) -> KeyFit:
    """Remove or add the one prefix that makes the most stored keys into expected ones.

    >>> fit_keys(["module.fc.bias", "loss.weight"], {"fc.bias"})
    KeyFit(added='module.', stored_keys={'fc.bias': 'module.fc.bias'}, matches=1)
    >>> fit_keys(["wte.weight", "head.weight"], {"gpt.wte.weight", "head.weight"}).stored_keys
    {'gpt.wte.weight': 'wte.weight', 'head.weight': 'head.weight'}
    """
    choices = [("", {key: key for key in stored})]
    if added := _commonest_prefix(stored, expected):
        choices.append((added, {key.removeprefix(added): key for key in stored if key.startswith(added)}))
    if lacking := _commonest_prefix(sorted(expected), set(stored)):
        keys = {key if key in expected and lacking + key not in expected else lacking + key: key for key in stored}
        # A prefix on few of the model's keys is a chance likeness, such as that of one layer to another.
        if len(keys) == len(stored) and 2 * len(expected & keys.keys()) >= len(expected):
            choices.append(("", keys))
    fits = (KeyFit(prefix, keys, len(expected & keys.keys())) for prefix, keys in choices)
    return max(fits, key=lambda fit: fit.matches)


def _commonest_prefix(keys: Iterable[str], remainders: Set[str]) -> str:
    counts = Counter(prefix for key in keys for prefix, rest in _splits(key) if rest in remainders)
    return max(counts, key=lambda prefix: (counts[prefix], prefix.partition(".")[0] in USUAL_NAMES), default="")


def _splits(key: str) -> Iterator[tuple[str, str]]:
    end = 0
    for _ in range(_MOST_PARTS):
        if not (end := key.find(".", end) + 1):
            return
        yield key[:end], key[end:]
