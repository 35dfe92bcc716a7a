"""How a snapshot's files are written, and what becomes of bad ones."""

import dataclasses
import os
import stat
import struct
from pathlib import Path

import pytest
from harness import ARCH, on_this
from harness.state_file import StateFile, arm_registers, change_cpu, cpuid_offset

CREATE = ("PUT", "/snapshot/create")
OWN_FILES = {"api.sock", "vsock.sock", "output", "layer"}
CHECKSUM = "md5sum /dev/shm/saved"


def paths(state="s", memory="m"):
    return {"snapshot_path": state, "mem_file_path": memory}


def test_outputs_are_private_sparse_and_alone(guest):
    snapshot = guest.save()
    assert set(os.listdir(guest.folder)) - OWN_FILES == {"snapshot.state", "snapshot.memory"}
    assert {stat.S_IMODE(p.stat().st_mode) for p in (snapshot.state, snapshot.memory)} == {0o600}
    assert snapshot.memory.stat().st_blocks * 512 < snapshot.memory.stat().st_size == 128 << 20


def test_saving_over_the_files_of_running_clones_does_them_no_harm(guest, new_monitor):
    expected = guest.sh(CHECKSUM)
    snapshot = guest.save()
    guest.kill()
    bystander, saver = new_monitor().load(snapshot), new_monitor().load(snapshot)
    saver.sh("yes | dd of=/dev/shm/saved bs=1k count=500 conv=notrunc")
    changed = saver.sh(CHECKSUM)
    link = saver.folder / "link"
    link.symlink_to(snapshot.memory)
    saver.pause()
    saver.put("/snapshot/create", **paths(snapshot.state, link))
    saver.resume()
    assert link.is_symlink()
    assert (bystander.sh(CHECKSUM), saver.sh(CHECKSUM)) == (expected, changed)


def test_a_file_that_cannot_be_replaced_is_written_in_place_unless_it_is_mapped(
    new_monitor, snapshot, in_namespace, tmp_path
):
    outside = tmp_path / "memory"
    outside.write_bytes(b"\xff" * 4096)
    vm = new_monitor(prefix=in_namespace(f"touch m; mount --bind {outside} m")).load(snapshot)
    expected = vm.sh(CHECKSUM)
    vm.pause()
    vm.put("/snapshot/create", **paths())
    assert outside.stat().st_size == 128 << 20

    saved = dataclasses.replace(snapshot, state=vm.folder / "s", memory=outside)
    clone = new_monitor().load(saved)
    before = (outside.stat().st_mtime_ns, saved.state.stat().st_ino)
    assert "m can only be written in place, and a running VM" in vm.refusal(*CREATE, paths())
    assert (outside.stat().st_mtime_ns, saved.state.stat().st_ino) == before
    assert clone.sh(CHECKSUM) == expected
    clone.kill()
    vm.put("/snapshot/create", **paths())


def test_a_clone_cannot_save_into_the_descriptor_that_it_runs_from(guest, new_monitor, snapshot):
    memory = os.memfd_create("memory")
    guest.pause()
    guest.put("/snapshot/create", fds=[memory], **paths(memory="fd:0"))
    saved = dataclasses.replace(snapshot, state=guest.folder / "s", memory="fd:0")
    clone = new_monitor().load(saved, fds=[memory], resume_vm=False)
    assert "a running VM" in clone.refusal(*CREATE, paths(memory="fd:0"), [memory])


def test_an_empty_file_that_is_linked_elsewhere_is_filled(guest):
    (guest.folder / "outside").touch()
    os.link(guest.folder / "outside", guest.folder / "s")
    guest.pause()
    guest.put("/snapshot/create", **paths())
    assert (guest.folder / "outside").read_bytes().startswith(b"WICKSNAP")


def test_a_failed_save_leaves_the_old_files(new_monitor, snapshot, in_namespace):
    small_disk = "mkdir d; mount -t tmpfs -o size=1m tmpfs d; echo old | tee d/s >d/m"
    vm = new_monitor(prefix=in_namespace(small_disk)).load(snapshot)
    vm.pause()
    for body, message in [
        (paths("d/s", "d/m"), "memory file d/m: write: No space left on device; free some space"),
        (paths("d/s", "d/./s"), "are both d/s; give two files"),
        (paths("d/s", "gone/m"), "memory file: create gone/m: No such file or directory; check"),
        (paths("d", "d/m"), "state file: open d: Is a directory; name a file"),
        (paths("d/", "d/../d/."), "state file: open d/: Is a directory"),
        (paths("d/../d/s", "d/../gone/m"), "memory file: create d/../gone/m: No such file"),
        (paths("d/s", "layer"), "layer is in use as a drive"),
    ]:
        assert message in vm.refusal(*CREATE, body)
    folder = Path(f"/proc/{vm.process.pid}/cwd/d")
    assert {p.name: p.read_text() for p in folder.iterdir()} == {"s": "old\n", "m": "old\n"}
    vm.resume()
    assert vm.sh("echo alive") == "alive"


def test_half_written_memory_has_no_state_file(new_monitor, snapshot, in_namespace):
    small_disk = "mkdir d; mount -t tmpfs -o size=1m tmpfs d; touch m d/m; mount --bind d/m m"
    vm = new_monitor(prefix=in_namespace(small_disk)).load(snapshot)
    vm.pause()
    vm.put("/snapshot/create", **paths(memory="fits"))
    assert "No space left on device" in vm.refusal(*CREATE, paths())
    assert not (vm.folder / "s").exists()


