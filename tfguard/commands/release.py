"""`release`: drops what the last traceback and the output cache keep alive."""

import gc
import re
import sys
import traceback
from typing import Any, Optional

from tfguard.base.locale import N_, _
from tfguard.base.untrusted import clean
from tfguard.commands.command import Button, Command, Question, Reply, Request
from tfguard.guard.core import Guard
from tfguard.model.sizes import format_size

_LISTED = 5


def _release(request: Request) -> Question:
    guard = request.guard

    def run() -> Reply:
        before = _in_use(guard)
        _drop_tracebacks(guard.shell)
        _drop_outputs(guard.shell)
        gc.collect()
        after = _in_use(guard)
        if before is None or after is None:
            lines = [_("Released. This TensorFlow does not say how much went back to its pool.")]
        else:
            message = _(
                "{freed} went back to TensorFlow's pool, and {used} is still in use. Other "
                "processes get the pool only when this kernel ends."
            )
            freed = format_size(max(before - after, 0))
            lines = [message.format(freed=freed, used=format_size(after))]
        largest = guard.policy.framework.largest_variables(guard.shell.user_ns, _LISTED)
        if largest:
            lines.append(_("The largest variables on the GPU, which `del` would free:"))
            lines += [f"{format_size(size):>11}  {clean(name, 60)}" for name, size in largest]
        return Reply("\n".join(lines))

    question = _(
        "Drop the last traceback and the cached outputs? %debug, Out and _ will lose them."
    )
    return Question(question, run)


def _in_use(guard: Guard) -> Optional[int]:
    by_card = guard.bytes_in_use()
    return sum(by_card.values()) if by_card else None


def _drop_outputs(shell: Any) -> None:
    if shell.displayhook.do_full_cache:
        shell.displayhook.flush()
    # IPython keeps a second reference to each, to hide it from %who.
    for name in [name for name in shell.user_ns_hidden if re.fullmatch(r"_+|_\d+", name)]:
        shell.user_ns_hidden[name] = shell.user_ns.get(name)


def _drop_tracebacks(shell: Any) -> None:
    error, seen = getattr(sys, "last_value", None), set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        traceback.clear_frames(error.__traceback__)
        for frame, _line in traceback.walk_tb(error.__traceback__):
            # IPython made a copy of the locals to print them. Reading them again renews it.
            frame.f_locals  # noqa: B018
        error = error.__cause__ or error.__context__
    for name in ("last_exc", "last_type", "last_value", "last_traceback"):
        vars(sys).pop(name, None)
    shell.InteractiveTB.tb = shell.last_execution_result = None


_BUTTON = Button(lambda value: _("Release"))
RELEASE = Command("release", _release, N_("drop tracebacks and outputs"), 53, button=_BUTTON)
