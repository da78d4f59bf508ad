"""What XLA compiles with is missing."""

from typing import Optional

from tfguard.base.locale import N_, _
from tfguard.diagnosis.case import Case, Cause, Verdict
from tfguard.diagnosis.signs import Sign
from tfguard.model.findings import Remedy

# Either may also be only a warning, after which TensorFlow lets the driver compile.
NO_LIBDEVICE = Sign(
    "libdevice not found at",
    "libdevice is required by this HLO module but was not found",
    "error: Can't find libdevice directory",
)
NO_PTXAS = Sign(
    "No PTX compilation provider is available",
    "Can't find ptxas binary. You can pass the flag",
    "ptxas returned an error during compilation of ptx to sass",
    "OP_REQUIRES failed at ... ptxas",
    "OP_REQUIRES failed at ... nvlink",
    "(0) Not found: ./bin/ptxas",
    "InternalError: ... ptxas",
    "NotFoundError: ... ptxas",
    "RuntimeError: ... ptxas",
)
OLD_PTXAS = Sign(
    "ptxas too old", "ptxas does not support CC", "is not defined for option 'gpu-name'"
)
COMPILATION_FAILED = Sign("UNKNOWN: JIT compilation failed", "JIT compilation failed. [")


def _judge_toolchain(case: Case) -> Optional[Verdict]:
    firm = case.found(NO_LIBDEVICE, NO_PTXAS)
    if not firm and not case.found(COMPILATION_FAILED):
        return None
    summary = _("TensorFlow could not compile for the GPU, because it found no usable {tool}.")
    point = _("Or point to a CUDA toolkit: XLA_FLAGS=--xla_gpu_cuda_data_dir=FOLDER")
    install = _("Install the cuda-nvcc package of your CUDA version")
    if case.found(OLD_PTXAS):
        install = _("Install a newer cuda-nvcc package, as this ptxas does not know the card")
    return Verdict(
        summary.format(tool="ptxas" if case.found(NO_PTXAS) else "libdevice"),
        firm + case.found(COMPILATION_FAILED),
        remedies=[
            Remedy("install-nvcc", install),
            Remedy("set-cuda-folder", point),
        ],
        confidence="certain" if firm else "possible",
    )


TOOLCHAIN_MISSING = Cause(
    "toolchain-missing",
    N_("XLA finds no ptxas or no libdevice."),
    N_(
        "XLA compiles GPU code while the program runs, with ptxas and libdevice from CUDA's "
        "compiler package. The runtime libraries alone do not include them. Keras uses XLA by "
        "default since TensorFlow 2.11 for its optimizers, and since Keras 3 for whole models."
    ),
    _judge_toolchain,
    "model.compile(optimizer, loss, jit_compile=False)  # avoids most uses of XLA",
)
