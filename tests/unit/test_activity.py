"""Whether a kernel counts as busy, in a real IPython."""

import asyncio
import contextlib
import os
import threading

import comm
import pytest


@pytest.fixture
def states(shell):
    """Each change that the guard has published."""
    seen = [False]
    shell._tfguard.events.busy_changed.subscribe(lambda busy: busy == seen[-1] or seen.append(busy))
    return seen


def send_to_a_widget(callback):
    widget = comm.DummyComm(primary=False)
    widget.on_msg(lambda message: callback())
    widget.handle_msg({})


@pytest.mark.parametrize(
    "code",
    [
        "1 / 0",
        "raise KeyboardInterrupt",
        "get_ipython().run_cell('pass'); get_ipython().run_cell(''); check()",
        "get_ipython().events.trigger('post_execute'); check()",  # as Spyder's %runcell does
        "%%capture\ncheck()",
    ],
)
def test_a_cell_is_busy_from_its_start_to_its_own_end(shell, states, code):
    shell.user_ns["check"] = lambda: states.append("busy" if states[-1] else "idle")
    shell.run_cell("")
    shell.run_cell(code)
    assert [s for s in states if s != "busy"] == [False, True, False]


def test_one_shell_does_not_end_anothers_cell(shell, states):
    other = threading.Thread(target=shell.run_cell, args=["pass"])
    shell.user_ns |= {"other": other, "states": states}
    shell.run_cell("other.start(); other.join(); during = states[-1]")
    assert (shell.user_ns["during"], states) == (True, [False, True, False])


def test_an_interrupted_widget_callback_ends_once_the_loop_is_free(shell, states):
    def interrupted():
        assert not shell._tfguard.activity.runs_a_cell
        raise KeyboardInterrupt

    async def kernel():
        with contextlib.suppress(KeyboardInterrupt):
            send_to_a_widget(interrupted)
        assert states == [False, True]
        await asyncio.sleep(0)

    asyncio.run(kernel())
    assert states == [False, True, False]


def test_a_click_does_not_end_a_cell_that_awaits(shell, states):
    async def kernel():
        shell.user_ns["go"] = go = asyncio.Event()
        code = "await go.wait()"
        cell = asyncio.ensure_future(shell.run_cell_async(code, transformed_cell=code))
        await asyncio.sleep(0)
        send_to_a_widget(lambda: None)
        await asyncio.sleep(0)
        assert states == [False, True]
        go.set()
        await cell
        shell.events.trigger("post_execute")  # which ipykernel does for such a cell

    asyncio.run(kernel())
    assert states == [False, True, False]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Windows has no fork")
def test_a_fork_that_runs_to_the_end_of_its_cell_tells_nobody(shell, states):
    shell.run_cell("import os; child = os.fork()")
    if not shell.user_ns["child"]:
        os._exit(len(states))
    assert os.waitstatus_to_exitcode(os.waitpid(shell.user_ns["child"], 0)[1]) == 2
    assert states == [False, True, False]
