"""Diff snapshots: taking, merging and loading them."""

import dataclasses
import filecmp
import os
import shutil
import subprocess

import pytest
from harness import IMAGE, VMM, wait_for
from harness.monitor import Snapshot
from harness.network import GUEST, HOST

CREATE = ("PUT", "/snapshot/create")


def diff_body(snapshot):
    files = {"snapshot_path": snapshot.state, "mem_file_path": snapshot.memory}
    return {**files, "snapshot_type": "Diff"}


def diff(vm, name, memory=None):
    snapshot = Snapshot(vm.folder / f"{name}.state", memory or vm.folder / name, vm.layers)
    vm.pause()
    vm.put("/snapshot/create", **diff_body(snapshot))
    return snapshot


def merge(output, *chain, flags=()):
    paths = [path for snapshot in chain for path in (snapshot.state, snapshot.memory)]
    return subprocess.run([VMM, "--merge", *flags, output, *paths], capture_output=True, text=True)


def assert_equals_a_full_dump(vm, *chain):
    assert merge(vm.folder / "merged", *chain).stderr == ""
    assert filecmp.cmp(vm.folder / "merged", vm.save("full").memory, shallow=False)


def parents(*chain):
    return [{"snapshot_path": s.state, "mem_file_path": s.memory} for s in chain]


def test_diffs_equal_a_full_dump_after_each_device_has_been_busy(new_monitor, network):
    vm = new_monitor(prefix=network.prefix).configure(track_dirty_pages=True)
    for name in ("sync", "async", "pmem"):
        (vm.folder / name).write_bytes(os.urandom(4 << 20))
    vm.add_drive("sync", "sync")
    vm.add_drive("async", "async", io_engine="Async")
    vm.put("/pmem/p", id="p", path_on_host="pmem")
    vm.put("/network-interfaces/eth0", iface_id="eth0", host_dev_name="tap0")
    vm.put("/mmds/config", network_interfaces=["eth0"], ipv4_address="169.254.77.1")
    vm.put("/mmds", data=os.urandom(20000).hex())
    vm.put("/entropy")
    vm.put("/balloon", amount_mib=0, deflate_on_oom=False, stats_polling_interval_s=1)
    vm.start().sh(f"ip address add {GUEST}/24 dev eth0; ip link set eth0 up")
    chain = [diff(vm, "boot")]
    for script in (
        "dd if=/dev/vdb of=/dev/null bs=1M iflag=direct",
        "dd if=/dev/vdc of=/dev/null bs=1M iflag=direct",
        "dd if=/dev/urandom of=/dev/pmem0 bs=4k count=64 oflag=direct conv=fsync",
        f"ping -c3 -i0.01 -s 60000 {HOST}",
        "ip route add 169.254.77.1 dev eth0; wget -qO /dev/null 169.254.77.1/data",
        "head -c 4096 /dev/hwrng | wc -c",
        "cat >/dev/shm/file; rm /dev/shm/file",
    ):
        vm.resume()
        vm.sh(script, stdin=os.urandom(1 << 20) if "cat" in script else b"")
        chain.append(diff(vm, f"diff{len(chain)}"))
        assert chain[-1].memory.stat().st_blocks * 512 < 32 << 20
    vm.resume()
    vm.spawn("exec probe disk /dev/vdc").read_more()
    vm.put("/balloon", method="PATCH", amount_mib=40)
    wait_for(lambda: vm.get("/balloon/statistics")["actual_mib"] == 40, "the balloon")
    assert_equals_a_full_dump(vm, *chain, diff(vm, "balloon"))


@pytest.mark.soak
def test_diffs_of_a_guest_with_ram_past_the_hole(vm):
    vm.configure(mem_size_mib=4096, track_dirty_pages=True).start().sh("true")
    first = diff(vm, "first")
    vm.resume()
    vm.sh("seq 200000 >/dev/shm/file")
    second = diff(vm, "second")
    with open(second.memory, "rb") as file:
        assert os.lseek(file.fileno(), 3 << 30, os.SEEK_DATA) < 4 << 30
    assert_equals_a_full_dump(vm, first, second)


