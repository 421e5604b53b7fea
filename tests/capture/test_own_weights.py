"""Files from torch.save as sources, and live models against files."""

import copy
import warnings

import pytest
import torch
from safetensors.torch import save_file, save_model
from torch import nn

import graphdiff

X = torch.zeros(2, 80)


def network(width=80):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(80, width), nn.ReLU(), nn.LayerNorm(width), nn.Linear(width, 4)).eval()


def tuned(model):
    model = copy.deepcopy(model)
    model[0].weight.data *= 1.5
    return model


def distances(change):
    return {item["name"]: round(item["distance"], 2) for item in change.to_dict()["weights"]["changed"]}


def rules(change):
    return {violation.rule for violation in graphdiff.check(change, config={}) if violation.severity != "info"}


def snapshot(model):
    return graphdiff.snapshot(model, X, probe=False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float8_e4m3fn])
def test_a_training_state_is_compared_by_its_model(tmp_path, dtype):
    old, new = ({k: v.to(dtype) for k, v in model.state_dict().items()} for model in (network(), tuned(network())))
    save_file(old, tmp_path / "old.safetensors")
    new["3.weight"] = new["3.weight"].T.contiguous().T
    torch.save({"model": new, "optimizer": {"state": {0: {"exp_avg": X}}}, "epoch": 3}, tmp_path / "new.pt")
    change = graphdiff.diff(tmp_path / "old.safetensors", tmp_path / "new.pt")
    assert distances(change) == {"0.weight": pytest.approx(0.5, abs=0.02)} and "tensors in optimizer" in str(change)


def test_every_model_in_a_file_counts(tmp_path):
    for name, critic in (("old", network(8)), ("new", tuned(network(8)))):
        torch.save({"actor": network().state_dict(), "critic": critic.state_dict()}, tmp_path / name)
    assert distances(graphdiff.diff(tmp_path / "old", tmp_path / "new")) == {"critic.0.weight": 0.5}


def saved_diff(folder, old, new):
    torch.save(old, folder / "old.pt")
    torch.save(new, folder / "new.pt")
    return graphdiff.diff(folder / "old.pt", folder / "new.pt")


@pytest.mark.parametrize(
    ("wrap", "key"),
    [
        (lambda same, own: {"model": same, "model_ema": own}, "model_ema.0.weight"),
        (lambda same, own: {"model": same, "ema": {"decay": 0.9, "shadow": list(own.values())}}, "ema.shadow.0"),
        (lambda same, own: {"net": same, "averages": {0: own}}, "averages.0.0.weight"),
        (lambda same, own: [same, own], "1.0.weight"),
        (lambda same, own: same | {"fc._packed": tuple(own.values())}, "fc._packed.0"),
    ],
)
def test_every_tensor_of_a_file_is_compared(tmp_path, wrap, key):
    state = network().state_dict()
    assert distances(saved_diff(tmp_path, wrap(state, state), wrap(state, tuned(network()).state_dict()))) == {key: 0.5}


def test_quantised_tensors_are_compared_by_their_values(tmp_path):
    with warnings.catch_warnings(action="ignore"):  # torch means to drop them
        old, new = ({"fc": (torch.quantize_per_tensor(torch.ones(4), s, 0, torch.qint8),)} for s in (0.5, 0.75))
    assert distances(saved_diff(tmp_path, old, new)) == {"fc.0": 0.25}


def test_a_moving_average_is_judged_but_need_not_load(tmp_path):
    state = network().state_dict()
    broken = {"model": state, "ema": {key: value * torch.nan for key, value in state.items()}}
    noise = {"rng": torch.get_rng_state(), "best": torch.tensor(torch.inf)}
    assert "not-finite" in rules(saved_diff(tmp_path, {"model": state, "ema": state}, broken))
    assert "not-finite" in rules(saved_diff(tmp_path, {"model": state}, broken))
    assert not rules(saved_diff(tmp_path, {"model": state}, {"model": state} | noise))
    assert saved_diff(tmp_path, state, broken).identical
    report = str(graphdiff.diff(tmp_path / "new.pt", snapshot(network())))
    assert "The checkpoint loads" in report and "not the tensors in ema" in report


