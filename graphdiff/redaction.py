"""Keep secrets and the home folder out of all that graphdiff shows or stores. docs/configuration.md has the rules.

A secret is known by its shape, by its place in a URL, or by the name of its argument or environment variable.
"""

import ast
import contextlib
import json
import os
import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any
from urllib.parse import quote

MASK = "REDACTED"  # a plain word, so that it can stand in a file's name

# Repeats that may fail late are bounded, since a model's names are untrusted and could make a search quadratic.
_SHAPES = re.compile(
    r"(?<![A-Za-z0-9])(?:"
    r"(?:hf|api_org|gh[pousr]|npm|gsk|r8|[sr]k_live)_[A-Za-z0-9]{30,}|github_pat_\w{30,}|wandb_v1_\w{30,}"
    r"|(?:glpat|sk|xox[abeprs]|pypi)-(?=[\w-]{,64}[A-Za-z0-9]{16})[\w-]{20,}"
    r"|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{35}|ya29\.[\w-]{20,}|dapi[0-9a-f]{32}|eyJ[\w-]{8,999}\.eyJ[\w-]{8,}\.[\w-]*"
    r"|(?<=Bearer )(?=[\w.+/=-]*\d)[\w.+/=-]{12,}|(?<=Basic )(?=[\w+/]*\d)[\w+/]{16,}=*"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*(?:-----END [A-Z ]*-----)?)"
)
# Before the host stands a password, or a user's name that is so long that it is a token.
_IN_URL = re.compile(
    r"""://(?:[^\s/:"'\\]*:(?!\d+/)(?P<password>[^\s"'\\,]{1,2000})|(?P<token>[\w%.+=-]{16,}))@(?=[\w\[])"""
)
_IN_QUERY = re.compile(r"""[?&](?P<name>[\w-]+)=(?P<value>[^\s&#"'\\)]+)""")
_NAMED = re.compile(
    r"""(?<![\w-])-*(?P<name>[\w-]{3,80}+)(?:"""
    r"""(?:\s*=|\\*["']\s*:)\s*[rb]?(?P<quote>\\*["'])(?P<text>(?:\\.|[^\\\n])*?)(?:(?P=quote)|$)"""
    r"""|=(?P<bare>(?=[\w.+/-]*\d)(?:[\w.+/]|-(?!\w+=)){4,}+)(?![(\[]))"""
)
_REFERENCE = re.compile(r"\$\{(\w+)\}")
# Nearly all text has none of these, and is then spared the patterns above.
_HINT = re.compile(
    r"://|hf_|api_org_|gh[pousr]_|npm_|gsk_|r8_|k_live_|github_pat_|wandb_v1_|glpat-|sk-|xox|pypi-|AKIA|ASIA|AIza|ya29"
    r"|dapi|eyJ|Bearer |Basic |-----B|\?"
)
_NAME_HINT = re.compile(
    r"""(?:token|[a-z_-]key|secret|pass(?:w(?:or)?d|phrase)?|pwd|_pat|auth(?:orization)?|credentials?)"""
    r"""(?:\s*=|\\*["']\s*:)"""
)

_SECRET_WORDS = {"password", "passwd", "passphrase", "pwd", "secret", "apikey", "auth", "authorization", "credentials"}
_KINDS_OF_KEY = {"api", "access", "secret", "private", "account", "license", "licence", "signing", "auth", "app"}
_OF_A_VOCABULARY = frozenset(
    """pad padding bos eos eot unk unknown sep cls class mask start end stop blank special image video audio
    first last next prefix suffix pool pooling per""".split()  # noqa: SIM905
)
_OF_A_SIGNED_URL = (["key"], ["sig"], ["signature"], ["credential"], ["jwt"])
_SHORTEST = 6  # a shorter value is hidden only where its name or its URL shows it to be a secret
_UNMISTAKABLE = 12  # a shorter one is hidden only as a whole word, and only if it is not ordinary
_ORDINARY = re.compile(r"[A-Z]?[a-z]+|[0-9]{,7}")  # to mask a password such as "example" would tell it

