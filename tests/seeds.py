"""Seed the global generators of Python, NumPy and torch, without importing a library that a test does not use."""

import importlib.machinery
import os
import random
import sys

# Not 0, which graphdiff itself seeds with: a test could then not tell whether it put the generators back.
SEED = int(os.environ.get("SEED", "1729"))

_SEEDERS = {
    "numpy.random": lambda module: module.seed(SEED),
    "torch": lambda module: module.default_generator.manual_seed(SEED),
}


def seed_generators():
    random.seed(SEED)
    for name, seed in _SEEDERS.items():
        if module := sys.modules.get(name):
            seed(module)


class SeedOnImport:
    """An import hook for a library that is first imported in the middle of a test, or of a file of tests."""

    def find_spec(self, name, path=None, target=None):
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name in _SEEDERS else None
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_seed(module):
            execute(module)
            _SEEDERS[name](module)

        spec.loader.exec_module = execute_and_seed
        return spec
