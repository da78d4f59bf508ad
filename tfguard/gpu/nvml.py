"""Snapshots and sensor readings through NVML. Each query may fail alone, and then gives None."""

import glob
import os
import sys
import time
import warnings
from typing import Any, Dict, List, Optional, Tuple

from tfguard.base.untrusted import clean
from tfguard.gpu import counters, process_list
from tfguard.model.gpus import Gpu, Holder, Reading, Snapshot, Xid
from tfguard.model.states import Problem

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # the deprecated `pynvml` distribution warns, if installed
    import pynvml

_XID_EVENTS = 0x8
_PROBLEMS: Dict[object, Problem] = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: "no-driver",
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: "no-driver",
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "driver-mismatch",
    pynvml.NVML_ERROR_NO_PERMISSION: "no-permission",
}
# nvidia-ml-py raises the second for functions that an old driver lacks.
_ERRORS = (pynvml.NVMLError, getattr(pynvml, "NVMLLibraryMismatchError", pynvml.NVMLError))

_started_in: Optional[int] = None


def snapshot() -> Snapshot:
    problem = _start()
    if problem:
        return Snapshot(problem=problem)
    count = _ask("nvmlDeviceGetCount")
    if not count:
        return Snapshot(problem="unreadable" if count is None else "no-gpu")
    gpus = tuple(_gpu(index) for index in range(count))
    if any(holder.used_bytes is None for gpu in gpus for holder in gpu.holders or ()):
        instances = counters.read()
        gpus = tuple(counters.with_sizes(gpu, instances) for gpu in gpus)
    return Snapshot(gpus, driver=_text(_ask("nvmlSystemGetDriverVersion")))


def reading(gpu: Gpu) -> Reading:
    handle = _handle(gpu.index)
    slowdown = pynvml.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN
    uncorrected = (pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC)
    # Two queries have been renamed, and a driver may know only one of the names.
    celsius = _ask("nvmlDeviceGetTemperatureV", handle, pynvml.NVML_TEMPERATURE_GPU)
    if celsius is None:
        celsius = _ask("nvmlDeviceGetTemperature", handle, pynvml.NVML_TEMPERATURE_GPU)
    throttle = _ask("nvmlDeviceGetCurrentClocksEventReasons", handle)
    if throttle is None:
        throttle = _ask("nvmlDeviceGetCurrentClocksThrottleReasons", handle)
    return Reading(
        time=time.time(),
        gpu=gpu.index,
        used_bytes=gpu.used_bytes,
        total_bytes=gpu.total_bytes,
        celsius=celsius,
        slowdown_celsius=_ask("nvmlDeviceGetTemperatureThreshold", handle, slowdown),
        milliwatts=_ask("nvmlDeviceGetPowerUsage", handle),
        limit_milliwatts=_ask("nvmlDeviceGetEnforcedPowerLimit", handle),
        throttle=throttle,
        ecc_errors=_ask("nvmlDeviceGetTotalEccErrors", handle, *uncorrected),
        busy_percent=getattr(_ask("nvmlDeviceGetUtilizationRates", handle), "gpu", None),
    )


class XidEvents:
    """The driver's error events from now on. Only one thread may use an instance."""

    def __init__(self, gpus: List[Gpu]) -> None:
        self._events = _ask("nvmlEventSetCreate")
        self.available = False
        for gpu in gpus if self._events else ():
            try:
                pynvml.nvmlDeviceRegisterEvents(_handle(gpu.index), _XID_EVENTS, self._events)
            except _ERRORS:
                continue
            self.available = True

    def wait(self, seconds: float) -> Optional[Xid]:
        try:
            event = pynvml.nvmlEventSetWait(self._events, int(seconds * 1000))
        except _ERRORS as error:
            # Any other error comes back at once, and waiting again would spin.
            self.available = getattr(error, "value", None) == pynvml.NVML_ERROR_TIMEOUT
            return None
        return Xid(time.time(), _ask("nvmlDeviceGetIndex", event.device), event.eventData)

    def close(self) -> None:
        _ask("nvmlEventSetFree", self._events)


def _start() -> Optional[Problem]:
    """Says what is wrong, if anything. A forked child has to start NVML again."""
    global _started_in
    if _started_in != os.getpid():
        try:
            pynvml.nvmlInit()
        except _ERRORS as error:
            problem = _PROBLEMS.get(getattr(error, "value", None), "unreadable")
            return "no-gpu" if problem == "no-driver" and not _card_on_bus() else problem
        _started_in = os.getpid()
    return None


def _card_on_bus() -> bool:
    """Whether Linux lists an NVIDIA display controller. It does so without a driver."""
    for device in glob.glob("/sys/bus/pci/devices/*"):
        try:
            with open(device + "/vendor") as vendor, open(device + "/class") as kind:
                if vendor.read().startswith("0x10de") and kind.read().startswith("0x03"):
                    return True
        except OSError:
            continue
    return False


def _ask(function: str, *arguments: Any) -> Any:
    if not hasattr(pynvml, function) or any(argument is None for argument in arguments):
        return None
    try:
        return getattr(pynvml, function)(*arguments)
    except _ERRORS:
        return None


def _handle(index: int) -> Any:
    return _ask("nvmlDeviceGetHandleByIndex", index)


def _gpu(index: int) -> Gpu:
    handle = _handle(index)
    pci = _ask("nvmlDeviceGetPciInfo", handle)
    capability = _ask("nvmlDeviceGetCudaComputeCapability", handle)
    # A process sees one instance of a split card, and may not read the card as a whole.
    instances = _mig_instances(handle)
    handle = instances[0] if instances else handle
    memory = _ask("nvmlDeviceGetMemoryInfo", handle)
    known = memory is not None and memory.total > 0  # unified memory reports a total of 0
    return Gpu(
        index=index,
        uuid=_text(_ask("nvmlDeviceGetUUID", handle)),
        name=_text(_ask("nvmlDeviceGetName", handle)),
        bus=None if pci is None else f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}",
        total_bytes=memory.total if known else None,
        used_bytes=memory.used if known else None,
        holders=_holders(handle),
        capability=capability and "{}.{}".format(*capability),
        mig_instances=len(instances),
    )


def _mig_instances(handle: Any) -> List[Any]:
    """The one that this process would use comes first."""
    if not (_ask("nvmlDeviceGetMigMode", handle) or [0])[0]:
        return []
    slots = range(_ask("nvmlDeviceGetMaxMigDeviceCount", handle) or 0)
    instances = [_ask("nvmlDeviceGetMigDeviceHandleByIndex", handle, slot) for slot in slots]
    named = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")[0].strip()
    return sorted(
        filter(None, instances),
        key=lambda instance: (
            not (_text(_ask("nvmlDeviceGetUUID", instance)) or "").startswith(named)
        ),
    )


def _holders(handle: Any) -> Optional[Tuple[Holder, ...]]:
    # From the module that defines it: `pynvml` may be a package that only copies its names.
    library = sys.modules[pynvml.nvmlInit.__module__].nvmlLib
    compute = process_list.sizes_by_pid(library, "Compute", handle) if handle else None
    if compute is None:
        return None
    sizes = {**(process_list.sizes_by_pid(library, "Graphics", handle) or {}), **compute}
    return tuple(Holder(pid, size) for pid, size in sizes.items())


def _text(value: Any) -> Optional[str]:
    if isinstance(value, bytes):
        value = value.decode("utf-8", "replace")
    return None if value is None else clean(value, 96)
