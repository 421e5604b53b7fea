"""One file a format. Nothing here decides what changed."""
