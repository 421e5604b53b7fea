"""What can be known about a checkpoint's files without torch: their kind, their shards and their keys."""
