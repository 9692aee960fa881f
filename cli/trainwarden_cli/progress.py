"""A progress bar on the terminal's error stream, shown only once the work turns out to be long."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

_QUIET_S = 0.5


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float, float], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    bar, started = Progress(console=Console(stderr=True), transient=True), time.monotonic()
    task = bar.add_task("")
    with ExitStack() as shown:

        def report(stage: str, done: float, total: float) -> None:
            bar.update(task, description=stage, completed=done, total=total)
            if not bar.live.is_started and time.monotonic() - started > _QUIET_S:
                shown.enter_context(bar)

        yield report
