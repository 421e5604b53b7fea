"""Run two models with their own weights, on the same inputs, and measure how far and where they drift apart."""
