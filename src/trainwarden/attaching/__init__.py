"""Adds the collector to a training job."""

from trainwarden.attaching.attachment import attach

__all__ = ["attach"]
