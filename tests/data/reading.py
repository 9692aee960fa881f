"""Reads a source whole, so that a test can compare plain lists."""

from collections import defaultdict

import numpy as np

from trainwarden.core.signals import GPU_UTIL
from trainwarden.data.files import read_files
from trainwarden.data.notes import Notes

# 2024-03-21 10:00:00 UTC
START_US = 1_711_015_200_000_000


class Reading:
    def __init__(self, batches, notes):
        self.batches = list(batches)
        self.notes = notes.lines()
        self.series = [series for batch in self.batches for series in batch.series]
        self.hosts = sorted({series.host for series in self.series})
        self.signals = {series.signal for series in self.series}

    def _matching(self, signal, host):
        return [series for series in self.series if series.signal == signal and host in (None, series.host)]

    def values(self, signal=GPU_UTIL, host=None):
        """Each device's readings, with None for a missing one."""
        found = defaultdict(list)
        for series in self._matching(signal, host):
            assert series.values.shape == (len(series.times), len(series.devices))
            for device, column in zip(series.devices, series.values.T, strict=True):
                found[device] += [None if np.isnan(value) else value for value in column.tolist()]
        return dict(found)

    def present(self, signal=GPU_UTIL):
        return {device: [v for v in values if v is not None] for device, values in self.values(signal).items()}

    def seconds(self, signal=GPU_UTIL, since=START_US):
        return [(time - since) / 1e6 for series in self._matching(signal, None) for time in series.times.tolist()]

    def everything(self):
        return {signal: (self.seconds(signal), self.values(signal)) for signal in self.signals}


def read(source, **options):
    notes = Notes()
    return Reading(read_files(str(source), notes, **options), notes)


def read_text(folder, text, **options):
    path = folder / "gpu.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read(path, **options)
