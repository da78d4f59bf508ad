"""Spreads kernels that start together over the cards, before any has taken memory."""

import os
from typing import Dict, List, Optional, Sequence

from tfguard.gpu import processes
from tfguard.model.gpus import Gpu
from tfguard.policy.choice import freest
from tfguard.state.folder import Folder

_ATTEMPTS = 32


class Claim:
    """A file "claim-CARD-SLOT" that names this process. Only one process can create a name."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._name: Optional[str] = None

    def take(self, gpus: Sequence[Gpu]) -> Gpu:
        self.release()
        account = os.getuid() if hasattr(os, "getuid") else 0
        for _attempt in range(_ATTEMPTS):
            taken = self._live_claims(gpus)
            gpu = freest(gpus, {index: len(names) for index, names in taken.items()}, account)
            slots = (f"claim-{gpu.index}-{slot}" for slot in range(len(taken[gpu.index]) + 1))
            name = next(name for name in slots if name not in taken[gpu.index])
            if self._folder.write(name, processes.identity(os.getpid()), exclusive=True):
                self._name = name
            if self._name or name not in self._folder.names(name):
                break  # else another kernel was quicker
        return gpu

    def release(self) -> None:
        if self._name:
            self._folder.remove(self._name)
            self._name = None

    def _live_claims(self, gpus: Sequence[Gpu]) -> Dict[int, List[str]]:
        live: Dict[int, List[str]] = {gpu.index: [] for gpu in gpus}
        for index, names in live.items():
            for name in self._folder.names(f"claim-{index}-"):
                if processes.is_alive(self._folder.read(name, str) or ""):
                    names.append(name)
                else:
                    self._folder.remove(name)
        return live
