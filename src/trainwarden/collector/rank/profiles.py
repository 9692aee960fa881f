"""Operator profiles, by the framework's own profiler: for a range of steps, between two calls, or on request."""

from __future__ import annotations

import _thread
import os
import sys

from trainwarden.collector.wire import ticks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from trainwarden.collector.rank.recorder import Recorder
    from trainwarden.collector.settings import Settings

# A profiler holds its events in memory, so one that nobody stops is stopped.
_MOST_STEPS = 1000


class _Users:
    """A process can run one profiler at a time, and the user's comes first."""

    running = 0
    is_our_call = False
    ours: Profiles | None = None


class Profiles:
    """Starts and stops only on the main thread. One left open by a thread that has ended crashes the process."""

    def __init__(self, recorder: Recorder, settings: Settings, folder: str, main_thread: int) -> None:
        self._main_thread = main_thread
        self._recorder = recorder
        self._folder = folder
        self._planned = (settings.profile_start_step, settings.profile_num_steps)
        self._requested_steps = 0
        self._finish: Callable[[], None] | None = None
        self._target = ""
        self._first_step = self._last_step = 0
        self._slowed_until = 0
        _Users.ours = self
        # A forked loader worker would inherit the profiler, and gather events for the rest of its life.
        os.register_at_fork(before=self.stop)

    def slows(self, start: int) -> bool:
        """Also true of the step in which the profile was written out."""
        return self._finish is not None or start < self._slowed_until

    def request(self, steps: int) -> None:
        self._requested_steps = steps

    def between_steps(self) -> None:
        step = self._recorder.steps
        if self._finish is not None:
            if step >= self._last_step:
                self.stop()
        elif step == self._planned[0]:
            self.start(self._planned[1])
        elif self._requested_steps:
            steps, self._requested_steps = self._requested_steps, 0
            self.start(steps)

    def start(self, steps: int = _MOST_STEPS) -> None:
        if self._finish is not None:
            return
        self._first_step = self._recorder.steps
        self._last_step = self._first_step + steps
        self._target = os.path.join(self._folder, f"profile-{os.getpid()}-{ticks()}", f"step-{self._first_step}")
        self._attempt(self._begin)

    def stop(self) -> None:
        if _thread.get_ident() != self._main_thread:
            return
        finish, self._finish = self._finish, None
        if finish is not None and self._attempt(finish):
            self._recorder.event("profile", {"first_step": self._first_step})
            self._recorder.send_files(os.path.dirname(self._target))
        if finish is not None:
            self._slowed_until = ticks()

    def _begin(self) -> None:
        if _thread.get_ident() != self._main_thread:
            raise RuntimeError("training is not on the main thread")
        if _Users.running:
            raise RuntimeError("the script runs a profiler of its own")
        framework = _framework()
        os.makedirs(os.path.dirname(self._target))
        self._finish = (_start_pytorch if framework.__name__ == "torch" else _start_tensorflow)(framework, self._target)

    def _attempt(self, action: Callable[[], None]) -> bool:
        import warnings

        _Users.is_our_call = True
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                action()
        except Exception as error:
            self._recorder.event("profile-skipped", {"reason": str(error)[:200]})
            return False
        finally:
            _Users.is_our_call = False
        return True


def _framework() -> Any:
    keras = sys.modules.get("keras") or sys.modules.get("tf_keras")
    names = [keras.backend.backend()] if keras else []
    for name in (*names, "torch", "tensorflow"):
        if name in ("torch", "tensorflow") and name in sys.modules:
            return sys.modules[name]
    raise RuntimeError("neither PyTorch nor TensorFlow is loaded")


def _start_pytorch(torch: Any, target: str) -> Callable[[], None]:
    if torch.autograd._profiler_enabled():
        raise RuntimeError("the script runs a profiler of its own")
    # Kineto would log each stage to the job's output.
    os.environ.setdefault("KINETO_LOG_LEVEL", "10")
    kinds = torch.profiler.ProfilerActivity
    profiler = torch.profiler.profile(activities=[kinds.CPU, *([kinds.CUDA] if torch.cuda.is_initialized() else [])])
    profiler.start()

    def finish() -> None:
        profiler.stop()
        profiler.export_chrome_trace(f"{target}.pt.trace.json")

    return finish


def _start_tensorflow(tensorflow: Any, target: str) -> Callable[[], None]:
    yield_to_users_of(tensorflow)
    tensorflow.profiler.experimental.start(target)
    return tensorflow.profiler.experimental.stop  # type: ignore[no-any-return]


def yield_to_users_of(framework: Any) -> None:
    """Ours ends when the user's begins, and does not begin until theirs has ended."""
    if framework.__name__ == "torch":
        _watch([framework.profiler.profile], "start", "stop")
        _watch([framework.autograd.profiler.profile], "__enter__", "__exit__")
    else:
        _watch(
            [framework.profiler.experimental, sys.modules["tensorflow.python.profiler.profiler_v2"]], "start", "stop"
        )


def _watch(owners: list[Any], begin: str, end: str) -> None:
    for name, change in ((begin, 1), (end, -1)):
        original = getattr(owners[0], name)
        if not hasattr(original, "counts_profilers"):
            wrapper = _counting(original, change)
            for owner in owners:
                setattr(owner, name, wrapper)


def _counting(original: Callable[..., Any], change: int) -> Callable[..., Any]:
    import functools

    @functools.wraps(original)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        if not _Users.is_our_call:
            if change > 0 and _Users.ours:
                _Users.ours.stop()
            _Users.running = max(_Users.running + change, 0)
        return original(*arguments, **options)

    wrapper.counts_profilers = True  # type: ignore[attr-defined]
    return wrapper
