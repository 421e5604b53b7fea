"""Find, validate and hold the settings of graphdiff.toml or pyproject.toml."""
