"""What was skipped or assumed while reading: counted by kind, so that it stays short."""

from typing import Any

from trainwarden.core.text import counted, printable

MAX_KINDS = 50


class Notes:
    def __init__(self, saved: list[Any] | None = None) -> None:
        self._kinds: dict[tuple[str, str, str], tuple[int, str]] = {
            (source, noun, fate): (count, first) for source, noun, fate, count, first in saved or []
        }

    def count(self, source: str, noun: str, fate: str, first: str = "", count: int = 1) -> None:
        """Adds to a line like "gpu.csv: 3 damaged lines skipped (first: line 12)"."""
        key = (printable(source), noun, fate)
        if key not in self._kinds and len(self._kinds) >= MAX_KINDS:
            key, first, count = ("", "further problem", "not listed"), "", max(count, 1)
        before, earliest = self._kinds.get(key, (0, printable(first, 300)))
        self._kinds[key] = (before + count, earliest)

    def say(self, source: str, remark: str) -> None:
        """Adds a remark once, however often it is made."""
        if (printable(source), "", printable(remark, 400)) not in self._kinds:
            self.count(source, "", printable(remark, 400))

    def lines(self) -> list[str]:
        lines = []
        for (source, noun, fate), (count, first) in self._kinds.items():
            text = f"{counted(count, noun)} {fate}" if noun else fate
            if first:
                text += f" (first: {first})" if count > 1 else f" ({first})"
            lines.append(f"{source}: {text}" if source else text)
        return lines

    def save(self) -> list[Any]:
        return [[*key, *value] for key, value in self._kinds.items()]
