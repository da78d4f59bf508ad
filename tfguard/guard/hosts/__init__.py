"""An adapter for each place where tfguard runs, with the workarounds that this place needs."""

import os
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfguard.guard.hosts.host import Host


def detect(shell: Any) -> "Host":
    """`shell` is None in a plain script."""
    from tfguard.guard.hosts import host, jupyter, spyder, terminal

    if shell is None:
        return host.Host()
    if getattr(shell, "kernel", None) is None:
        return terminal.Terminal(shell)
    # Spyder's kernel can also be run by a Jupyter server.
    under_server = "JPY_SESSION_NAME" in os.environ and "SPY_PARENT_PID" not in os.environ
    if "spyder" not in type(shell.kernel).__module__ or under_server:
        return jupyter.Jupyter(shell)
    return spyder.Spyder(shell)


def before_first_cell(shell: Any) -> None:
    """It runs in dormant kernels too, and so imports an adapter only where one has work."""
    if "spyder_kernels" in sys.modules:
        from tfguard.guard.hosts import spyder

        spyder.exempt_from_reloading(shell)
