"""tests/hostile, a kernel that only drives its devices, on a machine that has one of each."""

import functools
import re

from . import BUILD, wait_for

MEMORY_MIB = 64
DEVICE_IDS = [5, 2, 2, 1, 27, 19, 4]


def make_files(vm):
    for name in ("sync", "async", "pmem"):
        (vm.folder / name).write_bytes(b"x" * (2 << 20))


def start(vm, mode):
    make_files(vm)
    vm.put("/machine-config", vcpu_count=1, mem_size_mib=MEMORY_MIB)
    (vm.folder / "kernel").symlink_to(BUILD / "tests/hostile")
    vm.put("/boot-source", kernel_image_path="kernel", boot_args=mode)
    vm.add_drive("sync", "sync", layers=[vm.new_layer().name])
    vm.add_drive("async", "async", io_engine="Async", cache_type="Writeback")
    vm.put("/network-interfaces/eth0", iface_id="eth0", host_dev_name="tap0")
    vm.put("/mmds/config", network_interfaces=["eth0"], ipv4_address="169.254.77.1")
    vm.put("/pmem/p", id="p", path_on_host="pmem")
    vm.put("/vsock", guest_cid=3, uds_path="vsock.sock")
    vm.put("/entropy")
    extras = {"free_page_hinting": True, "free_page_reporting": True}
    vm.put("/balloon", amount_mib=0, deflate_on_oom=False, stats_polling_interval_s=1, **extras)
    return vm.start()


def rounds(vm):
    """The numbers of those that it has finished under this monitor."""
    return [int(number) for number in re.findall(r"^round (\d+)\n", vm.output, re.M)]


def await_rounds(vm, count, meanwhile=lambda: None):
    def has_finished(goal):
        assert vm.process.poll() is None, vm.output[-2000:]
        meanwhile()
        return len(rounds(vm)) > goal

    done = len(rounds(vm))
    for goal in range(done, done + count):
        wait_for(functools.partial(has_finished, goal), "the guest's next round")
