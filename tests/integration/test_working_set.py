"""Recording the pages that a clone touches, and prefaulting them."""

import struct
import subprocess
import time
from pathlib import Path

import pytest
from conftest import monitors
from harness import PAGE

WRITE = ("PUT", "/snapshot/working-set")
LOAD, PREPARE = ("PUT", "/snapshot/load"), ("PUT", "/snapshot/prepare")
HEADER = struct.Struct("<8sIIQII")
WORK = "md5sum /dev/shm/saved"


@pytest.fixture(scope="module")
def recorded(snapshot):
    with monitors() as start:
        vm = start().load(snapshot, record_working_set=True)
        output = vm.sh(WORK)
        vm.put(WRITE[1], working_set_path="set")
        vm.kill()
        yield vm.folder / "set", output


def faults_of_work(vm, output):
    def count():
        return int(Path(f"/proc/{vm.process.pid}/stat").read_text().rpartition(")")[2].split()[7])

    before = count()
    assert vm.sh(WORK) == output
    return count() - before


def test_it_spares_most_faults_in_a_load_and_in_a_prepare(new_monitor, snapshot, recorded):
    path, output = recorded
    lazy = faults_of_work(new_monitor().load(snapshot), output)
    assert faults_of_work(new_monitor().load(snapshot, working_set_path=path), output) < lazy / 3

    shell = new_monitor()
    files = {"snapshot_path": snapshot.state, "mem_file_path": snapshot.memory}
    shell.put(PREPARE[1], **files, working_set_path=path)
    assert "has been prepared already" in shell.refusal(*PREPARE, files)
    assert "leave their files out" in shell.refusal(*LOAD, shell.load_body(snapshot))
    shell.load(snapshot, snapshot_path=None, mem_backend=None)
    assert faults_of_work(shell, output) < lazy / 3


def test_it_holds_little_but_what_was_touched(snapshot, recorded):
    data = recorded[0].read_bytes()
    magic, version, page, ram, written, touched = HEADER.unpack_from(data)
    counts = [count for _, count in struct.iter_unpack("<II", data[HEADER.size :])]
    assert (magic, version, ram) == (b"WICKWSET", 1, snapshot.memory.stat().st_size)
    assert len(counts) == written + touched
    assert sum(counts[:written]) < sum(counts[written:]) < (24 << 20) / page


def test_a_bad_one_is_refused(vm, guest, snapshot, recorded):
    good = recorded[0].read_bytes()

    def with_runs(*runs, ram=128 << 20):
        packed = b"".join(struct.pack("<II", *run) for run in runs)
        return HEADER.pack(b"WICKWSET", 1, PAGE, ram, 0, len(runs)) + packed

    files = {"snapshot_path": snapshot.state, "mem_file_path": snapshot.memory}
    for data, message in (
        (b"", "it is damaged, or none"),
        (good[:-1], "it is damaged, or none"),
        (good[:8] + b"\2" + good[9:], "from another release or host"),
        (with_runs(((128 << 20) // PAGE - 1, 2)), "it is damaged, or none"),
        (with_runs((0, 9), (8, 9)), "it is damaged, or none"),
        (with_runs(((160 << 20) // PAGE, 1), ram=256 << 20), "for another size of RAM"),
    ):
        (vm.folder / "set").write_bytes(data)
        assert message in vm.refusal(*PREPARE, {**files, "working_set_path": "set"})
    body = {"snapshot_path": snapshot.state, "working_set_path": "set"}
    assert "needs mem_file_path" in vm.refusal(*PREPARE, body)
    assert "none is being recorded" in guest.refusal(*WRITE, {"working_set_path": "set"})
    assert vm.load(snapshot).sh("echo fine") == "fine"


def test_an_idle_monitor_makes_no_system_call(guest):
    guest.sh("mount -o remount,ro /")  # so that the guest has nothing left to write
    guest.put("/vm", method="PATCH", state="Resumed")  # so that all before it is done
    command = ["strace", "-f", "-p", str(guest.process.pid)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as tracer:
        assert "attached" in tracer.stderr.readline()
        time.sleep(1)
        tracer.terminate()
        lines = tracer.stderr.read().splitlines()
    # Attaching ends each thread's wait once.
    calls = [line for line in lines if "(" in line and "strace:" not in line]
    assert len(calls) <= 2 * len([*Path(f"/proc/{guest.process.pid}/task").iterdir()]), lines
