"""Many crashes, restarts, cells and kernels, and a flood of output."""

import argparse
import random
import re
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.testbed.kernel import PATIENCE, is_dead, recorders_of
from tools.testbed.machine import Machine
from tools.testbed.stacks import TF_1_8, TF_2_10, TF_2_22

# ipykernel 5.5, 6 and 7. The first gets the most rounds, as its TensorFlow starts quickest.
SHARES = [(TF_1_8, 0.35), (TF_1_8, 0.35), (TF_2_10, 0.15), (TF_2_22, 0.15)]
LOAD = "%load_ext tfguard\nimport ctypes, os, time, tensorflow"
MULTIPLY = """
session = tensorflow.Session()
session.run(tensorflow.matmul(tensorflow.random_uniform([9, 9]), tensorflow.eye(9)));
"""
FLOOD = """
chunk = b"x" * 99 + b"\\n"
chunk *= 10000
for _ in range(1000):
    ctypes.PyDLL(None).write(2, chunk, ctypes.c_size_t(len(chunk)))
"""


def restart_as_jupyter_does(kernel, seeded):
    """Its restarter polls, at a phase of its own. Half the rounds poll fast, to force clashes."""
    period = seeded.choice([3.0, 0.3])
    time.sleep(seeded.uniform(0, period))
    while kernel.manager.is_alive():
        time.sleep(period)
    kernel.manager.restart_kernel(now=True)
    return period


def crashes(stack, rounds, seed):
    counts, seeded = Counter(), random.Random(seed)
    with tempfile.TemporaryDirectory() as folder, Machine(folder) as machine:
        kernel = machine.kernel(stack, TRANSPORT="tcp")
        kernel.must(LOAD)
        for _ in range(rounds):
            cell = kernel.start(seeded.choice(["os.abort()", "ctypes.string_at(0)"]))
            with ThreadPoolExecutor(1) as reader:  # a front end listens all the time
                restarted = threading.Event()
                reader.submit(kernel.finish, cell, lambda _cell, event=restarted: event.is_set())
                period = restart_as_jupyter_does(kernel, seeded)
                restarted.set()
            counts[f"crashes, polled each {period} s"] += 1
            counts[f"shown in the dying cell, polled each {period} s"] += len(cell.causes)
            kernel.connect()  # raises if the restart is broken
            counts["NOT REPORTED ONCE"] += kernel.must(LOAD).causes != ["native-crash"]
    return counts


def restarts(stack, rounds, seed):
    counts, seeded = Counter(), random.Random(seed)
    with tempfile.TemporaryDirectory() as folder, Machine(folder) as machine:
        kernel = machine.kernel(stack, TRANSPORT="tcp")
        kernel.must(LOAD)
        for _ in range(rounds):
            forced = seeded.random() < 0.5
            kernel.start(seeded.choice(["pass", "time.sleep(600)", "while True: os.write(2, b'')"]))
            time.sleep(seeded.uniform(0, 0.2))
            kernel.restart(now=forced)
            counts["forced restarts" if forced else "ordinary restarts"] += 1
            counts["FALSE REPORTS"] += len(kernel.must(LOAD).causes)
        counts["FALSE REPORTS"] += len(list(machine.home.glob("state/*/crash-*")))
    return counts


def flood():
    with tempfile.TemporaryDirectory() as folder, Machine(folder) as machine:
        kernel = machine.kernel(TF_2_22)
        kernel.must(LOAD)
        (recorder,) = recorders_of(kernel.process.pid)
        assert kernel.finish(kernel.start(FLOOD), patience=5 * PATIENCE).ok
        journal = len(kernel.must("%tfguard log").text) / 1e6
        assert not is_dead(recorder)
        status = Path(f"/proc/{recorder.pid}/status").read_text()
        peak = int(re.search(r"VmHWM:\s*(\d+)", status).group(1)) * 1024 / 1e6
    print(f"After 1 GB of output: journal {journal:.1f} MB, the recorder's peak {peak:.0f} MB")
    return journal < 4 and peak < 40


def many_cells(count=10000):
    """With the panel open, and with native output in every tenth cell."""
    with tempfile.TemporaryDirectory() as folder, Machine(folder) as machine:
        kernel = machine.kernel(TF_2_22)
        for code in (LOAD, "tensorflow.ones([8]);", "%tfguard"):
            kernel.must(code)
        processes, marks = [kernel.process, *recorders_of(kernel.process.pid)], []
        for cells in (count // 10, count):  # the first stretch only warms up
            for number in range(cells):
                # Without history, which grows by design.
                cell = kernel.run(
                    "pass" if number % 10 else "os.write(2, b'x');", store_history=False
                )
                assert cell.ok, cell.text
            marks.append([(p.memory_info().rss, p.num_threads(), p.num_fds()) for p in processes])
    growth = [[b - a for a, b in zip(*pair, strict=True)] for pair in zip(*marks, strict=True)]
    for name, (size, threads, files) in zip(("kernel", "recorder"), growth, strict=True):
        change = f"{size / 1e6:+.1f} MB, {threads:+} threads, {files:+} descriptors"
        print(f"After {count} cells the {name} has {change}")
    return all(size < 2e6 and threads <= 0 and files <= 0 for size, threads, files in growth)


def many_kernels(count=30):
    with tempfile.TemporaryDirectory() as folder, Machine(folder, count=2) as machine:
        kernels = [machine.kernel(TF_1_8, TFGUARD_GPU="auto") for _ in range(count)]
        cells = [kernel.start(LOAD + MULTIPLY) for kernel in kernels]
        working = sum(k.finish(c).ok and not c.causes for k, c in zip(kernels, cells, strict=True))
        cards = [gpu["processes"] for gpu in kernels[0].status()["gpus"]]
        named = sum(holder["busy"] is False for card in cards for holder in card)
    spread = [len(card) for card in cards]
    print(f"Of {count} kernels {working} work, spread as {spread}; one knows {named} others")
    return (working, named) == (count, count - 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=200)
    rounds = parser.parse_args().rounds
    within_bounds, counts = all([flood(), many_cells(), many_kernels()]), Counter()
    with ThreadPoolExecutor(len(SHARES)) as pool:
        jobs = [
            pool.submit(job, stack, round(rounds * share), seed)
            for job in (crashes, restarts)
            for seed, (stack, share) in enumerate(SHARES)
        ]
        for job in jobs:
            counts.update(job.result())
    for name, count in sorted(counts.items()):
        print(f"{count:5}  {name}")
    return 0 if within_bounds and not counts["NOT REPORTED ONCE"] + counts["FALSE REPORTS"] else 1


if __name__ == "__main__":
    sys.exit(main())
