"""The memory policies that a notebook has failed under, so that no remedy offers one again."""

import json
import time
from typing import Tuple

from tfguard.model import codec
from tfguard.model.policy import FailedPolicy, MemoryPolicy
from tfguard.state.remembered import Remembered

KEEP_SECONDS = 24 * 3600  # after that the notebook is likely to do other work
_KEY, _MOST = "failed", 12


def read(remembered: Remembered) -> Tuple[FailedPolicy, ...]:
    try:
        stored = [codec.decode(FailedPolicy, e) for e in json.loads(remembered.get(_KEY) or "[]")]
    except (ValueError, TypeError):
        return ()
    return tuple(entry for entry in stored if entry.time > time.time() - KEEP_SECONDS)


def add(remembered: Remembered, policy: MemoryPolicy, cause: str) -> None:
    others = [entry for entry in read(remembered) if (entry.policy, entry.cause) != (policy, cause)]
    remembered.set(_KEY, codec.dumps([*others, FailedPolicy(policy, cause, time.time())][-_MOST:]))


def forget(remembered: Remembered) -> None:
    remembered.forget(_KEY)
