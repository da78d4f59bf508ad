"""`status`, and the bare `%tfguard`."""

import os
import time

from tfguard.base.locale import N_
from tfguard.commands.command import JSON, Command, Reply, Request
from tfguard.gpu import processes
from tfguard.render import schema, status


def _status(request: Request) -> Reply:
    guard, snapshot = request.guard, request.guard.policy.sampler.snapshot()
    if JSON.name in request.options:
        everyone = processes.name_holders(snapshot, [os.getpid()], guard.policy.folder, most=None)
        return Reply(schema.status(guard.status(everyone)))
    return Reply(status.text(guard.status(snapshot), guard.host.width()))


def _panel(request: Request) -> Reply:
    return Reply(status.dated(_status(request).text, time.localtime()), opens_panel=True)


PANEL = Command("", _panel, N_("the live panel"), 10)
STATUS = Command(
    "status", _status, N_("the policy, and who holds each GPU"), 11, "", (JSON,), in_terminal=True
)
