"""How a job installs the project: with uv, Poetry, pixi, Pipenv, conda or pip, as the project's own files say."""

import re
import shlex
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from graphdiff import shell
from graphdiff.config.model import Recipe
from graphdiff.config.toml import parse_toml
from graphdiff.git.repository import Repository
from graphdiff.graph.target import parse_target
from graphdiff.setup.text import text_of

_CONDA_FILES = ("conda-lock.yml", "environment.yml", "environment.yaml")
_TORCH = re.compile(r"\s*torch(?![\w.-])", re.I)


class Environment(NamedTuple):
    commands: list[str]  # they leave the project's Python first on the PATH of later steps
    pip: str = "pip"  # installs more into it
    needs_micromamba: bool = False  # instead of a Python


class _Folder:
    """A folder that may describe an environment."""

    def __init__(self, root: Path, path: Path) -> None:
        self.root, self.path = root, path
        file = path / "pyproject.toml"
        self._pyproject = parse_toml(text_of(file).encode(), shell.relative(str(file)))

    def has(self, name: str) -> bool:
        """Return True if a checkout will have the file."""
        return (self.path / name).is_file() and not Repository(str(self.path)).line("check-ignore", name)

    def table(self, *keys: str) -> dict[str, Any]:
        found: Any = self._pyproject
        for key in keys:
            found = found.get(key) if isinstance(found, dict) else None
        return found if isinstance(found, dict) else {}

    def place(self, name: str = "", suffix: str = "") -> str:
        """Return the shell's word for the folder, or for a file in it."""
        path = (self.path / name).relative_to(self.root).as_posix()
        return shlex.quote((path if name or path == "." else f"./{path}") + suffix)

    def is_package(self) -> bool:
        if self.has("setup.py") or self.table("build-system") or self.table("tool", "setuptools"):
            return True
        return bool(self.table("project")) and (self.path / "src").is_dir()


def environment_of(root: Path, project: Path) -> Environment:
    """Return the environment that the nearest of the folders from `project` up to `root` describes."""
    folders = [_Folder(root, path) for path in (project, *project.parents) if path.is_relative_to(root)]
    for folder in folders:
        if folder.has("uv.lock"):
            return _uv(folder, [])
        if folder.has("poetry.lock") or folder.table("tool", "poetry"):
            return _poetry(folder)
        if folder.has("pixi.toml") or folder.table("tool", "pixi"):
            return _pixi(folder)
        if folder.has("Pipfile"):
            return _pipenv(folder)
        if name := next(filter(folder.has, _CONDA_FILES), None):
            return _conda(folder.place(name), _packages(folders))
    requirements = [f"-r {each.place('requirements.txt')}" for each in folders[::-1] if each.has("requirements.txt")]
    for folder in folders:  # pip cannot install the dependencies of a project that is no package
        if folder.table("tool", "uv") or (folder.table("project").get("dependencies") and not folder.is_package()):
            return _uv(folder, requirements)
    return Environment(_installing("pip", [*requirements, *_packages(folders)]))


def libraries_of(recipes: Iterable[Recipe]) -> list[str]:
    """Return the installed libraries whose functions the recipes name. The project need not declare them."""
    found = set()
    for recipe in recipes:
        target = parse_target(recipe.model)
        name = "" if target.is_script else target.module.partition(".")[0]
        if name.isidentifier() and not any(Path(recipe.folder, own).exists() for own in (name, f"{name}.py")):
            found |= {name for each in metadata.distributions(name=name) if not each.read_text("direct_url.json")}
    return sorted(found)


def _uv(folder: _Folder, requirements: list[str]) -> Environment:
    words = ['UV_PROJECT_ENVIRONMENT="$PWD/.venv" uv sync']
    words += ["--locked"] if folder.has("uv.lock") else []
    words += [f"--project {folder.place()}"] if folder.path != folder.root else []
    words += ["--all-packages"] if folder.table("tool", "uv", "workspace") else []
    if chosen := _list_with_torch(folder):
        kind, name = chosen
        words.append(f"--{kind} {shlex.quote(name)}")
        words += [f"--no-group {shlex.quote(group)}" for group in _conflicting_groups(folder, {kind: name})]
    commands = ["pip install uv", " ".join(words), *_installing("uv pip", requirements), _on_path("$PWD/.venv")]
    return Environment(commands, "uv pip")


