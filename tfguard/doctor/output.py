"""The doctor's answer as plain text, and as JSON."""

from dataclasses import asdict
from typing import List, Sequence

from tfguard.base.locale import N_, _
from tfguard.doctor.model import Check, Checkup
from tfguard.render import findings, layout, schema

_RESULTS = {
    "ok": N_("ok"),
    "error": N_("ERROR"),
    "warning": N_("warning"),
    "unknown": N_("unknown"),
}


def text(checkup: Checkup, width: int) -> str:
    parts = [table(checkup.checks), *(findings.full(found, width) for found in checkup.findings)]
    if checkup.steps:
        parts.append("\n".join(_steps(checkup, width)))
    elif any(check.result == "unknown" for check in checkup.checks) and not checkup.findings:
        parts.append(_("Nothing is known to be wrong, but not everything could be checked."))
    elif not checkup.findings:
        parts.append(_("Everything that was checked fits."))
    return "\n\n".join(parts)


def as_json(checkup: Checkup) -> str:
    return schema.findings(
        checkup.findings,
        checks=[asdict(check) for check in checkup.checks],
        steps=[asdict(step) for step in checkup.steps],
        libraries=[asdict(library) for library in checkup.environment.libraries],
    )


def table(checks: Sequence[Check]) -> str:
    """Nothing is wrapped, so that a path can be copied."""
    results = [_(_RESULTS[check.result]) for check in checks]
    first = max(map(layout.width, results)) + 2
    second = max(layout.width(check.title) for check in checks) + 2
    return "\n".join(
        layout.pad(result, first)
        + layout.pad(check.title, second)
        + check.text.replace("\n", "\n" + " " * (first + second))
        for result, check in zip(results, checks)
    )


def _steps(checkup: Checkup, width: int) -> List[str]:
    if checkup.environment.system == "windows":
        lines = [_("The smallest change that should work, in the command prompt (not PowerShell):")]
    else:
        lines = [_("The smallest change that should work, in a terminal:")]
    for number, step in enumerate(checkup.steps, 1):
        lines += ["", *layout.wrap(step.summary, width, f"{number}. ", "   ")]
        lines += ["     " + command for command in (step.command or "").splitlines()]
    return lines
