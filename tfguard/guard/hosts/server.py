"""Asks the Jupyter server that started this kernel to restart it."""

import json
import os
import threading
import urllib.request
from http.client import HTTPException
from typing import Callable

from tfguard.base.faults import contained


def request_restart(connection_file: str, otherwise: Callable[[], None]) -> None:
    """From a thread, since the server first waits for this kernel to shut down."""

    @contained()
    def run() -> None:
        try:
            _post_restart(connection_file)
        except (OSError, ValueError, KeyError, HTTPException):
            otherwise()

    threading.Thread(target=run, name="tfguard-restart", daemon=True).start()


def _post_restart(connection_file: str) -> None:
    folder, name = os.path.split(connection_file)
    kernel_id = name[len("kernel-") : -len(".json")]
    # The server describes itself to its own account in a file beside the connection files.
    path = os.path.join(folder, "jpserver-{}.json".format(os.environ["JPY_PARENT_PID"]))
    with open(path, encoding="utf-8") as file:
        server = json.load(file)
    token = server["token"] or os.environ.get("JUPYTERHUB_API_TOKEN", "")
    request = urllib.request.Request(
        f"{server['url'].rstrip('/')}/api/kernels/{kernel_id}/restart",
        data=b"",
        headers={"Authorization": f"token {token}"},
    )
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    without_proxy.open(request, timeout=60).close()
