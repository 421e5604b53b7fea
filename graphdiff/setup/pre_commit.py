"""Add the hooks to a configuration of pre-commit or prek."""

import functools
import operator
from typing import Any

from ruamel.yaml.error import MarkedYAMLError, YAMLError

from graphdiff.config.toml import parse_toml
from graphdiff.errors import GraphdiffError
from graphdiff.setup.hook_files import DEFAULT, HookFile
from graphdiff.setup.launcher import LAUNCHER
from graphdiff.setup.text import append_lines
from graphdiff.setup.toml_file import edit_toml, nested
from graphdiff.setup.yaml_file import edit_yaml, load_yaml

SNAPSHOT_HOOK, CHECK_HOOK = "graphdiff-snapshot", "graphdiff"
_OUR_HOOKS = (SNAPSHOT_HOOK, CHECK_HOOK, "graphdiff-onnx")
COMMIT_STAGE, MERGE_STAGE = "pre-commit", "pre-merge-commit"
_ENTRIES = {SNAPSHOT_HOOK: f"sh {LAUNCHER} snapshot --hook", CHECK_HOOK: f"sh {LAUNCHER} check --staged --quiet"}


def with_hooks(text: str, has_recipes: bool, file: HookFile = DEFAULT) -> str:
    """Return the file's text with the hooks that it lacks. They are local, since they need the project's packages."""
    wanted = list(_ENTRIES) if has_recipes else [CHECK_HOOK]
    try:
        return (_toml_with_hooks if file.is_toml else _yaml_with_hooks)(text, wanted, file)
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        raise GraphdiffError(f"cannot take the hooks: {error.problem}", file.name, line) from None
    except (YAMLError, TypeError, LookupError, AttributeError):
        cause = "cannot take the hooks: it is not a list of `repos`, each with `hooks`"
        raise GraphdiffError(cause, file.name) from None


def _yaml_with_hooks(text: str, wanted: list[str], file: HookFile) -> str:
    if "repos" not in (load_yaml(text) or {}):
        text = append_lines(text, "repos:\n")
    if _uses_published_snapshot_hook(load_yaml(text)):
        text = edit_yaml(text, lambda top: _hooks_by_id(top)[SNAPSHOT_HOOK].insert(1, "entry", _ENTRIES[SNAPSHOT_HOOK]))
    if _stages_without_merges(load_yaml(text)):
        text = edit_yaml(text, _add_merge_stage)
    if missing := [name for name in wanted if name not in _hooks_by_id(load_yaml(text))]:
        text = edit_yaml(text, lambda top: _add_hooks(top, missing))
        if file == DEFAULT:
            text = edit_yaml(text, lambda top: _skip_on_pre_commit_ci(top, missing))
    return text


def _toml_with_hooks(text: str, wanted: list[str], file: HookFile) -> str:
    def table_in(document: Any) -> Any:
        return functools.reduce(operator.getitem, file.table, document)

    def edit(document: Any) -> None:
        if needs_entry:
            _hooks_by_id(table_in(document))[SNAPSHOT_HOOK]["entry"] = _ENTRIES[SNAPSHOT_HOOK]
        _add_merge_stage(table_in(document))
        if missing:
            _add_hooks(table_in(document), missing)

    table = table_in(parse_toml(text.encode(), file.name))
    missing = [name for name in wanted if name not in _hooks_by_id(table)]
    needs_entry = _uses_published_snapshot_hook(table)
    if not (needs_entry or missing or _stages_without_merges(table)):
        return text
    if new := edit_toml(text, file.name, edit, nested(file.table, {"repos": [_local_repository(missing)]})):
        return new
    raise GraphdiffError("cannot take the hooks as it is laid out; write its `repos` as [[tables]]", file.name)


def _hooks_by_id(table: Any) -> dict[str, Any]:
    return {hook["id"]: hook for repository in table.get("repos") or () for hook in repository["hooks"]}


def _uses_published_snapshot_hook(table: Any) -> bool:
    """Return True if the snapshot hook has its published entry, which only searches the PATH."""
    hooks = _hooks_by_id(table)
    return SNAPSHOT_HOOK in hooks and "entry" not in hooks[SNAPSHOT_HOOK]


def _stages_without_merges(table: Any) -> list[Any]:
    """Return the `stages` of those of our hooks that run before a commit, but not before a merge commit."""
    lists = [hook.get("stages") or [] for name, hook in _hooks_by_id(table).items() if name in _OUR_HOOKS]
    # pre-commit also takes the names of these stages without their prefix.
    for_commits = [stages for stages in lists if {COMMIT_STAGE, "commit"} & set(stages)]
    return [stages for stages in for_commits if not {MERGE_STAGE, "merge-commit"} & set(stages)]


def _add_merge_stage(table: Any) -> None:
    for stages in _stages_without_merges(table):
        if MERGE_STAGE not in stages:  # two hooks may share one list through an anchor
            stages.insert(1, MERGE_STAGE)


def _add_hooks(table: Any, names: list[str]) -> None:
    """Add the hooks as one local repository: last, or first if the check is there, which must follow the snapshot."""
    if table.get("repos") is None:
        table["repos"] = []
    table["repos"].insert(len(table["repos"]) if CHECK_HOOK in names else 0, _local_repository(names))


def _skip_on_pre_commit_ci(table: Any, names: list[str]) -> None:
    """Keep the hooks from that service, which cannot install the project's packages."""
    if table.get("ci") is None:
        table["ci"] = {"skip": names}
    elif table["ci"].get("skip") is None:
        _keep_brackets(table["ci"]).insert(0, "skip", names)  # a comment at the end is about the next key
    else:
        _keep_brackets(table["ci"]["skip"]).extend([name for name in names if name not in table["ci"]["skip"]])


def _keep_brackets(collection: Any) -> Any:
    """Return the collection. ruamel.yaml forgets that an empty one was written in brackets."""
    if not collection:
        collection.fa.set_flow_style()
    return collection


def _local_repository(names: list[str]) -> dict[str, Any]:
    return {"repo": "local", "hooks": [_hook_settings(name) for name in names]}


def _hook_settings(name: str) -> dict[str, Any]:
    hook = {"id": name, "name": name.replace("-", " "), "entry": _ENTRIES[name], "language": "system"}
    stages = [COMMIT_STAGE, MERGE_STAGE, *(["pre-push"] if name == CHECK_HOOK else []), "manual"]
    shown = {"verbose": True} if name == CHECK_HOOK else {}  # pre-commit hides the findings of a change that passes
    return {**hook, "always_run": True, "pass_filenames": False, "stages": stages, **shown}
