"""Keeps slow work off the GUI thread, such as waiting for the driver or for a kernel's end."""

import threading
from typing import Any, Callable

from qtpy.QtCore import QObject, Signal

from tfguard.base.faults import UserError, contained
from tfguard.commands.command import Reply


class Background(QObject):
    _sig_finished = Signal(object, object)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._sig_finished.connect(self._deliver)

    def run(self, job: Callable[[], Any], done: Callable[[Any], None]) -> None:
        """`done` gets the result on the GUI thread: a Reply for a UserError, None for a fault."""
        threading.Thread(target=self._work, args=(job, done), name="tfguard", daemon=True).start()

    def _work(self, job: Callable[[], Any], done: Callable[[Any], None]) -> None:
        result = None
        with contained():
            try:
                result = job()
            except UserError as error:
                result = Reply(str(error))
        with contained():
            self._sig_finished.emit(done, result)

    def _deliver(self, done: Callable[[Any], None], result: Any) -> None:
        with contained():
            done(result)
