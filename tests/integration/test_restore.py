"""What a restored guest finds."""

import contextlib
import hashlib
import itertools
import os
import signal
import socket
import struct
import threading
import time
from pathlib import Path

import pytest
from harness import IMAGE, on_this, receive_all, receive_exactly, wait_for
from harness.agent import Command
from harness.monitor import connect
from harness.state_file import StateFile, split_vcpu

SAVED_MD5 = hashlib.md5(b"".join(b"%d\n" % n for n in range(1, 100001))).hexdigest()
VMGENID, VMGENID_IN_FILE = on_this(x86_64=(0xDFFF0, 0xDFFF0), aarch64=(2 << 30, 0))
DISK_BLOCKS = 1021
SEGMENT_TYPES = range(162, 162 + 6 * 24, 24)  # of CS to SS, as offsets in a vCPU's registers
SYSENTER_ESP = 0x175
TSC_DEADLINE = 0x6E0
CLOCK_REALTIME_AT = on_this(x86_64=12 + 16, aarch64=16)  # in the section TIME


@pytest.mark.parametrize("count", [3, pytest.param(20, marks=pytest.mark.soak)])
def test_clones_share_the_past_and_nothing_else(new_monitor, snapshot, count):
    memory_before = hashlib.md5(snapshot.memory.read_bytes()).digest()
    clones = [new_monitor().load(snapshot) for _ in range(count)]
    draws = []
    for number, clone in enumerate(clones):
        before = time.time()
        now, random, boot_id, saved = clone.sh(
            f"""date +%s; head -c16 /dev/urandom | xxd -p; cat /proc/sys/kernel/random/boot_id
            md5sum </dev/shm/saved | cut -c-32
            echo {number} | dd of=/dev/shm/saved conv=notrunc; echo {number} >>/on-disk; sync"""
        ).split()
        assert int(before) <= int(now) <= time.time()
        assert saved == SAVED_MD5
        draws += [random, boot_id]
    assert len(set(draws)) == 2 * count
    for number, clone in enumerate(clones):
        seen = clone.sh("echo 1 >/proc/sys/vm/drop_caches; head -n1 /dev/shm/saved; cat /on-disk")
        assert seen.split() == [str(number)] * 2
    assert hashlib.md5(snapshot.memory.read_bytes()).digest() == memory_before


def test_each_clone_gets_a_generation_id_that_linux_acts_on(new_monitor, snapshot):
    with snapshot.memory.open("rb") as memory:
        ids = {
            "{:016x}{:016x}".format(
                *struct.unpack("<QQ", os.pread(memory.fileno(), 16, VMGENID_IN_FILE))
            )
        }
    for _ in range(2):
        clone = new_monitor().load(snapshot)
        ids.add(clone.sh(f"probe read {VMGENID}"))
        clone.sh("until dmesg | grep -q 'reseeded due to virtual machine fork'; do :; done")
    assert len(ids) == 3


def test_the_agent_alone_gives_clones_their_own_entropy(new_monitor, snapshot):
    source = new_monitor().load(snapshot)
    # With the event device gone, the guest hears nothing of its new generation id.
    device, driver = on_this(
        x86_64=("ACPI0013:00", "acpi-ged"), aarch64=("80000000.vmgenid", "vmgenid")
    )
    source.sh(f"echo {device} >/sys/bus/platform/drivers/{driver}/unbind; dmesg -c")
    deaf = source.save()
    source.kill()
    draws = set()
    for _ in range(3):
        command = Command(["sh", "-c", "head -c16 /dev/urandom; dmesg >&2"])
        command.attach(new_monitor().load(deaf)).wait()
        assert b"reseeded" not in command.stderr
        draws.add(command.stdout)
    assert len(draws) == 3


class Chatter(threading.Thread):
    """Keeps vsock busy with checked echoes, on new connections and old, until it is reset."""

    def __init__(self, vm):
        super().__init__(daemon=True)
        self.path, self.echoes, self.garbled = vm.folder / "vsock.sock", 0, False
        self.start()

    def run(self):
        with contextlib.suppress(ConnectionError):
            while connection := connect(self.path):
                with connection:
                    connection.sendall(b"CONNECT 7\n")
                    receive_exactly(connection, len(b"OK 1073741824\n"))
                    for data in (os.urandom(50000) for _ in range(3)):
                        connection.sendall(data)
                        self.garbled |= receive_exactly(connection, len(data)) != data
                        self.echoes += 1


def assert_guest_can_call(vm):
    with vm.listen(9) as listener:
        caller = vm.spawn("echo hello | probe call 9")
        with listener.accept()[0] as connection:
            assert receive_all(connection) == b"hello\n"
            connection.sendall(b"back")
    assert (caller.wait(), caller.stdout) == ((0, 0), b"back")


