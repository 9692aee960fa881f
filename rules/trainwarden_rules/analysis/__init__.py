"""Runs the rules over a finished or running job's data in one pass, with no deployment."""

from trainwarden_rules.analysis.analyze import analyze
from trainwarden_rules.analysis.result import Analysis

__all__ = ["Analysis", "analyze"]
