"""virtio-balloon and virtio-pmem."""

import hashlib
import os
import re
from pathlib import Path

import pytest
from harness import ARCH, IMAGE, KERNEL, wait_for
from harness.monitor import QUIET

MIB = 1 << 20


def private_mib(vm):
    status = Path(f"/proc/{vm.process.pid}/status").read_text()
    return int(re.search(r"RssAnon:\s+(\d+)", status)[1]) >> 10


def touch(vm, mib):
    """Returns the monitor's private memory while the guest still holds the pages."""
    vm.sh(f"dd if=/dev/zero of=/dev/shm/f bs=1M count={mib}")
    peak = private_mib(vm)
    vm.sh("rm /dev/shm/f")
    return peak


def with_balloon(vm, **fields):
    vm.configure(mem_size_mib=256).put("/balloon", amount_mib=0, deflate_on_oom=False, **fields)
    vm.start().sh("seq 100000 >/dev/shm/kept")
    return vm


def assert_memory_is_intact(vm):
    assert vm.sh("seq 100000 | cmp - /dev/shm/kept && echo same") == "same"


def test_inflating_gives_memory_back_and_goes_on_after_a_restore(vm, new_monitor):
    peak = touch(with_balloon(vm, stats_polling_interval_s=1), 100)
    vm.put("/balloon", method="PATCH", amount_mib=180)
    wait_for(lambda: vm.get("/balloon/statistics")["actual_mib"] == 180, "the balloon")
    assert private_mib(vm) < peak - 60
    wait_for(lambda: vm.get("/balloon/statistics")["total_memory"] < 76 * MIB, "new statistics")

    vm.put("/balloon", method="PATCH", amount_mib=10)
    snapshot = vm.save()
    vm.kill()
    clone = new_monitor().load(snapshot)
    wait_for(lambda: clone.get("/balloon/statistics")["actual_pages"] == 2560, "the balloon")
    wait_for(lambda: clone.get("/balloon/statistics")["total_memory"] > 200 * MIB, "new statistics")
    assert clone.get("/balloon")["amount_mib"] == 10
    assert_memory_is_intact(clone)

    for path, body, message in [
        ("/balloon", {"amount_mib": 257}, "the balloon's 257 MiB exceed the 256 MiB of RAM"),
        ("/balloon/statistics", {"stats_polling_interval_s": 0}, "cannot be turned on or off"),
        ("/balloon/hinting/start", None, "hinting is off"),
    ]:
        assert message in clone.refusal("PATCH", path, body)
    clone.put("/balloon/statistics", method="PATCH", stats_polling_interval_s=5)
    assert clone.get("/balloon")["stats_polling_interval_s"] == 5


@pytest.mark.soak
def test_freed_pages_are_reported_also_after_a_restore(vm, new_monitor):
    snapshot = with_balloon(vm, free_page_reporting=True).save()
    vm.kill()
    clone = new_monitor().load(snapshot)
    peak = touch(clone, 100)
    wait_for(lambda: private_mib(clone) < peak - 80, "the memory")
    assert_memory_is_intact(clone)


@pytest.mark.soak
def test_nine_tenths_of_a_freed_gibibyte_return(vm):
    vm.configure(mem_size_mib=2304)
    vm.put("/balloon", amount_mib=0, deflate_on_oom=False, free_page_reporting=True)
    vm.start().sh("true")
    for part in range(16):
        vm.sh(f"dd if=/dev/zero of=/dev/shm/f{part} bs=1M count=64")
    peak = private_mib(vm)
    vm.sh("rm /dev/shm/f*")
    wait_for(lambda: private_mib(vm) < peak - 922, "the memory")


def test_hinting(vm):
    peak = touch(with_balloon(vm, free_page_hinting=True), 100)
    assert vm.get("/balloon/hinting/status") == {"host_cmd": 0, "guest_cmd": None}
    assert vm.request("PATCH", "/balloon/hinting/start").status == 204
    wait_for(
        lambda: vm.get("/balloon/hinting/status") == {"host_cmd": 1, "guest_cmd": 0}, "the run"
    )
    assert private_mib(vm) < peak - 60
    vm.put("/balloon/hinting/start", method="PATCH", acknowledge_on_stop=False)
    assert vm.get("/balloon/hinting/status")["host_cmd"] == 3
    assert vm.request("PATCH", "/balloon/hinting/stop").status == 204
    assert vm.get("/balloon/hinting/status")["host_cmd"] == 1
    assert_memory_is_intact(vm)


