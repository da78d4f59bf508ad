"""Each state is reached, and what the card shows bears it out."""

import json
import sys

import pytest

from tests.live.cells import IMPORT, TRAIN, guarded, on, said, stock, used_mib
from tools.testbed.stacks import TF_1_8, TF_2_10, TF_2_22, Stack

WHOLE_CARD = 7000


def state(kernel):
    return kernel.status()["policy"]["state"]


@on(TF_2_22, TF_1_8)
def test_pending_then_active_then_too_late_until_a_restart(machine, stack):
    kernel = guarded(machine, stack, "%tfguard memory 1GB --reserve")
    assert (state(kernel), used_mib(kernel)) == ("pending", [0])
    kernel.must("%tfguard memory 2GB --reserve")
    kernel.must("block(10)")
    assert (state(kernel), used_mib(kernel)) == ("active", [2148])
    assert "remembered" not in kernel.must("%tfguard memory 2GB --reserve").text

    reply = said(kernel.must("%tfguard memory 3GB --reserve"))
    assert all(words in reply for words in ("Too late", "remembered", "%tfguard restart"))
    kernel.must("block(10)")
    assert (state(kernel), used_mib(kernel)) == ("too-late", [2148])

    kernel.restart()
    assert "memory 3GB --reserve" in kernel.must("%load_ext tfguard").text
    kernel.must(IMPORT + "block(10)")
    assert (state(kernel), used_mib(kernel)) == ("active", [3172])

    other = machine.preloaded_kernel(stack)
    other.must("%load_ext tfguard")
    assert other.status()["policy"]["source"] == "default"

    kernel.must("%tfguard memory reset")
    kernel.restart()
    assert kernel.must("%load_ext tfguard").outputs == []
    assert kernel.status()["policy"]["source"] == "default"


def test_a_value_set_in_time_is_gone_after_a_restart(machine):
    kernel = guarded(machine, TF_1_8, "%tfguard memory 2GB")
    kernel.must(TRAIN)
    kernel.restart()
    kernel.must("%load_ext tfguard")
    assert kernel.status()["policy"]["requested"]["mode"] == "growth"


def test_a_cell_that_sets_a_value_in_time_leaves_the_remembered_one_alone(machine):
    kernel = guarded(machine, TF_1_8)
    kernel.must("block(1)\n%tfguard memory 3GB")
    kernel.restart()
    assert (
        "wins over the remembered 3GB" in kernel.must("%load_ext tfguard\n%tfguard memory 1GB").text
    )
    kernel.restart()
    kernel.must("%load_ext tfguard")
    assert kernel.status()["policy"]["requested"]["bytes"] == 3 << 30


def test_the_users_growth_turns_a_reserve_into_a_cap(machine):
    kernel = guarded(
        machine, TF_2_10, "%tfguard memory 2GB --reserve", TF_FORCE_GPU_ALLOW_GROWTH="true"
    )
    kernel.must("block(1)")
    policy = kernel.status()["policy"]
    assert (policy["state"], policy["applied"]["mode"]) == ("active", "limit")
    assert used_mib(kernel)[0] < 200


def test_off(machine):
    kernel = guarded(machine, TF_1_8, "%tfguard memory off")
    kernel.must("block(10)")
    assert state(kernel) == "off"
    assert used_mib(kernel)[0] > WHOLE_CARD


@pytest.mark.parametrize(
    ("stack", "expected"), [(TF_2_22, "too-late"), (TF_1_8, "unknown")], ids=str
)
def test_loaded_after_tensorflow_took_the_card(machine, stack, expected):
    kernel = stock(machine, stack)
    kernel.must("block(10)")
    kernel.must("%load_ext tfguard")
    kernel.must("block(10)")
    assert state(kernel) == expected
    assert used_mib(kernel)[0] > WHOLE_CARD


def test_a_context_of_another_library_leaves_the_policy_working(machine):
    kernel = guarded(
        machine, TF_1_8, "import ctypes; ctypes.CDLL('libcudart.so.9.0').cudaSetDevice(0)"
    )
    assert state(kernel) == "unknown"
    kernel.must("block(10)")
    assert state(kernel) == "active"
    assert used_mib(kernel)[0] < 200


