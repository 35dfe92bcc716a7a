"""The emulated host loses its power at each step of a pause, a snapshot and a fork."""

import json
import subprocess

import pytest
from harness import ROOT


@pytest.mark.parametrize("spread", [9, pytest.param(1, marks=pytest.mark.soak)])
def test_a_power_cut_leaves_all_that_was_acknowledged(tmp_path, spread):
    def boot_and_run(*arguments):
        host = [ROOT / "tools/kvm-host", "--memory", "8192", "--scratch", tmp_path / "scratch"]
        program = ["/usr/bin/python3", "-B", ROOT / "tests/integration/power_cut.py"]
        return subprocess.run(
            [*host, "--", *program, *arguments], capture_output=True, text=True, check=False
        )

    cut = boot_and_run("cut", str(spread))
    assert "the emulated machine ended before the command did" in cut.stderr, cut.stderr
    checked = boot_and_run("check")
    assert checked.returncode == 0, checked.stderr
    trials = json.loads(checked.stdout)
    print(len(trials), "cuts:", trials)
    for verb in ("pause", "snapshot", "fork"):
        assert {trial["step"] is None for trial in trials if trial["verb"] == verb} == {True, False}
