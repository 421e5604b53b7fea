"""One edit is told once across models."""

import json
import random
import shutil

import pytest
from helpers import NEW, OLD
from repo import Repo

LAYERS = """from torch import nn

def block(width):
    return nn.Sequential(
        nn.Linear(width, width * 2),
        nn.ReLU(),
        nn.Linear(width * 2, width),
    )

def head():
    return nn.ReLU()

def build(width, depth, has_head=False):
    return nn.Sequential(nn.Linear(4, width), *(block(width) for _ in range(depth)), *[head()][:has_head])
"""
SILU = LAYERS.replace("  nn.ReLU(),", "  nn.SiLU(),")
CONFIG = """fail-on = "warning"
[snapshots.zoo]
model = "shared_layers:build"
each = { a = [3, 1], b = [5, 2], c = [7, 3], d = [9, 1, true], plain = [3, 0], headed = [3, 0, true] }
input = "2x4"
scenarios = false
"""


class Zoo(Repo):
    def record(self, code, names=()):
        self.write({"shared_layers.py": code, "graphdiff.toml": CONFIG})
        done = self.run("snapshot", *(f"zoo/{name}" for name in names))
        assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def committed(tmp_path_factory):
    zoo = Zoo(tmp_path_factory.mktemp("zoo"))
    zoo.record(LAYERS)
    zoo.commit()
    return zoo.path


@pytest.fixture
def zoo(committed, tmp_path):
    return Zoo(
        shutil.copytree(committed, tmp_path / "zoo"),
    )


def test_every_format_tells_a_shared_edit_and_a_rule_once(zoo):
    zoo.record(SILU)
    text = zoo.run("check").stdout
    assert "relu → silu in shared_layers.py:6, in 4 models" in text and "4 models changed · 2 untouched" in text
    assert "results-changed, in 4 models" in text and len(text.splitlines()) <= 24
    markdown, page = (zoo.run("check", "--format", name).stdout for name in ("markdown", "html"))
    assert text.count("relu → silu") == markdown.count("relu → silu") == markdown.count("results-changed") == 1
    assert "relu → silu in shared_layers.py:6, in 4 models" in page.partition('id="overview"')[2]
    for name in ("text", "markdown"):
        assert zoo.run("check", "--all", "--format", name).stdout.count("results-changed") == 4
    assert len(zoo.check()[1]) == 4
    assert "2 models changed · 1 untouched" in zoo.run("check", "zoo/a.dot", "zoo/b.dot", "zoo/plain.dot").stdout


def test_one_line_is_one_edit_whatever_sizes_it_gives(zoo):
    zoo.record(LAYERS.replace("width * 2", "width + 11"))
    (line,) = zoo.run("check").stdout.partition("Shared edits:\n")[2].partition("\n\n")[0].splitlines()
    assert "and the like in shared_layers.py:" in line and "in 4 models" in line


def test_equal_facts_on_other_lines_are_other_edits(zoo):
    zoo.record(LAYERS.replace("ReLU", "SiLU"), ["a", "headed"])
    two = "check", "zoo/a.dot", "zoo/headed.dot"
    assert zoo.run(*two).stdout == zoo.run(*two, "--all").stdout
    zoo.record(LAYERS.replace("ReLU", "SiLU"), ["b"])
    shared, further = zoo.run(*two, "zoo/b.dot").stdout.split("Further edits:")
    assert "shared_layers.py:6, in 2 models" in shared and "shared_layers.py:11, in zoo/headed.dot" in further


def test_one_accept_covers_all_that_could_be_judged(zoo):
    zoo.record(SILU)
    zoo.write({"zoo/plain.dot": (zoo.path / "zoo/plain.dot").read_text()[:-9]})
    assert "4 models changed · 1 not judged · 1 untouched" in zoo.run("check").stdout
    done = zoo.run("accept", "--reason", "smoother")
    assert done.returncode == 2 and "zoo/plain.dot" in done.stderr
    assert "results-changed, in 4 models" in done.stdout and len(done.stdout.splitlines()) == 4
    zoo.git("checkout", "zoo/plain.dot")
    passed = zoo.run("check")
    assert passed.returncode == 0 and passed.stdout.count("smoother") == 1


def test_no_rule_or_model_is_lost_in_the_fold(tmp_path):
    repo, draw = Repo(tmp_path), random.Random(0)
    versions = OLD.read_text(), NEW.read_text()
    starts = {f"m{number}.dot": draw.randrange(2) for number in range(7)}
    repo.commit({name: versions[start] for name, start in starts.items()})
    repo.write({name: versions[1 - start] for name, start in starts.items()})
    text, dumps = repo.run("check").stdout, json.loads(repo.run("check", "--format", "json").stdout)["dumps"]
    rules = [v["rule"] for dump in dumps for v in dump["violations"] if v["severity"] != "info"]
    assert rules and "7 models changed" in text
    for rule in set(rules):
        count = rules.count(rule)
        assert text.count(f" {rule}, in {f'{count} models' if count > 1 else 'm'}") == 1
