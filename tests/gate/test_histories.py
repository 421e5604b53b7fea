"""Ordinary uses of git neither slip a break past the gate nor fail one that was accepted."""

import json
import os

import pytest
from helpers import linear, written
from repo import Repo


def model(width=8, inputs=8, seed=0, body="body"):
    return written(linear("head", linear(body, width_in=inputs), width=width), seed=seed)


@pytest.fixture
def repo(tmp_path):
    repo = Repo(tmp_path / "repo")
    repo.commit({"model.dot": model()})
    return repo


def accepted(repo, files):
    repo.write(files)
    assert repo.run("accept").returncode == 0
    repo.commit()


def failing(repo, *options):
    code, dumps = repo.check(*options)
    found = {path: dump.get("old_path") for path, dump in dumps.items() if "error" in json.dumps(dump["violations"])}
    assert code == bool(found)
    return found


@pytest.mark.parametrize("seed", [0, 1], ids=["same bytes", "dumped again"])
@pytest.mark.parametrize("name", ["nets/m{}/model.dot", "nets/net{}.gv"])
@pytest.mark.parametrize("spread", [0, 1], ids=["equal models", "other sizes"])
def test_the_one_break_in_a_moved_folder_is_named(repo, seed, name, spread):
    repo.commit({f"models/m{n}/model.dot": model(inputs=4 + n * spread) for n in range(14)})
    repo.git("rm", "-rq", "models")
    repo.stage({name.format(n): model(inputs=4 + n * spread, seed=seed) for n in range(14)})
    assert repo.run("check").stdout.splitlines()[-1] == "Passed: no model changed" + "; 14 models moved" * (not seed)
    assert [dump["status"] for dump in repo.check()[1].values()] == ["renamed"] * 14
    repo.stage({name.format(9): model(16, 4 + 9 * spread)})
    ((path, old_path),) = failing(repo, "--staged").items()
    assert path == name.format(9)
    assert old_path == "models/m9/model.dot" or not spread


def test_names_that_shift_are_only_moves(repo):
    repo.commit({"v2.dot": model(2), "v3.dot": model(3)})
    repo.stage({"v2.dot": None, "v3.dot": None, "old/v1.dot": model(2), "old/v2.dot": model(3)})
    assert failing(repo) == {}


@pytest.mark.parametrize("path", ["net.dot", "model.dot"])
def test_either_name_selects_a_moved_dump(repo, path):
    repo.stage({"model.dot": None, "net.dot": model(16)})
    assert failing(repo, path) == {"net.dot": "model.dot"}


@pytest.mark.parametrize("options", [[], ["--staged"]])
@pytest.mark.parametrize("way", ["move", "link", "link to an old file"])
def test_an_excluded_folder_hides_nothing_that_leaves_for_it(repo, way, options):
    repo.commit({"graphdiff.toml": 'exclude = ["attic"]', **({"attic/wide.dot": model(16)} if "old" in way else {})})
    repo.write({"model.dot": None, "attic/wide.dot": model(16)})
    if "link" in way:
        os.symlink("attic/wide.dot", repo.path / "model.dot")
    if options:
        repo.stage()
    assert failing(repo, *options) == {"attic/wide.dot": "model.dot"}
    assert "weakened  moving model.dot: attic/wide.dot is excluded" in repo.run("check", *options).stdout


def test_a_link_out_of_the_repository_is_told(repo):
    repo.write({"model.dot": None, "../wide.dot": model(16)})
    os.symlink("../wide.dot", repo.path / "model.dot")
    assert "weakened  model.dot is now a link" in repo.run("check").stdout


@pytest.mark.parametrize("name", ["model.dot", "net.dot"])
@pytest.mark.parametrize(("here", "there"), [("main", "topic"), ("topic", "main")])
def test_a_merge_may_undo_neither_side(repo, here, there, name):
    repo.git("switch", "-qc", "topic")
    repo.commit({"model.dot": None, name: model(seed=1)})
    repo.git("switch", "-q", "main")
    accepted(repo, {"model.dot": model(16)})
    repo.git("switch", "-q", here)
    repo.shell("git", "merge", "--no-commit", there)
    repo.git("rm", "-qf", "--ignore-unmatch", "model.dot")
    repo.stage({name: model(seed=1)})
    assert list(failing(repo, "--staged")) == [name]
    repo.stage({name: model(16, seed=2)})
    assert failing(repo, "--staged") == failing(repo, "--base", "main") == {}
    repo.stage({name: model(seed=1)})
    repo.run("accept", "--staged")
    assert (failing(repo, "--staged"), len(repo.acceptances())) == ({}, 2)