def assert_makes_progress(command, vm):
    """The agent first sends, in one piece, what was written up to now. More must follow."""
    command.attach(vm).step()
    command.read_more()


@pytest.mark.parametrize("rounds", [4, pytest.param(200, marks=pytest.mark.soak)])
def test_chained_restores_under_disk_and_vsock_traffic(new_monitor, rounds):
    vm = new_monitor().configure(vcpu_count=2)
    disk = vm.folder / "disk"
    disk.write_bytes(bytes(DISK_BLOCKS * 4096))
    vm.add_drive("data", disk)
    vm.start().sh("probe listen 7")
    writer, clocks = vm.spawn("exec probe disk /dev/vdb"), vm.spawn("exec probe clocks")
    root_layer = vm.layers[0]

    for number in range(rounds):
        chatter = Chatter(vm)
        vm.sh(f"echo {number} >>/rounds; sync")
        wait_for(lambda c=chatter: c.echoes, "an echo")
        snapshot = vm.save()
        vm.kill()
        chatter.join()
        assert not chatter.garbled

        if number < 10:
            vm = new_monitor().load(snapshot)
            root_layer = vm.layers[-1]
        else:  # a chain is limited to 32 layers
            layers = [*snapshot.layers[:10], root_layer]
            vm = new_monitor().load(
                snapshot, drive_overrides=[{"drive_id": "root", "layers": layers}]
            )
        snapshot.memory.unlink()
        assert_guest_can_call(vm)
        assert_makes_progress(writer, vm)
        assert_makes_progress(clocks, vm)

    assert vm.vsock(7)
    for command in (writer, clocks):
        command.signal(signal.SIGUSR1)
        assert command.wait() == (0, 0), command.stderr
    seen = vm.sh("echo 3 >/proc/sys/vm/drop_caches; cat /rounds")
    assert seen.split() == [str(number) for number in range(rounds)]
    assert vm.sh("dmesg | grep -iE 'lockup|stall|I/O error|unstable' || true") == ""

    writes, content = int(writer.stdout.split()[-1]), disk.read_bytes()
    for write in range(max(writes - DISK_BLOCKS, 0), writes):
        block = struct.unpack_from("<512Q", content, write % DISK_BLOCKS * 4096)
        assert block == tuple(range(write * 512, (write + 1) * 512))


@pytest.mark.parametrize("rounds", [3, pytest.param(200, marks=pytest.mark.soak)])
def test_no_port_access_is_lost_or_repeated(new_monitor, snapshot, rounds):
    vm = new_monitor().load(snapshot)
    vm.spawn("exec probe count")
    layers, written = vm.layers, b""
    for _ in range(rounds):
        wait_for(lambda v=vm: "\ufffd" in v.output, "the count")
        snapshot = vm.save()
        vm.kill()
        written += bytes(byte for byte in (vm.folder / "output").read_bytes() if byte >= 128)
        vm = new_monitor().load(snapshot, drive_overrides=[{"drive_id": "root", "layers": layers}])
        snapshot.memory.unlink()
    assert written == bytes(itertools.islice(itertools.cycle(range(128, 256)), len(written)))


@pytest.mark.parametrize(
    "source", on_this(x86_64=["tsc", "kvm-clock"], aarch64=["arch_sys_counter"])
)
def test_the_guests_clock_stands_still_unless_it_is_advanced(guest, new_monitor, source):
    def uptime(vm):
        return float(vm.sh("cut -d' ' -f1 /proc/uptime"))

    choice = "/sys/devices/system/clocksource/clocksource0/current_clocksource"
    assert guest.sh(f"echo {source} >{choice}; cat {choice}") == source
    at_save = uptime(guest)
    saved = guest.save()
    guest.kill()
    state = StateFile.read(saved.state)
    clocks = state.all("TIME")[0]
    (taken_at,) = struct.unpack_from("<Q", clocks, CLOCK_REALTIME_AT)
    struct.pack_into("<Q", clocks, CLOCK_REALTIME_AT, taken_at - 10**13)
    saved.state.write_bytes(state.bytes())
    assert at_save <= uptime(new_monitor().load(saved)) < at_save + 10**4
    advanced = new_monitor().load(saved, clock_realtime=True)
    assert at_save + 10**4 <= uptime(advanced) < at_save + 2 * 10**4
    assert advanced.sh(f"sleep 1; cat {choice}") == source  # which Linux's watchdog still trusts


def test_vector_registers_survive(guest, new_monitor):
    holder = guest.spawn("exec probe registers")
    holder.read_more()
    snapshot = guest.save()
    guest.kill()
    holder.attach(new_monitor().load(snapshot)).signal(signal.SIGUSR1)
    assert holder.wait() == (0, 0), holder.stderr


