"""What the readers of text share about single readings."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from trainwarden.core.signals import RANGES
from trainwarden.data.model import Values
from trainwarden.data.notes import Notes

Integers = NDArray[np.int64]


def blank_impossible(values: Values, signal: str, lines: Integers, name: str, notes: Notes) -> None:
    """Turns readings outside the signal's range into missing ones, in place, and counts them."""
    low, high = RANGES[signal]
    impossible = np.flatnonzero((values < low) | (values > high) | np.isinf(values))
    if len(impossible):
        first = impossible[lines[impossible].argmin()]
        example = f"line {lines[first]}: {signal} of {values[first]:g}"
        notes.count(name, "impossible value", "ignored", example, len(impossible))
        values[impossible] = np.nan


def grid(shape: Sequence[int], rows: Integers, columns: Integers, values: Values) -> Values:
    """A row per sweep and a column per device, NaN where no reading falls."""
    cells = np.full(shape, np.nan)
    cells[rows, columns] = values
    return cells