@pytest.mark.parametrize(("policy", "expected"), [("growth", "active"), ("2GB", "unsupported")])
def test_without_hook_points_it_falls_back_to_the_variable(machine, policy, expected):
    kernel = stock(machine, TF_2_10)
    kernel.must(
        f"""
        from tensorflow.python import pywrap_tfe
        hidden = vars(pywrap_tfe).pop("TFE_ContextOptionsSetConfig")
        %load_ext tfguard
        %tfguard memory {policy}
        pywrap_tfe.TFE_ContextOptionsSetConfig = hidden
        block(10);
        """
    )
    assert used_mib(kernel)[0] < 200
    assert (state(kernel), kernel.status()["policy"]["method"]) == (expected, "environment")
    assert "falls back to TF_FORCE_GPU_ALLOW_GROWTH" in said(kernel.must("%tfguard status"))


def test_status_names_the_holders_and_never_starts_tensorflow(machine):
    first = guarded(machine, TF_1_8, JPY_SESSION_NAME="/notes/train.ipynb")
    first.must("block(1000)")
    kernel = guarded(machine, TF_1_8)
    assert "train.ipynb (same account" in kernel.must("%tfguard status").text
    (process,) = kernel.status()["gpus"][0]["processes"]
    assert (process["pid"], process["owner"]) == (first.process.pid, "same-account")
    assert process["used_bytes"] >> 20 == used_mib(kernel)[0]


class Here(Stack):
    """The tests' own Python, which has no TensorFlow."""

    def python(self):
        return sys.executable


HERE = Here("here", None, ())


def status(machine, *flags):
    result = machine.run(HERE, "-m", "tfguard", "status", *flags)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout) if flags else result.stdout


@pytest.mark.parametrize(
    ("settings", "problem", "line"),
    [
        ({"count": 0}, "no-gpu", "No NVIDIA GPU was found."),
        ({"nvml_init_error": 18}, "driver-mismatch", "A reboot usually mends it."),
        ({"nvml_init_error": 4}, "no-permission", "may not read the NVIDIA driver"),
        ({"nvml_unsupported": "nvmlDeviceGetCount_v2"}, "unreadable", "does not answer"),
    ],
)
def test_a_machine_without_a_usable_card_is_an_ordinary_state(simulate, settings, problem, line):
    machine = simulate(**settings)
    assert (status(machine, "--json")["gpus"], status(machine, "--json")["gpus_error"]) == (
        [],
        problem,
    )
    assert line in status(machine)
    assert "TensorFlow is not installed" in status(machine)


def test_no_driver_is_an_ordinary_state(simulate):
    found = status(simulate(nvml_init_error=9), "--json")
    assert found["gpus_error"] in ("no-gpu", "no-driver")  # as the real PCI bus has a card or not


@pytest.mark.parametrize(
    ("function", "unknown"),
    [
        ("nvmlDeviceGetMemoryInfo", {"total_bytes", "used_bytes"}),
        ("nvmlDeviceGetName", {"name"}),
        ("nvmlDeviceGetComputeRunningProcesses", {"processes"}),
        (
            "nvmlDeviceGetHandleByIndex_v2",
            {"uuid", "name", "total_bytes", "used_bytes", "processes"},
        ),
    ],
)
def test_a_query_that_fails_reads_as_unknown(simulate, function, unknown):
    machine = simulate(nvml_unsupported=function)
    (gpu,) = status(machine, "--json")["gpus"]
    assert {key for key, value in gpu.items() if value is None} == unknown | {"limit_bytes"}
    assert "GPU 0" in status(machine)


def test_sizes_that_the_driver_withholds_are_unknown_and_not_zero(simulate):
    kernel = guarded(simulate(wddm=1), TF_1_8)
    kernel.must(TRAIN)
    assert kernel.status()["gpus"][0]["processes"][0]["used_bytes"] is None
    assert "size unknown  this kernel" in kernel.must("%tfguard status").text
