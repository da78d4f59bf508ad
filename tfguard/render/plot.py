"""A card's history as inline SVG, with a column for each cell."""

from typing import Callable, List

from tfguard.base.locale import _
from tfguard.model.sizes import MIB, format_size
from tfguard.model.usage import CellUsage, Point, Timeline
from tfguard.render.html import escape, tag

_HEIGHT = 100


def history(timeline: Timeline, whole_card: bool = False) -> str:
    """`whole_card`: the points are of all processes, as this one's own share is not known."""
    peak = max((point.held for cell in timeline for point in cell.points), default=0)
    if not peak:
        return ""
    if whole_card:
        caption = _("The whole card, cell by cell (peak {peak})").format(peak=format_size(peak))
    else:
        caption = _("This kernel, cell by cell (peak {peak})").format(peak=format_size(peak))
    columns = [_column(cell, peak) for cell in timeline]
    return tag("div", "muted", escape(caption)) + tag("div", "plot", *columns)


def _column(cell: CellUsage, peak: int) -> str:
    shapes = _area(cell, peak, "held", lambda point: point.held)
    shapes += _area(cell, peak, "tensors", lambda point: point.tensors or 0)
    box = f"0 0 {len(_shown(cell))} {_HEIGHT}"
    svg = f'<svg viewBox="{box}" preserveAspectRatio="none" aria-hidden="true">{shapes}</svg>'
    changed = abs(cell.change) >= MIB
    change = ("+" if cell.change > 0 else "−") + format_size(abs(cell.change)) if changed else ""
    labels = tag("div", "muted", f"[{cell.number}]") + tag("div", "", change)
    return tag("div", "cell tfguard-changed" if changed else "cell", svg, labels)


def _shown(cell: CellUsage) -> List[Point]:
    """The first point is the last of the cell before."""
    return list(cell.points[1:] or cell.points)


def _area(cell: CellUsage, peak: int, kind: str, amount: Callable[[Point], int]) -> str:
    heights = (_HEIGHT - round(0.95 * _HEIGHT * amount(point) / peak) for point in _shown(cell))
    steps = "".join(f"V{height}h1" for height in heights)
    return f'<path class="tfguard-{kind}" d="M0 {_HEIGHT}{steps}V{_HEIGHT}z"/>'
