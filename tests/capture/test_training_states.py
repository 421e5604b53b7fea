"""Checkpoints as trainers save them: with objects beside the weights, of which none is ever run."""

import argparse
import collections
import dataclasses
import datetime
import enum
import os
import pathlib
import pickle
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

import graphdiff
from graphdiff.formats.checkpoints.converting import InputFile
from graphdiff.formats.checkpoints.copies import Copy
from graphdiff.formats.checkpoints.opening import open_checkpoint
from graphdiff.gate.code_and_file import is_file
from graphdiff.record.torch.checkpoints import Replacement, form_of, tensor_of, write_checkpoint


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Settings(dict):
    pass


@dataclasses.dataclass
class Config:
    class Mode(enum.Enum):
        FAST = 1

    mode: Mode = Mode.FAST


class Calling:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


class Marked(torch.Tensor):
    pass


EXTRAS = {
    "args": argparse.Namespace(lr=0.1, layers=range(3)),
    "best": np.float64(0.5),
    "out": pathlib.Path("runs"),
    "counts": collections.defaultdict(list, a=[1]),
    "hyper_parameters": Settings(width=8),
    "recent": collections.deque([1.0], maxlen=4),
    "when": datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC),
    "config": Config(),
    "by_path": {pathlib.Path("a"): frozenset([1])},
}


def network(gain=1.0):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.LayerNorm(8), nn.Linear(8, 4))
    model[0].weight.data *= gain
    return model


def distances(change):
    return {item["name"]: round(item["distance"], 2) for item in change.to_dict()["weights"]["changed"]}


def rules(change):
    return {violation.rule for violation in graphdiff.check(change, config={}) if violation.severity != "info"}


def write_negated(output, home=()):
    old = open_checkpoint(InputFile("old.pt"))
    routes = {route[-1]: route for route in old.tensors if route[:-1] == home}
    forms = {key: form_of(old.tensors[route]) for key, route in routes.items()}
    negated = Replacement(Copy(home, "", routes), forms, lambda key: -tensor_of(old.tensors[routes[key]]), "")
    write_checkpoint(output, old, [negated], ["old.pt"], force=False)


def saved_diff(old, new, **options):
    torch.save(old, "old.pt", **options)
    torch.save(new, "new.pt", **options)
    return graphdiff.diff("old.pt", "new.pt")


FORMS = [{}, {"pickle_protocol": 4}, {"pickle_protocol": 5}, {"_use_new_zipfile_serialization": False}]


@pytest.mark.parametrize("options", FORMS)
def test_objects_beside_the_weights_are_passed_over_and_written_back(options):
    models = network(), network(1.5)
    states = [{"state_dict": each.state_dict(), "rng": np.random.get_state(), **EXTRAS} for each in models]
    change = saved_diff(*states, **options)
    assert distances(change) == {"0.weight": 0.5} and "not the tensors in rng" in str(change)
    write_negated("out.pt", ("state_dict",))
    written = torch.load("out.pt", weights_only=False)
    assert {key: written[key] for key in EXTRAS} == EXTRAS and (written["rng"][1] == states[0]["rng"][1]).all()
    assert torch.equal(written["state_dict"]["0.weight"], -models[0][0].weight)


@pytest.mark.parametrize("options", FORMS)
@pytest.mark.parametrize(
    ("holder", "name"),
    [
        (lambda model: model, "ema.0.weight"),
        (lambda model: Settings(model.state_dict()), "ema.0.weight"),
        (lambda model: argparse.Namespace(shadow=list(model.parameters())), "ema.shadow.0"),
        (lambda model: collections.deque([model.state_dict()]), "ema.0.0.weight"),
        (lambda model: {key: value.numpy().T for key, value in model.state_dict().items()}, "ema.0.weight"),
    ],
)
def test_weights_inside_an_object_are_compared(holder, name, options):
    old, new = ({"model": network().state_dict(), "ema": holder(each)} for each in (network(), network(1.5)))
    assert distances(saved_diff(old, new, **options)) == {name: 0.5}


def test_a_whole_module_has_the_keys_of_its_state_dict():
    model = network()
    model.register_buffer("scratch", torch.ones(3), persistent=False)
    assert "same weights in 6 tensors" in str(saved_diff(model, model.state_dict()))
    with pytest.raises(graphdiff.GraphdiffError, match=r"inside a Sequential.*write a \.safetensors file"):
        write_negated("out.pt")
    write_negated("out.safetensors")
    assert load_file("out.safetensors").keys() == model.state_dict().keys() and not os.path.exists("out.pt")


