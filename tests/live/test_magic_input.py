"""What tests/unit/test_magic.py cannot show without a kernel, a card or TensorFlow."""

from tests.live.cells import IMPORT, TRAIN, guarded, on
from tools.testbed.stacks import TF_1_8, TF_2_10, TF_2_22


@on(TF_2_22, TF_1_8, extended=[TF_2_10])
def test_tab_and_a_refusal_reach_the_notebook(machine, stack):
    kernel = guarded(machine, stack)
    assert kernel.complete("%tfguard mem") == ["memory"]
    assert {"status", "gpu", "config"} <= set(kernel.complete("%tfguard "))
    assert {"auto", "0"} <= set(kernel.complete("%tfguard gpu "))
    assert "--reserve" in kernel.complete("%tfguard memory 4GB --r")
    cell = kernel.run("%tfguard gpu 3")
    assert (cell.error, cell.text) == (
        "UsageError",
        "UsageError: There is no GPU 3. Type one of: 0.\n",
    )


def test_settings_are_read_when_tensorflow_needs_them(machine):
    site = machine.folder / "site" / "tfguard" / "config.ini"
    site.parent.mkdir(parents=True)
    site.write_text("[tfguard]\nmemory = 10%\n")
    kernel = guarded(machine, TF_1_8)
    assert kernel.status()["policy"]["source"] == "site"
    (machine.home / "config.ini").write_text("memory = 1GB\r\n", encoding="utf-16")
    kernel.must(TRAIN)
    assert kernel.status()["gpus"][0]["limit_bytes"] == 1 << 30


def test_a_broken_config_file_warns_once_and_is_never_overwritten(machine):
    config = machine.home / "config.ini"
    machine.home.mkdir()
    config.write_text("[tfguard]\ngpu = all\nmemory 4GB\n")
    kernel = machine.kernel(TF_1_8)
    assert kernel.must("%load_ext tfguard").outputs == []
    text = "".join(kernel.must(code).text for code in (IMPORT, TRAIN, "%tfguard status"))
    assert text.count(f"{config}, line 3") == 1
    assert kernel.run("%tfguard memory 1GB --save").error == "UsageError"
    assert config.read_text() == "[tfguard]\ngpu = all\nmemory 4GB\n"
