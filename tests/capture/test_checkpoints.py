"""Checkpoints are read and written as torch and safetensors do, a tensor at a time, and never half."""

import json
import os
import random
import subprocess
import sys
import weakref
import zipfile
from functools import partial
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from graphdiff.errors import GraphdiffError
from graphdiff.formats.checkpoints.converting import InputFile
from graphdiff.formats.checkpoints.copies import ModelKeys, find_copies
from graphdiff.formats.checkpoints.opening import open_checkpoint
from graphdiff.formats.checkpoints.safetensors_file import DTYPES
from graphdiff.record.torch.checkpoints import Replacement, form_of, tensor_of, write_checkpoint

INDEX = "model.safetensors.index.json"
OUTPUTS = ["new.safetensors", "new.pt", "new"]
STATE = {f"net.{n}.{name}": torch.arange(6.0).view(2, 3) + n for n in range(3) for name in ("weight", "bias")}


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(state, path):
    if path.endswith(".safetensors"):
        save_file(state, path, {"format": "pt", "note": "é"})
    elif "." in path:
        torch.save(state, path, _use_new_zipfile_serialization=not path.endswith(".pth"))
    else:
        os.mkdir(path)
        names = {key: f"part{n // 2}.safetensors" for n, key in enumerate(state)}
        for name in set(names.values()):
            save({key: state[key] for key in state if names[key] == name}, f"{path}/{name}")
        Path(path, INDEX).write_text(json.dumps({"weight_map": names}))
    return path


def load(path):
    if os.path.isdir(path):
        names = json.loads(Path(path, INDEX).read_text())["weight_map"]
        return {key: load_file(f"{path}/{name}")[key] for key, name in names.items()}
    return load_file(path) if path.endswith(".safetensors") else torch.load(path, weights_only=True)


def opened(path):
    return open_checkpoint(InputFile(path))


def convert(source, output, expected=STATE, change=lambda tensor: tensor, force=False):
    old = opened(source)
    shapes = {route: tensor.shape for route, tensor in old.tensors.items()}
    replacements = []
    for copy in find_copies(shapes, ModelKeys(dict.fromkeys(expected), set(expected), set())):
        own = {key: old.tensors[route] for key, route in copy.routes.items()}
        forms = {key: form_of(tensor) for key, tensor in own.items()}
        replacements.append(Replacement(copy, forms, lambda key, own=own: change(tensor_of(own[key])), "a:b:c"))
    return write_checkpoint(output, old, replacements, InputFile(source).paths(), force)


def exact(state):
    return {key: (t.dtype, t.shape, t.reshape(-1).view(torch.uint8).tolist()) for key, t in state.items()}


def all_files():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("source", ["old.safetensors", "old.pt", "old.pth", "old"])
def test_every_dtype_and_shape_is_kept_bit_for_bit(source, output):
    draw, state = random.Random(source + output), {"empty": torch.zeros(0, 3), "flags": torch.tensor([True, False])}
    for name, size in DTYPES.values():
        # torch cannot load its old format with the dtypes that came after it.
        is_newer = name.startswith(("float8", "uint"))
        if name != "bool" and hasattr(torch, name) and not (is_newer and source.endswith(".pth")):
            shape = torch.Size(draw.choices([1, 3, 5], k=draw.randrange(4)))
            data = torch.tensor(list(draw.randbytes(shape.numel() * size)), dtype=torch.uint8)
            state[name] = data.view(getattr(torch, name)).view(shape)
    written = convert(save(state, source), output, state)
    assert exact(load(output)) == exact(state)
    assert {Path(path) for path in written.files} == {path for path in Path().rglob("*") if path.is_file()} - {
        Path(source),
        *Path(source).glob("*"),
    }


@pytest.mark.parametrize("output", OUTPUTS)
def test_each_tensor_is_asked_for_once_and_dropped(output):
    given = []

    def change(tensor):
        assert all(earlier() is None for earlier in given)
        given.append(weakref.ref(negated := tensor.neg_().double()))
        return negated

    convert(save(STATE, "old.pt"), output, change=change)
    assert len(given) == len(STATE)
    assert exact(load(output)) == exact({key: -tensor for key, tensor in STATE.items()})


def test_wrapper_and_prefix_are_found_and_kept():
    inner = {f"any._orig_mod.{key}": tensor for key, tensor in STATE.items()} | {"loss.weight": torch.ones(2)}
    moments = {"state": {0: {"exp_avg": torch.rand(5000)}}}
    content = {"epoch": 3, "run": ({"ema": inner, "model": inner}, "x"), "optimizer": moments}
    written = convert(save(content, "old.ckpt"), "new.ckpt", change=torch.neg)
    assert set(written.unconverted) == {
        "epoch",
        "optimizer",
        "run.1",
        "run.0.ema.loss.weight",
        "run.0.model.loss.weight",
    }
    new = load("new.ckpt")
    negated = {key: -tensor for key, tensor in inner.items()} | {"loss.weight": torch.ones(2)}
    assert exact(new["run"][0]["model"]) == exact(new["run"][0]["ema"]) == exact(negated)
    assert exact(new["optimizer"]["state"][0]) == exact(moments["state"][0])
    assert (new["epoch"], new["run"][1]) == (3, "x")
    assert zipfile.ZipFile("new.ckpt").testzip() is None