def forged(change):
    def forge(path):
        state = StateFile.read(path)
        change(state)
        return state.bytes()

    return forge


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    return data


def add_cpu_feature(state):
    vcpu = state.all("VCPU")[0]
    if ARCH == "aarch64":
        vcpu[arm_registers(vcpu)[0x6030_0000_0013_C030].start] |= 0xF0  # no CPU has such an AES
    else:
        vcpu[cpuid_offset(vcpu, 1) + 5 * 4 + 2] |= 1  # ECX bit 16, which no CPU has


def configure(state, name, number):
    config = state.all("CONF")[0]
    struct.pack_into("<I", config, config.index(name) + len(name), number)


def too_many_vcpus(state):
    configure(state, b"vcpu_count", 99)


def move_ring(state):
    struct.pack_into("<Q", state.all("VIRT")[0], 37, 1 << 40)


FIRECRACKER = struct.pack("<xQ", 0x0710198486640000) + bytes(100)
BAD_STATES = {
    "empty": (lambda _: b"", "corrupt", "truncated after 0 bytes; copy it again"),
    "truncated": (lambda p: p.read_bytes()[:5000], "corrupt", "truncated after 5000 bytes; copy"),
    "altered": (flip_a_bit, "corrupt", "checksum does not match, so it was altered; copy it again"),
    "text": (lambda _: b"hello" * 99, "corrupt", "not a Wick state file; give the snapshot_path"),
    "Firecracker's": (lambda _: FIRECRACKER, "incompatible", "Firecracker wrote it"),
    "newer": (
        forged(lambda s: setattr(s, "version", 99)),
        "incompatible",
        "format version 99, and this release reads up to 1; upgrade Wick",
    ),
    "architecture": (
        forged(lambda s: setattr(s, "machine", on_this(x86_64=183, aarch64=62))),
        "incompatible",
        on_this(
            x86_64="taken on aarch64, and this host is x86-64; take a new snapshot",
            aarch64="taken on x86-64, and this host is aarch64; take a new snapshot",
        ),
    ),
    "feature": (
        forged(add_cpu_feature),
        "incompatible",
        on_this(
            x86_64="lacks (CPUID 0x1.0, ECX bit 16); take", aarch64="lacks (in register 0x6030"
        ),
    ),
    "maker": (
        forged(change_cpu),
        "incompatible",
        on_this(x86_64="taken on a CPU from Fake", aarch64="taken on another model of CPU"),
    ),
    "vCPUs": (forged(too_many_vcpus), "corrupt", "'vcpu_count' has an impossible value"),
    "ring": (forged(move_ring), "corrupt", "drive 'root', queue 0: a ring lies outside RAM"),
    "section": (
        forged(lambda s: s.sections.pop(4)),
        "corrupt",
        f"section {on_this(x86_64='CHIP', aarch64='GIC ')} is damaged: it is missing",
    ),
}


def assert_load_fails(vm, body, code, message):
    reply = vm.request("PUT", "/snapshot/load", body)
    assert (reply.status, reply.json["fault_code"]) == (400, code)
    assert message in reply.json["fault_message"]
    assert vm.exit_code() == 1
    assert not (vm.folder / "vsock.sock").exists()
    return reply.json["fault_message"]


@pytest.mark.parametrize("case", BAD_STATES)
def test_a_bad_state_file(vm, snapshot, case):
    make, code, message = BAD_STATES[case]
    (vm.folder / "bad").write_bytes(make(snapshot.state))
    told = assert_load_fails(vm, vm.load_body(snapshot, snapshot_path="bad"), code, message)
    assert told.startswith("load a snapshot: state file bad: ")


def test_a_short_memory_file(vm, snapshot):
    with open(vm.folder / "short", "wb") as short:
        short.truncate((128 << 20) - 1)
    body = vm.load_body(snapshot, mem_backend=None, mem_file_path="short")
    message = "short: too short: it has 134217727 bytes, and the snapshot's RAM has 134217728; give"
    assert_load_fails(vm, body, "corrupt", message)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"snapshot_path": "gone"}, "state file: open gone: No such file or directory; check"),
        ({"mem_backend": None, "mem_file_path": "gone"}, "memory file: open gone: No such file"),
        ({"drive_overrides": [{"drive_id": "x"}]}, "'x' is repeated, or is not in the snapshot"),
        (
            {"vsock_override": {"uds_path": "api.sock"}},
            "vsock: listen on api.sock: Address already",
        ),
    ],
)
def test_faults_of_the_host_are_told_from_those_of_the_snapshot(vm, snapshot, change, message):
    assert_load_fails(vm, vm.load_body(snapshot, **change), "host", message)


def test_a_failed_prepare_changes_nothing(vm, snapshot):
    (vm.folder / "bad").write_bytes(flip_a_bit(snapshot.state))
    assert "checksum" in vm.refusal("PUT", "/snapshot/prepare", {"snapshot_path": "bad"})
    assert vm.load(snapshot).sh("echo alive") == "alive"


def test_a_prepared_monitor_refuses_a_snapshot_of_another_shape(vm, snapshot):
    state = StateFile.read(snapshot.state)
    configure(state, b"mem_size_mib", 256)
    (vm.folder / "larger").write_bytes(state.bytes())
    vm.put("/snapshot/prepare", snapshot_path="larger")
    assert_load_fails(vm, vm.load_body(snapshot), "host", "differ from those that were prepared")
