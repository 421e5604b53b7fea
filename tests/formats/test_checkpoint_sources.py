"""Checkpoints as sources, without torch: .safetensors, shards and folders, on disk and in git."""

import hashlib
import io
import json
import subprocess
import sys
import tomllib
import tracemalloc
from contextlib import closing

import ml_dtypes
import numpy as np
import pytest
from helpers import OLD, ROOT, run
from safetensors.numpy import save

import graphdiff
from graphdiff import limits
from graphdiff.formats.checkpoints import REQUIREMENTS
from graphdiff.git import trees
from graphdiff.git.repository import Repository
from graphdiff.git.sources import read_sources
from graphdiff.github.onnx_package import has_checkpoint
from graphdiff.graph.tensor_values import PIECE

RNG = np.random.default_rng(0)
STATE = {f"blocks.{n}.fc.{part}": RNG.normal(size=(8, 8)).astype("f4") for n in range(4) for part in ("weight", "bias")}
TUNED = STATE | {"blocks.3.fc.weight": STATE["blocks.3.fc.weight"] * 1.5}
INDEX = "model.safetensors.index.json"


def sharded(state, folder):
    names = {key: f"part-{number % 2}.safetensors" for number, key in enumerate(state)}
    shards = {name: save({key: state[key] for key in names if names[key] == name}) for name in names.values()}
    return {f"{folder}/{name}": data for name, data in (shards | {INDEX: json.dumps({"weight_map": names})}).items()}


def pointer(repo, data):
    oid = hashlib.sha256(data).hexdigest()
    repo.write({f".git/lfs/objects/{oid[:2]}/{oid[2:4]}/{oid}": data})
    return f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {len(data)}\n"


@pytest.fixture
def compare(tmp_path):
    def compared(old, new):
        for name, state in (("old", old), ("new", new)):
            (tmp_path / f"{name}.safetensors").write_bytes(save(state))
        return graphdiff.diff(tmp_path / "old.safetensors", tmp_path / "new.safetensors")

    return compared


def distances(change):
    return {item["name"]: item["distance"] for item in change.to_dict()["weights"]["changed"]}


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "i8", ml_dtypes.bfloat16])
@pytest.mark.parametrize("seed", range(3))
def test_the_distance_is_that_of_the_whole_tensors(compare, dtype, seed):
    rng = np.random.default_rng(seed)
    sizes = {"empty": 0, "short": rng.integers(2, 99), "long": rng.integers(PIECE, 3 * PIECE)}
    old, new = ({key: rng.normal(0, 20, size).astype(dtype) for key, size in sizes.items()} for _ in range(2))
    exact = {key: (old[key].astype("f8"), new[key].astype("f8")) for key in ("short", "long")}
    expected = {key: np.linalg.norm(b - a) / np.linalg.norm(a) for key, (a, b) in exact.items()}
    assert distances(compare(old, new)) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("before", "after", "distance"), [(1e-30, 2e-30, 1), (1e30, 3e30, 2), (0, 5, 1)])
def test_extreme_values_have_their_distance(compare, before, after, distance):
    old, new = ({"w": np.array([value, value, -np.inf], "f4")} for value in (before, after))
    assert distances(change := compare(old, new)) == pytest.approx({"w": distance})
    assert not graphdiff.check(change, config={})


def test_like_modules_share_a_row_and_an_outlier_stands_alone(compare):
    change = compare(STATE, {key: value * (1.9 if ".2." in key else 1.01) for key, value in STATE.items()})
    rows = [line.split()[:2] for line in str(change).splitlines()[4:]]
    assert rows == [["blocks.2.fc", "90%"], ["blocks.{0,1,3}.fc", "1%"]] and change.identical


def test_a_module_is_called_unchanged_only_if_all_in_it_is(compare):
    old = {key: np.ones(2, "f4") for key in ("a.ids", "a.b.w", "a.c.w", "a.d.w", "head.w")}
    new = old | {key: np.zeros(2, "f4") for key in ("a.b.w", "a.c.w", "a.d.w")}
    assert str(compare(old, new)).endswith("unchanged: a.ids, head")


def test_a_cast_is_one_edit_and_hides_no_tuning(compare):
    change = compare(STATE, {key: value.astype(ml_dtypes.bfloat16) for key, value in TUNED.items()})
    assert list(distances(change)) == ["blocks.3.fc.weight"] and len(change.to_dict()["findings"]) == 1


def test_keys_are_followed_by_their_prefix_and_by_their_values(compare):
    assert list(distances(compare({f"module.{key}": value for key, value in STATE.items()}, TUNED))) == [
        "blocks.3.fc.weight"
    ]
    q, k = STATE["blocks.0.fc.weight"], STATE["blocks.1.fc.weight"]
    change = compare({"query.weight": q, "key.weight": k}, {"a.weight": q, "b.weight": k})
    assert change.key_map() == {"query.weight": "a.weight", "key.weight": "b.weight"}