def _conflicting_groups(folder: _Folder, chosen: dict[str, str]) -> list[str]:
    """Return the groups that uv cannot install with the chosen extra or group. It may install them by default."""
    rivals = [own for own in folder.table("tool", "uv").get("conflicts", []) if isinstance(own, list) and chosen in own]
    return [str(each["group"]) for own in rivals for each in own if each != chosen and "group" in each]


def _poetry(folder: _Folder) -> Environment:
    poetry = "poetry" if folder.path == folder.root else f"poetry -C {folder.place()}"
    install = f"{poetry} install"
    if chosen := _list_with_torch(folder):
        kind, name = chosen
        install += f" {'--extras' if kind == 'extra' else '--with'} {shlex.quote(name)}"
    if _lacks_its_package(folder):
        install += " --no-root"
    return Environment(["pip install poetry", install, _on_path(f"$({poetry} env info --path)")], "python -m pip")


def _lacks_its_package(folder: _Folder) -> bool:
    """Return True if Poetry would look for a package of the project's name, and fail to find it."""
    settings = folder.table("project") | folder.table("tool", "poetry")
    if settings.get("packages") or settings.get("package-mode") is False:
        return False
    name = re.sub(r"[-_.]+", "_", str(settings.get("name", ""))).lower()
    return not any((folder.path / home / own).exists() for home in (".", "src") for own in (name, f"{name}.py"))


def _pixi(folder: _Folder) -> Environment:
    manifest = folder.place("pixi.toml" if folder.has("pixi.toml") else "pyproject.toml")
    home = "$RUNNER_TEMP/pixi"
    prefix = f"$(realpath {folder.place('.pixi/envs/default')})"
    commands = [
        f'micromamba create --yes --prefix "{home}" --channel conda-forge pixi',
        f'"{home}/bin/pixi" install --manifest-path {manifest}',
        f'"{prefix}/bin/python" -m ensurepip',
        _on_path(prefix),
    ]
    return Environment(commands, "python -m pip", needs_micromamba=True)


def _pipenv(folder: _Folder) -> Environment:
    pipenv = "pipenv" if folder.path == folder.root else f"PIPENV_PIPFILE={folder.place('Pipfile')} pipenv"
    install = f"{pipenv} {'sync' if folder.has('Pipfile.lock') else 'install'} --dev"
    return Environment(["pip install pipenv", install, _on_path(f"$({pipenv} --venv)")], "python -m pip")


def _conda(file: str, packages: list[str]) -> Environment:
    prefix = "$RUNNER_TEMP/environment"
    commands = [f'micromamba create --yes --prefix "{prefix}" --file {file}']
    commands += _installing(f'"{prefix}/bin/python" -m pip', packages)
    return Environment([*commands, _on_path(prefix)], "python -m pip", needs_micromamba=True)


def _packages(folders: list[_Folder]) -> list[str]:
    """Return pip's arguments for each folder that is a package."""
    extras = ((each, _naming_torch(each.table("project", "optional-dependencies"))) for each in folders[::-1])
    return [f"-e {each.place(suffix=f'[{extra}]' if extra else '')}" for each, extra in extras if each.is_package()]


def _list_with_torch(folder: _Folder) -> tuple[str, str] | None:
    """Return "extra" or "group", and the name of one that holds torch, so that its locked version is installed."""
    extras = folder.table("project", "optional-dependencies") | folder.table("tool", "poetry", "extras")
    groups = folder.table("dependency-groups") | {
        name: list(folder.table("tool", "poetry", "group", name, "dependencies"))
        for name in folder.table("tool", "poetry", "group")
    }
    for kind, lists in (("extra", extras), ("group", groups)):
        if name := _naming_torch(lists):
            return kind, name
    return None


def _naming_torch(lists: dict[str, Any]) -> str | None:
    """Return one list of requirements that has torch. Such lists often conflict, and a runner has no GPU."""
    names = [name for name, own in lists.items() if isinstance(own, list) and any(map(_TORCH.match, map(str, own)))]
    return min(names, key=lambda name: "cpu" not in name, default=None)


def _installing(pip: str, arguments: list[str]) -> list[str]:
    return [f"{pip} install {' '.join(arguments)}"] if arguments else []


def _on_path(environment: str) -> str:
    return f'echo "{environment}/bin" >>"$GITHUB_PATH"'
