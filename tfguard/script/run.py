"""Runs a script as Python would, and watches it from outside."""

import dataclasses
import os
import sys
import tempfile
from typing import Optional, Sequence, Set

from tfguard.base.faults import contained
from tfguard.capture import ending, stderr
from tfguard.capture.tap import Tap
from tfguard.guard.core import Guard
from tfguard.guard.flight_recorder import FlightRecorder
from tfguard.model.facts import Facts
from tfguard.script import worker
from tfguard.script.supervisor import supervise
from tfguard.state import crashes
from tfguard.state.folder import Folder

_BOOT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "boot")


def run(guard: Guard, arguments: Sequence[str]) -> int:
    """The script's exit status; negative for a signal."""
    guard.policy.gpu.refresh()  # once, here, so that all workers get the same cards
    with tempfile.TemporaryDirectory(prefix="tfguard-") as folder:
        environment = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(filter(None, [_BOOT, os.environ.get("PYTHONPATH")])),
            "TFGUARD_MEMORY": guard.policy.settings.get("memory").value,
            "TFGUARD_GPU": "all",
            "TFGUARD_RUN_PREFIX": sys.prefix,
            worker.FOLDER_VARIABLE: folder,
        }
        watch = _Watch(guard, Folder(folder))
        watch.start()
        status, oom_killer_ran = supervise([sys.executable, *arguments], environment)
        watch.report(status, oom_killer_ran)
        watch.close()
    return status


class _Watch:
    """All processes of the run write to this one's fd 2, and leave their facts in `folder`."""

    def __init__(self, guard: Guard, folder: Folder) -> None:
        self._guard, self._folder = guard, folder
        self._tap: Optional[Tap] = None
        self._flight = FlightRecorder(guard.policy, in_script=True, on_facts=lambda facts: None)
        guard.policy.reader.own_pids = self._pids

    @contained()
    def start(self) -> None:
        host_stderr = stderr.provide()
        if host_stderr:
            self._tap = Tap(host_stderr)
            self._tap.note(goodbye=True)  # the recorder need not report this process's own end
            self._tap.listen()
        self._flight.start()

    @contained()
    def report(self, status: int, oom_killer_ran: bool) -> None:
        output, reporter = self._tap.take() if self._tap else "", self._guard.reporter
        crash = ending.as_crash(status, oom_killer_ran, output)
        if crash:
            crash = dataclasses.replace(crash, log=output, facts=self._facts())
            crashes.save(self._guard.policy.folder, crash, seen=True)
            reporter.report_crash(crash)
        else:
            failed = status != 0 and self._guard.policy.framework.has_raised(output)
            reporter.told.add("harmless")
            reporter.report_run(output, "", self._facts, failed, always=True)

    @contained()
    def close(self) -> None:
        self._flight.stop()
        if self._tap:
            self._tap.close()

    def _pids(self) -> Set[int]:
        return {int(name.partition("-")[2]) for name in self._folder.names("process-")}

    def _facts(self) -> Facts:
        known = filter(None, (self._folder.read(n, Facts) for n in self._folder.names("process-")))
        # The first process that used a GPU speaks for the run.
        inner = max(known, key=lambda facts: bool(facts.policy.allowances), default=Facts())
        return dataclasses.replace(self._flight.facts(), policy=inner.policy, runtime=inner.runtime)
