"""RAM has run out, though the error often looks like one of the GPU."""

from typing import Optional

from tfguard.base.locale import N_, _
from tfguard.diagnosis import memory_signs as signs
from tfguard.diagnosis.case import Case, Cause, Verdict
from tfguard.diagnosis.signs import Sign
from tfguard.model.findings import Remedy
from tfguard.model.sizes import format_size

OUTSIDE_TENSORFLOW = Sign(
    "MemoryError: Unable to allocate",
    "Out of memory: Killed process",
    "Out of memory: Kill process",
    "oom-kill event",
    "[Errno 12] Cannot allocate memory",
)
LARGE_ALLOCATION = Sign("exceeds 10% of free system memory", "exceeds 10% of system memory")
KILLED = Sign("system memory. Killed", "system memory. 已杀死", "finished with exit code 137")


def _judge(case: Case) -> Optional[Verdict]:
    remedy = Remedy(
        "use-less-ram", _("Load the data in parts, and shrink shuffle and cache buffers")
    )
    if case.crash and case.crash.oom_killed:
        summary = _("The system ended the process, because RAM (not GPU memory) had run out.")
        return Verdict(summary, remedies=[remedy])
    clues = case.found(signs.HOST_ALLOCATION_FAILED)
    if case.facts is None:  # in a cell, NumPy's own error says it all
        clues += case.found(OUTSIDE_TENSORFLOW)
        clues += case.found(KILLED) if case.found(LARGE_ALLOCATION) else []
    if not clues:
        return None
    request = case.number("request", signs.HOST_ALLOCATION_FAILED)
    figures = _("It asked for {request} in one piece.").format(request=format_size(request or 0))
    return Verdict(
        _("An allocation failed because RAM, not GPU memory, has run out."),
        clues,
        [figures if request else None],
        [remedy],
    )


HOST_OUT_OF_MEMORY = Cause(
    "host-out-of-memory",
    N_("RAM has run out, not GPU memory."),
    N_(
        "TensorFlow reports a lack of pinned RAM as CUDA_ERROR_OUT_OF_MEMORY too, and Linux ends "
        "a process that takes too much without a word. GPU memory settings do not help. In a "
        "container or a batch job, the limit may be far below the machine's RAM."
    ),
    _judge,
    "data = tf.data.Dataset.from_generator(batches, output_signature=signature)\nmodel.fit(data)",
)
