"""Readers that turn every source into one model."""
