"""Ordinary notebooks, none of which may get a leak warning. And how long `top` takes."""

import tempfile
from concurrent.futures import ThreadPoolExecutor

from benchmarks.failures import KERAS
from tests.live.cells import guarded
from tools.testbed.machine import Machine
from tools.testbed.stacks import TF_2_10, TF_2_22

START = (
    KERAS
    + """
x = np.zeros((16, 4096), 'float32')
def build():
    model = keras.Sequential([keras.Input((4096,)), L.Dense(4096), L.Dense(4096)])
    model.compile('adam', 'mse')
    return model
def fit(model): return model.fit(x, x, 8, verbose=0)
def load(mib): return tf.constant(np.zeros((mib, 512, 512), 'float32')) + 1
"""
)
NOTEBOOKS = {
    "more epochs": ["model = build()", *["fit(model)"] * 5],
    "data, one name each": [f"{name} = load(300)" for name in "abcde"],
    "data, one cell": ["parts = []", *["parts.append(load(300))"] * 5],
    "data, joined": ["a = load(100)", *["a = tf.concat([a, load(100)], 0)"] * 5],
    "models to compare": [f"{name} = build(); h{name} = fit({name})" for name in "abcd"],
    "a sweep that keeps figures": [
        "import gc; figures = {}",
        *[f"figures[{n}] = fit(build()).history; gc.collect();" for n in range(5)],
    ],
    "predictions": ["model = build()", *["out = model.predict(x, 8, verbose=0)"] * 5],
    "a loop by hand": [
        "model = build(); adam = keras.optimizers.Adam(); w = model.trainable_variables",
        *[
            "with tf.GradientTape() as tape: loss = tf.nn.l2_loss(model(x))\n"
            "adam.apply_gradients(zip(tape.gradient(loss, w), w))"
        ]
        * 4,
    ],
    "pipelines": [f"{name} = tf.data.Dataset.from_tensors(load(300))" for name in "abcde"],
    "one large tensor, replaced": ["a = load(500)"] * 5,
}
MILLION = """
import gc, time
class Row:
    def __init__(self, number): self.number = number
rows = [Row(number) for number in range(1000000)]; alias = rows; model = build()
"""
TIMED = "(lambda start: ({}, time.perf_counter() - start)[1])(time.perf_counter())"


def findings(job):
    name, stack = job
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        Machine(folder) as machine,
    ):
        kernel = guarded(machine, stack)
        return [cause for code in [START, *NOTEBOOKS[name]] for cause in kernel.must(code).causes]


def main():
    jobs = [(name, stack) for name in NOTEBOOKS for stack in (TF_2_10, TF_2_22)]
    with ThreadPoolExecutor(3) as pool:
        warned = {
            f"{job[0]}, {job[1]}": found
            for job, found in zip(jobs, pool.map(findings, jobs), strict=True)
            if found
        }
    print(f"Findings in {len(NOTEBOOKS)} healthy notebooks, on 2.10 and 2.22:", warned or "none")
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        Machine(folder) as machine,
    ):
        kernel = guarded(machine, TF_2_22)
        kernel.must(START + MILLION)
        top = kernel.value(TIMED.format("get_ipython().run_line_magic('tfguard', 'top')"))
        collect = kernel.value(TIMED.format("gc.collect()"))
    print(f"`top` on a million objects: {top:.2f} s, or {top / collect:.1f} times gc.collect()")


if __name__ == "__main__":
    main()
