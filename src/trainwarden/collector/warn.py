"""The one line that the collector may add to a job's output."""

from __future__ import annotations

import os

from trainwarden.collector import wire

# Children inherit it. sitecustomize.py spells it too.
_WARNED = "TRAINWARDEN_WARNED"


def warn_once(text: str, folder: str = "") -> None:
    """With the host's private folder, it is once for all of the host's processes."""
    if os.environ.get(_WARNED):
        return
    os.environ[_WARNED] = "1"
    try:
        if folder:
            os.mkdir(os.path.join(folder, wire.WARNED))
    except FileExistsError:
        return
    except OSError:
        pass
    line = "".join(char if char.isprintable() else " " for char in text[:500])
    try:
        # Not through sys.stderr, whose lock another thread may hold as the interpreter exits.
        os.write(2, f"trainwarden: {line}\n".encode(errors="replace"))
    except OSError:
        return
