"""`stop PID`: ends another kernel, if it is certainly the user's own and idle."""

import os
import time
from typing import Callable, Optional

import psutil

from tfguard.base.faults import UserError
from tfguard.base.locale import N_, _
from tfguard.base.untrusted import clean
from tfguard.commands import restart
from tfguard.commands.command import Answer, Button, Command, Question, Reply, Request
from tfguard.diagnosis import remedies
from tfguard.gpu import processes
from tfguard.guard.startup_checks import STOPPED_BY
from tfguard.render import cards
from tfguard.settings.values import tidy
from tfguard.state.folder import Folder
from tfguard.state.remembered import Remembered
from tfguard.state.sessions import KernelStatus

_PATIENCE_SECONDS = 10


def _stop_from_here(request: Request) -> Question:
    guard = request.guard

    def lead_on(text: str) -> Answer:
        """To the restart, if the finding says that freeing the card is not enough."""
        offered = {remedy.id for finding in guard.reporter.last for remedy in finding.remedies}
        if not (offered >= {"stop", "restart"} and guard.host.is_kernel):
            return Reply(text)
        text += "\n" + _("This kernel gets the room only after a restart.")
        if not request.is_remedy:
            return Reply(text, needs_restart=True)
        question = restart.restart(guard)
        return Question(f"{text}\n{question.text}", question.on_yes)

    return _stop(guard.policy.folder, guard.host.name(), request.value, lead_on)


def _stop(
    folder: Folder, asker: Optional[str], text: str, when_stopped: Callable[[str], Answer] = Reply
) -> Question:
    """`asker` is the name that the stopped kernel's successor will give."""
    if not tidy(text).isdecimal() or len(text) > 9:
        raise UserError(_("stop needs the pid of a kernel. `%tfguard status` lists them."))
    pid = int(tidy(text))
    asked_about = _stoppable(folder, pid)
    name = clean(asked_about.session.name or "ipykernel", processes.NAME_LENGTH)

    def run() -> Answer:
        # The answer may have been hours in coming.
        session = check_again(pid, asked_about, _stoppable(folder, pid)).session
        notes = Remembered(folder, session.notebook)
        notes.set(STOPPED_BY, f"{asker or 'IPython'} (pid {os.getpid()})")
        if _terminate(pid, session.process):
            return when_stopped(
                _("{name} has been stopped, and its GPU memory is free.").format(name=name)
            )
        notes.forget(STOPPED_BY)
        return Reply(
            _("{name} did not end. Shut it down from Jupyter or Spyder.").format(name=name)
        )

    question = _("Stop {name} (pid {pid}, no cell run for {time})? All its variables will be lost.")
    idle = cards.duration(asked_about.idle_seconds or 0)
    return Question(question.format(name=name, pid=pid, time=idle), run)


def _stoppable(folder: Folder, pid: int) -> KernelStatus:
    return check(pid, processes.is_same_account(pid), processes.guarded_kernel(folder, pid))


def check(pid: int, same_account: Optional[bool], kernel: Optional[KernelStatus]) -> KernelStatus:
    if pid == os.getpid():
        refusal = _("pid {pid} is this kernel. Type `%tfguard restart` to restart it.")
    elif same_account is None:
        refusal = _("There is no process {pid}. `%tfguard status` lists those on the GPU.")
    elif not same_account:
        refusal = _("pid {pid} belongs to another account, so it was left. Ask its owner.")
    elif kernel is None:
        refusal = _("pid {pid} is not a kernel that tfguard guards, so it was left.")
    elif kernel.session.busy:
        refusal = _("pid {pid} is running a cell, so it was left. Try again when it is idle.")
    else:
        return kernel
    raise UserError(refusal.format(pid=pid))


def check_again(pid: int, asked_about: KernelStatus, now: KernelStatus) -> KernelStatus:
    if now.session.process != asked_about.session.process:
        raise UserError(_("pid {pid} is another process now, so it was left.").format(pid=pid))
    if now.since != asked_about.since:
        refusal = _("pid {pid} has run a cell since you were asked, so it was left. Try again.")
        raise UserError(refusal.format(pid=pid))
    return now


def _terminate(pid: int, identity: str) -> bool:
    try:
        psutil.Process(pid).terminate()
    except psutil.Error:
        return not processes.is_alive(identity)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while processes.is_alive(identity) and time.monotonic() < deadline:
        time.sleep(0.05)
    return not processes.is_alive(identity)


_BUTTON = Button(
    from_outside=lambda kernel, pid: _stop(kernel.folder, "Spyder", pid),
    is_possible=lambda folder, pid: bool(processes.guarded_kernel(folder, int(pid))),
    for_holder=remedies.stop,
)
STOP = Command("stop", _stop_from_here, N_("end another kernel"), 52, "PID", button=_BUTTON)
