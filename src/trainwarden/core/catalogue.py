"""What rules, parameters and policies exist. Made from the rules at synthesis, so the Lambdas need not import them."""

import math
from dataclasses import dataclass
from typing import Literal

from trainwarden.core.times import DAY, MINUTE, tag_duration
from trainwarden.durations import parse_duration

NOTIFY = "notify"
STOP_IDLE = "stop-idle"
STOP_SLOW = "stop-slow"

DURATION = "duration"


@dataclass(frozen=True)
class ParameterInfo:
    name: str
    meaning: str
    # DURATION for a time in seconds; any other unit is only shown.
    unit: str
    default: float
    lowest: float
    highest: float

    def parse(self, text: str) -> float:
        if self.unit == DURATION:
            value = parse_duration(text)
        else:
            try:
                value = float(text.strip().removesuffix(self.unit))
            except ValueError:
                value = math.nan
        if not self.lowest <= value <= self.highest:
            kind = "a duration" if self.unit == DURATION else "a number"
            raise ValueError(f"expected {kind} from {self.spell(self.lowest)} to {self.spell(self.highest)}")
        return value

    def spell(self, value: float) -> str:
        """The value as a tag would hold it."""
        return tag_duration(value) if self.unit == DURATION else f"{value:.10g}"


@dataclass(frozen=True)
class Refutation:
    """A reading in CloudWatch that forbids a stop for a rule, whatever the traces say.

    "mean" is the mean over all devices in the latest minutes; "peak" is the highest sum over one host's devices
    in any recent minute. The rule is refuted when that reaches the named parameter.
    """

    signal: str
    measure: Literal["mean", "peak"]
    parameter: str


@dataclass(frozen=True)
class RuleInfo:
    name: str
    description: str
    # The rule needs at least one of these.
    signals: tuple[str, ...]
    parameters: dict[str, ParameterInfo]
    refutations: tuple[Refutation, ...] = ()


@dataclass(frozen=True)
class PolicyInfo:
    description: str
    stops: tuple[str, ...] = ()
    # A stopped step can pass for a finished one.
    stops_pipeline_steps: bool = False


@dataclass(frozen=True)
class Catalogue:
    rules: dict[str, RuleInfo]
    policies: dict[str, PolicyInfo]
    # Floors under what a tag may ask for. Offline analysis has none.
    least_grace: float = 0.0
    least_for: float = 0.0

    @property
    def stopping_policies(self) -> list[str]:
        return [name for name, policy in self.policies.items() if policy.stops]


GRACE = ParameterInfo("grace", "Time from the warning to the stop.", DURATION, 30 * MINUTE, 0.0, 7 * DAY)
