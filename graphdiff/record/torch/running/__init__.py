"""Run a PyTorch model, and observe what it computes. The probe, the scenarios and ports are built on this."""
