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
    for each in chain(error):
        own = framework_message(each)
        # Not str(error) or error.args: the user's own exceptions may have made anything of those.
        texts = vars(BaseException)["args"].__get__(each) if own is None else [own]
        message = " ".join(text[-20000:] for text in texts if isinstance(text, str))
        lines.insert(0, f"{type(each).__name__}: {message}")
    return "\n".join(lines)


def chain(error: Optional[BaseException]) -> List[BaseException]:
    """The error, and the few that led to it."""
    errors: List[BaseException] = []
    while error is not None and len(errors) < 5:
        errors.append(error)
        context = None if error.__suppress_context__ else error.__context__
        error = context if error.__cause__ is None else error.__cause__
    return errors


def is_repeat(finding: Finding, earlier: Optional[Finding]) -> bool:
    """Whether nothing about it is new."""
    return earlier is not None and _substance(finding) == _substance(earlier)


def _substance(finding: Finding) -> object:
    holders = [(h.pid, h.used_bytes) for h in (finding.gpu and finding.gpu.holders) or ()]
    return finding.summary, finding.details, finding.remedies, holders
