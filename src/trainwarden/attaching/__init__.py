"""Adds the collector to a training job."""
