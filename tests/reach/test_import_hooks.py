"""Whether a module was imported before does not change a snapshot."""

import sys

import torch

import graphdiff


class Hook:
    calls = 0

    def find_spec(self, name, path=None, target=None):
        if name:
            self.calls += 1


def importing_late():
    import colorsys  # noqa: F401

    return torch.nn.Linear(4, 4), torch.ones(2, 4)


def test_an_import_hook_is_no_part_of_the_model(monkeypatch):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    monkeypatch.setattr(sys, "meta_path", [hook := Hook(), *sys.meta_path])
    first, second = (graphdiff.snapshot(importing_late, scenarios=False) for _ in range(2))
    assert hook.calls
    assert graphdiff.diff(second, first).verdict == graphdiff.diff(first, second).verdict == "same"
    assert "find_spec" not in str(first.graph)
