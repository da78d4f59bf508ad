"""Makes cuBLAS and cuDNN take their memory now. The process keeps them for all later work."""

import contextlib
import sys
from typing import Any


def run(config: Any, gpu_count: int) -> None:
    """In a graph of its own, so that the user's graph, scopes and random seeds are untouched."""
    tf: Any = sys.modules["tensorflow"]
    v1 = getattr(tf.compat, "v1", tf)
    # If a library cannot start even now, the user's own operation will fail and be diagnosed.
    with contextlib.suppress(tf.errors.OpError), tf.Graph().as_default() as graph:
        # Fed, since constants would be folded on the CPU.
        matrix = v1.placeholder(tf.float32, [2, 2])
        work = []
        for place in range(gpu_count):
            with graph.device(f"/gpu:{place}"):
                image = tf.tile(tf.reshape(matrix, [2, 2, 1, 1]), [1, 1, 2, 2])
                # A filter of the image's size, or of 1 by 1, would be left to cuBLAS.
                work += [tf.matmul(matrix, matrix), v1.nn.conv2d(image, image, [1] * 4, "SAME")]
        with contextlib.closing(v1.Session(graph=graph, config=config)) as session:
            session.run(work, {matrix: [[0, 0], [0, 0]]})