def test_balloon_refusals(vm):
    assert "the microVM has none; call PUT /balloon" in vm.refusal("GET", "/balloon")
    vm.put("/balloon", amount_mib=100, deflate_on_oom=True)
    assert "100 MiB exceed the 64" in vm.refusal("PATCH", "/machine-config", {"mem_size_mib": 64})
    assert vm.get("/machine-config")["mem_size_mib"] == 128


def pmem(name, path, **fields):
    return "PUT", f"/pmem/{name}", {"id": name, "path_on_host": path, **fields}


def test_pmem_is_the_file_itself_also_after_a_restore(vm, new_monitor):
    data, writable, fixed = os.urandom(3 * MIB), vm.folder / "rw", vm.folder / "ro"
    for path in (writable, fixed):
        path.write_bytes(data)
    (vm.folder / "empty").touch()
    for request in (pmem("a", writable), pmem("b", fixed, read_only=True), pmem("a", writable)):
        assert vm.request(*request).status == 204
    assert "empty is empty or too large" in vm.refusal(*pmem("a", "empty"))
    assert "another drive is using it" in vm.refusal(*pmem("c", writable))
    vm.configure().start().sh("until [ -b /dev/pmem0 -a -b /dev/pmem1 ]; do :; done")
    assert "root device already" in new_monitor().configure().refusal(
        *pmem("c", fixed, root_device=True, read_only=True)
    )
    padded = hashlib.md5(data + bytes(MIB)).hexdigest()
    assert vm.sh("md5sum /dev/pmem0 /dev/pmem1").split()[::2] == [padded] * 2

    vm.put("/pmem/a", method="PATCH", id="a", rate_limiter={"ops": {"size": 1, "refill_time": 1}})
    snapshot = vm.save()
    vm.kill()
    clone = new_monitor().load(snapshot)
    clone.sh("echo changed | dd of=/dev/pmem0 conv=fsync")
    writer = clone.spawn("read; echo changed | dd of=/dev/pmem1 conv=fsync")
    writer.write(b"\n")
    if ARCH == "aarch64":
        assert (clone.exit_code(), "which is read-only" in clone.output) == (1, True)
    else:
        assert writer.wait() == (0, 0)
    assert (writable.read_bytes(), fixed.read_bytes()) == (b"changed\n" + data[8:], data)

    clone.kill()
    os.truncate(writable, 3 * MIB - 1)
    other = new_monitor()
    told = other.refusal("PUT", "/snapshot/load", other.load_body(snapshot))
    assert "pmem 'a' had 3145728 bytes, and its file now has 3145727; give" in told


def test_what_the_guest_writes_to_pmems_padding_reaches_the_file(vm, new_monitor):
    (path := vm.folder / "rw").write_bytes(bytes(MIB))
    assert vm.request(*pmem("a", path)).status == 204
    vm.configure().start().sh("until [ -b /dev/pmem0 ]; do :; done")
    vm.sh("echo end | dd of=/dev/pmem0 bs=4 seek=$((512 * 1024 - 1)) conv=fsync")
    assert path.read_bytes() == bytes(2 * MIB - 4) + b"end\n"
    snapshot = vm.save()
    vm.kill()
    read = "dd if=/dev/pmem0 bs=4k skip=511 iflag=direct | tail -c4"
    assert new_monitor().load(snapshot).sh(read) == "end"


def test_a_root_on_pmem(vm):
    args = f'{QUIET} rootwait rootflags=dax init=/bin/sh -- -c "echo from pmem; reboot -f"'
    vm.put("/boot-source", kernel_image_path=KERNEL, boot_args=args)
    assert vm.request(*pmem("root", IMAGE, root_device=True, read_only=True)).status == 204
    assert vm.start().exit_code() == 0
    assert "from pmem" in vm.output
