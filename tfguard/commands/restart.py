"""`restart`."""

from tfguard.base.faults import UserError
from tfguard.base.locale import N_, _
from tfguard.commands.command import Button, Command, OutsideKernel, Question, Reply
from tfguard.guard.core import Guard


def restart(guard: Guard) -> Question:
    if not guard.host.is_kernel:
        raise UserError(
            _("IPython in a terminal cannot restart itself. Exit, and start it in the same shell.")
        )

    def run() -> Reply:
        reply = Reply(_("The kernel is being restarted. Then run the notebook's cells again."))
        guard.events.closing.publish(reply.text)
        guard.host.restart()
        return reply

    return Question(question(), run)


def question() -> str:
    return _("Restart this kernel? All its variables will be lost.")


def _from_outside(kernel: OutsideKernel, value: str) -> Question:
    def run() -> Reply:
        kernel.restart()
        return Reply("")

    return Question(question(), run)


RESTART = Command(
    "restart",
    lambda request: restart(request.guard),
    N_("restart this kernel"),
    51,
    button=Button(lambda value: _("Restart"), _from_outside),
)
