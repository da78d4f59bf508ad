"""Snapshots and sensor readings through NVML. Each query may fail alone, and then gives None."""

import glob
import os
import time
from ctypes import c_uint, c_uint64, c_void_p
from typing import Dict, List, Optional, Tuple

from tfguard.gpu import counters
from tfguard.gpu import nvml_library as ask
from tfguard.model.gpus import Gpu, Holder, Reading, Snapshot, Xid
from tfguard.model.states import Problem

_PROBLEMS: Dict[int, Problem] = {
    ask.NOT_FOUND: "no-driver",
    ask.DRIVER_NOT_LOADED: "no-driver",
    ask.VERSION_MISMATCH: "driver-mismatch",
    ask.NO_PERMISSION: "no-permission",
}
# From nvml.h. A structure's version is its size, with a number in the top byte.
_MEMORY_V2, _TEMPERATURE_V1 = 0x02000028, 0x0100000C
_GPU_SENSOR, _SLOWDOWN, _UNCORRECTED, _SINCE_BOOT, _XID_EVENTS = 0, 1, 1, 0, 0x8

_started_in: Optional[int] = None


def snapshot() -> Snapshot:
    problem = _start()
    if problem:
        return Snapshot(problem=problem)
    count = ask.number("DeviceGetCount_v2")
    if not count:
        return Snapshot(problem="unreadable" if count is None else "no-gpu")
    gpus = tuple(_gpu(index) for index in range(count))
    if any(holder.used_bytes is None for gpu in gpus for holder in gpu.holders or ()):
        instances = counters.read()
        gpus = tuple(counters.with_sizes(gpu, instances) for gpu in gpus)
    return Snapshot(gpus, driver=ask.text("SystemGetDriverVersion"))


def reading(gpu: Gpu) -> Reading:
    card = _card(gpu.index)
    # Two queries have been replaced, and a driver may know only the old or the new one.
    sensor = ask.fields("DeviceGetTemperatureV", card, c_uint, _TEMPERATURE_V1, _GPU_SENSOR)
    throttle = ask.number("DeviceGetCurrentClocksEventReasons", card, kind=c_uint64)
    if throttle is None:
        throttle = ask.number("DeviceGetCurrentClocksThrottleReasons", card, kind=c_uint64)
    ecc = ask.number("DeviceGetTotalEccErrors", card, _UNCORRECTED, _SINCE_BOOT, kind=c_uint64)
    rates = ask.fields("DeviceGetUtilizationRates", card, c_uint)
    return Reading(
        time=time.time(),
        gpu=gpu.index,
        used_bytes=gpu.used_bytes,
        total_bytes=gpu.total_bytes and gpu.total_bytes - gpu.reserved_bytes,
        celsius=sensor[2] if sensor else ask.number("DeviceGetTemperature", card, _GPU_SENSOR),
        slowdown_celsius=ask.number("DeviceGetTemperatureThreshold", card, _SLOWDOWN),
        milliwatts=ask.number("DeviceGetPowerUsage", card),
        limit_milliwatts=ask.number("DeviceGetEnforcedPowerLimit", card),
        throttle=throttle,
        ecc_errors=ecc,
        busy_percent=rates[0] if rates else None,
    )


def stop() -> None:
    """An open NVML keeps a laptop's card awake. The next snapshot starts it again."""
    global _started_in
    if _started_in == os.getpid():
        _started_in = None
        ask.call("Shutdown")


class XidEvents:
    """The driver's error events from now on. Only one thread may wait for them."""

    def __init__(self, gpus: List[Gpu]) -> None:
        self._has_started = not ask.call("Init_v2")  # NVML counts, so this outlasts `stop`
        self._events = ask.handle("EventSetCreate")
        cards, kinds = (_card(gpu.index) for gpu in gpus), c_uint64(_XID_EVENTS)
        statuses = [ask.call("DeviceRegisterEvents", card, kinds, self._events) for card in cards]
        self.available = 0 in statuses
        self._function = "EventSetWait_v2"

    def wait(self, seconds: float) -> Optional[Xid]:
        event = (c_uint64 * 4)()  # the card, the kind, the code, and two ids
        status = ask.call(self._function, self._events, event, int(seconds * 1000))
        if status not in (0, ask.TIMEOUT):
            # Drivers before 450 have only the first form. If that fails too, waiting would spin.
            self.available, self._function = self._function != "EventSetWait", "EventSetWait"
        if status:
            return None
        return Xid(time.time(), ask.number("DeviceGetIndex", c_void_p(event[0])), event[2])

    def close(self) -> None:
        ask.call("EventSetFree", self._events)
        if self._has_started:
            ask.call("Shutdown")


def _start() -> Optional[Problem]:
    """Says what is wrong, if anything. A forked child has to start NVML again."""
    global _started_in
    if _started_in != os.getpid():
        status = ask.call("Init_v2")
        if status:
            problem = _PROBLEMS.get(status, "unreadable")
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


def _card(index: int) -> Optional[c_void_p]:
    return ask.handle("DeviceGetHandleByIndex_v2", index)


def _gpu(index: int) -> Gpu:
    card = _card(index)
    pci = ask.fields("DeviceGetPciInfo_v3", card, c_uint)  # after 16 bytes of text come the numbers
    capability = ask.pair("DeviceGetCudaComputeCapability", card)
    # A process sees one instance of a split card, and may not read the card as a whole.
    instances = _mig_instances(card)
    card = instances[0] if instances else card
    total, reserved, used = _memory(card)
    return Gpu(
        index=index,
        uuid=ask.text("DeviceGetUUID", card),
        name=ask.text("DeviceGetName", card),
        bus="{:04x}:{:02x}:{:02x}".format(*pci[4:7]) if pci else None,
        total_bytes=total or None,  # unified memory reports a total of 0
        used_bytes=used if total else None,
        holders=_holders(card),
        capability="{}.{}".format(*capability) if capability else None,
        mig_instances=len(instances),
        reserved_bytes=reserved,
    )


def _memory(card: Optional[c_void_p]) -> Tuple[int, int, int]:
    """Total, reserved and used. Only the second form, as nvidia-smi, tells the last two apart."""
    new = ask.fields("DeviceGetMemoryInfo_v2", card, c_uint64, _MEMORY_V2)
    if new:
        return new[1], new[2], new[4]
    old = ask.fields("DeviceGetMemoryInfo", card, c_uint64)
    return (old[0], 0, old[2]) if old else (0, 0, 0)


def _mig_instances(card: Optional[c_void_p]) -> List[c_void_p]:
    """The one that this process would use comes first."""
    if not (ask.pair("DeviceGetMigMode", card) or [0])[0]:
        return []
    slots = range(ask.number("DeviceGetMaxMigDeviceCount", card) or 0)
    instances = [ask.handle("DeviceGetMigDeviceHandleByIndex", card, slot) for slot in slots]
    named = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")[0].strip()
    return sorted(
        filter(None, instances),
        key=lambda instance: not (ask.text("DeviceGetUUID", instance) or "").startswith(named),
    )


def _holders(card: Optional[c_void_p]) -> Optional[Tuple[Holder, ...]]:
    compute = ask.sizes_by_pid("Compute", card)
    if compute is None:
        return None
    sizes = {**(ask.sizes_by_pid("Graphics", card) or {}), **compute}
    return tuple(Holder(pid, size) for pid, size in sizes.items())
