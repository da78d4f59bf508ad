"""Takes one whole look at the cards. Only the sampler's thread calls it: it may never return."""

import collections
import os
import threading
import time
from typing import Callable, Collection, Deque, Optional

from tfguard.base.faults import contained
from tfguard.gpu import nvml, processes, visibility
from tfguard.model.gpus import Sample, Xid
from tfguard.state.folder import Folder

_XID_WAIT_SECONDS = 5


class CardReader:
    """Once `on_xid` is set, it also listens for the driver's error events, until that is unset."""

    def __init__(self, folder: Folder) -> None:
        self.own_pids: Callable[[], Collection[int]] = lambda: {os.getpid()}
        self.on_xid: Optional[Callable[[], None]] = None
        self._folder = folder
        self._events: Optional[nvml.XidEvents] = None
        self._xids: Deque[Xid] = collections.deque(maxlen=20)

    rest = staticmethod(nvml.stop)

    def read(self) -> Sample:
        snapshot = visibility.mark_visible(nvml.snapshot())
        if self.on_xid and self._events is None and snapshot.gpus:
            self._events = nvml.XidEvents([g for g in snapshot.gpus if g.visible is not False])
            listening = (self._events, self.on_xid)
            try:
                threading.Thread(None, self._listen, "tfguard-xids", listening, daemon=True).start()
            except RuntimeError:  # at a limit on processes; the next sample tries again
                self._events.close()
                self._events = None
        return Sample(
            processes.name_holders(snapshot, self.own_pids(), self._folder),
            tuple(map(nvml.reading, snapshot.gpus)),
            tuple(self._xids) if self._events and self._events.available else None,
        )

    @contained()
    def _listen(self, events: nvml.XidEvents, on_xid: Callable[[], None]) -> None:
        while events.available and self.on_xid:
            xid = events.wait(_XID_WAIT_SECONDS)
            if xid:
                self._xids.append(xid)
                on_xid()  # at once, as an abort may follow
                time.sleep(0.05)  # so that a storm of them does not take a whole core
        events.close()
        if events.available:  # so it was told to stop, and may be told to listen again
            self._events = None
