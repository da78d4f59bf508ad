"""Looks inside TensorFlow's pool, when that is safe."""

import contextlib
import sys
from typing import Any, Dict, List, Mapping, Optional, Sequence, Tuple

from tfguard.frameworks.tensorflow import runtime
from tfguard.model.policy import Allowance


def bytes_in_use(cards: Sequence[Allowance]) -> Dict[Optional[str], int]:
    """The question holds the GIL while it waits for the allocator, which may be logging a dump."""
    if not cards or runtime.logical_gpu_count() != len(cards):  # asking would start TensorFlow
        return {}
    ask = getattr(sys.modules["tensorflow"].config.experimental, "get_memory_info", None)
    if ask is None:  # before 2.5
        return {}
    try:
        return {a.bus: ask(f"GPU:{place}")["current"] for place, a in enumerate(cards)}
    except ValueError:  # an allocator without statistics
        return {}


def largest_variables(namespace: Mapping[str, object], count: int) -> List[Tuple[str, int]]:
    """Counts tensors, variables, models, and lists of them."""
    if runtime.logical_gpu_count() is None:
        return []
    sizes = [(name, _gpu_bytes(value)) for name, value in list(namespace.items())]
    return sorted((entry for entry in sizes if entry[1]), key=lambda entry: -entry[1])[:count]


def _gpu_bytes(value: Any, depth: int = 2) -> int:
    tensorflow = sys.modules["tensorflow"]
    layers = sys.modules.get("keras.layers") or sys.modules.get("tensorflow.keras.layers")
    if type(value) in (list, tuple, dict):
        items = value.values() if type(value) is dict else value
        return sum(_gpu_bytes(item, depth - 1) for item in items) if depth else 0
    kind = type(value)  # not isinstance, which a proxy object may answer with code of its own
    if layers and issubclass(kind, getattr(layers, "Layer", ())):
        with contextlib.suppress(ValueError):  # a model that has not been built
            return sum(_gpu_bytes(getattr(weight, "_value", weight)) for weight in value.weights)
    is_data = kind.__name__ == "EagerTensor" or issubclass(kind, tensorflow.Variable)
    if is_data and "GPU" in value.device:
        return int((value.shape.num_elements() or 0) * value.dtype.size)
    return 0
