"""The evaluator's hold on the lease that its launcher claimed for it."""

from collections.abc import Callable
from dataclasses import replace

from trainwarden.core.items import Lease
from trainwarden.core.table import ConflictError, Table
from trainwarden.core.times import MINUTE

# After running this long, earlier failed launches are forgotten.
_RUNNING_WELL_S = 10 * MINUTE
_ATTEMPTS = 4


class LeaseLostError(Exception):
    """Another evaluator has been launched in this one's place."""


class HeldLease:
    def __init__(self, table: Table, epoch: int, started: float) -> None:
        self._table = table
        self._epoch = epoch
        self._started = started
        self._last_written: Lease | None = None

    def renew(self, now: float) -> Lease:
        def beating(lease: Lease) -> Lease:
            failures = 0 if now - self._started >= _RUNNING_WELL_S else lease.failures
            return replace(lease, heartbeat=now, launched=lease.launched or now, retry_at=0.0, failures=failures)

        return self._update(beating)

    def release(self) -> None:
        self._update(lambda lease: replace(lease, is_released=True, failures=0, retry_at=0.0))

    def _update(self, change: Callable[[Lease], Lease]) -> Lease:
        for _ in range(_ATTEMPTS):
            lease, self._last_written = self._last_written or self._table.get(Lease, Lease.KEY), None
            if lease is None or lease.epoch != self._epoch or lease.is_released:
                raise LeaseLostError(f"the lease of epoch {self._epoch} has passed on")
            try:
                self._table.save(lease := change(lease))
            except ConflictError:
                continue
            self._last_written = lease
            return lease
        raise ConflictError(Lease.KEY)
