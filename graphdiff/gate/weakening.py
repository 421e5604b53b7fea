"""Describe, a line each, the ways in which a new configuration or a dump's new place lets more changes pass."""

import posixpath
from collections.abc import Iterator, Sequence

from graphdiff.config.loading import FILE_NAMES
from graphdiff.config.model import Config, Recipe
from graphdiff.errors import GraphdiffError
from graphdiff.gate.dumps import FileChange
from graphdiff.git.trees import Tree
from graphdiff.graph.example import Example
from graphdiff.rules.judge import severities
from graphdiff.rules.policy import Growth, Policy
from graphdiff.rules.violation import reaches


def weakened_by_settings(base: Tree, head: Tree) -> Iterator[str]:
    edited = [path for path in base.differing(head) if posixpath.basename(path) in FILE_NAMES]
    for folder in dict.fromkeys(map(posixpath.dirname, edited)):
        is_there = any(path.startswith(f"{folder}/") for path in head.blobs)
        if folder and (not is_there or head.config_for(folder).excludes(folder)):
            continue
        now, before = head.config(folder), _former_config(base, folder)
        if folder in (now.folder, before.folder):
            yield from (f"in {folder}, {line}" if folder else line for line in weakenings(before, now))


def weakened_by_moves(changes: Sequence[FileChange], base: Tree, head: Tree) -> Iterator[str]:
    for file in changes:
        before, now = _former_config(base, posixpath.dirname(file.old_path)), head.config_for(file.path)
        if not file.new and file.path in head.links:
            yield f"{file.path} is now a link to a file that git does not hold"
        elif file.path != file.old_path and not before.excludes(file.old_path):
            lines = list(policy_weakenings(before.policy(file.old_path), now.policy(file.path)))
            if now.excludes(file.path):
                lines.append(f"{file.path} is excluded")
            yield from (f"moving {file.old_path}: {line}" for line in lines)


def _former_config(base: Tree, folder: str) -> Config:
    try:
        return base.config(folder)
    except GraphdiffError:  # this change may be the one that repairs the configuration
        return Config()


def weakenings(old: Config, new: Config) -> list[str]:
    """Return a line for each way in which the new configuration is more lenient than the old."""
    general = list(policy_weakenings(old.general, new.general))
    found = list(general)
    for pattern in {**old.dumps, **new.dumps}:
        own = policy_weakenings(old.policy(pattern), new.policy(pattern))
        found += [f"for {pattern}, {text}" for text in own if text not in general]
    found += [f"{pattern} is now excluded" for pattern in new.exclude if pattern not in old.exclude]
    found += [f"{pattern} is no longer included" for pattern in old.include if pattern not in new.include]
    found += [f"{path} is now shared with every revision" for path in new.shared_paths if path not in old.shared_paths]
    for name, recipe in old.snapshots.items():
        same_file = (other for other in new.snapshots.values() if recipe.output and other.output == recipe.output)
        if successor := next(same_file, new.snapshots.get(name)):
            found += [f"in {name}, {line}" for line in _recipe_weakenings(recipe, successor)]
        else:
            found.append(f"snapshot {name} is no longer {'refreshed' if recipe.output else 'recorded'}")
    return found


def _recipe_weakenings(old: Recipe, new: Recipe) -> Iterator[str]:
    before, now = old.how, new.how
    yield from (f"{module} is now opaque" for module in now.opaque if module not in before.opaque)
    if before.probe and not now.probe:
        yield "the probe is now off"
    elif before.probe:
        yield from _describe_lowered_limit("probe-limit", before.probe_limit, now.probe_limit)
        if dropped := [name for name in before.scenarios if name not in now.scenarios]:
            yield f"scenarios are now off: {', '.join(dropped)}"
        if before.scenarios and now.scenarios:
            yield from _describe_lowered_limit("scenario-limit", before.scenario_limit, now.scenario_limit)
    if before.mode != now.mode:
        yield f"mode: {before.mode} → {now.mode}"
    if before.seed != now.seed and new.output:  # the results of two stored snapshots cannot be compared then
        yield f"seed: {before.seed} → {now.seed}"
    if new.inputs and _is_smaller(new.inputs, old.inputs):
        yield f"input: {' '.join(map(str, old.inputs))} → {' '.join(map(str, new.inputs))}"
    if old.lister and old.lister != new.lister:
        yield f"each: {old.lister} → {new.lister or 'none'}"
    if old.output and not new.output:
        yield "no snapshot is stored any more, so only a check that runs the code sees the model"
    elif new.output and not old.output:
        yield "a snapshot is now stored, and this first one is compared with nothing"


def _is_smaller(inputs: Sequence[Example], before: Sequence[Example]) -> bool:
    """Return True if an input is gone or has a shorter axis. One sample or one position hides whole kinds of bug."""
    sizes = (zip(now.shape, was.shape, strict=False) for now, was in zip(inputs, before, strict=False))
    return len(inputs) < len(before) or any(now < was for pairs in sizes for now, was in pairs)


def policy_weakenings(old: Policy, new: Policy) -> Iterator[str]:
    levels = severities(new)
    for rule, severity in severities(old).items():
        if not reaches(levels[rule], severity):
            yield f"{rule}: {severity} → {levels[rule]}"
    if not reaches(old.fail_on, new.fail_on):
        yield f"fail-on: {old.fail_on} → {new.fail_on}"
    yield from _describe_raised_limit("max-parameters", old.max_parameters, new.max_parameters)
    yield from _describe_raised_growth("max-growth", old.max_growth, new.max_growth)
    yield from _describe_raised_limit("max-flops", old.max_flops, new.max_flops)
    yield from _describe_raised_growth("max-flops-growth", old.max_flops_growth, new.max_flops_growth)
    yield from _describe_raised_limit("max-distance", old.max_distance, new.max_distance)
    if old.run and not new.run:
        yield "ONNX files are no longer run"
    yield from (f"{name} is no longer protected" for name in old.protected_modules if name not in new.protected_modules)
    yield from (f"{name} is now ignored" for name in new.ignore_modules if name not in old.ignore_modules)


def _describe_lowered_limit(key: str, before: int, after: int) -> Iterator[str]:
    if after < before:
        yield f"{key}: {before:,} → {after:,}"


def _describe_raised_limit(key: str, before: float | None, after: float | None) -> Iterator[str]:
    if before is not None and (after is None or after > before):
        yield f"{key}: {before:,} → {'none' if after is None else format(after, ',')}"


def _describe_raised_growth(key: str, before: Growth | None, after: Growth | None) -> Iterator[str]:
    if before and (not after or after.is_percent != before.is_percent or after.amount > before.amount):
        yield f"{key}: {_growth_text(before)} → {_growth_text(after)}"


def _growth_text(growth: Growth | None) -> str:
    if growth is None:
        return "none"
    return f"{growth.amount:g}%" if growth.is_percent else f"{growth.amount:,.0f}"
