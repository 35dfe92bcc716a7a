"""Snapshots and disk layers that earlier releases wrote still load. make_released.py adds one."""

import fnmatch
import os
import re
import subprocess
import tarfile
from pathlib import Path

import pytest
from harness import ARCH, bare_guest
from harness.state_file import StateFile

ARCHIVES = sorted(Path(__file__).with_name("released").glob(f"{ARCH}/version-*.tar.xz"))
STORES = sorted(Path(__file__).with_name("released").glob(f"{ARCH}/store-*.tar.xz"))


def test_the_present_version_has_an_archive(snapshot):
    version = StateFile.read(snapshot.state).version
    assert [path.name for path in ARCHIVES] == [f"version-{n + 1}.tar.xz" for n in range(version)]


def unpack(vm, archive, snapshot):
    subprocess.run(["tar", "-xf", archive, "-C", vm.folder], check=True)

    # The emulated TSC runs at the real machine's rate, and cannot be scaled.
    path = vm.folder / "snapshot.state"
    if ARCH == "x86_64":
        state = StateFile.read(path)
        state.all("TIME")[0][:4] = StateFile.read(snapshot.state).all("TIME")[0][:4]
        path.write_bytes(state.bytes())
    return {"snapshot_path": path, "mem_file_path": "snapshot.memory"}


def load_or_check_refusal(vm, **body):
    """Returns whether it has loaded. Some hosts of make test-hosts lack what the guest has."""
    cpu = Path("/proc/cpuinfo").read_text()
    if "39 bits physical" in cpu:
        reason = "this CPU has too few address bits to reach it"
    elif ARCH == "x86_64" and " xsave " not in cpu:
        reason = "the guest has a CPU feature that this host lacks (CPUID 0x1.0, ECX"
    elif os.uname().release.startswith("5.10."):
        reason = "the guest has a CPU feature that this host lacks (CPUID 0x80000021.0, EAX"
    else:
        vm.put("/snapshot/load", **body)
        return True
    assert reason in vm.refusal("PUT", "/snapshot/load", body)
    return False


@pytest.mark.host_root  # for the emulated host's CPU, on which they were saved
@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_a_released_snapshot_runs_on_with_each_device(new_monitor, network, snapshot, archive):
    vm = new_monitor(prefix=network.prefix)
    if load_or_check_refusal(vm, **unpack(vm, archive, snapshot), resume_vm=True):
        bare_guest.await_rounds(vm, 3)
        assert bare_guest.rounds(vm)[0] > 3


@pytest.mark.host_root
@pytest.mark.x86_64
@pytest.mark.parametrize("store", STORES, ids=lambda path: path.name)
def test_a_released_working_set_is_prefaulted(new_monitor, network, snapshot, store):
    """It is from another guest with as much RAM, which touched several MiB to run a command."""
    vm = new_monitor(prefix=network.prefix)
    with tarfile.open(store) as archive:  # which, unlike "tar -O", follows a hard link
        (name,) = fnmatch.filter(archive.getnames(), "./home/images/*/working-set")
        (vm.folder / "set").write_bytes(archive.extractfile(name).read())
    if load_or_check_refusal(vm, **unpack(vm, ARCHIVES[0], snapshot), working_set_path="set"):
        maps = Path(f"/proc/{vm.process.pid}/smaps").read_text()
        assert int(re.search(r"snapshot\.memory\n.*?^Rss: +(\d+)", maps, re.S | re.M)[1]) > 2048
