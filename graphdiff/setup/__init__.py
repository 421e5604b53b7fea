"""What `graphdiff init` adds to a repository's files. Their comments and layout stay."""
