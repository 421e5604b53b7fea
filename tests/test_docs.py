"""The manual is true: its commands run and print what it shows, and its links resolve.

Each page is followed from the top, in a repository that holds the manual's example model. A block that starts with
a file's name is written to that file, and a `diff` block is an edit to the committed model. `make golden` renews the
outputs, except for excerpts, which have a line of three dots.
"""

import os
import re
import runpy
import shlex
import shutil
import sys

import pytest
import torch
import typer
import yaml
from helpers import NEW, OLD, ROOT
from repo import Repo

from graphdiff.cli.app import app

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?ms)^```(\w*)\n(.*?)^```$")
COMMANDS = {name: command for name, command in typer.main.get_command(app).commands.items() if not command.hidden}
ELISION = "...\n"

each_page = pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)


def read(name):
    return (ROOT / name).read_text("utf-8")


def named_file(text):
    return dict(re.findall(r"(?s)\A# (\S+\.\w+)\n(.*)", text))


FILES = {
    name: content
    for path in PAGES
    for _, text in BLOCK.findall(read(path))
    for name, content in named_file(text).items()
}
MODEL = FILES["model.py"]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """One repository for all pages, so that they share its cached recordings."""
    repo = Repo(tmp_path_factory.mktemp("manual"))
    repo.env |= {"GIT_CONFIG_GLOBAL": os.devnull, "BROWSER": "true"}
    repo.write({"model.py": MODEL, "old.py": MODEL, "export.py": FILES["export.py"], ".gitignore": "__pycache__"})
    repo.write({f"fixtures/{dump.name}": dump.read_text() for dump in (OLD, NEW)})
    torch.manual_seed(0)
    state = runpy.run_path(repo.path / "model.py")["Net"]().state_dict()
    torch.save(state, repo.path / "old.pt")
    torch.save(state | {"head.weight": 1.3 * state["head.weight"]}, repo.path / "tuned.pt")
    exported = repo.shell(sys.executable, "export.py")
    assert exported.returncode == 0, exported.stdout
    repo.git("tag", "v1.0", repo.commit())
    return repo


def edited(patch):
    source = MODEL
    for hunk in patch.split("@@\n"):
        old, new = ("".join(re.findall(f"(?m)^[{sign}](.*\n)", hunk)) for sign in "-+")
        assert old in source
        source = source.replace(old, new)
    return source


def output_of(repo, line):
    """Run one of the manual's lines. Installing and exporting are done already."""
    if line.startswith("git add"):
        repo.stage()
        repo.git("commit", "--no-verify", "-m", "change")
    if not line.startswith("graphdiff "):
        return ""
    done = repo.run(*shlex.split(line, comments=True)[1:], **repo.env)
    assert done.returncode in (0, 1) and "Traceback" not in done.stderr, f"{line}\n{done.stdout}{done.stderr}"
    return done.stdout


def renewed(shown, printed):
    """Return what the manual should show. In an excerpt, the measured figures depend on the machine."""
    if ELISION not in shown:
        return printed
    shown_form, printed_form = (re.sub(r"\d+(\.\d+|e-\d+) *", "0 ", text) for text in (shown, printed))
    assert re.fullmatch("(?s:.*)".join(map(re.escape, shown_form.split(ELISION))), printed_form), printed
    return shown


@pytest.mark.xdist_group("manual")
@each_page
def test_golden_commands(project, path):
    project.git("reset", "-q", "--hard", "v1.0")
    project.git("clean", "-qfd")
    shutil.rmtree(project.path / ".git" / "hooks", ignore_errors=True)

    def follow(block):
        language, text = block.groups()
        project.write({"model.py": edited(text)} if language == "diff" else named_file(text))
        if language == "sh":
            for line in text.splitlines():
                output_of(project, line)
        if language == "console":
            steps = re.findall(r"(?ms)^\$ (.*?)\n(.*?)(?=^\$ |\Z)", text)
            text = "".join(f"$ {line}\n{renewed(shown, output_of(project, line))}" for line, shown in steps)
        return f"```{language}\n{text}```"

    page = BLOCK.sub(follow, read(path))
    if os.environ.get("UPDATE_GOLDEN"):
        path.write_text(page, "utf-8")
    assert page == read(path), "if the new output is right, run `make golden`"


def options_of(command):
    return [
        parameter.opts + parameter.secondary_opts for parameter in command.params if parameter.opts[0].startswith("-")
    ]


@each_page
def test_commands_in_running_text_exist(path):
    for name, rest in re.findall(r"`graphdiff ([a-z-]+)([^`]*)`", BLOCK.sub("", read(path))):
        known = {spelling for option in options_of(COMMANDS[name]) for spelling in option}
        assert set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", rest)) <= known


def test_every_command_option_hook_and_action_setting_is_documented():
    reference = set(re.findall(r"[\w-]+", read("docs/cli.md")))
    for name, command in COMMANDS.items():
        assert name in reference
        assert [option for option in options_of(command) if reference.isdisjoint(option)] == []
    action, hooks = (yaml.safe_load(read(name)) for name in ("action.yml", ".pre-commit-hooks.yaml"))
    names = [*action["inputs"], *action["outputs"], *(hook["id"] for hook in hooks)]
    assert [name for name in names if f"`{name}`" not in read("docs/gate.md") + read("docs/export.md")] == []


def anchors(path):
    headings = re.findall(r"(?m)^#+ (.*)", BLOCK.sub("", read(path)))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_resolve(path):
    broken = []
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", read(path))):
        target = path.parent / name if name else path
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{name}#{anchor}")
    assert broken == []


def test_the_pages_that_the_code_names_exist():
    sources = [ROOT / "action.yml", ROOT / "Makefile", *(ROOT / "graphdiff").rglob("*.py")]
    named = {name for source in sources for name in re.findall(r"docs/[\w-]+\.md", read(source))}
    assert named and {name for name in named if not (ROOT / name).exists()} == set()
