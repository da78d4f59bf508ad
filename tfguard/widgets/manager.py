"""All the widgets of one kernel: one panel however often it is opened, and one row of buttons."""

import functools
import os
import threading
import time
from typing import Any, Dict, Optional, Sequence

from tfguard.commands import remedies, scene
from tfguard.guard.core import Guard
from tfguard.guard.hosts.ipython import cell_number
from tfguard.model.findings import Remedy
from tfguard.model.gpus import Sample
from tfguard.render import html
from tfguard.render import status as status_text
from tfguard.widgets import controls
from tfguard.widgets.panel import Panel

INTERVAL_SECONDS = 1.0
PAUSE_SECONDS = 180.0  # then the panel falls silent, so that an idle kernel can be culled
_WIDGET = "application/vnd.jupyter.widget-view+json"


@functools.lru_cache(maxsize=1)
def of(guard: Guard) -> "WidgetManager":
    return WidgetManager(guard)


class WidgetManager:
    def __init__(self, guard: Guard) -> None:
        self._guard, self._sampler = guard, guard.policy.sampler
        self._lock = threading.RLock()  # for drawing, and never held while a sample is taken
        self._panel: Optional[Panel] = None
        self._buttons: Optional[controls.FindingButtons] = None
        # Ids of outputs. The saved status is what the file shows once the panel is gone.
        self._panel_output = self._saved_output = self._buttons_output = ""
        self._saved_text, self._saved_time = "", time.localtime()
        self._last_use = time.monotonic()
        guard.events.cell_began.subscribe(self._cell_begins)
        guard.events.cell_ended.subscribe(lambda end: self._refresh(save=True))
        guard.events.closing.subscribe(self._close)

    def open_panel(self) -> None:
        if self._panel is None:
            self._panel_output, self._saved_output = _new_id(), _new_id()
            self._panel = Panel(self._guard, self._refresh, self._saved_output)
        self._refresh(save=True)
        self._publish(_bundle(self._panel.widget), self._panel_output)
        self._publish_saved_status(update=False)

    def offer(self, offered: Sequence[Remedy]) -> None:
        """Replaces the buttons of any earlier finding."""
        with self._lock:
            self._close_buttons("")
            offers = remedies.offers(offered)
            if offers:
                self._buttons = controls.FindingButtons(self._guard, offers, self._refresh)
                self._buttons_output = _new_id()
                self._publish(_bundle(self._buttons.widget), self._buttons_output)
        self._refresh()

    def _close(self, notice: str) -> None:
        """Leaves text in place of the widgets, which would outlive the kernel as dead ones."""
        self._sampler.unsubscribe(self._draw)
        with self._lock:
            self._close_buttons(notice)
            if self._panel:
                self._publish({"text/plain": notice}, self._panel_output, update=True)
                self._publish({"text/plain": self._dated()}, self._saved_output, update=True)
                controls.close(self._panel.widget)
                self._panel = None

    def _cell_begins(self, number: Optional[int]) -> None:
        with self._lock:
            for dialog in [owner.dialog for owner in (self._panel, self._buttons) if owner]:
                dialog.withdraw_question()
            self._use()

    def _use(self) -> None:
        """A cell or a click, either of which ends a pause."""
        with self._lock:
            self._last_use = time.monotonic()
            if self._buttons:
                self._buttons.show_busy(self._guard.activity.runs_a_cell)
            if self._panel:
                self._panel.show_state(self._guard.activity.runs_a_cell, paused=False)
                self._sampler.subscribe(self._draw, INTERVAL_SECONDS)

    def _refresh(self, save: bool = False) -> None:
        self._use()
        if self._panel is None:
            return
        sample = self._sampler.sample()
        self._draw(sample)
        text = status_text.text(self._guard.status(sample.snapshot), self._guard.host.width())
        # Only as a cell ends: this output is part of the file, and makes it count as unsaved.
        if save and text != self._saved_text:
            self._saved_text, self._saved_time = text, time.localtime()
            self._publish_saved_status(update=True)

    def _draw(self, sample: Sample) -> None:
        current, activity = scene.of_this_kernel(self._guard, sample), self._guard.activity
        with self._lock:
            if self._panel:
                self._panel.draw(current, cell_number(self._guard.shell))
            if not activity.is_busy and time.monotonic() - self._last_use > PAUSE_SECONDS:
                self._sampler.unsubscribe(self._draw)
                if self._panel:
                    self._panel.show_state(busy=False, paused=True)

    def _close_buttons(self, notice: str) -> None:
        if self._buttons:
            self._publish({"text/plain": notice}, self._buttons_output, update=True)
            controls.close(self._buttons.widget)
            self._buttons = None

    def _dated(self) -> str:
        return status_text.dated(self._saved_text, self._saved_time)

    def _publish_saved_status(self, update: bool) -> None:
        text = self._dated()
        bundle = {"text/plain": text, "text/html": html.saved_status(text, self._saved_output)}
        self._publish(bundle, self._saved_output, update)

    def _publish(self, data: Dict[str, Any], output: str, update: bool = False) -> None:
        publisher = self._guard.shell.display_pub
        publisher.publish(data, {}, transient={"display_id": output}, update=update)


def _new_id() -> str:
    return "tfguard-" + os.urandom(8).hex()


def _bundle(widget: Any) -> Dict[str, Any]:
    view = {"version_major": 2, "version_minor": 0, "model_id": widget.model_id}
    return {"text/plain": "", _WIDGET: view}
