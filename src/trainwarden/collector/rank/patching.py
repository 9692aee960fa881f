"""Keeps the collector's own faults out of the code that it hooks."""

from __future__ import annotations

from typing import Any, Callable

from trainwarden.collector import boot


def guarded(function: Callable[..., None]) -> Callable[..., None]:
    def call(*arguments: Any) -> None:
        try:
            function(*arguments)
        except Exception as error:
            boot.give_up(error)

    return call
