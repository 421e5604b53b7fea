"""Describe a tree ensemble by its trees, depth and classes. Fitting sets everything else about it."""

from collections.abc import Hashable, Mapping
from typing import Any

from graphdiff.graph import ops

_WITH_NODE_IDS = ("ai.onnx.ml.TreeEnsembleClassifier", "ai.onnx.ml.TreeEnsembleRegressor")


def ensemble_settings(op: str, attributes: Mapping[str, Any]) -> dict[str, int]:
    """Return the settings of a tree ensemble, and none for another op."""
    if op not in (*_WITH_NODE_IDS, "ai.onnx.ml.TreeEnsemble"):
        return {}
    roots, splits = _by_node_ids(attributes) if op in _WITH_NODE_IDS else _by_places(attributes)
    level, depth = set(roots), 0
    while level := {child for node in level for child in splits.pop(node, ())}:  # each split once, so a circle ends
        depth += 1
    labels = attributes.get("classlabels_int64s") or attributes.get("classlabels_strings")
    return {ops.TREES: len(roots), ops.TREE_DEPTH: depth} | ({ops.CLASSES: len(labels)} if labels else {})


_Forest = tuple[list[Hashable], dict[Hashable, list[Hashable]]]  # the roots, and each split's children


def _by_node_ids(attributes: Mapping[str, Any]) -> _Forest:
    columns = (
        attributes.get(f"nodes_{name}", ()) for name in ("treeids", "nodeids", "modes", "truenodeids", "falsenodeids")
    )
    roots: dict[int, Hashable] = {}
    splits: dict[Hashable, list[Hashable]] = {}
    for tree, node, mode, *children in zip(*columns, strict=False):
        roots.setdefault(tree, (tree, node))
        if mode != b"LEAF":
            splits[tree, node] = [(tree, child) for child in children]
    return list(roots.values()), splits


def _by_places(attributes: Mapping[str, Any]) -> _Forest:
    """Return the forest of the newer op, which lists only splits and numbers its leaves apart."""
    true, false = (
        zip(attributes.get(f"nodes_{side}leafs", ()), attributes.get(f"nodes_{side}nodeids", ()), strict=False)
        for side in ("true", "false")
    )
    pairs = enumerate(zip(true, false, strict=False))
    return [(0, root) for root in attributes.get("tree_roots", ())], {(0, place): list(pair) for place, pair in pairs}
