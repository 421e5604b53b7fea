"""Watch a model being built and called, and write down its graph."""
