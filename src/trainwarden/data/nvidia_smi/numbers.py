"""Reads the cells of a column of readings, with or without units, in any country's notation."""

import math
import re
from collections.abc import Sequence

import numpy as np

from trainwarden.core import signals
from trainwarden.core.errors import InputError
from trainwarden.core.text import printable
from trainwarden.data.model import Values
from trainwarden.data.nvidia_smi.columns import Column
from trainwarden.data.nvidia_smi.units import FACTORS, UNIT_PATTERN
from trainwarden.data.readings import Integers

# Stands for a cell that is neither a reading nor a word for a missing one.
UNREADABLE = -math.inf

_CELL = re.compile(rf"'?([+-]?[0-9.,][0-9.,' ]{{0,30}}?)(e[+-]?[0-9]{{1,2}})? ?({UNIT_PATTERN})?")
_MISSING = re.compile(
    r"(\[[a-z/! ]+\]|#?n/?a|nan|null|none|err!|not supported|unknown error|insufficient permissions|-{0,3})"
    rf" ?({UNIT_PATTERN})?"
)
# The last two stand for bytes that are not UTF-8: in a number, Windows' degree sign or no-break space.
_PLAIN = str.maketrans({"\u2212": "-", "\u2019": "'", "\u2103": "c", "\xb0": " ", "\ufffd": " "})
# 1,234 and 1.234: a thousand times apart, depending on the country.
_EITHER = re.compile(r"[+-]?[1-9][0-9]{0,2}([.,])[0-9]{3}")
_UNGROUPED = re.compile(r"[+-]?[0-9]*([.,]?)[0-9]*")
_GROUPED = re.compile(r"([+-]?[0-9]{1,3}([.,' ])(?:[0-9]{2,3}\2)*[0-9]{3})(?:(?!\2)([.,])([0-9]*))?")

_WHOLE_NUMBERS = (signals.GPU_MEMORY_USED, signals.GPU_MEMORY_TOTAL, signals.GPU_CLOCK)
# With fractions and nothing above this, a column without a unit may well be in another: (limit, its names).
_DOUBTFUL = {
    signals.GPU_UTIL: (1, "gpu_util_fraction if 1 means 100%, or else gpu_util_percent"),
    signals.GPU_MEMORY_ACTIVITY: (1, "util_memory_fraction if 1 means 100%, or else util_memory_percent"),
    signals.GPU_MEMORY_USED: (1024, "memory_used_gib or memory_used_mib"),
    signals.GPU_MEMORY_TOTAL: (1024, "memory_total_gib or memory_total_mib"),
}


def split_unit(cell: str) -> tuple[str, str, str] | None:
    """A number's digits, its exponent and its unit."""
    text = " ".join((cell if cell.isascii() else cell.translate(_PLAIN)).lower().split())
    match = _CELL.fullmatch(text)
    return (match[1], match[2] or "", match[3] or "") if match else None


def is_missing(cell: str) -> bool:
    return bool(_MISSING.fullmatch(cell.strip().lower()))


class NumberReader:
    """Reads the readings of one file, and remembers its decimal mark."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._marks: set[str] = set()
        self._largest: dict[Column, float] = {}

    def read(self, columns: dict[Column, Sequence[str]], lines: Integers, dot_is_decimal: bool) -> list[Values]:
        """`dot_is_decimal` settles 1.234 where no other number of the file does."""
        splits = {
            column: {cell: split_unit(cell) for cell in dict.fromkeys(cells)} for column, cells in columns.items()
        }
        for digits in {split[0] for column in splits.values() for split in column.values() if split}:
            if not digits.isdigit() and not _EITHER.fullmatch(digits) and (plain := _plain(digits)):
                self._marks.update(plain[1])
        return [self._column(column, columns[column], splits[column], lines, dot_is_decimal) for column in columns]

    def _column(
        self,
        column: Column,
        cells: Sequence[str],
        splits: dict[str, tuple[str, str, str] | None],
        lines: Integers,
        dot_is_decimal: bool,
    ) -> Values:
        def refusal(cell: str, problem: str) -> InputError:
            value = printable(cell.strip(), 40)
            return InputError(f"{self._name}: line {lines[cells.index(cell)]}: {column.name} is {value!r}, {problem}")

        factors = FACTORS[column.meaning]
        values, unitless = {}, {}
        for cell, split in splits.items():
            if split is None:
                values[cell] = math.nan if is_missing(cell) else UNREADABLE
                continue
            digits, exponent, unit = split
            factor = factors.get(unit or column.unit) if unit or column.unit else 1.0
            if either := _EITHER.fullmatch(digits):
                if (is_decimal := self._is_decimal(either[1], digits, factor, column, dot_is_decimal)) is None:
                    raise refusal(cell, "which may be thousands or decimals; save numbers without thousands separators")
                digits = digits.replace(either[1], "." if is_decimal else "")
            plain = _plain(digits)
            values[cell] = float(plain[0] + exponent) * factor if plain and factor else UNREADABLE
            if not unit and values[cell] != UNREADABLE:
                unitless[cell] = values[cell]

        # nvidia-smi writes whole numbers here, so under its names even a stated unit does not explain fractions.
        if column.meaning in _DOUBTFUL and (not column.unit or (column.is_query_name and factors[column.unit] == 1)):
            limit, names = _DOUBTFUL[column.meaning]
            possible = [value for value in values.values() if value <= signals.RANGES[column.meaning][1]]
            self._largest[column] = max([self._largest.get(column, 0), *possible])
            if self._largest[column] <= limit and (odd := [cell for cell, value in unitless.items() if value % 1]):
                raise refusal(odd[0], f"and none is above {limit:,}, so its unit is unclear; name the column {names}")
        return np.array([values[cell] for cell in cells], np.float64)

    def _is_decimal(self, mark: str, digits: str, factor: float | None, column: Column, by_dot: bool) -> bool | None:
        if not factor or float(digits.replace(mark, "")) * factor > signals.RANGES[column.meaning][1]:
            return True
        if len(self._marks) == 1:
            return mark in self._marks
        if mark == "." and by_dot:
            return True
        return False if column.is_query_name and column.meaning in _WHOLE_NUMBERS and factor == 1 else None


def _plain(digits: str) -> tuple[str, str] | None:
    """A number as Python reads it, and the decimal mark it had, if any."""
    if match := _UNGROUPED.fullmatch(digits):
        return (digits.replace(",", "."), match[1]) if digits.strip("+-.,") else None
    if match := _GROUPED.fullmatch(digits):
        return f"{match[1].replace(match[2], '')}.{match[4] or 0}", match[3] or ""
    return None