_known: set[str] = set()


def redacted(text: str) -> str:
    """Return the text with a mask for each secret, and `~` for the home folder."""
    return _replaced(text, lambda name, value: MASK, "~")


def redacted_for_storing(text: str) -> str:
    """Return a redacted name that is the same whether a secret was written out, or given as `${VARIABLE}`."""
    if "${" in text:
        text = _REFERENCE.sub(lambda found: _reference_masked(found[1]) or found[0], text)
    return redacted(text)


def redacted_data(value: Any, redact: Callable[[str], str] = redacted) -> Any:
    """Return plain data with every text in it redacted."""
    if isinstance(value, str):
        return redact(value)
    if isinstance(value, dict):
        return {redacted_data(key, redact): redacted_data(item, redact) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redacted_data(item, redact) for item in value]
    return value


def with_references(text: str) -> tuple[str, dict[str, str]]:
    """Return a recipe with `${VARIABLE}` for each secret and for the home folder, and the variables that it lacks."""
    lacking: dict[str, str] = {}

    def reference(name: str, value: str) -> str:
        variables = dict(_secret_variables()) | lacking
        if holder := next((own for own in sorted(variables) if value in _spellings(variables[own])), None):
            return f"${{{holder}}}"
        variable = "_".join(_words(name)).upper() if _is_secret_variable(name) else "TOKEN"
        while variable in variables:
            variable = f"OTHER_{variable}"
        lacking[variable] = value
        return f"${{{variable}}}"

    look_at_environment()
    return _replaced(text, reference, "${HOME}", are_places_first=True), lacking


def with_values(text: str) -> str:
    """Return the text with the value for each reference that `with_references` can write, if its variable is set."""

    def value(found: re.Match[str]) -> str:
        if found[1] == "HOME":
            return os.path.expanduser("~")
        return os.environ.get(found[1], found[0]) if _is_secret_variable(found[1]) else found[0]

    return _REFERENCE.sub(value, text)


def remember_secrets(text: str) -> None:
    """Note the secrets in a recipe, so that they are hidden where its code quotes them too."""

    def remember(name: str, value: str) -> str:
        _remember(value)
        with contextlib.suppress(SyntaxError, ValueError):
            _remember(ast.literal_eval(f"'''{value}'''") if "\\" in value else value)
        return MASK

    _replaced_by_place(text, remember)


def look_at_environment() -> None:
    """Note the present environment's secrets and home folder. The first redaction does so by itself."""
    _noted_environment.cache_clear()
    _known_patterns.cache_clear()


def is_secret_name(name: str) -> bool:
    """Return True for the name of an argument that holds a secret, such as `hf_token` but not `pad_token`."""
    before, last = ["", "", *_words(name)][-2:]
    if last == "token":
        return before not in _OF_A_VOCABULARY
    if last == "key":
        return before in _KINDS_OF_KEY
    return last in _SECRET_WORDS


def _replaced(text: str, hide: Callable[[str, str], str], home: str, are_places_first: bool = False) -> str:
    """Return the text with what `hide` gives for each secret's name and value."""
    values, home_folder = _known_patterns()
    if are_places_first:  # a whole argument is then one secret, even if a part of it is a known one
        text = _replaced_by_place(text, hide)
    if values and values.hint.search(text):
        text = values.whole.sub(lambda found: hide("", found[0]), text)
    if not are_places_first:
        text = _replaced_by_place(text, hide)
    if home_folder and home_folder.hint.search(text):
        text = home_folder.whole.sub(home, text)
    return text


