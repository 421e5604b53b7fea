"""Secrets stay out of what is made from a model's code."""

import torch
from repo import Repo
from torch import nn
from toys import Three, snap

import graphdiff

TOKEN = "hf_" + "Cd4" * 11
MODEL = """import os, torch

def example(token=None, fails=False):
    if fails:
        os.environ["LATE_SECRET"] = "set-by-the-recipe"
        print("trying", token, os.environ["HUB_PASSWORD"])
        raise OSError(f"{token}, set-by-the-recipe at https://me:pw9@host into {os.path.expanduser('~')}/w")
    return torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU()), torch.zeros(2, 4)
"""


def test_a_snapshot_holds_no_secret_and_is_still_its_model(tmp_path):
    def model(last):
        return Three(lambda m, x: {TOKEN: last(m.heads[TOKEN](x))}, heads=nn.ModuleDict({TOKEN: nn.Linear(4, 4)}))

    graphdiff.save(live := snap(model(torch.relu)), path := tmp_path / "model.dot")
    assert TOKEN not in path.read_text()
    same = graphdiff.diff(path, live)
    assert (same.identical, same.results) == (True, "same")
    assert graphdiff.diff(path, snap(model(torch.tanh))).results == "different"


def test_errors_output_and_acceptances_hold_no_secret(tmp_path):
    repo = Repo(tmp_path / "project")
    env = {"HUB_PASSWORD": "0pen-sesame", "HOME": str(tmp_path / "ada")}
    repo.commit({"model.py": MODEL})
    failed = repo.run("snapshot", 'model:example(token="first-one", fails=True)', **env)
    assert "trying REDACTED REDACTED" in failed.stderr
    assert "REDACTED, REDACTED at https://me:REDACTED@host into ~/w" in failed.stderr

    repo.write({"model.py": MODEL.replace("ReLU", "Tanh")})
    assert repo.run("accept", "--model", 'model:example(token="first-one")').returncode == 0
    (file,) = (repo.path / ".graphdiff/accepted").iterdir()
    assert "first-one" not in file.name + file.read_text()
    rotated = repo.run("check", "--model", 'model:example(token="second-one")')
    assert (rotated.returncode, "accepted" in rotated.stdout, "second-one" in rotated.stdout) == (0, True, False)
