"""Estimates, in the data's own time, when a policy would have stopped a job."""

from collections.abc import Sequence

from trainwarden.core.findings import WARNING_LAPSE_S, Finding
from trainwarden.core.policy import Policy
from trainwarden_rules.analysis.result import Stop


class StopEstimator:
    """Follows act's rules about evidence. It takes every warning as delivered, and knows of no pause or cap."""

    def __init__(self, policy: Policy) -> None:
        self.stop: Stop | None = None
        self.first_warning: float | None = None
        self._policy = policy
        self._warned: tuple[str, float] | None = None

    def observe(self, firing: Sequence[Finding], now: float) -> None:
        policy = self._policy
        if self.stop or now < policy.snooze_until:
            return
        grounds = {finding.id: finding for finding in firing if policy.may_stop_for(finding.rule)}
        if self._warned and (self._warned[0] not in grounds or now > self._warned[1] + policy.grace + WARNING_LAPSE_S):
            self._warned = None
        if self._warned is None:
            critical = (finding for finding in grounds.values() if finding.is_critical_now)
            self._warned = next(((finding.id, now) for finding in critical), None)
        if self._warned:
            self.first_warning = self.first_warning or self._warned[1]
            finding, warned = grounds[self._warned[0]], self._warned[1]
            if now >= warned + policy.grace and finding.is_steady(now, policy.grace):
                self.stop = Stop(finding.rule, warned, now)
