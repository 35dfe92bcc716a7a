"""The userfaultfd back end, and huge pages. Both need a host that has been set up for them."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from harness import PAGE, page_server, wait_for

pytestmark = pytest.mark.host_root

MIB = 1 << 20
LOAD = ("PUT", "/snapshot/load")
BACKEND = {"backend_type": "Uffd", "backend_path": "pages.sock"}
CHECK = "seq 100000 | cmp - /dev/shm/saved && echo intact"


@pytest.fixture
def serve():
    servers = []

    def start(vm, snapshot, manner="keep"):
        script = page_server.__file__
        command = [sys.executable, "-S", script, vm.folder / "pages.sock", snapshot.memory, manner]
        servers.append(subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True))
        assert servers[-1].stdout.readline() == b"\n"
        return servers[-1]

    yield start
    for server in servers:
        if server.returncode is None:
            stop(server)


def stop(server):
    os.killpg(server.pid, signal.SIGKILL)
    server.wait()


@pytest.fixture
def huge_pages():
    setting = Path("/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages")
    setting.write_text("140")
    yield
    setting.write_text("0")


def huge_mib(vm):
    status = Path(f"/proc/{vm.process.pid}/status").read_text()
    return int(re.search(r"HugetlbPages:\s+(\d+)", status)[1]) >> 10


@pytest.mark.parametrize("manner", ["keep", "close", "fork"])
def test_the_microvm_runs_for_as_long_as_its_server(new_monitor, snapshot, serve, manner):
    vm = new_monitor("--end-report", "end")
    server = serve(vm, snapshot, manner)
    assert vm.load(snapshot, mem_backend=BACKEND).sh(CHECK) == "intact"
    (region,) = json.loads(server.stdout.readline())
    assert region.pop("base_host_virt_addr") % (2 * MIB) == 0
    assert region == {"size": 128 * MIB, "offset": 0, "page_size": PAGE, "page_size_kib": PAGE}
    stop(server)
    assert vm.exit_code() == 1
    assert json.loads((vm.folder / "end").read_text())["reason"] == "page-server-lost"
    assert "its page server has ended" in vm.output


def test_losing_the_server_ends_a_save_that_waits_for_it(new_monitor, snapshot, serve):
    vm = new_monitor("--end-report", "end")
    server = serve(vm, snapshot)
    vm.load(snapshot, mem_backend=BACKEND, resume_vm=False)
    server.send_signal(signal.SIGSTOP)
    vm.send("PUT", "/snapshot/create", {"snapshot_path": "state", "mem_file_path": "memory"})
    wait_for(lambda: "userfault" in (vm.thread("fc_api") / "wchan").read_text(), "the fault")
    stop(server)
    assert vm.exit_code() == 1
    assert "page-server-lost" in (vm.folder / "end").read_text()
    assert not (vm.folder / "memory").exists()


def test_refusals(new_monitor, snapshot):
    parents = [{"snapshot_path": snapshot.state, "mem_file_path": snapshot.memory}]
    for changes, message in [
        ({"mem_backend": BACKEND}, "page server: connect to pages.sock: No such file"),
        ({"mem_backend": BACKEND, "parents": parents}, "a page server brings all of RAM"),
        ({"mem_backend": BACKEND, "huge_pages": "2M"}, "add 64 to the sysctl vm.nr_hugepages"),
        ({"huge_pages": "2M"}, "a file is mapped in small pages; use the Uffd back end"),
    ]:
        vm = new_monitor()
        assert message in vm.refusal(*LOAD, vm.load_body(snapshot, **changes))
    vm = new_monitor().configure(huge_pages="2M")
    assert "give an even number" in vm.refusal("PATCH", "/machine-config", {"mem_size_mib": 127})
    assert "add 64 to the sysctl" in vm.refusal("PUT", "/actions", {"action_type": "InstanceStart"})


@pytest.mark.usefixtures("huge_pages")
def test_a_huge_page_guest_restores_by_either_back_end(vm, new_monitor, serve):
    vm.configure(huge_pages="2M").start().sh("seq 100000 >/dev/shm/saved")
    assert huge_mib(vm) > 16
    snapshot = vm.save()
    vm.kill()

    served = new_monitor()
    server = serve(served, snapshot)
    assert served.load(snapshot, mem_backend=BACKEND).sh(CHECK) == "intact"
    assert json.loads(server.stdout.readline())[0]["page_size"] == 2 * MIB
    assert huge_mib(served) > 8
    again = served.save()
    served.kill()

    mapped = new_monitor().load(again)
    assert (mapped.sh(CHECK), huge_mib(mapped)) == ("intact", 0)
    assert mapped.get("/machine-config")["huge_pages"] == "None"


@pytest.mark.soak
@pytest.mark.usefixtures("huge_pages")
def test_saving_takes_no_huge_pages_even_on_a_host_with_swap(vm, tmp_path):
    (swap := tmp_path / "swap").write_bytes(bytes(MIB))
    vm.configure(huge_pages="2M", mem_size_mib=512, track_dirty_pages=True)
    vm.put("/balloon", amount_mib=0, deflate_on_oom=False, free_page_reporting=True)
    vm.start().sh("dd if=/dev/zero of=/dev/shm/f bs=1M count=60")
    peak = huge_mib(vm)
    vm.sh("rm /dev/shm/f")
    wait_for(lambda: huge_mib(vm) < peak - 40, "the reports")
    vm.pause()
    held = huge_mib(vm)
    subprocess.run(["sh", "-ec", 'mkswap -q "$0"; swapon "$0"', swap], check=True)
    try:
        vm.put("/snapshot/create", snapshot_path="s", mem_file_path="diff", snapshot_type="Diff")
        full = vm.save()
    finally:
        subprocess.run(["swapoff", swap], check=True)
    assert huge_mib(vm) == held
    assert subprocess.run(["cmp", full.memory, vm.folder / "diff"]).returncode == 0


def test_transparent_huge_pages_are_asked_for(vm):
    vm.configure(huge_pages="Transparent").start().sh("true")
    smaps = Path(f"/proc/{vm.process.pid}/smaps").read_text()
    (ram,) = re.findall(r"^Size: +131072 kB.*?^VmFlags:(.*?)$", smaps, re.M | re.S)
    assert {"hg", "dd"} <= set(ram.split())


@pytest.mark.soak
def test_released_pages_read_as_zero_on_every_back_end(vm, new_monitor, serve):
    def marked_mib(snapshot):
        return snapshot.memory.read_bytes().count(b"freed!\n" * 512) * 4096 // MIB

    def after_inflating(vm):
        vm.put("/balloon", method="PATCH", amount_mib=75)
        wait_for(lambda: vm.get("/balloon/statistics")["actual_mib"] == 75, "the balloon")
        assert vm.sh(CHECK) == "intact"
        left = marked_mib(vm.save("inflated"))
        vm.kill()
        return left

    vm.configure().put("/balloon", amount_mib=0, deflate_on_oom=False, stats_polling_interval_s=9)
    vm.start().sh("cd /dev/shm; seq 100000 >saved; yes freed! | head -c 16k >a")
    vm.sh("cd /dev/shm; for n in $(seq 11); do cat a a >b; mv b a; done; rm a")
    snapshot = vm.save()
    assert marked_mib(snapshot) >= 30
    vm.kill()
    served = new_monitor()
    serve(served, snapshot)
    assert after_inflating(served.load(snapshot, mem_backend=BACKEND)) < 15
    assert after_inflating(new_monitor().load(snapshot)) < 15