def _replaced_by_place(text: str, hide: Callable[[str, str], str]) -> str:
    """Replace the secrets that the text itself gives away."""

    def inside(found: re.Match[str], group: str, name: str) -> str:
        if _REFERENCE.fullmatch(found[group]) or found[group] == MASK:
            return found[0]
        return _with_group(found, group, hide(name, found[group]))

    def in_argument(found: re.Match[str]) -> str:
        group = "bare" if found["bare"] else "text"
        is_in_vocabulary = re.fullmatch(r"<.*>|\[[A-Z]+\]", found[group]) and found["name"].lower().endswith("token")
        if is_secret_name(found["name"]) and not is_in_vocabulary:
            return inside(found, group, found["name"])
        return _with_group(found, group, _replaced_by_place(found[group], hide))  # its text may name a secret

    def in_query(found: re.Match[str]) -> str:
        is_secret = _is_secret_variable(found["name"]) or _words(found["name"])[-1:] in _OF_A_SIGNED_URL
        return inside(found, "value", found["name"]) if is_secret else found[0]

    if _HINT.search(text):
        text = _IN_URL.sub(lambda found: inside(found, str(found.lastgroup), str(found.lastgroup)), text)
        text = _IN_QUERY.sub(in_query, text)
        text = _SHAPES.sub(lambda found: hide("", found[0]), text)
    if _NAME_HINT.search(text.lower()):
        text = _NAMED.sub(in_argument, text)
    return text


def _with_group(found: re.Match[str], group: str, text: str) -> str:
    """Return the match with another text in a group's place."""
    return found.string[found.start() : found.start(group)] + text + found.string[found.end(group) : found.end()]


def _reference_masked(variable: str) -> str | None:
    if variable == "HOME":
        return "~"
    return MASK if _is_secret_variable(variable) else None


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def _is_secret_variable(name: str) -> bool:
    """Return True for the name of a variable that holds a secret. More names count than for an argument."""
    words = _words(name)
    if len(words) > 1 and words[-1] in ("key", "pat", "pass"):
        return True
    is_run_together = name.upper().endswith(("PASSWORD", "AUTHTOKEN", "ACCESSTOKEN"))
    has_more = not {"secret", "password"}.isdisjoint(words) and words[-1] not in ("file", "path", "dir", "name")
    return name != "PWD" and (is_secret_name(name) or is_run_together or has_more)


def _secret_variables() -> Iterator[tuple[str, str]]:
    return ((name, value) for name, value in os.environ.items() if value and _is_secret_variable(name))


def _spellings(value: str) -> set[str]:
    """Return the value as it stands in plain text, in Python, in JSON and in a URL."""
    return {value, repr(value)[1:-1], json.dumps(value)[1:-1], quote(value, safe="", errors="replace")}


def _remember(value: str) -> None:
    lines = (line.strip() for line in value.splitlines())  # a message may quote only the first
    fresh = {form for line in lines if len(line) >= _SHORTEST for form in _spellings(line)} - _known
    if fresh:
        _known.update(fresh)
        _known_patterns.cache_clear()


@cache
def _noted_environment() -> str:
    """Note the environment's secrets, and return the home folder."""
    for _, value in _secret_variables():
        _remember(value)
    for value in os.environ.values():
        for found in _IN_URL.finditer(value):
            _remember(found[str(found.lastgroup)])
    return os.path.expanduser("~").rstrip("/\\")


class _Texts:
    """Finds any of some texts. The hint is many times quicker, since it does not look at what surrounds them."""

    def __init__(self, patterns: dict[str, str]) -> None:
        texts = sorted(patterns, key=len, reverse=True)
        self.hint = re.compile("|".join(map(re.escape, texts)))
        self.whole = re.compile("|".join(patterns[text].replace("{}", re.escape(text)) for text in texts))


@cache
def _known_patterns() -> tuple[_Texts | None, _Texts | None]:
    """Return what finds the known secrets, and what finds the home folder."""
    home, values = _noted_environment(), {}
    for value in _known:
        if len(value) >= _UNMISTAKABLE:
            values[value] = "{}"
        elif not _ORDINARY.fullmatch(value):
            values[value] = r"(?<![A-Za-z0-9]){}(?![A-Za-z0-9])"
    homes = dict.fromkeys((home, home.replace("\\", "/"), home.replace("\\", "\\\\")), r"(?<![\w.~-]){}(?![\w-]|\.\w)")
    is_personal = len(home) > len("C:") and os.path.isabs(home)
    return _Texts(values) if values else None, _Texts(homes) if is_personal else None