@pytest.mark.x86_64
def test_what_was_loaded_is_what_kvm_then_holds(vm, snapshot):
    again = vm.load(snapshot, resume_vm=False).save()
    (before,), (after,) = (StateFile.read(s.state).all("VCPU") for s in (snapshot, again))
    cpuid, registers, msrs, events_and_xsave = zip(
        split_vcpu(before), split_vcpu(after), strict=True
    )
    lapic = -1024
    assert cpuid[0] == cpuid[1]
    is_amd = "AuthenticAMD" in Path("/proc/cpuinfo").read_text()
    if not is_amd:
        for segment_type in SEGMENT_TYPES:
            registers[0][segment_type] |= 1  # kvm_intel marks each that it loads as accessed
    assert list(registers[0][:lapic]) == list(registers[1][:lapic])
    assert events_and_xsave[0] == events_and_xsave[1]
    assert {0xC0000082, 0xC0000102, 0x277, 0x2FF, 0x4B564D01, TSC_DEADLINE} <= msrs[0].keys()
    if is_amd:
        for saved in msrs:
            saved[SYSENTER_ESP] &= 0xFFFFFFFF  # AMD's CPUs keep no more, though QEMU does
    assert {**msrs[0], TSC_DEADLINE: 0} == {**msrs[1], TSC_DEADLINE: 0}


def test_a_snapshot_of_a_clone_that_never_ran_works(vm, new_monitor, snapshot):
    again = vm.load(snapshot, resume_vm=False).save()
    vm.kill()
    assert new_monitor().load(again).sh("md5sum /dev/shm/saved").split()[0] == SAVED_MD5


def test_a_snapshot_taken_during_boot_goes_on_booting(vm, new_monitor):
    early = vm.configure(vcpu_count=2).start().save()
    vm.kill()
    assert new_monitor().load(early).sh("nproc") == "2"


def test_memory_is_mapped_privately_and_not_read(vm, snapshot):
    vm.load(snapshot, resume_vm=False)
    assert vm.get("/")["state"] == "Paused"
    with open(f"/proc/{vm.process.pid}/smaps") as smaps:
        head, *lines = itertools.dropwhile(lambda line: str(snapshot.memory) not in line, smaps)
    assert head.split()[1] == "rw-p"
    assert int(next(line for line in lines if line.startswith("Anonymous:")).split()[1]) < 64


@pytest.mark.parametrize("repeats_the_path", [False, True])
def test_prepare_then_load(vm, snapshot, repeats_the_path):
    vm.put("/snapshot/prepare", snapshot_path=snapshot.state)
    vm.load(snapshot, snapshot_path=snapshot.state if repeats_the_path else None)
    assert vm.sh("md5sum /dev/shm/saved").split()[0] == SAVED_MD5


def test_overrides_move_the_base_and_the_socket(vm, snapshot):
    (vm.folder / "moved").symlink_to(IMAGE)
    layers = [*snapshot.layers, vm.new_layer()]
    vm.load(
        snapshot,
        drive_overrides=[{"drive_id": "root", "path_on_host": "moved", "layers": layers}],
        vsock_override={"uds_path": "elsewhere.sock"},
    )
    assert vm.vsock(7, "elsewhere.sock")
    assert not (vm.folder / "vsock.sock").exists()
    assert b"path_on_host\5\0\0\0moved" in vm.save().state.read_bytes()


def test_every_file_can_be_a_passed_descriptor(vm, new_monitor, snapshot):
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(vm.folder / "vsock.sock"))
    listener.listen()
    paths = (snapshot.state, snapshot.memory, IMAGE, *snapshot.layers)
    state, *fds = (os.open(path, os.O_RDONLY) for path in paths)
    vm.put("/snapshot/prepare", fds=[state], snapshot_path="fd:0")
    vm.put(
        "/snapshot/load",
        fds=[*fds, os.memfd_create("layer"), listener.fileno()],
        mem_backend={"backend_type": "File", "backend_path": "fd:0"},
        drive_overrides=[{"drive_id": "root", "path_on_host": "fd:1", "layers": ["fd:2", "fd:3"]}],
        vsock_override={"uds_path": "fd:4"},
        resume_vm=True,
    )
    assert vm.sh("md5sum /dev/shm/saved").split()[0] == SAVED_MD5

    # The names in this snapshot are descriptors, and must not be taken for the next request's.
    other = new_monitor()
    body = other.load_body(vm.save(), drive_overrides=None)
    message = other.refusal("PUT", "/snapshot/load", body, fds)
    assert (
        "drive 'root': the saved VM had it as a passed descriptor; give it in drive_ov" in message
    )
