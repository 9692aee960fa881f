"""Reads each GPU through NVIDIA's NVML. What a device does not report is missing, never zero."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from typing import Any, Callable

from trainwarden.collector.sampler.host import Readings

_MIB = 2**20
# Limits and error counts change rarely, and some drivers are slow to give them.
_SLOW_EVERY = 10
_MOST_ERRORS_A_SAMPLE = 16


def open_gpus(visible: str | None) -> Gpus | None:
    """None where there is no driver. `visible` is CUDA_VISIBLE_DEVICES, for a machine that others use too."""
    try:
        import ctypes

        # The module is large, so it is loaded only where it can work.
        ctypes.CDLL("libnvidia-ml.so.1")
        sys.path.insert(0, os.path.join(os.path.dirname(os.path.dirname(os.path.dirname(__file__))), "vendor"))
        import pynvml

        pynvml.nvmlInit()
        return Gpus(pynvml, visible)
    except Exception:
        return None


class Gpus:
    def __init__(self, nvml: Any, visible: str | None) -> None:
        self._nvml = nvml
        self._samples = 0
        self._unsupported: set[tuple[str, object]] = set()
        self._lost: set[str] = set()
        self._errors: list[dict[str, Any]] = []
        self._handles = {str(index): self._handle(index) for index in range(nvml.nvmlDeviceGetCount())}
        if visible is not None:
            self._handles = {name: handle for name, handle in self._handles.items() if self._is_among(name, visible)}
        self._event_set = self._listen_for_errors()
        utilisation, memory = nvml.nvmlDeviceGetUtilizationRates, nvml.nvmlDeviceGetMemoryInfo
        uncorrected = (nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC)
        self._often: list[tuple[Any, tuple[int, ...], dict[str, Callable[[Any], float]]]] = [
            (utilisation, (), {"gpu.util": lambda rates: rates.gpu, "gpu.memory_activity": lambda rates: rates.memory}),
            (memory, (), {"gpu.memory_used": lambda m: m.used / _MIB, "gpu.memory_total": lambda m: m.total / _MIB}),
            (nvml.nvmlDeviceGetPowerUsage, (), {"gpu.power": _watts}),
            (nvml.nvmlDeviceGetTemperature, (nvml.NVML_TEMPERATURE_GPU,), {"gpu.temperature": float}),
            (nvml.nvmlDeviceGetClockInfo, (nvml.NVML_CLOCK_SM,), {"gpu.clock": float}),
            # Drivers before 535 have only this older name, and later ones keep it.
            (nvml.nvmlDeviceGetCurrentClocksThrottleReasons, (), {"gpu.throttle": float}),
        ]
        self._rarely: list[tuple[Any, tuple[int, ...], dict[str, Callable[[Any], float]]]] = [
            (nvml.nvmlDeviceGetEnforcedPowerLimit, (), {"gpu.power_limit": _watts}),
            (nvml.nvmlDeviceGetTotalEccErrors, uncorrected, {"gpu.ecc_errors": float}),
        ]

    def describe(self) -> dict[str, str | None]:
        names = {device: self._ask(device, self._nvml.nvmlDeviceGetName) for device in self._handles}
        return {
            device: name.decode(errors="replace") if isinstance(name, bytes) else name for device, name in names.items()
        }

    def read(self) -> Readings:
        devices, readings = tuple(self._handles), {}
        for query, arguments, signals in self._often + (self._rarely if self._samples % _SLOW_EVERY == 0 else []):
            answers = [self._ask(device, query, *arguments) for device in devices]
            for signal, convert in signals.items():
                # A GPU whose use is unknown must still be known to exist.
                if devices and (signal == "gpu.util" or any(answer is not None for answer in answers)):
                    readings[signal] = (devices, [None if answer is None else convert(answer) for answer in answers])
        self._samples += 1
        return readings

    def errors(self) -> list[dict[str, Any]]:
        """The Xid errors and lost GPUs since the last call."""
        errors, self._errors = self._errors, []
        # An empty queue answers with a time-out.
        with suppress(self._nvml.NVMLError):
            while self._event_set is not None and len(errors) < _MOST_ERRORS_A_SAMPLE:
                event = self._nvml.nvmlEventSetWait(self._event_set, 0)
                errors.append({"gpu": str(self._nvml.nvmlDeviceGetIndex(event.device)), "xid": int(event.eventData)})
        return errors

    def _ask(self, device: str, query: Any, *arguments: int) -> Any:
        nvml = self._nvml
        if self._handles[device] is None or (device, query) in self._unsupported:
            return None
        try:
            return query(self._handles[device], *arguments)
        except nvml.NVMLError as error:
            if error.value in (nvml.NVML_ERROR_NOT_SUPPORTED, nvml.NVML_ERROR_FUNCTION_NOT_FOUND):
                self._unsupported.add((device, query))
            elif error.value == nvml.NVML_ERROR_GPU_IS_LOST and device not in self._lost:
                self._lost.add(device)
                self._errors.append({"gpu": device, "lost": True})
            return None

    def _handle(self, index: int) -> Any:
        try:
            return self._nvml.nvmlDeviceGetHandleByIndex(index)
        except self._nvml.NVMLError:
            return None

    def _is_among(self, device: str, visible: str) -> bool:
        uuid = str(self._ask(device, self._nvml.nvmlDeviceGetUUID))
        entries = [entry.strip() for entry in visible.split(",")]
        return any(
            entry in (device, "all") or entry.startswith("MIG-") or (len(entry) > 4 and uuid.startswith(entry))
            for entry in entries
        )

    def _listen_for_errors(self) -> Any:
        try:
            event_set = self._nvml.nvmlEventSetCreate()
        except self._nvml.NVMLError:
            return None
        for device in self._handles:
            self._ask(device, self._nvml.nvmlDeviceRegisterEvents, self._nvml.nvmlEventTypeXidCriticalError, event_set)
        return event_set


def _watts(milliwatts: int) -> float:
    return milliwatts / 1000
