"""Plain text, wrapped to the terminal."""

import shutil
import textwrap

_WIDEST = 110


def wrapped(text: str, lead: str = "") -> str:
    """`lead` begins the first line, and the others are indented to match."""
    width = max(min(shutil.get_terminal_size((_WIDEST, 24)).columns, _WIDEST), len(lead) + 30)
    indent = " " * len(lead)
    return textwrap.fill(
        text, width, initial_indent=lead, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def elapsed(seconds: float) -> str:
    minutes, second = divmod(round(max(seconds, 0.0)), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{second:02d}"
