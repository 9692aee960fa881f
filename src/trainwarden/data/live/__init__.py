"""Incremental readers for a job that is still running, and the feed that merges them."""
