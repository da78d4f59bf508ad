"""Diagnoses a cell, a script or a death, shows the findings, and keeps the last ones."""

from typing import Callable, Optional, Sequence, Set

from tfguard.base.locale import _
from tfguard.base.untrusted import clean
from tfguard.guard.hosts.host import Host, Report
from tfguard.guard.startup_checks import CHANGED, STOPPED_BY
from tfguard.model.facts import Crash, Facts
from tfguard.model.findings import Finding
from tfguard.settings.chain import Settings, use_language
from tfguard.state import crashes
from tfguard.state.folder import Folder
from tfguard.state.remembered import Remembered


class Reporter:
    """Most kernels never fail, so diagnosis and rendering are imported only when one does."""

    def __init__(self, host: Host, on_report: Callable[[Report], None] = lambda _: None) -> None:
        self._host, self._on_report = host, on_report
        self.last: Sequence[Finding] = ()
        self.crash: Optional[Crash] = None  # if `last` is about one
        self.told: Set[str] = set()  # the causes that this process has named

    def report_run(
        self, log: str, exception: str, facts: Callable[[], Facts], failed: bool, always: bool
    ) -> bool:
        """Whether it said anything. Unless `always`, `facts` are asked for only given a clue."""
        from tfguard.diagnosis import engine, relevance

        case = engine.read([log], exception)
        if not (case.clues or always):
            return False
        known = facts()
        findings = relevance.worth_saying(engine.diagnose(case, known), known, failed, self.told)
        self.keep(findings)
        for finding in findings:
            self._show(finding, is_repeat=finding.cause in self.told)
        self.told.update(finding.cause for finding in findings)
        return bool(findings)

    def report_crash(self, crash: Crash, earlier: bool = False) -> None:
        from tfguard.diagnosis import engine
        from tfguard.render.findings import death

        self.last, self.crash = engine.diagnose_crash(crash)[:1], crash
        self._show(self.last[0], death(crash, earlier))

    def keep(self, findings: Sequence[Finding]) -> None:
        if findings and findings[0].severity != "note":
            self.last, self.crash = findings, None

    def greet(self) -> None:
        """Tells a new kernel's user what became of the one before."""
        use_language()
        folder = Folder()
        remembered = Remembered(folder, self._host.notebook_key() or "")
        stopped_by = remembered.take(STOPPED_BY)
        if stopped_by:
            message = _("The previous kernel was stopped from {name}, to free the GPU.")
            self._host.show("tfguard: " + message.format(name=clean(stopped_by)))
        values = {key: Settings(remembered).remembered(key) for key in ("memory", "gpu")}
        if remembered.take(CHANGED) and any(values.values()):
            settings = ", ".join(f"{key} {value}" for key, value in values.items() if value)
            message = _("This kernel uses the remembered setting: {settings}.")
            self._host.show("tfguard: " + message.format(settings=settings))
        crash = crashes.claim(folder, self._host.crash_keys())
        if crash:
            self.report_crash(crash, earlier=True)

    def _show(self, finding: Finding, death: Optional[str] = None, is_repeat: bool = False) -> None:
        from tfguard.render import findings

        text = findings.brief(finding, self._host.width(), death, self._host.offers_menu)
        text = findings.repeat(finding) if is_repeat else text
        report = Report(finding, text, death, self.last if finding in self.last else (), is_repeat)
        self._host.show_report(report)
        self._on_report(report)