@pytest.mark.parametrize("options", FORMS)
def test_nothing_in_a_pickle_is_run(options):
    calls = [Calling(open, ("made", "w")), Calling(shutil.copy, ("old.pt", "made"))]
    state = {"model": network().state_dict(), "extras": calls}
    assert "same weights" in str(saved_diff(state, state, **options))
    with pytest.raises(graphdiff.GraphdiffError, match=r"old\.pt: needs '\w+\.mkdir' to load, which could run code"):
        saved_diff(state | {"extras": Calling(os.mkdir, ("made",))}, state, **options)
    assert not os.path.exists("made")


def test_a_pickle_cannot_change_a_class():
    header = b"".join(pickle.dumps(each, 2) for each in (torch.serialization.MAGIC_NUMBER, 1001, {}))
    setting = b"\x80\x02ccollections\nCounter\nN}X\x04\x00\x00\x00markK\x01s\x86b."
    pathlib.Path("old.pt").write_bytes(header + setting)
    with pytest.raises(graphdiff.GraphdiffError, match="would change a type"):
        graphdiff.load("old.pt")
    assert not hasattr(collections.Counter, "mark")


def test_a_subclass_of_tensor_is_refused():
    with pytest.raises(graphdiff.GraphdiffError, match=r"a tensor of the class '.*Marked'"):
        saved_diff({"w": torch.ones(2).as_subclass(Marked)}, {})


def test_a_file_without_checksums_is_read(request):
    torch.serialization.set_crc32_options(False)
    request.addfinalizer(lambda: torch.serialization.set_crc32_options(True))
    assert distances(saved_diff(network().state_dict(), network(1.5).state_dict())) == {"0.weight": 0.5}


@pytest.mark.parametrize("path", ["run", "run/__0_0.distcp"])
def test_a_distributed_checkpoint_is_told_how_to_be_joined(path):
    os.mkdir("run")
    torch.save(torch.ones(2), "run/__0_0.distcp")
    with pytest.raises(graphdiff.GraphdiffError, match="dcp_to_torch_save"):
        graphdiff.load(path)


def test_shards_are_read_from_the_store_of_a_download_cache_and_from_nowhere_else():
    snapshot = pathlib.Path("hub/models--a--b/snapshots/0f")
    snapshot.mkdir(parents=True)
    (snapshot / "model.safetensors.index.json").write_text('{"weight_map": {"w": "part.safetensors"}}')
    pathlib.Path("hub/blobs/ab").mkdir(parents=True)
    for path in ("hub/blobs/ab/cd", "hub/token"):
        save_file({"w": torch.ones(2)}, path)
    (snapshot / "part.safetensors").symlink_to("../../../blobs/ab/cd")
    assert is_file(str(snapshot)) and "same weights" in str(graphdiff.diff(snapshot, snapshot))
    (snapshot / "part.safetensors").unlink()
    (snapshot / "part.safetensors").symlink_to("../../../token")
    with pytest.raises(graphdiff.GraphdiffError, match="leads outside"):
        graphdiff.load(snapshot)


def test_a_layer_is_renamed_only_if_its_values_are_related():
    layer, other = nn.Linear(16, 16).state_dict(), nn.Linear(16, 16).state_dict()
    trained = {key: value + 0.1 * torch.randn_like(value) for key, value in layer.items()}

    def state(name, own):
        return {"body.weight": torch.ones(3, 3)} | {f"{name}.{key}": value for key, value in own.items()}

    assert "renamed" in str(saved_diff(state("lm", layer), state("cls", trained)))
    assert "renamed" not in str(saved_diff(state("lm", layer), state("cls", other)))


def test_different_values_for_tied_keys_are_a_break():
    model = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 9, bias=False))
    torch.save(model.state_dict(), "untied.pt")
    model[1].weight = model[0].weight
    torch.save({key: value.clone() for key, value in model.state_dict().items()}, "tied.pt")
    snapshot = graphdiff.snapshot(model, torch.randint(9, (2, 5)), probe=False)
    change = graphdiff.diff("untied.pt", snapshot)
    assert "keys that the model ties" in str(change) and rules(change) == {"checkpoint-break"}
    assert not rules(graphdiff.diff("tied.pt", snapshot))
