"""Watches SageMaker training jobs. Importing this package needs only the standard library."""

from __future__ import annotations

__version__ = "0.1.0"
__all__ = ["attach", "expect_pause", "log", "phase", "start_profile", "step", "stop_profile"]

# Every Python process of a job imports this file as it starts, so it imports nothing until asked.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from trainwarden.attaching import attach
    from trainwarden.collector.api import expect_pause, log, phase, start_profile, step, stop_profile
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'trainwarden' has no attribute {name!r}")
        home = "trainwarden.attaching" if name == "attach" else "trainwarden.collector.api"
        globals()[name] = getattr(__import__(home, fromlist=[name]), name)
        return globals()[name]