def test_a_prefix_is_kept_only_in_a_pickle():
    state = {f"module.{key}": tensor for key, tensor in STATE.items()} | {"steps": torch.tensor(7)}
    convert(save(state, "old.safetensors"), "new.pt")
    convert("old.safetensors", "new.safetensors")
    assert exact(load("new.pt")) == exact(state)
    assert exact(load("new.safetensors")) == exact(STATE)


def test_a_lacking_prefix_is_added():
    state = {key.removeprefix("net."): tensor for key, tensor in STATE.items()} | {"0.mask": torch.ones(1)}
    convert(save(state, "old.bin"), "new.bin", [*STATE, "head.weight"])
    assert set(load("new.bin")) == {*STATE, "net.0.mask"}


def test_a_wrapper_that_holds_itself_is_read():
    content = {"weights": STATE}
    content["again"] = [content, content]
    assert convert(save(content, "old.pt"), "new.pt").unconverted == ["again"]


def test_a_pickle_that_repeats_itself_without_end_is_refused():
    nested = [0] * 2000
    for _ in range(20):
        nested = [nested, nested]
    with pytest.raises(GraphdiffError, match="repeats its entries"):
        opened(save({"weights": STATE, "more": nested}, "old.pt"))


def test_shards_are_no_larger_keep_metadata_and_replace_older_ones():
    save(STATE, "old")
    for factor in (1, 2, 3):
        *shards, index = convert(f"old/{INDEX}", "new", change=partial(torch.mul, factor), force=True).files
        assert sorted(Path("new").iterdir()) == sorted(map(Path, [*shards, index]))
        assert exact(load("new")) == exact({key: tensor * factor for key, tensor in STATE.items()})
        assert [len(load_file(shard)) for shard in shards] == [2, 2, 2]
        assert safe_open(shards[0], "pt").metadata().items() >= {"format": "pt", "note": "é"}.items()


@pytest.mark.parametrize("output", [*OUTPUTS, f"new/{INDEX}"])
def test_an_output_is_replaced_only_by_force(output):
    convert(save(STATE, "old"), output)
    before = all_files()
    with pytest.raises(GraphdiffError, match="--force"):
        convert("old", output, change=torch.neg)
    assert all_files() == before


def test_an_output_that_appears_meanwhile_is_kept():
    def change(tensor):
        os.makedirs("new", exist_ok=True)
        Path("new", INDEX).write_text("another run")
        return tensor

    with pytest.raises(GraphdiffError, match="meanwhile"):
        convert(save(STATE, "old"), "new", change=change)
    assert [path.read_text() for path in Path("new").iterdir()] == ["another run"]


def test_force_deletes_only_the_shards_that_nothing_else_needs():
    first, second, third, index = convert(save(STATE, "old"), "new").files
    other = Path("new/other.safetensors.index.json")
    other.write_text(json.dumps({"weight_map": {"net.1.bias": os.path.basename(second)}}))
    Path(unlisted := "new/model-00009-of-00009.safetensors").write_text("another model")
    convert(first, index, force=True)
    assert list(map(os.path.exists, (first, second, third, unlisted))) == [True, True, False, True]


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("has_older", [False, True])
@pytest.mark.parametrize("has_unnamed_files", [False, True])
def test_a_failure_leaves_everything_as_it_was(output, has_older, has_unnamed_files, monkeypatch):
    if not has_unnamed_files:
        monkeypatch.setattr("graphdiff.files._unnamed_file", lambda folder: None)
    save(STATE, "old")
    if has_older:
        convert("old", output)
    before = all_files()
    with pytest.raises(GraphdiffError, match=r"came out with shape \(3, 2\)"):
        convert("old", output, change=lambda tensor: tensor.T if tensor[0, 0] == 2 else -tensor, force=True)
    assert all_files() == before


@pytest.mark.parametrize(
    "output", ["old", f"old/{INDEX}", "old/part1.safetensors", "soft.pt", "hard.pt", "x/../hard.pt"]
)
def test_the_input_is_never_overwritten(output):
    save(STATE, "old")
    os.symlink("old/part0.safetensors", "soft.pt")
    os.link("old/part2.safetensors", "hard.pt")
    before = all_files()
    with pytest.raises(GraphdiffError, match="belongs to the checkpoint that is being read"):
        convert("old", output, force=True)
    assert all_files() == before


def test_outputs_that_could_not_be_loaded_are_refused():
    save({"z": torch.zeros(1, dtype=torch.complex128)}, "old.pt")
    with pytest.raises(GraphdiffError, match="names no kind of checkpoint"):
        convert("old.pt", "new.onnx")
    with pytest.raises(GraphdiffError, match="cannot hold 'z'"):
        convert("old.pt", "new.safetensors", ["z"])
    with pytest.raises(GraphdiffError, match="would be loaded in place of the new shards"):
        convert(save(STATE, "model.safetensors"), ".")