def test_nan_in_a_new_tensor_fires(compare):
    change = compare(STATE, STATE | {"head.weight": np.array([1, np.nan], "f4")})
    assert "not-finite" in [violation.rule for violation in graphdiff.check(change, config={})]


def test_memory_does_not_grow_with_a_tensor(compare, tmp_path):
    compare({"w": np.ones(64 * PIECE, "f4")}, {"w": np.zeros(64 * PIECE, "f4")})
    tracemalloc.start()
    graphdiff.diff(tmp_path / "old.safetensors", tmp_path / "new.safetensors")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16 * PIECE * 4


def test_torch_is_not_imported(compare, tmp_path):
    compare(STATE, TUNED)
    code = "import sys, graphdiff; str(graphdiff.diff(*sys.argv[1:])); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, *tmp_path.glob("*.safetensors")], check=True)


@pytest.mark.parametrize(
    "source", ["one.safetensors", "-", "m", f"m/{INDEX}", "HEAD:m", "HEAD:lfs.safetensors", ":one"]
)
def test_every_way_to_a_checkpoint_has_no_size_limit(repo, monkeypatch, source):
    data = save(STATE)
    repo.commit({"one.safetensors": data, "one": data, "lfs.safetensors": pointer(repo, data), **sharded(STATE, "m")})
    monkeypatch.chdir(repo.path)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    monkeypatch.setattr(limits, "MAX_BYTES", 1000)
    (graph,) = read_sources(source)
    values = {node.name: next(graph.weights.values_of(node).pieces()).tolist() for node in graph.nodes}
    assert values == {key: value.ravel().tolist() for key, value in STATE.items()}


def test_the_gate_follows_shards(repo):
    repo.commit({**sharded(STATE, "m"), "graphdiff.toml": 'include = ["*.index.json"]'})
    repo.stage(sharded(TUNED, "m"))
    code, dumps = repo.check("--staged")
    assert (code, [item["name"] for item in dumps[f"m/{INDEX}"]["weights"]["changed"]]) == (0, ["blocks.3.fc.weight"])
    with closing(Repository(str(repo.path))) as git:
        assert has_checkpoint(trees.of_commit(git, git.commit("HEAD"), "HEAD"), trees.of_index(git), [])
    repo.stage({"m/part-1.safetensors": None})
    code, dumps = repo.check("--staged")
    assert (code, [found["rule"] for found in dumps[f"m/{INDEX}"]["violations"]]) == (1, ["weights-missing"])
    assert "missing shards: part-1.safetensors" in repo.run("show", "m").stdout


def test_show_folds_like_modules(repo):
    repo.write({"m.safetensors": save(STATE)})
    assert "blocks.{0..3}.fc  bias (8, 8), weight (8, 8)  512" in repo.run("show", "m.safetensors").stdout


def header(text):
    return len(text).to_bytes(8, "little") + text.encode()


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("m.safetensors", save(STATE)[:-1], "truncated"),
        ("m.safetensors", b"\xff" * 8 + b"{}", "truncated"),
        (
            "m.safetensors",
            header(json.dumps({"w": {"dtype": "U8", "shape": [2**50], "data_offsets": [0, 2**50]}})),
            "trunc",
        ),
        ("m.safetensors", header("{}"), "holds no tensors"),
        ("m.safetensors", b"", "is empty"),
        (INDEX, b'{"weight_map": {"w": "../m.safetensors"}}', "outside its folder"),
        (INDEX, json.dumps({"weight_map": {"w": INDEX}}).encode(), "damaged"),
        ("m.gguf", b"", "GGUF file.*safetensors"),
        ("m", b"GGUF\3\0\0\0", "GGUF file"),
        ("m.tflite", b"", "TensorFlow Lite.*ONNX"),
        ("m.pt2", b"PK\3\4", "torch.export.*snapshot"),
        ("m.h5", b"", "Keras.*ONNX"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_in_one_line(tmp_path, name, data, cause):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(graphdiff.GraphdiffError, match=f"{name}: .*{cause}.*$"):
        graphdiff.load(tmp_path / name)


def test_a_vast_header_is_refused_unread(tmp_path):
    with open(path := tmp_path / "m.safetensors", "wb") as file:
        file.write((90 << 20).to_bytes(8, "little") + b"{")
        file.truncate(99 << 20)
    with pytest.raises(graphdiff.GraphdiffError, match="header larger than the limit"):
        graphdiff.load(path)


def test_a_checkpoint_needs_keys_on_the_other_side(tmp_path):
    (path := tmp_path / "m.safetensors").write_bytes(save(STATE))
    done = run("diff", path, OLD)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and "give a snapshot" in done.stderr


def test_the_action_installs_what_the_extra_has():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert extras["safetensors"] == list(REQUIREMENTS)
