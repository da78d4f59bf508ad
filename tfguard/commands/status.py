"""`status`, and the bare `%tfguard`."""

import time

from tfguard.base.locale import N_
from tfguard.commands.command import JSON, Command, Reply, Request
from tfguard.render import schema, status


def _status(request: Request) -> Reply:
    policy = request.guard.policy
    current = policy.status(policy.sampler.snapshot())
    if JSON.name in request.options:
        return Reply(schema.status(current))
    return Reply(status.text(current, request.guard.host.width()))


def _panel(request: Request) -> Reply:
    return Reply(status.dated(_status(request).text, time.localtime()), opens_panel=True)


PANEL = Command("", _panel, N_("the live panel"), 10)
STATUS = Command(
    "status", _status, N_("the policy, and who holds each GPU"), 11, "", (JSON,), in_terminal=True
)
