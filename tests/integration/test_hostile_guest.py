"""A guest that drives its devices wrongly, through real KVM."""

import re
import subprocess
import time
from pathlib import Path

import pytest
from harness import bare_guest

RULES = 19
LINES_PER_SITE, QUOTA_PERIOD_S = 10, 5


def own_memory_kib(vm):
    """What the monitor holds besides the guest's RAM."""
    smaps = Path(f"/proc/{vm.process.pid}/smaps").read_text()
    mappings = re.findall(r"^Anonymous: +(\d+) kB.*?^VmFlags:(.*?)$", smaps, re.M | re.S)
    return sum(int(size) for size, flags in mappings if "dd" not in flags.split())


def test_a_broken_rule_stops_its_device_until_the_reset(new_monitor, network):
    vm = bare_guest.start(new_monitor("--log-path", "log", prefix=network.prefix), "rules")
    bare_guest.await_rounds(vm, 1, lambda: vm.get("/"))
    lines = vm.output.split("round")[0].strip().splitlines()
    assert [line.split(":")[0] for line in lines] == [
        f"{device} held" for device in bare_guest.DEVICE_IDS for _ in range(RULES)
    ]
    assert "balloon stopped until the guest resets it: queue 0" in (vm.folder / "log").read_text()


@pytest.mark.parametrize("rounds", [3, pytest.param(40, marks=pytest.mark.soak)])
def test_floods_leave_the_api_memory_and_log_as_they_were(new_monitor, network, rounds):
    def ask():
        assert vm.get("/")["state"] == "Running"

    began = time.monotonic()
    vm = new_monitor("--log-path", "log", "--show-log-origin", prefix=network.prefix)
    with vm.listen(9):
        bare_guest.start(vm, "flood")
        bare_guest.await_rounds(vm, 1, ask)
        vm.pause()
        before = own_memory_kib(vm)
        vm.resume()
        bare_guest.await_rounds(vm, rounds, ask)
        snapshot = vm.save()
    assert own_memory_kib(vm) < before + 1024

    sites = re.findall(r":([\w/.]+:\d+)\]", (vm.folder / "log").read_text())
    periods = (time.monotonic() - began) // QUOTA_PERIOD_S + 2
    assert LINES_PER_SITE <= max(map(sites.count, sites)) <= LINES_PER_SITE * periods

    assert subprocess.run(["pgrep", "-x", f"kvm-pit/{vm.process.pid}"]).returncode == 1

    vm.kill()
    clone = new_monitor(prefix=network.prefix)
    bare_guest.make_files(clone)
    overrides = [{"drive_id": "sync", "layers": [vm.folder / "layer"]}]
    bare_guest.await_rounds(clone.load(snapshot, drive_overrides=overrides), 1)
