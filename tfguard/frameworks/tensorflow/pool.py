"""Looks inside TensorFlow's pool, when that is safe."""

import sys
from typing import Dict, Optional, Sequence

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
