"""What a message advises can be done."""

import re
import sys

import pytest
import torch
import typer
from helpers import NEW, OLD

import graphdiff
from graphdiff.cli.app import app
from graphdiff.wording import notes, results, scenarios

RECORDING = ("diff", "check", "accept", "convert", "show", "log", "snapshot")  # an option alone is for any of these


def test_a_note_names_the_command_that_has_an_option():
    commands = typer.main.get_command(app).commands
    sentences = [*notes.SENTENCES.values(), *results.RUN_SENTENCES.values(), *scenarios._REASONS.values()]
    advising = [sentence for sentence in sentences if "--" in sentence]
    assert advising
    for sentence in advising:
        assert "--" not in re.sub(r"`.*?`", "", sentence), sentence
        advice = re.findall(r"`(?:graphdiff )?(\w[\w-]*)(.*?)`", re.sub("`--.*?`", "", sentence))
        advice += [(name, words) for words in re.findall("`(--.*?)`", sentence) for name in RECORDING]
        for name, words in advice:
            options = {option for parameter in commands[name].params for option in parameter.opts}
            assert set(re.findall(r"--[\w-]+", words)) <= options, sentence


def test_without_numpy_weights_are_refused_with_what_to_install(tmp_path, monkeypatch):
    files = [tmp_path / "old.pt", tmp_path / "new.pt"]
    for file in files:
        torch.save(torch.nn.Linear(2, 2).state_dict(), file)
    monkeypatch.setitem(sys.modules, "numpy", None)
    with pytest.raises(graphdiff.GraphdiffError, match=r"new\.pt: .*pip install numpy"):
        graphdiff.diff(*files)
    with pytest.raises(graphdiff.GraphdiffError, match="pip install numpy"):
        graphdiff.diff(OLD, NEW, run=True)