def test_an_acceptance_that_was_left_behind_excuses_nothing(repo):
    repo.write({"model.dot": model(16)})
    repo.run("accept")
    repo.git("switch", "-qc", "carried")
    assert failing(repo) == {}
    repo.git("restore", "model.dot")
    repo.git("switch", "-qc", "other")
    repo.write({"model.dot": model(16)})
    assert list(failing(repo)) == ["model.dot"]
    repo.stage()
    assert list(failing(repo, "--staged")) == ["model.dot"]
    repo.run("accept", "--staged")
    repo.stage({"model.dot": model(16, seed=1)})
    assert failing(repo, "--staged") == {}


@pytest.mark.parametrize("is_pruned", [False, True])
def test_two_accepted_breaks_hold_against_an_older_base(repo, is_pruned):
    repo.git("branch", "release")
    accepted(repo, {"model.dot": model(16)})
    if is_pruned:
        repo.acceptances()[0].unlink()
    accepted(repo, {"model.dot": model(16, 6)})
    assert failing(repo, "--base", "release") == {}
    repo.git("switch", "-qc", "topic", "release")
    pushed = repo.commit({"notes": "text"})
    repo.git("merge", "--no-commit", "main")
    assert failing(repo, "--staged") == {}
    repo.git("merge", "--abort")
    repo.git("rebase", "-q", "main")
    assert repo.run("check", "--staged", PRE_COMMIT_FROM_REF=pushed, PRE_COMMIT_TO_REF="HEAD").returncode == 0


def test_a_reverted_acceptance_is_withdrawn(repo):
    repo.git("switch", "-qc", "topic")
    accepted(repo, {"model.dot": model(16)})
    repo.git("revert", "--no-edit", "HEAD")
    accepted(repo, {"model.dot": model(inputs=6)})
    repo.commit({"model.dot": model(16, 6)})
    assert list(failing(repo, "--base", "main")) == ["model.dot"]


@pytest.mark.parametrize("is_squashed", [False, True])
def test_an_acceptance_follows_its_dump_and_no_other(repo, is_squashed):
    repo.commit({"twin.dot": model()})
    repo.git("switch", "-qc", "topic")
    repo.commit({"model.dot": None, "b.dot": model()})
    accepted(repo, {"b.dot": model(16)})
    repo.commit({"b.dot": None, "c.dot": model(16, seed=1)})
    if is_squashed:
        repo.git("reset", "--soft", "main")
        repo.commit()
    assert failing(repo, "--base", "main") == {}
    repo.commit({"twin.dot": model(16)})
    assert list(failing(repo, "--base", "main")) == ["twin.dot"]


def test_a_deleted_dump_takes_its_acceptance_along(repo):
    repo.git("switch", "-qc", "topic")
    repo.commit({"trial.dot": model()})
    accepted(repo, {"trial.dot": model(16)})
    repo.commit({"trial.dot": None})
    repo.commit({"model.dot": model(16)})
    assert list(failing(repo, "--base", "main")) == ["model.dot"]


def test_snapshots_of_every_project_are_refreshed(repo):
    def code(width):
        return f"import torch\ndef example(): return torch.nn.Linear(4, {width}), torch.ones(2, 4)\n"

    config = '[snapshots.net]\nmodel = "model:example"\noutput = "net.dot"\n'
    repo.write(
        {"graphdiff.toml": f'exclude = ["attic"]\n{config}', "model.py": code(3), "attic/graphdiff.toml": config}
    )
    repo.write({"pkg/graphdiff.toml": config, "pkg/model.py": code(5)})
    assert repo.run("snapshot").returncode == 0
    repo.commit()
    repo.stage({"pkg/model.py": code(6)})
    done = repo.run("snapshot", "--hook")
    assert (done.returncode, done.stdout.splitlines()[:2]) == (1, ["net.dot: up to date", "pkg/net.dot: refreshed"])
    assert "checkpoint-break" in done.stdout
