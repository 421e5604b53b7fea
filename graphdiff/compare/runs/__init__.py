"""What running two models showed: whether they compute the same, and where they first differ."""
