"""Which cards a process may use."""

from typing import List, Mapping, Sequence

from tfguard.base.faults import UserError
from tfguard.base.locale import _
from tfguard.model.gpus import Gpu
from tfguard.model.policy import GpuChoice
from tfguard.model.sizes import MIB
from tfguard.model.states import State

ALL = GpuChoice("all")
_SAME_ROOM = 64 * MIB  # idle cards differ by a few MiB


def candidates(choice: GpuChoice, allowed: Sequence[Gpu], is_restricted: bool) -> List[Gpu]:
    """`is_restricted`: CUDA_VISIBLE_DEVICES was set. Raises UserError for a card not allowed."""
    by_index = {gpu.index: gpu for gpu in allowed}
    if not allowed:
        raise UserError(_("There is no GPU to choose from. `tfguard status` shows why."))
    for index in choice.indices:
        if index not in by_index:
            message = _("There is no GPU {index}. Type one of: {allowed}.")
            if is_restricted:
                message = _("GPU {index} is outside CUDA_VISIBLE_DEVICES. Type one of: {allowed}.")
            raise UserError(message.format(index=index, allowed=", ".join(map(str, by_index))))
    return [by_index[index] for index in choice.indices or by_index]


def freest(gpus: Sequence[Gpu], claims: Mapping[int, int], account: int) -> Gpu:
    """The card with the most room per kernel.

    Accounts cannot see each other's claims, so each breaks a tie from a card of its own.
    """
    start = account % len(gpus)
    return max(
        [*gpus[start:], *gpus[:start]],
        key=lambda gpu: round((gpu.free_bytes or 0) / (1 + claims[gpu.index]) / _SAME_ROOM),
    )


def state(requested: GpuChoice, applied: GpuChoice, is_overruled: bool, is_fixed: bool) -> State:
    if requested == applied == ALL:
        return "off"
    if is_overruled:
        return "overridden"
    if not is_fixed:
        return "pending"
    return "active" if requested == applied else "too-late"