@pytest.mark.parametrize("tracks", [True, pytest.param(False, marks=pytest.mark.soak)])
def test_a_chain_loads_unmerged_even_with_its_holes_filled(vm, new_monitor, snapshot, tracks):
    vm.put("/snapshot/prepare", snapshot_path=snapshot.state)
    vm.load(snapshot, track_dirty_pages=tracks).sh("seq 200000 >/dev/shm/first")
    first = diff(vm, "first")
    vm.resume()
    vm.sh("echo second >/dev/shm/second")
    second = diff(vm, "second")
    assert_equals_a_full_dump(vm, snapshot, first, second)
    vm.kill()
    first.memory.write_bytes(first.memory.read_bytes())

    clone = new_monitor().load(second, parents=parents(snapshot, first))
    assert clone.sh("cd /dev/shm; tail -qn1 saved first second").split() == [
        "100000",
        "200000",
        "second",
    ]

    other = new_monitor()
    body = other.load_body(second, parents=parents(snapshot))
    assert "second: it is not a diff of the snapshot before it" in other.refusal(
        "PUT", "/snapshot/load", body
    )
    for unmerged in first, second:  # without holes, and with them
        alone = new_monitor()
        if tracks:
            refusal = alone.refusal("PUT", "/snapshot/load", alone.load_body(unmerged))
            assert "it is a diff that has not been merged" in refusal
        else:  # All of the parent was resident, so merging adds nothing to such a diff.
            chain = [snapshot, first] if unmerged is first else [snapshot, first, second]
            assert merge(alone.folder / "merged", *chain).stderr == ""
            assert filecmp.cmp(alone.folder / "merged", unmerged.memory, shallow=False)
            assert alone.load(unmerged).sh("tail -n1 /dev/shm/saved") == "100000"
    done = merge(other.folder / "out", snapshot, second, first)
    assert (done.returncode, "give the whole chain, oldest first" in done.stderr) == (1, True)
    assert "a snapshot that is not given" in merge(other.folder / "out", first, second).stderr
    assert not (other.folder / "out").exists()

    flat = dataclasses.replace(first, memory=other.folder / "flat")
    assert merge(flat.memory, snapshot, first).returncode == 0
    assert merge(other.folder / "out", flat, second, flags=["--first-is-merged"]).returncode == 0
    assert filecmp.cmp(other.folder / "out", vm.folder / "full.memory", shallow=False)
    clone = new_monitor().load(second, parents=[{**parents(flat)[0], "is_merged": True}])
    assert clone.sh("cat /dev/shm/second") == "second"


def test_a_diff_merges_into_an_existing_file_unless_that_is_mapped(vm, new_monitor, snapshot):
    base = dataclasses.replace(snapshot, memory=vm.folder / "base")
    shutil.copy(snapshot.memory, base.memory)
    vm.load(snapshot, track_dirty_pages=True).sh("echo new >/dev/shm/new")
    vm.pause()
    assert "a running VM" in vm.refusal(
        *CREATE, diff_body(dataclasses.replace(snapshot, state="s"))
    )
    merged = diff(vm, "merged", base.memory)
    assert filecmp.cmp(base.memory, vm.save("full").memory, shallow=False)
    vm.kill()
    assert new_monitor().load(merged).sh("cat /dev/shm/new") == "new"


def test_a_failed_diff_loses_no_page(new_monitor, snapshot, in_namespace):
    vm = new_monitor(prefix=in_namespace("mkdir d; mount -t tmpfs -o size=64k tmpfs d"))
    vm.load(snapshot, track_dirty_pages=True).sh("seq 200000 >/dev/shm/file")
    vm.pause()
    assert "No space left" in vm.refusal(*CREATE, diff_body(Snapshot("s", "d/m")))
    assert_equals_a_full_dump(vm, snapshot, diff(vm, "again"))


def fork(vm, name, kind="Diff", **fields):
    snapshot = Snapshot(vm.folder / f"{name}.state", vm.folder / name, vm.layers)
    vm.layers = [*vm.layers, vm.folder / f"{name}.layer"]
    vm.layers[-1].touch()
    drives = [{"drive_id": "root", "path_on_host": IMAGE, "layers": vm.layers}]
    body = {**diff_body(snapshot), "snapshot_type": kind, "drive_overrides": drives, **fields}
    return snapshot, vm.request("PUT", "/snapshot/fork", body)


@pytest.mark.parametrize("tracks", [True, False])
def test_forks_of_a_busy_guest_are_whole_and_it_runs_on(vm, new_monitor, snapshot, tracks):
    """The guest writes two copies and compares them, so a stale page in a fork would show."""
    vm.load(snapshot, track_dirty_pages=tracks)
    script = """while ! test -e /stop; do
        head -c 200000 /dev/urandom | tee /dev/shm/a |
            dd of=/b bs=4k iflag=fullblock conv=sync,fsync 2>&-
        dd if=/b bs=1M iflag=direct 2>&- | head -c 200000 | cmp - /dev/shm/a || touch /torn
        echo; done; touch /stopped"""
    vm.spawn(script).read_more()
    forks = [fork(vm, "whole", "Full"), fork(vm, "diff")]
    assert [reply.json["paused_us"] > 0 for _, reply in forks] == [True, True]
    assert vm.get("/")["state"] == "Running"
    (whole, _), (later, _) = forks
    check = "touch /stop; until test -e /stopped; do usleep 10000; done; ! test -e /torn"
    new_monitor().load(whole).sh(check)
    new_monitor().load(later, parents=parents(whole)).sh(check)
    vm.sh(check)
    assert_equals_a_full_dump(vm, whole, later, diff(vm, "last"))


def test_a_failed_fork_leaves_its_pages_for_the_next(vm, snapshot):
    vm.load(snapshot, track_dirty_pages=True).sh("seq 100000 >/dev/shm/new")
    layers = vm.layers
    for drive, message in (
        ({"drive_id": "nonesuch"}, "there is no drive 'nonesuch'"),
        ({"drive_id": "root", "layers": []}, "lacks path_on_host or layers"),
        ({"drive_id": "root", "path_on_host": "gone", "layers": []}, "open gone: No such file"),
    ):
        assert message in fork(vm, "failed", drive_overrides=[drive])[1].json["fault_message"]
    vm.layers = layers
    assert vm.sh("tail -n1 /dev/shm/new") == "100000"
    assert_equals_a_full_dump(vm, snapshot, diff(vm, "next"))
