"""A finding: one episode of one rule in one run."""

from dataclasses import dataclass, field
from typing import Any, Literal

from trainwarden.core.times import HOUR, MINUTE

Severity = Literal["info", "warning", "critical"]
SEVERITIES: tuple[Severity, ...] = ("info", "warning", "critical")

# After any doubt, the evidence must be critical again for this long before a stop.
STEADY_S = 5 * MINUTE
# A warning whose stop is this long overdue is forgotten, and its owner is warned afresh.
WARNING_LAPSE_S = HOUR


def outranks(severity: Severity, other: Severity) -> bool:
    return SEVERITIES.index(severity) > SEVERITIES.index(other)


@dataclass
class Finding:
    """Times are epoch seconds. The words and the evidence are the latest given at the highest severity reached."""

    rule: str
    run_start: float
    severity: Severity
    began: float
    fired: float
    summary: str
    advice: str
    hosts: list[str] = field(default_factory=list)
    evidence: dict[str, Any] = field(default_factory=dict)
    parameters: dict[str, float] = field(default_factory=dict)
    resolved: float | None = None
    # Since when every window has been judged critical. None if the latest was not.
    critical_since: float | None = None

    @property
    def id(self) -> str:
        return f"{self.rule}@{self.fired:.0f}"

    def is_steady(self, judged_until: float, grace: float) -> bool:
        return self.critical_since is not None and judged_until - self.critical_since >= min(STEADY_S, grace)
