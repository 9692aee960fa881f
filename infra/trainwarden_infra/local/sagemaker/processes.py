"""Finds and ends all the processes of a container, also those that left its session."""

import contextlib
import os
import signal
import time
from collections.abc import Callable
from pathlib import Path

from trainwarden_infra.local.account import PATIENCE_S, LocalCloudError

# Each container has a random value, which its processes inherit.
MARK_VARIABLE = "TRAINWARDEN_LOCAL_CONTAINER"

_PROC = Path("/proc")
_POLL_S = 0.005


def marked(mark: str) -> set[int]:
    """Empty where there is no /proc."""
    entry = f"{MARK_VARIABLE}={mark}".encode()
    found = set()
    for folder in _PROC.glob("[0-9]*"):
        with contextlib.suppress(OSError):  # it has ended, or is another user's
            if entry in (folder / "environ").read_bytes().split(b"\0"):
                found.add(int(folder.name))
    return found


def kill_all(group: int, mark: str) -> None:
    """Returns when the marked processes are gone, and with them any that they started meanwhile."""
    dying = marked(mark)
    # macOS refuses to signal a group that holds only zombies.
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)

    def are_gone() -> bool:
        for pid in marked(mark):
            dying.add(pid)
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return not any(map(_is_alive, dying)) and not marked(mark)

    if not poll(are_gone, PATIENCE_S):
        raise LocalCloudError(f"some of the processes {sorted(dying)} outlive SIGKILL")


def poll(condition: Callable[[], object], limit_s: float) -> bool:
    """Whether the condition came true within that many real seconds. For what another process does unannounced."""
    deadline = time.monotonic() + limit_s
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_S)
    return True


def _is_alive(pid: int) -> bool:
    try:
        state = (_PROC / str(pid) / "stat").read_bytes().rpartition(b")")[2].split()[0]
    except OSError:
        return False
    return state not in (b"Z", b"X")
