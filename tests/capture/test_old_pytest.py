"""Every test run loads the plugin, whichever pytest the project has."""

import runpy

import pytest
from helpers import ROOT


def test_the_plugin_loads_without_the_types_that_came_with_pytest_7(monkeypatch):
    for name in ("Parser", "Config"):
        monkeypatch.delattr(pytest, name)
    assert "model_snapshot" in runpy.run_path(str(ROOT / "graphdiff" / "pytest_plugin" / "__init__.py"))
