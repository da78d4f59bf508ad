"""Which findings are worth a user's attention in the middle of their work. Pure."""

from typing import AbstractSet, Callable, List, Optional, Sequence

from tfguard.model.facts import Facts
from tfguard.model.findings import Finding

_WITHOUT_CUDA = ("cpu-by-choice", "other-gpu")


def worth_saying(
    findings: Sequence[Finding], facts: Facts, failed: bool, told: AbstractSet[str]
) -> List[Finding]:
    """`failed`: TensorFlow raised an error. `told`: the causes that this process has named."""
    if facts.snapshot.problem == "no-gpu" or facts.runtime.device in _WITHOUT_CUDA:
        return []
    if not failed:  # a guess is no reason to doubt work that went well
        findings = [finding for finding in findings if finding.confidence != "possible"]
    if told - {"harmless"}:
        findings = [finding for finding in findings if finding.cause != "cpu-fallback"]
    problems = [finding for finding in findings if finding.severity != "note"]
    return problems or [finding for finding in findings if finding.cause not in told]


def describe_error(
    error: Optional[BaseException], framework_message: Callable[[BaseException], Optional[str]]
) -> str:
    """The error and those behind it, as a log would have them, but without any source."""
    lines: List[str] = []
    while error is not None and len(lines) < 5:
        own = framework_message(error)
        # Not str(error) or error.args: the user's own exceptions may have made anything of those.
        texts = vars(BaseException)["args"].__get__(error) if own is None else [own]
        message = " ".join(text[-20000:] for text in texts if isinstance(text, str))
        lines.insert(0, f"{type(error).__name__}: {message}")
        context = None if error.__suppress_context__ else error.__context__
        error = context if error.__cause__ is None else error.__cause__
    return "\n".join(lines)
