"""The udev rule that spares a new VM the wait for the cgroup lock. It needs a host without VMs."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import ROOT, wait_for
from harness.jail import call
from harness.wick import Wick

PARAMETER = Path("/sys/module/kvm/parameters/nx_huge_pages")
FLAW = Path("/sys/devices/system/cpu/vulnerabilities/itlb_multihit")
RELEASE = Path("/proc/sys/kernel/osrelease")
TRACING = Path("/sys/kernel/tracing")
WARNING = "each start waits for the kernel's cgroup lock"


@pytest.fixture(scope="module")
def apply_rule():
    """Does what the package does once it has installed the rule."""
    assert os.environ.get("WICK_EMULATED_HOST"), "run this with make test-hosts"
    Path("/run/udev/rules.d").mkdir(parents=True)
    shutil.copy(ROOT / "packaging/wick.udev", "/run/udev/rules.d/60-wick.rules")
    with subprocess.Popen(["/lib/systemd/systemd-udevd"]) as daemon:
        wait_for(Path("/run/udev/control").exists, "udev")
        call("udevadm", "control", "--reload")
        yield lambda: call("udevadm", "trigger", "--settle", "--action=add", "/sys/module/kvm")
        daemon.terminate()


@pytest.fixture
def wick(tmp_path):
    return Wick(tmp_path)


@contextlib.contextmanager
def replaced(path, text):
    fake = Path("/run", path.name)
    fake.write_text(text + "\n")
    call("mount", "--bind", fake, path)
    try:
        yield
    finally:
        call("umount", path)


def test_the_rule_leaves_a_cpu_with_the_flaw_alone(apply_rule, wick):
    with replaced(FLAW, "KVM: Vulnerable"):
        apply_rule()
        assert PARAMETER.read_text() == "N\n"
        assert f"{WARNING}; as root, run 'mount -o remount,favordynmods" in wick.output("doctor")
        call("mount", "-o", "remount,favordynmods", "/sys/fs/cgroup")
        assert WARNING not in wick.output("doctor")
        call("busybox", "mount", "-t", "cgroup2", "cgroup2", "/mnt")  # which resets the options
        call("umount", "/mnt")


def test_the_rule_leaves_a_forced_mitigation_on(apply_rule):
    PARAMETER.write_text("force")
    apply_rule()
    assert PARAMETER.read_text() == "Y\n"
    PARAMETER.write_text("auto")


@pytest.mark.parametrize("release", ["5.10.0-46-amd64", "6.12.9", "7.1.0"])
def test_the_rule_leaves_other_kernels_alone(apply_rule, release):
    with replaced(RELEASE, release):
        apply_rule()
    assert PARAMETER.read_text() == "N\n"


def test_with_the_rule_a_run_moves_no_thread_between_cgroups(apply_rule, wick):
    """This comes last, since its change lasts."""
    call("mount", "-t", "tracefs", "tracefs", TRACING)
    (TRACING / "kprobe_events").write_text("p:move cgroup_attach_task_all")
    (TRACING / "events/kprobes/move/enable").write_text("1")

    def moves_in_a_run():
        (TRACING / "trace").write_text("")
        assert wick.sh("echo hello") == "hello"
        return (TRACING / "trace").read_text().count(" move: ")

    assert moves_in_a_run() > 0
    assert f"{WARNING}; as root, while no VM runs, write 'never'" in wick.output("doctor")
    apply_rule()
    assert PARAMETER.read_text() == "never\n"
    assert moves_in_a_run() == 0
    assert WARNING not in wick.output("doctor")
