"""Every setting that lets more changes pass is told."""

import pytest

from graphdiff.config import schema
from graphdiff.config.loading import from_table
from graphdiff.gate.weakening import weakenings

GENERAL = {  # a strict value, and a more lenient one
    "rules": ({}, {"results-changed": "warning"}),
    "fail-on": ("warning", "error"),
    "max-parameters": ("1M", "2M"),
    "max-growth": ("5%", "6%"),
    "max-flops": ("1G", "2G"),
    "max-flops-growth": ("5%", "6%"),
    "run": (True, False),
    "max-distance": (0.1, 0.2),
    "ignore-modules": ([], ["head"]),
    "protected-modules": (["body"], []),
    "include": (["*.onnx"], []),
    "exclude": ([], ["toys"]),
    "shared-paths": ([], ["data"]),
    "dumps": ({}, {"a.dot": {"fail-on": "never"}}),
    "snapshots": ({"a": {"model": "a:b"}}, {}),
}
OF_A_MODEL = {
    "input": ("2x8", "1x8"),
    "each": ([1, 2], [1]),
    "opaque": ([], ["head"]),
    "probe": (True, False),
    "probe-limit": ("1B", "1K"),
    "scenarios": (True, ["decoding"]),
    "scenario-limit": ("30G", "1K"),
}
EITHER_WAY = {"store": (True, False), "mode": ("eval", "train"), "seed": (0, 1)}
NEVER = {"model", "output"}  # the old and the new model are still compared


def of_model(key, value, **others):
    return from_table({"snapshots": {"net": {"model": "a:b", key: value, **others}}})


def test_every_key_is_decided():
    assert set(schema._FILE_KEYS) == set(GENERAL)
    assert set(schema._SNAPSHOT_KEYS) == {*OF_A_MODEL, *EITHER_WAY, *NEVER}


@pytest.mark.parametrize("key", GENERAL)
def test_a_general_setting(key):
    strict, lenient = (from_table({key: value}) for value in GENERAL[key])
    assert (len(weakenings(strict, lenient)), weakenings(lenient, strict)) == (1, [])


@pytest.mark.parametrize("key", schema._POLICY_KEYS)
def test_a_setting_for_some_dumps(key):
    strict, lenient = (from_table({"dumps": {"toys/*": {key: value}}}) for value in GENERAL[key])
    assert (len(weakenings(strict, lenient)), weakenings(lenient, strict)) == (1, [])


@pytest.mark.parametrize("store", [True, False])
@pytest.mark.parametrize("key", OF_A_MODEL)
def test_a_setting_of_a_model(key, store):
    strict, lenient = (of_model(key, value, store=store) for value in OF_A_MODEL[key])
    assert (len(weakenings(strict, lenient)), weakenings(lenient, strict)) == (1, [])


@pytest.mark.parametrize("key", EITHER_WAY)
def test_a_setting_that_keeps_two_versions_from_being_compared(key):
    one, other = (of_model(key, value) for value in EITHER_WAY[key])
    assert (len(weakenings(one, other)), len(weakenings(other, one)), weakenings(one, one)) == (1, 1, [])


def test_the_lines_name_what_is_off():
    assert weakenings(of_model("probe", True), of_model("probe", False)) == ["in net, the probe is now off"]
    told = weakenings(of_model("scenarios", ["decoding", "sizes"]), of_model("scenarios", False))
    assert told == ["in net, scenarios are now off: decoding, sizes"]
    assert weakenings(of_model("each", "a:all"), of_model("each", "a:few")) == ["in net, each: a:all → a:few"]
