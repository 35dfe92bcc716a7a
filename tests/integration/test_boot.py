"""Cold boots: machine shapes, the ways to end, and what does not fit."""

import pytest
from harness import ARCH, BUILD, INITRD, KERNEL, ROOT
from harness.monitor import COMPLAINTS, QUIET, START


def test_debians_stock_kernel_boots_restores_and_reboots(vm, new_monitor):
    stock = BUILD / "tests/stock"
    vm.configure(stock / "vmlinuz", stock / "initrd", "console=ttyS0 quiet", mem_size_mib=256)
    assert "Debian" in vm.start().sh("cat /proc/version")
    assert vm.sh(COMPLAINTS) == ""
    snapshot = vm.save()
    vm.kill()
    clone = new_monitor().load(snapshot)
    assert "Debian" in clone.sh("cat /proc/version")
    clone.spawn("read; reboot -f").write(b"\n")
    assert clone.exit_code() == 0


def test_without_an_initrd_and_with_arguments_for_init(vm):
    vm.configure(initrd=None, args=f'{QUIET} init=/bin/sh -- -c "echo from init; poweroff -f"')
    assert vm.start().exit_code() == 0
    assert "from init" in vm.output


def test_32_vcpus_are_made_and_the_last_one_runs(vm):
    vm.configure(vcpu_count=32, args=f"{QUIET} maxcpus=1", mem_size_mib=256).start()
    assert vm.sh("cat /sys/devices/system/cpu/present") == "0-31"
    vm.sh("echo 1 >/sys/devices/system/cpu/cpu31/online")
    assert vm.sh("taskset -c 31 cut -d' ' -f39 /proc/self/stat") == "31"


@pytest.mark.soak
def test_32_vcpus_all_run(vm):
    assert vm.configure(vcpu_count=32, mem_size_mib=256).start().sh("nproc") == "32"


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("poweroff -f", "the guest powered off"),
        ("poweroff; sleep 1000", "the guest powered off"),
        ("reboot -f", "the guest rebooted"),
    ],
)
def test_the_guest_ends_the_process(guest, script, reason):
    guest.spawn(f"read; {script}").write(b"\n")
    assert guest.exit_code() == 0
    assert reason in guest.output
    assert guest.output.endswith("exit_code=0\n")


def test_what_does_not_fit_is_refused_and_the_start_can_be_tried_again(vm):
    vm.configure()
    with open(vm.folder / "huge", "wb") as huge:
        huge.truncate(120 << 20)
    vm.put("/boot-source", kernel_image_path=KERNEL, initrd_path="huge")
    assert "initrd huge: its 125829120 bytes don't fit" in vm.refusal(*START)
    vm.put("/boot-source", kernel_image_path=KERNEL, boot_args="x" * 2040)
    assert "the limit is 2048; shorten boot_args" in vm.refusal(*START)

    vm.put("/boot-source", kernel_image_path=KERNEL, initrd_path=INITRD)
    assert vm.start().sh("cat /proc/cmdline").startswith("reboot=k panic=1 nomodule ")


def test_the_kernel_has_what_ordinary_programs_need(guest):
    guest.sh(
        """set -e
        ip link add d0 type dummy; ip link add br0 type bridge; ip link add v0 type veth
        ping6 -c1 ::1; ping -c1 localhost
        unshare -mnpiuUf true
        mkdir -p /tmp/l /tmp/u /tmp/w /tmp/m
        mount -t overlay -o lowerdir=/tmp/l,upperdir=/tmp/u,workdir=/tmp/w overlay /tmp/m
        grep -w memory /sys/fs/cgroup/cgroup.controllers
        exec 3<>/dev/ptmx; test -c /dev/pts/0
        test -d /proc/sys/fs/inotify"""
    )
    built_in = guest.sh("zcat /proc/config.gz").splitlines()
    for name in ("common", ARCH):
        fragment = ROOT / f"guest-kernel-config/{name}.config"
        wanted = [line for line in fragment.read_text().splitlines() if line.startswith("CONFIG_")]
        assert set(wanted) <= set(built_in)
