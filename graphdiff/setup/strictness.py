"""Have a model that may compute something else fail the check, where by default it only warns."""

from pathlib import Path

from graphdiff.rules.judge import severities
from graphdiff.rules.violation import ERROR, LEVELS
from graphdiff.setup.config_file import parse_config, with_settings

# The rules on results and scenarios that are warnings by default.
RULES = (
    "results-changed",
    "results-unverified",
    "init-changed",
    "training-changed",
    "gradients-changed",
    "other-sizes-changed",
    "precision-lost",
)


def with_strict_rules(file: Path, text: str) -> str:
    """Return the configuration's text with those rules as errors, apart from any that it sets itself."""
    unset = {rule: ERROR for rule in RULES if rule not in parse_config(file, text).general.rules}
    what = f'the rules; set {", ".join(unset)} to "error"'
    return with_settings(file, text, {"rules": unset}, what) if unset else text


def lenient_rules(file: Path, text: str) -> list[str]:
    """Return those of the rules that do not fail the check under this configuration."""
    policy = parse_config(file, text).general
    return [rule for rule in RULES if LEVELS.index(severities(policy)[rule]) < LEVELS.index(policy.fail_on)]
