"""No report or snapshot is written over weights, whatever their file is called."""

import json
import os
import pickle
import random

import numpy as np
import pytest
from helpers import OLD, run
from safetensors.numpy import save

import graphdiff

WEIGHTS = {
    "safetensors": save({"w": np.ones(4, "f4")}),
    "torch.save": b"PK\x03\x04\x00\x00\x08\x08",
    "pickle": pickle.dumps({"w": [1.0]}),
    "onnx": b"\x08\x09\x12\x07pytorch",
    "gguf": b"GGUF\x03\x00\x00\x00",
    "external data": random.Random(0).randbytes(64),
    "equal values": np.full(16, 0.1, "f4").tobytes(),
    "index": json.dumps({"metadata": {}, "weight_map": {"w": "a.safetensors"}}, indent=2).encode(),
}


@pytest.mark.parametrize("data", WEIGHTS.values(), ids=WEIGHTS)
def test_weights_are_told_by_their_content(tmp_path, data):
    (tmp_path / "weights").write_bytes(data)
    (tmp_path / "link.dot").symlink_to("weights")
    for name in ("weights", "link.dot", "missing/../weights"):
        with pytest.raises(graphdiff.GraphdiffError, match="is not replaced"):
            graphdiff.save(OLD, tmp_path / name)
    assert (tmp_path / "weights").read_bytes() == data


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_text_is_replaced_and_keeps_its_mode(tmp_path, encoding):
    (path := tmp_path / "m.dot").write_text("\x1b[1m" + "→" * 200, encoding)
    path.chmod(0o600)
    graphdiff.save(OLD, path)
    assert graphdiff.diff(OLD, path).identical and os.listdir(tmp_path) == ["m.dot"]
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("command", ["diff a b", "check", "log a", "show a", "canon a", "snapshot model:example"])
def test_each_command_refuses_before_it_reads_its_input(tmp_path, command):
    (tmp_path / "w.json").write_bytes(WEIGHTS["safetensors"])
    done = run(*command.split(), "-o", "w.json", cwd=tmp_path)
    assert (done.returncode, "w.json: holds weights" in done.stderr) == (2, True), done
