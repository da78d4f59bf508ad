"""A death or a GPU error that no other cause explains."""

import re
from typing import Optional

from tfguard.base.locale import N_, _
from tfguard.base.untrusted import clean
from tfguard.diagnosis.case import Case, Cause, Verdict
from tfguard.diagnosis.signs import Sign

DEATH = Sign(
    ".cc:{:int}] Check failed",
    ".h:{:int}] Check failed",
    ".cc:{:int}] Non-OK-status",
    ".h:{:int}] Non-OK-status",
    "Segmentation fault",
    "(core dumped)",
    "interrupted by signal 11",
    "interrupted by signal 6",
    "核心已转储",
    "Fatal Python error",
    "Windows fatal exception",
    "exit code -1073740791",
    "exit code -1073741819",
    "KernelRestarter: restarting kernel",
    "appears to have died",
    "Kernel died, restarting",
    "The Kernel crashed while executing",
    "内核似乎挂掉了",
)
_FATAL_MESSAGE = re.compile(r"(?:^|\d: )F[\d :.]+\S+:\d+\] (.+)", re.MULTILINE)


def _judge_crash(case: Case) -> Optional[Verdict]:
    if case.crash is None and (case.facts or not case.found(DEATH)):
        return None  # in a kernel that lives, such a line is a child's
    summary = _("The process died in native code, and tfguard cannot tell why.")
    details = [_("Running the same code on the CPU shows whether the GPU is involved.")]
    if case.crash is None:
        details.append(
            _(
                "The cause is usually in the terminal that runs Jupyter. Or run the code again "
                "with tfguard loaded, which keeps that log."
            )
        )
    if case.crash and not case.found(DEATH):
        messages = _FATAL_MESSAGE.findall(case.crash.last_output[-20000:])
        if messages:
            details.insert(0, _('Its last words were "{line}".').format(line=clean(messages[-1])))
    allowances = case.facts.policy.allowances if case.facts else ()
    if any((card.taken_bytes or 0) > 0.8 * card.total_bytes for card in allowances):
        details.append(
            _("Others held most of the GPU, and XLA can crash when cuDNN finds no room.")
        )
    deaths = case.found(DEATH)
    clues = deaths[:1] + case.found(GPU_ERROR) + deaths[1:]
    return Verdict(summary, clues, details, confidence="certain" if case.crash else "likely")


NATIVE_CRASH = Cause(
    "native-crash",
    N_("The process died in native code, and no rule explains it."),
    N_(
        "An abort or a segmentation fault ends the process at once, with no Python exception. "
        "Any compiled library can cause one. Python's faulthandler shows which line was running."
    ),
    _judge_crash,
    'import faulthandler\nfaulthandler.enable(open("crash.txt", "w"))',
    last_resort=True,
)

GPU_ERROR = Sign(
    "CUDA_ERROR_",
    "failed to run cuBLAS routine",
    "CUDNN_STATUS_BAD_PARAM",
    "CUDNN_STATUS_MAPPING_ERROR",
    "Error: CUDNN_STATUS_",
    "Error: CUBLAS_STATUS_",
    "NCCL: unhandled",
    "NCCL WARN failed",
    "NCCL WARN Cuda failure",
    "cudaGetDevice() failed",
    "CUDA runtime implicit initialization",
    "failed initializing StreamExecutor",
    "InternalError: Failed to create session",
)


def _judge_unrecognized(case: Case) -> Optional[Verdict]:
    if not case.found(GPU_ERROR):
        return None
    summary = _("TensorFlow logged a GPU error, and tfguard cannot tell its cause.")
    detail = _("The first error in the log is usually the one to look up.")
    return Verdict(summary, case.found(GPU_ERROR), [detail], [], "possible", "warning")


UNRECOGNIZED = Cause(
    "unrecognized",
    N_("A GPU error line that no rule explains."),
    N_("tfguard names a cause only on evidence that it knows. Please report such a line."),
    _judge_unrecognized,
    last_resort=True,
)
