"""Report B: a launch failure after a long time of training."""

from tests.live.cells import finding, guarded, on
from tools.testbed.kernel import wait_for
from tools.testbed.stacks import TF_1_8, TF_2_10, TF_2_22

FAIL = "inject(719); matmul()"


def fail(kernel):
    """As on a real card, TensorFlow raises or aborts, depending on which thread sees it first."""
    cell = kernel.finish(kernel.start(FAIL), until=lambda cell: cell.causes)
    assert cell.causes == ["context-lost"]
    assert "Only a restart helps" in finding(cell)
    return finding(cell)


def history(kernel):
    return kernel.value("repr(get_ipython()._tfguard.watcher.tap._notes['facts'].history)")


@on(TF_1_8, extended=[TF_2_22, TF_2_10])
def test_it_says_so_when_nothing_was_unusual(machine, stack):
    kernel = guarded(machine, stack)
    kernel.must("matmul()")
    text = fail(kernel)
    assert "Nothing was unusual" in text
    assert "It does not report: ECC errors." in text


def test_a_driver_before_450_reports_xids_too(simulate):
    machine = simulate(old_nvml=430)
    kernel = guarded(machine, TF_1_8)
    kernel.must("matmul()")
    machine.set_sensor("xid", 79)
    wait_for(lambda: "code=79" in history(kernel))


@on(TF_1_8, extended=[TF_2_22])
def test_it_shows_trouble_that_was_over_before_the_failure(machine, stack):
    machine.set_sensor("xid", 31)  # from before TensorFlow started
    kernel = guarded(machine, stack)
    kernel.must("matmul()")
    trouble = {"temperature": 93, "throttle": 0x48, "watts": 190, "ecc_errors": 2}
    for sensor, value in {**trouble, "xid": "31 79"}.items():
        machine.set_sensor(sensor, value)
    wait_for(lambda: "code=79" in history(kernel))
    for sensor in ("temperature", "throttle", "watts"):
        machine.set_sensor(sensor, 0)

    text = fail(kernel)
    for words in ("Xid 79", "93 °C", "because of heat", "190 W", "ECC errors on GPU 0: 2"):
        assert words in text
    assert "Xid 31" not in text
