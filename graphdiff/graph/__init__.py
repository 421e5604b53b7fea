"""What a canonical graph is."""
