"""Do the installed versions fit, and what is the least change? Pure, apart from `survey`."""

from tfguard.doctor import plan
from tfguard.doctor.checks import hardware, software, toolkit
from tfguard.doctor.installation import Installation
from tfguard.doctor.model import Checkup, Environment

_SEVERITIES = ("error", "warning", "note")
_EXAMINATIONS = (
    software.system,
    software.tensorflow,
    hardware.driver,
    hardware.cards,
    toolkit.libraries,
    toolkit.cudnn,
    toolkit.toolchain,
    software.log_level,
    software.autoload,
)


def examine(environment: Environment) -> Checkup:
    setup = Installation.of(environment)
    results = [examination(setup) for examination in _EXAMINATIONS]
    checks = tuple(check for result in results for check in result.checks)
    findings = [finding for result in results for finding in result.findings]
    findings.sort(key=lambda finding: _SEVERITIES.index(finding.severity))
    return Checkup(environment, checks, tuple(findings), plan.steps(setup, findings))
