"""A file for each guarded kernel that has imported TensorFlow, so that others can name it.

It is written again as each cell begins and ends, so its age is how long the kernel has been idle.
"""

import contextlib
import dataclasses
import os
from dataclasses import dataclass
from typing import Callable, Optional

from tfguard.state.folder import Folder, encode


@dataclass(frozen=True)
class Session:
    """`process` is the pid with its start time. `notebook` is the key of its settings."""

    process: str
    notebook: str
    name: Optional[str] = None
    busy: bool = True


@dataclass(frozen=True)
class KernelStatus:
    session: Session
    idle_seconds: Optional[int]


class SessionFile:
    def __init__(self, folder: Folder, pid: int, session: Session) -> None:
        self._folder, self._name = folder, f"session-{pid}"
        self._idle = encode(dataclasses.replace(session, busy=False))
        self._busy = encode(dataclasses.replace(session, busy=True)).ljust(len(self._idle))
        written = folder.write(self._name, session)
        self._descriptor = folder.hold_open(self._name) if written else None

    def remove(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with contextlib.suppress(OSError):
                os.close(descriptor)
        self._folder.remove(self._name)

    def mark(self, is_busy: bool) -> None:
        if self._descriptor is None:
            return
        try:
            os.lseek(self._descriptor, 0, os.SEEK_SET)
            os.write(self._descriptor, self._busy if is_busy else self._idle)
        except OSError:  # better no file than one that invites others to stop a busy kernel
            self.remove()


def find(folder: Folder, pid: int) -> Optional[KernelStatus]:
    session, age = folder.read(f"session-{pid}", Session), folder.age(f"session-{pid}")
    if session is None or age is None:
        return None
    return KernelStatus(session, None if session.busy else max(int(age), 0))


def drop_ended(folder: Folder, is_alive: Callable[[str], bool]) -> None:
    for name in folder.names("session-"):
        session = folder.read(name, Session)
        if session and not is_alive(session.process):
            folder.remove(name)
