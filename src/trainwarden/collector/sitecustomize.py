"""Starts the collector in each Python process that has this folder on its path, then runs the sitecustomize it hides.

Any Python may import this file, so its syntax is that of the oldest.
"""

import os
import sys

_FOLDER = os.path.dirname(os.path.abspath(__file__))


def _warn(cause):  # type: (str) -> None
    if not os.environ.get("TRAINWARDEN_WARNED"):
        os.environ["TRAINWARDEN_WARNED"] = "1"
        sys.stderr.write("trainwarden: " + cause + "; training goes on without the collector\n")


def _start():  # type: () -> None
    if tuple(sys.version_info[:2]) < (3, 8):
        return _warn("Python 3.8 or later is needed")
    # Last, so that an installed trainwarden is not shadowed.
    archive = os.path.join(_FOLDER, "trainwarden-collector.zip")
    if archive not in sys.path:
        sys.path.append(archive)
    try:
        from trainwarden.collector import boot

        boot.start()
    except Exception as error:
        _warn("could not start (" + repr(error)[:200] + ")")
    return None


def _run_the_hidden_one():  # type: () -> None
    path, ours = sys.path[:], sys.modules.pop(__name__)
    others = [entry for entry in path if os.path.abspath(entry) != _FOLDER]
    sys.path[:] = others
    try:
        __import__(__name__)
    except ImportError as error:
        if getattr(error, "name", __name__) != __name__:
            raise
    finally:
        # Python 2 empties a module that nothing refers to.
        sys.modules["_trainwarden_sitecustomize"] = ours
        sys.modules.setdefault(__name__, ours)
        for index, entry in enumerate(path):
            if entry not in others:
                sys.path.insert(index, entry)


if __name__ == "sitecustomize":
    _start()
    _run_the_hidden_one()
