"""Lines that look like trouble and are none."""

from typing import Optional

from tfguard.base.locale import N_, _
from tfguard.diagnosis import memory_signs
from tfguard.diagnosis.case import Case, Cause, Verdict
from tfguard.diagnosis.signs import Sign

REGISTERED_TWICE = Sign("Attempting to register factory for plugin", "placer already registered")
TENSORRT = Sign("dynamic library 'libnvinfer", "TF-TRT Warning", "some TensorRT libraries")
NUMA = Sign("NUMA node read from SysFS", "could not open file to read NUMA node")
LOG_BANNER = Sign("All log messages before absl::InitializeLog()")
CPU_FEATURES = Sign("Your CPU supports instructions", "library wasn't compiled to use")
SOFT_ALLOCATION = Sign("The caller indicates that this is not a failure")
TUNING = Sign(
    "Delay kernel timed out",
    "Relying on driver to perform ptx compilation",
    "We fallback to the NVIDIA driver for some compilation",
)

_TOPICS = {
    REGISTERED_TWICE: N_("registering twice"),
    TENSORRT: "TensorRT",
    NUMA: "NUMA",
    LOG_BANNER: "absl::InitializeLog",
    CPU_FEATURES: N_("CPU instructions"),
    SOFT_ALLOCATION: N_("memory for a faster algorithm"),
    TUNING: N_("kernel tuning"),
}


def _judge(case: Case) -> Optional[Verdict]:
    clues = case.found(*_TOPICS)
    if case.found(memory_signs.POOL_FULL, *memory_signs.HANDLES):  # then memory really is short
        clues = [clue for clue in clues if clue.sign is not SOFT_ALLOCATION]
    if not clues:
        return None
    topics = ", ".join(dict.fromkeys(_(_TOPICS[clue.sign]) for clue in clues))
    summary = _("Nothing is wrong in TensorFlow's lines about {topics}.").format(topics=topics)
    return Verdict(summary, clues, confidence="certain", severity="note")


HARMLESS = Cause(
    "harmless",
    N_("Alarming lines that mean nothing."),
    N_(
        "A healthy TensorFlow logs warnings, and even errors, about plugins registered twice, "
        "TensorRT, NUMA nodes and CPU instructions. Reinstalling does not remove them. Hiding them "
        "with TF_CPP_MIN_LOG_LEVEL=3 also hides the lines that explain real failures."
    ),
    _judge,
)
