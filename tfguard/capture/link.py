"""The kernel's side of one recorder: starts it, talks to it, and takes over if it dies."""

import array
import contextlib
import json
import os
import select
import socket
import sys
import threading
from typing import Any, Dict, Optional, Sequence

from tfguard.base.faults import contained
from tfguard.capture import launch, stderr
from tfguard.model import codec

_SILENCE_SECONDS = 10


class RecorderLink:
    """Points fd 2 at a new recorder, which passes everything on to where fd 2 went before."""

    def __init__(self, notes: Dict[str, Any], keep_open: Sequence[int] = ()) -> None:
        self._pid = os.getpid()
        self._sending, self._switching = threading.Lock(), threading.Lock()
        self._received = b""
        self._requests = 0
        self._has_news = False
        self._closed = False
        # The reading end stays open here too, so that a write to fd 2 never breaks.
        self._process, self._control, self._reader, self._writer = launch.start_recorder(keep_open)
        self._control.settimeout(_SILENCE_SECONDS)
        self._host = os.dup(2)
        self._pipe = stderr.identify(self._writer)
        self._descriptors = {self._host, self._reader, self._writer}
        if hasattr(os, "register_at_fork"):
            # A fork that becomes a daemon must not keep the host's stderr open.
            os.register_at_fork(after_in_child=self._close_descriptors)
        self.note(pid=self._pid, **notes)
        threading.Thread(target=self._take_over, name="tfguard-watchdog", daemon=True).start()
        with self._switching:
            if not self._closed:
                stderr.point_at(self._writer)

    @property
    def is_open(self) -> bool:
        return not self._closed and os.getpid() == self._pid

    def owns_stderr(self) -> bool:
        return stderr.identify() == self._pipe

    def note(self, **notes: Any) -> None:
        """Leaves something with the recorder, for the event of a death."""
        self._send({"do": "note", **notes})

    def ask(self, action: str, descriptor: Optional[int] = None) -> str:
        """Returns once all that was written before has been passed on."""
        self._requests += 1
        if not self._send({"do": action, "id": self._requests}, descriptor):
            return ""
        while True:
            line = self._read_line()
            if line is None:
                return ""
            with contextlib.suppress(ValueError):  # the rest of a reply that was interrupted
                reply = json.loads(line.decode())
                if reply["id"] == self._requests:
                    return str(reply["text"])
            self._has_news = True

    def take(self) -> str:
        """What was written since the last take. Most cells write nothing, and need not ask."""
        if not (self.is_open and self._may_have_output()):
            return ""
        text = self.ask("take")
        self._has_news = False
        return text

    def intercept(self) -> int:
        """Takes fd 2 back from a borrower, who still gets the output. Returns the borrower's."""
        borrower = os.dup(2)
        self.ask("divert", borrower)
        with self._switching:
            if not self._closed:
                stderr.point_at(self._writer)
        return borrower

    def close(self) -> None:
        """Gives fd 2 back. The recorder ends by itself, once no child holds the pipe."""
        if self.is_open:
            self.note(goodbye=True)
            self.ask("flush")
            self._give_back()

    def _may_have_output(self) -> bool:
        if self._has_news or self._received or sys.platform == "win32":
            return True
        # The pipe first: the recorder announces output before it reads it.
        for descriptor in (self._reader, self._control.fileno()):
            poll = select.poll()
            poll.register(descriptor, select.POLLIN)
            if poll.poll(0):
                return True
        return False

    def _send(self, request: Dict[str, Any], descriptor: Optional[int] = None) -> bool:
        if not self.is_open:
            return False
        line = codec.dumps(request).encode() + b"\n"
        try:
            with self._sending:
                if descriptor is None or sys.platform == "win32":
                    self._control.sendall(line)
                else:
                    rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [descriptor]))
                    self._control.sendmsg([line], [rights])
        except OSError:
            self._kill()
            return False
        return True

    def _read_line(self) -> Optional[bytes]:
        while b"\n" not in self._received:
            try:
                data = self._control.recv(1 << 20)
            except OSError:
                data = b""
            if not data:  # dead or stuck; the watchdog takes over
                self._kill()
                return None
            self._received += data
        line, _, self._received = self._received.partition(b"\n")
        return line

    def _kill(self) -> None:
        # Before Python 3.9 this raises if the watchdog has just reaped the recorder.
        with contextlib.suppress(ProcessLookupError):
            self._process.kill()

    def _give_back(self) -> None:
        with self._switching:
            if not self._closed:
                self._closed = True
                if self.owns_stderr():
                    stderr.point_at(self._host)
                self._descriptors.discard(self._writer)
                os.close(self._writer)

    @contained()
    def _take_over(self) -> None:
        """When the recorder has ended, passes on what is left and what children still write."""
        self._process.wait()
        self._give_back()
        if sys.platform != "win32":
            os.set_blocking(self._reader, True)
        with contextlib.suppress(OSError):
            for data in iter(lambda: os.read(self._reader, 1 << 16), b""):
                while data:
                    data = data[os.write(self._host, data) :]
        self._close_descriptors()

    def _close_descriptors(self) -> None:
        self._control.close()
        while self._descriptors:
            with contextlib.suppress(OSError):
                os.close(self._descriptors.pop())
