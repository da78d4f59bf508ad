"""Reads the state of an imported TensorFlow, without starting any part of it."""

import functools
import glob
import os
import re
import sys
from typing import Any, Optional, Tuple


def version() -> Optional[str]:
    return getattr(sys.modules.get("tensorflow"), "__version__", None)


def release() -> Tuple[int, int]:
    match = re.match(r"(\d+)\.(\d+)", version() or "")
    return (int(match.group(1)), int(match.group(2))) if match else (0, 0)


def is_built_with_cuda() -> bool:
    return bool(sys.modules["tensorflow"].test.is_built_with_cuda())


@functools.lru_cache(maxsize=1)
def is_cpu_package() -> bool:
    """Whether the user installed `tensorflow-cpu`, and so asked for no GPU."""
    site = os.path.dirname(os.path.dirname(sys.modules["tensorflow"].__file__ or ""))
    return bool(glob.glob(os.path.join(glob.escape(site), "tensorflow_cpu-*")))


def eager_has_started() -> bool:
    return _from_context("_context_handle") is not None


def logical_gpu_count() -> Optional[int]:
    """None until TensorFlow 2's eager context has started."""
    if not _from_context("_initialized"):
        return None
    return sum(device.device_type == "GPU" for device in _from_context("_logical_devices") or ())


def user_refused_growth() -> bool:
    return False in (_from_context("_memory_growth_map") or {}).values()


def found_a_gpu() -> Optional[bool]:
    """None until TensorFlow 2 has listed its devices."""
    devices = _from_context("_physical_devices")
    return None if devices is None else any(device.device_type == "GPU" for device in devices)


def _from_context(name: str) -> Any:
    context = getattr(sys.modules.get("tensorflow.python.eager.context"), "_context", None)
    return getattr(context, name, None)
