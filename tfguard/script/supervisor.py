"""Runs a child process so that to its caller, this process behaves as the child does."""

import contextlib
import ctypes
import functools
import signal
import subprocess
import sys
from typing import Dict, Optional, Sequence, Tuple

from tfguard.capture.recorder import oom
from tfguard.script.signals import Relay

_SET_PARENT_DEATH_SIGNAL = 1
_POLL_SECONDS = 0.05


def supervise(command: Sequence[str], environment: Dict[str, str]) -> Optional[Tuple[int, bool]]:
    """The child's return code, and whether the OOM killer ran at its end; None if it cannot start.

    The child stays in this process's group, so that what is sent to the group reaches its workers.
    """
    oom_watch = oom.OomWatch(oom.counter_file())
    with contextlib.closing(Relay()) as relay:
        try:
            child = _start(command, environment)
        except OSError:
            return None
        relay.start_witness(command[1:])
        while True:
            try:
                return child.wait(_POLL_SECONDS), oom_watch.killer_ran()
            except subprocess.TimeoutExpired:
                relay.pass_on(child)
                oom_watch.tick()


def _start(command: Sequence[str], environment: Dict[str, str]) -> "subprocess.Popen[bytes]":
    if sys.platform == "win32":
        return subprocess.Popen(command, env=environment, stderr=2)
    prepare = None
    if sys.platform == "linux":  # SIGKILL cannot be passed on, so have Linux do it
        prepare = functools.partial(
            ctypes.CDLL(None).prctl, _SET_PARENT_DEATH_SIGNAL, signal.SIGKILL
        )
    return subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=prepare)
