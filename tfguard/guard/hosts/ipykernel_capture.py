"""ipykernel's own capture of fd 2: a thread that reads a pipe and publishes what it finds."""

import contextlib
import sys
import time

_PAUSE_SECONDS, _MOST_PAUSES = 0.002, 500


def catch_up() -> None:
    """Waits until it has published all that it was given, so that lines land in their own cell."""
    pipe = getattr(sys.stderr, "_fid", None)
    if pipe is None or sys.platform == "win32":
        return
    import fcntl
    import termios

    with contextlib.suppress(OSError):
        for _attempt in range(_MOST_PAUSES):
            unread = any(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)))
            if not unread and _is_waiting_for_more(pipe):
                return
            time.sleep(_PAUSE_SECONDS)


def _is_waiting_for_more(pipe: int) -> bool:
    """An empty pipe is not enough: the thread may still hold the last bytes that it read."""
    thread = getattr(getattr(sys.stderr, "watch_fd_thread", None), "native_id", None)
    try:
        # "running", or the number and the arguments of the call that the thread is blocked in.
        with open(f"/proc/self/task/{thread}/syscall") as call:
            return call.read().split()[1:2] == [hex(pipe)]
    except OSError:  # only Linux tells; elsewhere a pause is mostly enough
        time.sleep(_PAUSE_SECONDS)
        return True
