import os
import sys
from importlib.machinery import PathFinder

import pytest
from helpers import need
from hypothesis import HealthCheck, settings
from repo import BEFORE, Repo
from seeds import SeedOnImport, seed_generators
from stand_in import StandIn

# The tests fill every core, where torch's threads would spin while they wait for each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before a test imports ONNX Runtime

settings.register_profile(
    "seeded",
    derandomize=not os.environ.get("EXAMPLES"),
    max_examples=int(os.environ.get("EXAMPLES", "100")),
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# Just before the ordinary finder, so that a plugin can still hide torch.
sys.meta_path.insert(sys.meta_path.index(PathFinder), SeedOnImport())


def pytest_collectstart():
    """Seed what a file of tests draws as it is imported."""
    seed_generators()


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup(fixturedef):
    """Seed a fixture that tests share, which is set up before their own."""
    if fixturedef.scope != "function":
        seed_generators()


@pytest.fixture(autouse=True)
def seeded_generators():
    seed_generators()


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    """The tests may themselves run in a hook or a workflow, whose variables would steer the code under test."""
    for name in list(os.environ):
        if name.startswith(("GIT_", "GITHUB_", "PRE_COMMIT")) or name in ("NO_COLOR", "FORCE_COLOR", "GRAPHDIFF_DEBUG"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("no_proxy", ",".join(filter(None, [os.environ.get("no_proxy"), "127.0.0.1"])))


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    program = need("chromium", "google-chrome")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=program, args=quiet)
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    page = browser.new_page(viewport={"width": 1200, "height": 700})
    yield page
    page.close()


@pytest.fixture
def repo(tmp_path):
    """A repository whose one commit holds the old ResNet as model.dot."""
    repo = Repo(tmp_path / "repo")
    repo.commit({"model.dot": BEFORE})
    return repo


@pytest.fixture
def github():
    with StandIn() as server:
        yield server
        server.shutdown()
