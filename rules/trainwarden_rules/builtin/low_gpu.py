"""low-gpu: the GPUs that are paid for are mostly not computing."""

from dataclasses import dataclass, field

import numpy as np

from trainwarden.core.catalogue import STOP_SLOW, Refutation
from trainwarden.core.findings import Severity
from trainwarden.core.signals import GPU_UTIL
from trainwarden.core.times import HOUR, MINUTE, spoken_duration
from trainwarden.data.model import Window
from trainwarden_rules.gpus import all_gpus
from trainwarden_rules.rule import Clear, Duration, Holds, Parameter, Rule, Unknown, Verdict

# Start-up is not quiet: compiling and warming up keep real jobs at 0.4 to 3% for many minutes, with a minute or two
# of real load in between. Work has begun once load lasts, or once slight use has outlasted any start-up.
_LOAD_PCT = 5.0
_LASTING_LOAD_S = 3 * MINUTE
_SLIGHT_USE_PCT = 0.3
# Use over this long decides whether the job is low right now.
_RECENT_S = 3 * MINUTE
_LONG_DIP_S = HOUR


@dataclass
class State:
    startup_s: float = 0.0
    slight_use_s: float = 0.0
    has_begun: bool = False
    # Since work began, or seemed to.
    work_s: float = 0.0
    work_area: float = 0.0
    # The current low stretch: its whole length, and [seconds, use] of its windows within the last `for`.
    low_s: float = 0.0
    stretch: list[list[float]] = field(default_factory=list)


class LowGpu(Rule[State]):
    name = "low-gpu"
    description = "Mean use over all GPUs paid for stays low. Critical only if the mean since work began is low too."
    signals = (GPU_UTIL,)
    stopped_by = (STOP_SLOW,)
    refutations = (Refutation(GPU_UTIL, "mean", "below"),)
    resolves_after_s = 3 * MINUTE
    state_type = State

    below = Parameter(45, "%", "Mean GPU use under this is low.")
    for_ = Duration("15m", "How long the mean must be low.")
    startup = Duration("15m", "How much slight GPU use may pass for start-up.")

    def step(self, state: State, window: Window) -> Verdict:
        gpus = all_gpus(window)
        if isinstance(gpus, Unknown):
            return gpus
        count = sum(series.devices_seen for series in gpus)
        use = round(sum(float(np.nansum(series.means)) * series.pooled for series in gpus) / count, 3)
        if self._is_starting_up(state, use, window.seconds):
            return self._judge_startup(state, use)

        state.work_s += window.seconds
        state.work_area += use * window.seconds
        state.has_begun |= state.work_s >= _LASTING_LOAD_S
        state.low_s += window.seconds
        state.stretch = _latest([*state.stretch, [window.seconds, use]], self.for_)
        if _mean(state.stretch) >= self.below:
            state.low_s, state.stretch = 0.0, []
            return Clear()
        if _mean(_latest(state.stretch, _RECENT_S)) >= self.below:
            return Unknown("GPU use has just risen")
        return self._describe(state, count)

    def _is_starting_up(self, state: State, use: float, seconds: float) -> bool:
        if not state.has_begun:
            state.has_begun = state.slight_use_s >= self.startup and use >= _SLIGHT_USE_PCT
            state.startup_s += seconds
            state.slight_use_s += seconds if use >= _SLIGHT_USE_PCT else 0.0
        return not state.has_begun and use < _LOAD_PCT

    def _judge_startup(self, state: State, use: float) -> Verdict:
        was_false_start = state.work_s > 0
        state.work_s, state.work_area, state.low_s, state.stretch = 0.0, 0.0, 0.0, []
        if state.startup_s <= max(_LONG_DIP_S - self.for_, self.startup) or use >= self.below:
            return Clear() if was_false_start else Unknown("the job was still starting up")
        # Worth a message after an hour, but never a stop: a long preparation may end in a healthy run.
        return Holds(
            "warning",
            f"After {spoken_duration(state.startup_s)}, the GPUs have not begun to work.",
            "Check that the model and its data are moved to the GPU. If this is preparation, a CPU instance "
            "does it for less.",
            {"gpu_util_mean": round(use, 1), "startup_s": round(state.startup_s)},
        )

    def _describe(self, state: State, count: int) -> Holds:
        mean, overall = _mean(state.stretch), state.work_area / state.work_s
        span = spoken_duration(sum(seconds for seconds, _ in state.stretch))
        subject = "The GPU was" if count == 1 else f"The {count} GPUs were"
        summary = f"{subject} {mean:.0f}% busy over {span}, and {overall:.0f}% since work began."
        severity: Severity
        if overall < self.below:
            severity = "critical" if state.has_begun and state.low_s >= self.for_ else "warning"
            advice = (
                f"About {100 - overall:.0f}% of the GPU time paid for goes unused. The usual causes are slow data "
                "loading, a batch that is too small and CPU work between steps. If the job needs no more, "
                "a smaller instance costs less."
            )
        else:
            severity = "warning" if state.low_s >= _LONG_DIP_S else "info"
            advice = (
                "This is a dip in a run that has used its GPUs well. If it is no evaluation or checkpoint, "
                "look in the job's log for what changed."
            )
        evidence = {
            "gpu_util_mean": round(mean, 1),
            "gpu_util_since_work_began": round(overall, 1),
            "below": self.below,
            "gpus": count,
            "low_s": round(state.low_s),
        }
        return Holds(severity, summary, advice, evidence)


def _latest(stretch: list[list[float]], seconds: float) -> list[list[float]]:
    """The fewest last windows, and at least one, that cover `seconds`."""
    first, covered = len(stretch) - 1, stretch[-1][0]
    while first > 0 and covered < seconds:
        first -= 1
        covered += stretch[first][0]
    return stretch[first:]


def _mean(stretch: list[list[float]]) -> float:
    # Rounded, so that a steady 45% is not under 45% by a last digit.
    return round(sum(seconds * use for seconds, use in stretch) / sum(seconds for seconds, _ in stretch), 6)
