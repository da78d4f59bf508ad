"""Runs a child process so that to its caller, this process behaves as the child does."""

import contextlib
import ctypes
import functools
import os
import signal
import subprocess
import sys
from typing import Dict, List, Optional, Sequence, Tuple

from tfguard.capture.recorder import oom

_FROM_KEYBOARD = ("SIGINT", "SIGQUIT")
_PASSED_ON = ("SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_SET_PARENT_DEATH_SIGNAL = 1


def supervise(command: Sequence[str], environment: Dict[str, str]) -> Tuple[int, bool]:
    """The child's return code, and whether the OOM killer ran as it ended.

    Each signal must reach the child once. A terminal sends Ctrl-C to both processes by itself.
    Without one the child gets a group of its own, as else a signal to the group would come twice.
    """
    at_terminal = _in_foreground() is not None
    early: List[int] = []
    child = None

    def pass_on(number: int, frame: object = None) -> None:
        with contextlib.suppress(ProcessLookupError):
            if child is None:
                early.append(number)
            elif not at_terminal and sys.platform != "win32":
                os.killpg(child.pid, number)
            elif signal.Signals(number).name in _PASSED_ON or not _in_foreground():
                child.send_signal(number)

    for name in _FROM_KEYBOARD + _PASSED_ON:
        # What is ignored, as under nohup, stays so for the child.
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), pass_on)
    oom_watch = oom.OomWatch(oom.counter_file())
    if sys.platform == "win32":
        child = subprocess.Popen(command, env=environment, stderr=2)
    else:
        prepare = functools.partial(_prepare, at_terminal)
        child = subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=prepare)
    for number in early:
        pass_on(number)
    while True:
        try:
            return child.wait(oom.INTERVAL_SECONDS), oom_watch.killer_ran()
        except subprocess.TimeoutExpired:
            oom_watch.tick()


def _in_foreground() -> Optional[bool]:
    """None without a terminal."""
    if sys.platform == "win32":
        return True
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return None


def _prepare(at_terminal: bool) -> None:
    if not at_terminal and sys.platform != "win32":
        os.setpgid(0, 0)
    if sys.platform == "linux":  # SIGKILL cannot be passed on, so have Linux do it
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
