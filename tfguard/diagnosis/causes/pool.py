"""An allocation did not fit into TensorFlow's pool: by its own size, or by tfguard's doing."""

import math
from typing import List, Optional

from tfguard.base.locale import N_, _
from tfguard.diagnosis import blame, remedies
from tfguard.diagnosis import memory_signs as signs
from tfguard.diagnosis.case import Case, Cause, Verdict
from tfguard.model.findings import Parameters, Remedy
from tfguard.model.policy import GROWTH, OFF, MemoryPolicy
from tfguard.model.sizes import GIB, MIB, format_size


def _figures(found: blame.Shortage) -> Optional[str]:
    if found.request is None:
        return None
    if found.in_use is None or not found.limit:
        return _("It asked for {request} in one piece.").format(request=format_size(found.request))
    if found.request > found.limit:
        alone = _("It asked for {request} in one piece, and may have only {limit} in all.")
        return alone.format(request=format_size(found.request), limit=format_size(found.limit))
    return _("It asked for {request} when {free} of its {limit} was free.").format(
        request=format_size(found.request),
        free=format_size(max(found.limit - found.in_use, 0)),
        limit=format_size(found.limit),
    )


def _use_less(case: Case, found: blame.Shortage) -> Remedy:
    if case.found(signs.WHOLE_ARRAY):
        summary = _("Feed the data in batches, from a generator or a tf.data pipeline on the CPU")
        return Remedy("stream-data", summary)
    shape = blame.shape(case)
    is_filter = len(shape) == 4 and shape[0] == shape[1] <= 7
    if len(shape) == 2 and shape[0] > 8192:
        summary = _("Shrink the layer or the batch behind the tensor of shape {shape}")
        return Remedy("smaller-model", summary.format(shape=list(shape)))
    if shape[:1] == (1,) and not is_filter:
        return Remedy("smaller-model", _("Use smaller inputs or a smaller model"))
    if len(shape) < 2 or is_filter:
        return Remedy("smaller-batch", _("Use a smaller batch, or a smaller model"))
    # At most half, as the rest of the step has yet to be allocated.
    share = min(found.limit / found.need, 1) / 2 if found.limit and found.need else 0.5
    batch = 1 << max(int(shape[0] * share).bit_length() - 1, 0)
    summary = _("If {size} in the shape {shape} is your batch size, try {batch}")
    summary = summary.format(size=shape[0], shape=list(shape), batch=batch)
    return Remedy("smaller-batch", summary, parameters=Parameters(batch_size=batch))


def _judge_out_of_memory(case: Case) -> Optional[Verdict]:
    found = blame.shortage(case, "gpu-out-of-memory")
    if found is None:
        return None
    details: List[Optional[str]] = [_figures(found)]
    if case.found(signs.WHOLE_ARRAY):
        details.append(
            _("A whole array is being copied to the GPU, so a smaller batch will not help.")
        )
    if case.facts is None and found.request and found.request < 16 * MIB and not found.limit:
        details.append(
            _(
                "So small a request also fails when another process holds the card. "
                "`tfguard status` tells the two apart."
            )
        )
    if case.facts and case.facts.policy.reason == "own-limit":
        details.append(_("The limit is the one that your own code set."))
    total, held = (found.gpu and found.gpu.total_bytes) or 0, blame.other_library(case, found)
    summary = _("TensorFlow ran out of GPU memory: the model, batch or data does not fit.")
    if held:
        summary = _("TensorFlow ran out of GPU memory, and another library here holds much of it.")
    return Verdict(
        summary,
        found.clues,
        details,
        [
            remedies.free_other_library(held) if held else None,
            _use_less(case, found),
            remedies.release(case) if (found.in_use or 0) > 100 * MIB else None,
            remedies.use_another_gpu(case, found.gpu, max(found.need, total + GIB)),
        ],
        confidence="certain" if found.gpu and found.request else "likely",
    )


GPU_OUT_OF_MEMORY = Cause(
    "gpu-out-of-memory",
    N_("The model, batch or data does not fit on the card."),
    N_(
        "TensorFlow's pool had reached its limit. No memory policy makes more room; the work has "
        "to need less. A smaller batch helps most. If the failing operation is _EagerConst, a "
        "whole array is being copied to the GPU, and only feeding it in parts helps."
    ),
    _judge_out_of_memory,
    'with tf.device("CPU"):\n    data = tf.data.Dataset.from_tensor_slices((x, y)).batch(32)\n'
    "model.fit(data)",
)


def _judge_limit(case: Case) -> Optional[Verdict]:
    found = blame.shortage(case, "limit-reached")
    if found is None or found.allowance is None:
        return None
    limit, room = found.allowance.limit_bytes or 0, found.allowance.room_bytes
    summary = _("TensorFlow ran out of GPU memory at tfguard's cap of {limit}. The card has more.")
    in_notebook = case.facts and case.facts.policy.source == "notebook" and not case.facts.in_script
    # The next allocation is still to come, so merely enough would soon fail again.
    cap = math.ceil(max(found.need, limit) * 1.5 / GIB) * GIB
    higher = remedies.set_memory(case, _("Raise the cap"), MemoryPolicy("limit", bytes=cap))
    return Verdict(
        summary.format(limit=format_size(limit)),
        found.clues,
        [
            _figures(found),
            _("Without the cap it could have {room}.").format(room=format_size(room)),
            _("If a cell sets the cap, change that cell too.") if in_notebook else None,
        ],
        [
            remedies.set_memory(case, _("Lift the cap"), GROWTH),
            higher if cap < room else None,
            _use_less(case, found),
        ],
    )


LIMIT_REACHED = Cause(
    "limit-reached",
    N_("The allocation would have fitted but for tfguard's cap. Told only from a live process."),
    N_(
        "TensorFlow fixes its limit at first use, so a higher cap needs a restart. If a cell of "
        "the notebook sets the cap, change that cell too."
    ),
    _judge_limit,
    "# The same cap without tfguard, in MiB\n"
    'gpu = tf.config.list_physical_devices("GPU")[0]\n'
    "tf.config.set_logical_device_configuration(gpu, [tf.config.LogicalDeviceConfiguration(4096)])",
)


def _judge_fragmentation(case: Case) -> Optional[Verdict]:
    found = blame.shortage(case, "growth-fragmentation")
    if found is None:
        return None
    cap = found.allowance and found.allowance.limit_bytes
    value = MemoryPolicy("reserve", bytes=cap // MIB * MIB) if cap else OFF
    return Verdict(
        _("A tensor did not fit, because tfguard's memory growth has split TensorFlow's pool."),
        found.clues,
        [_figures(found), _("A growing pool comes in pieces, and a tensor cannot span two.")],
        [
            remedies.set_memory(case, _("Take the pool in one piece"), value),
            _use_less(case, found),
        ],
    )


GROWTH_FRAGMENTATION = Cause(
    "growth-fragmentation",
    N_("The allocation would have fitted but for memory growth. Told only from a live process."),
    N_(
        "A growing pool is made of regions that double in size, and one tensor must lie within "
        "one region. A few very large tensors can therefore fail though enough is free in all. "
        "TensorFlow's own default, or a cap with --reserve, takes the pool in one piece."
    ),
    _judge_fragmentation,
)
