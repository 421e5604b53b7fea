"""Have a model that may compute something else fail the check, where by default it only warns."""

from pathlib import Path

from graphdiff.rules.judge import RULES_ON_RESULTS, severities
from graphdiff.rules.violation import ERROR, LEVELS
from graphdiff.setup.config_file import parse_config, with_settings


def with_strict_rules(file: Path, text: str) -> str:
    """Return the configuration's text with the rules on results as errors, apart from any that it sets itself."""
    unset = {rule: ERROR for rule in RULES_ON_RESULTS if rule not in parse_config(file, text).general.rules}
    what = f'the rules; set {", ".join(unset)} to "error"'
    return with_settings(file, text, {"rules": unset}, what) if unset else text


def lenient_rules(file: Path, text: str) -> list[str]:
    """Return the rules on results that do not fail the check under this configuration."""
    policy = parse_config(file, text).general
    return [rule for rule in RULES_ON_RESULTS if LEVELS.index(severities(policy)[rule]) < LEVELS.index(policy.fail_on)]