@pytest.mark.parametrize("changed", ["pytorch_model.bin", "adapter_model.safetensors"])
def test_a_folder_stands_for_its_model_and_its_adapter(tmp_path, changed):
    for folder in ("old", "new"):
        (tmp_path / folder).mkdir()
        for name, write in (("pytorch_model.bin", torch.save), ("adapter_model.safetensors", save_file)):
            model = tuned(network()) if (folder, name) == ("new", changed) else network()
            write(model.state_dict(), tmp_path / folder / name)
    assert list(distances(graphdiff.diff(tmp_path / "old", tmp_path / "new")).values()) == [0.5]
    (tmp_path / "old/pytorch_model.bin").rename(tmp_path / "old/unet.bin")
    with pytest.raises(graphdiff.GraphdiffError, match="holds both"):
        graphdiff.load(tmp_path / "old")


def test_a_state_whose_weights_are_on_other_ranks_is_refused(tmp_path):
    state = {"fc.weight": torch.empty(0), "norm.running_mean": torch.ones(3)}
    with pytest.raises(graphdiff.GraphdiffError, match=r"zero_to_fp32\.py"):
        saved_diff(tmp_path, {"module": state}, {"module": state})


def test_a_checkpoint_against_a_model_tells_whether_it_loads(tmp_path):
    state = network().state_dict()
    torch.save(state, plain := tmp_path / "plain.pt")
    torch.save({f"module.{key}": value for key, value in state.items()}, wrapped := tmp_path / "wrapped.pt")
    fits = graphdiff.diff(plain, snapshot(network()))
    assert fits.identical and not rules(fits) and "The checkpoint loads" in str(fits)
    assert rules(graphdiff.diff(plain, snapshot(network(8)))) == {"checkpoint-break"}
    change = graphdiff.diff(wrapped, snapshot(network()))
    assert rules(change) == {"checkpoint-break"} and "does not load" in str(change)
    network().load_state_dict({change.key_map()[key]: value for key, value in torch.load(wrapped).items()})


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_checkpoint_loads_through_torchs_own_hook(tmp_path):
    old, new = (
        nn.Sequential(norm(nn.Linear(4, 4))) for norm in (nn.utils.weight_norm, nn.utils.parametrizations.weight_norm)
    )
    torch.save(old.state_dict(), tmp_path / "old.pt")
    torch.save(new.state_dict(), tmp_path / "new.pt")
    new.load_state_dict(old.state_dict())
    before, after = (graphdiff.snapshot(model, torch.ones(2, 4), probe=False) for model in (old, new))
    for change in (graphdiff.diff(tmp_path / "old.pt", after), graphdiff.diff(after, tmp_path / "old.pt")):
        assert "The checkpoint loads" in str(change) and not rules(change)
    assert "checkpoint-break" not in rules(graphdiff.diff(before, after))
    assert "does not load" in str(graphdiff.diff(tmp_path / "new.pt", before))


def test_a_tied_weight_needs_only_one_of_its_keys(tmp_path):
    model = nn.Sequential(nn.Linear(80, 80), nn.Linear(80, 80))
    model[1].weight = model[0].weight
    save_model(model, tmp_path / "m.safetensors")
    change = graphdiff.diff(tmp_path / "m.safetensors", snapshot(model))
    assert not rules(change) and "which the model ties" in str(change)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_live_model_has_its_weights_against_a_file(tmp_path):
    model = network()
    save_file(model.state_dict(), tmp_path / "m.safetensors")
    torch.onnx.export(model, (X,), tmp_path / "m.onnx", dynamo=False)
    for file in tmp_path.iterdir():
        assert distances(graphdiff.diff(file, model, example=X)) == {}
        assert distances(graphdiff.diff(file, tuned(model), example=X)) == {"0.weight": 0.5}
    assert "weights" not in graphdiff.diff(model, tuned(model), example=X).to_dict()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("has_bias", [True, False])
def test_a_folded_norm_is_compared_with_the_layer_that_took_it(tmp_path, has_bias):
    torch.manual_seed(0)
    model, image = nn.Sequential(nn.Conv2d(3, 4, 3, bias=has_bias), nn.BatchNorm2d(4, eps=0.1)), torch.randn(2, 3, 8, 8)
    for tensor in (*model[1].parameters(), model[1].running_mean, model[1].running_var):
        tensor.data.uniform_(0.5, 2)
    torch.onnx.export(model.eval(), (image,), file := tmp_path / "m.onnx", dynamo=False)
    weights = graphdiff.diff(model, file, example=image).to_dict()["weights"]
    assert (weights["changed"], weights["unchanged"], weights["uncompared"]) == ([], 2, [])
    assert distances(graphdiff.diff(file, tuned(model), example=image)) == {"0.weight": 0.5}
    model[1].running_mean += 1
    assert list(distances(graphdiff.diff(model, file, example=image))) == ["0.bias"]