@pytest.mark.parametrize("name", ["old.safetensors", "old.pt", "old.pth"])
def test_a_file_cut_anywhere_is_refused_in_one_line(name):
    data = Path(save(STATE, name)).read_bytes()
    for length in [0, 1, 8, 9, len(data) - 1, *random.Random(0).sample(range(len(data)), 30)]:
        Path(name).write_bytes(data[:length])
        with pytest.raises(GraphdiffError, match=rf"\A{name}: .+\Z"):
            opened(name)


def safetensors_with(entry):
    header = json.dumps({"w": entry}).encode()
    return len(header).to_bytes(8, "little") + header + bytes(4)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git LFS pointer"),
        (b"PK\x03\x04" + bytes(30), "rename it"),
        ((1 << 50).to_bytes(8, "little") + b"{}", "truncated or damaged"),
        (safetensors_with({"dtype": "F32", "shape": [1 << 40], "data_offsets": [0, 1 << 42]}), "truncated or damaged"),
        (safetensors_with({"dtype": "F4", "shape": [8], "data_offsets": [0, 4]}), "holds 'w' as F4"),
    ],
)
def test_a_bad_shard_is_named(data, cause):
    Path(save(STATE, "old"), "part1.safetensors").write_bytes(data)
    with pytest.raises(GraphdiffError, match=rf"part1\.safetensors: .*{cause}"):
        opened("old")


@pytest.mark.parametrize(
    ("weight_map", "cause"),
    [
        ({"w": "gone.safetensors"}, "shard that is missing"),
        ({"w": "../other.safetensors"}, "outside its folder"),
        ({"w": "/other.safetensors"}, "outside its folder"),
        ({"w": "part0.safetensors"}, "which lacks it"),
        ({}, "holds no tensors"),
        ([], "not an index of shards"),
    ],
)
def test_a_bad_index_is_refused(weight_map, cause):
    Path(save(STATE, "old"), INDEX).write_text(json.dumps({"weight_map": weight_map}))
    with pytest.raises(GraphdiffError, match=cause):
        opened("old")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (torch.ones(1), "holds no state dict"),
        ({"w": torch.ones(1).expand(1 << 40)}, "larger than the file"),
        ({"w": torch.ones(1, device="meta")}, "not as plain values"),
    ],
)
def test_a_pickle_without_plain_weights_is_refused(content, cause):
    with pytest.raises(GraphdiffError, match=cause):
        convert(save(content, "old.pt"), "new.pt", ["w"])


@pytest.mark.parametrize(
    ("compression", "cut", "cause"), [(zipfile.ZIP_DEFLATED, 0, "compressed"), (zipfile.ZIP_STORED, 4, "damaged")]
)
def test_records_that_a_map_would_misread_are_refused(compression, cut, cause):
    with zipfile.ZipFile(save({"w": torch.ones(99)}, "a.pt")) as old, zipfile.ZipFile("b.pt", "w", compression) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name)[cut if name.endswith("data/0") else 0 :])
    with pytest.raises(GraphdiffError, match=cause):
        opened("b.pt")


_UNDER_STRAIN = """
import os, re, resource, signal
from graphdiff.errors import GraphdiffError
from test_checkpoints import convert as rewrite

def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10

def convert(source, output, is_fatal=False):
    kill = lambda: os.kill(os.getpid(), signal.SIGKILL)
    keys = ["net.0.bias"] if source == "small.pt" else ["0"]
    rewrite(source, output, keys, lambda tensor: kill() if is_fatal and tensor[0, 0] == 2 else tensor, force=True)

convert("small.pt", "warm.pt")
before = peak()
for source, output in [("old.pt", "new.pt"), ("new.pt", "new"), ("new", "new.safetensors")]:
    convert(source, output)
assert peak() - before < 32, peak() - before
files = list(os.walk("."))
for output in ["new.pt", "new", "new.safetensors", "none"]:
    if not os.fork():
        convert("small.pt", output, is_fatal=True)
    assert os.WIFSIGNALED(os.wait()[1]) and list(os.walk(".")) == files
resource.setrlimit(resource.RLIMIT_FSIZE, (70 << 20, 70 << 20))  # the tensors fit, and their wrapper does not
try:
    convert("old.pt", "new.pt")
except GraphdiffError as error:
    print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_memory_stays_flat_and_neither_a_kill_nor_a_full_disk_harms_the_older_output():
    state = {str(n): torch.full((1 << 18,), float(n)) for n in range(64)}  # 64 MiB
    save({"model": state, "optimizer": [tensor + 1 for tensor in state.values()]}, "old.pt")
    save(STATE, "small.pt")
    environment = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": os.path.dirname(__file__)}
    run = subprocess.run([sys.executable, "-c", _UNDER_STRAIN], capture_output=True, text=True, env=environment)
    assert run.stdout == "new.pt: cannot be written: File too large\n", run.stderr
    for new in (load("new.pt")["model"], load("new"), load("new.safetensors")):
        torch.testing.assert_close(new, state, rtol=0, atol=0)
    assert not os.path.exists("none")
