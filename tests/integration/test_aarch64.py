"""What only aarch64 has: its Image, device tree, clock, CPU features and GIC."""

import gzip
import signal
import struct
import subprocess
import time
from pathlib import Path

import pytest
from harness import BUILD, KERNEL, ROOT, wait_for
from harness.monitor import COMPLAINTS, QUIET, START
from harness.state_file import StateFile, arm_registers

pytestmark = pytest.mark.aarch64

HOST_FEATURES = set(Path("/proc/cpuinfo").read_text().split())
OPTIONAL_FEATURES = {"sve", "paca", "pacg"}
GIC_VERSION_AT = 4
PFR0, DFR0, ISAR0, ISAR1, PMCR = (
    0x6030_0000_0013_0000 | low for low in (0xC020, 0xC028, 0xC030, 0xC031, 0xDCE0)
)
COUNTERS = {0x6030_0000_0013_DF1A, 0x6030_0000_0013_DF01}  # the virtual and the physical


def image(*instructions, offset=0, size=4096, flags=0):
    """A kernel that is nothing but this code."""
    skip_header = 0x14000010
    header = struct.pack("<IIQQQ24x4sI", skip_header, 0, offset, size, flags, b"ARM\x64", 0)
    return header + struct.pack(f"<{len(instructions)}I", *instructions)


def features(vm):
    return set(vm.sh("grep Features /proc/cpuinfo").split())


def refusal_of(new_monitor, snapshot, change):
    state, vm = StateFile.read(snapshot.state), new_monitor()
    change(state)
    (vm.folder / "bad").write_bytes(state.bytes())
    reply = vm.request("PUT", "/snapshot/load", vm.load_body(snapshot, snapshot_path="bad")).json
    assert reply["fault_code"] == "incompatible", reply
    return reply["fault_message"]


def test_dtc_reads_the_device_tree_without_a_warning(vm):
    tree = bytes.fromhex(vm.configure(vcpu_count=2).start().sh("xxd -p /sys/firmware/fdt"))
    done = subprocess.run(["dtc", "-I", "dtb", "-O", "dts"], input=tree, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    for node in ("cpu@1", "memory@80200000", "rtc@40001000", "serial@40002000", "virtio@40004000"):
        assert f"{node} {{" in done.stdout.decode()
    assert vm.sh(COMPLAINTS) == ""
    assert vm.sh("cat /proc/cmdline") == (
        f"{QUIET} pci=off root=/dev/vda rw earlycon=uart,mmio,0x40002000"
    )


def test_there_is_no_serial_port_without_a_console(vm):
    assert "serial" not in vm.configure(args="quiet").start().sh("ls /proc/device-tree/")


def test_the_rtc_has_the_hosts_time_and_keeps_what_it_is_set_to(guest, new_monitor):
    def lead(vm):
        before = int(time.time())
        seen = int(vm.sh("cat /sys/class/rtc/rtc0/since_epoch"))
        return range(seen - int(time.time()), seen - before + 1)

    assert 0 in lead(guest)
    guest.sh("date -s @4000000000; hwclock -uw")
    ahead = lead(guest)
    snapshot = guest.save()
    guest.kill()
    assert ahead.start > 10**9
    assert set(ahead) & set(lead(new_monitor().load(snapshot)))


def test_the_counter_stands_still_in_a_pause_and_until_a_clone_resumes(guest, new_monitor):
    def ticks(snapshot):
        return struct.unpack_from("<QQ", StateFile.read(snapshot.state).all("TIME")[0])

    def uptime(vm):
        return float(vm.sh("cut -d' ' -f1 /proc/uptime"))

    began, before = time.monotonic(), uptime(guest)
    first = guest.save("first")
    time.sleep(2)
    assert ticks(guest.save()) == ticks(first)
    guest.kill()
    clone = new_monitor().load(first, resume_vm=False)
    time.sleep(2)
    clone.resume()
    clone.pause()
    time.sleep(2)
    clone.resume()
    assert 0 <= uptime(clone) - before <= time.monotonic() - began - 6


def test_ctrl_alt_del_is_refused(guest):
    assert "no keyboard" in guest.refusal("PUT", "/actions", {"action_type": "SendCtrlAltDel"})


def test_the_guest_has_the_hosts_sve_and_keeps_its_pointer_keys(guest, new_monitor):
    assert features(guest) & OPTIONAL_FEATURES == HOST_FEATURES & OPTIONAL_FEATURES
    if "pacg" in HOST_FEATURES:
        signer = guest.spawn("exec probe sign")
        signer.read_more()
        snapshot = guest.save()
        guest.kill()
        clone = new_monitor().load(snapshot)
        signer.attach(clone)
        clone.sh("true")
        signer.signal(signal.SIGUSR1)
        assert signer.wait() == (0, 0), signer.stderr


def test_what_was_loaded_is_what_kvm_then_holds(vm, new_monitor):
    vm.configure(vcpu_count=2).start().spawn("exec probe clocks").read_more()
    first = vm.save()
    vm.kill()
    second = new_monitor().load(first, resume_vm=False).save()
    before, after = (StateFile.read(snapshot.state) for snapshot in (first, second))
    for old, new in zip(before.all("VCPU"), after.all("VCPU"), strict=True):
        places = arm_registers(old)
        assert len(places) > 200
        assert {number for number, at in places.items() if old[at] != new[at]} <= (
            COUNTERS | {0x6030_0000_0013_DF19, 0x6030_0000_0013_DF11}  # a timer may have expired
        )
    assert before.all("FEAT") == after.all("FEAT")


def test_the_gic_keeps_pending_and_active_interrupts(vm, new_monitor, snapshot):
    state = StateFile.read(snapshot.state)
    (gic,) = state.all("GIC ")
    routes = 64 * 4 if state.all("FEAT")[0][GIC_VERSION_AT] == 3 else 32
    pending_at = 8 + routes + 4 + 4 + 32 + 8
    struct.pack_into("<II", gic, pending_at, 1 << 30, 1 << 31)  # two lines that no device has
    (vm.folder / "forged").write_bytes(state.bytes())
    vm.load(snapshot, snapshot_path="forged").sh("true")
    pending, active = struct.unpack_from(
        "<II", StateFile.read(vm.save().state).all("GIC ")[0], pending_at
    )
    assert (pending >> 30, active >> 30) == (1, 2)


def test_a_snapshot_that_needs_another_gic_counter_or_vector_length(new_monitor, snapshot):
    def other_gic(state):
        state.all("FEAT")[0][GIC_VERSION_AT] ^= 1

    def other_counter(state):
        state.all("TIME")[0][:8] = struct.pack("<Q", 1000)

    def odd_vectors(state):
        state.all("FEAT")[0][0] |= 1 << 4
        state.all("FEAT")[0][-1] = 0x80

    message = refusal_of(new_monitor, snapshot, other_gic)
    assert ("GICv2" in message, "GICv3" in message) == (True, True)
    assert "its counter ran at 1000 Hz" in refusal_of(new_monitor, snapshot, other_counter)
    assert "SVE" in refusal_of(new_monitor, snapshot, odd_vectors)


def test_a_template_shapes_every_cpu_and_outlasts_a_restore(vm, new_monitor, guest):
    assert "crc32" in features(guest)
    guest.kill()
    vm.put(
        "/cpu-config",
        reg_modifiers=[{"addr": hex(ISAR0), "bitmap": "0b0000" + "_xxxx" * 4}],
        vcpu_features=[{"index": 0, "bitmap": "0b000xxxx"}],
    )
    assert not features(vm.configure(vcpu_count=2).start()) & {"crc32", *OPTIONAL_FEATURES}
    snapshot = vm.save()
    vm.kill()
    again = StateFile.read(new_monitor().load(snapshot).save().state)
    for vcpu in again.all("VCPU"):
        assert vcpu[arm_registers(vcpu)[ISAR0]][2] & 15 == 0


def test_a_template_that_clears_their_id_fields_turns_sve_and_pointer_keys_off(vm):
    no_sve = {"addr": hex(PFR0), "bitmap": "0000" + "x" * 32}
    no_keys = {"addr": hex(ISAR1), "bitmap": "0" * 8 + "x" * 12 + "0" * 8 + "xxxx"}
    vm.put("/cpu-config", reg_modifiers=[no_sve, no_keys])
    assert not features(vm.configure().start()) & OPTIONAL_FEATURES


def test_a_template_that_clears_another_ciphers_fields_leaves_pointer_keys_on(vm):
    no_qarma3 = {"addr": hex(ISAR1 + 1), "bitmap": "0" * 8 + "x" * 8}
    vm.put("/cpu-config", reg_modifiers=[no_qarma3])
    assert features(vm.configure().start()) & OPTIONAL_FEATURES == HOST_FEATURES & OPTIONAL_FEATURES


def test_the_physical_counter_starts_with_the_guest(snapshot):
    vcpu = StateFile.read(snapshot.state).all("VCPU")[0]
    physical, virtual = (
        int.from_bytes(vcpu[arm_registers(vcpu)[number]], "little") for number in sorted(COUNTERS)
    )
    assert abs(physical - virtual) < virtual / 2


def test_a_snapshot_from_an_older_kernel_that_showed_counters(vm, snapshot):
    state = StateFile.read(snapshot.state)
    vcpu = state.all("VCPU")[0]
    vcpu[arm_registers(vcpu)[DFR0].start + 1] |= 4  # PMUVer
    vcpu[:4] = struct.pack("<IQQ", len(arm_registers(vcpu)) + 1, PMCR, 0x410C30AC)
    (vm.folder / "older").write_bytes(state.bytes())
    assert vm.load(snapshot, snapshot_path="older").sh("echo alive") == "alive"


def test_a_baseline_is_refused(wick):
    assert "lacks instructions" in wick.refusal("run", "--cpu-baseline", "x86-64-v3", "true")


def test_bad_templates_are_refused_and_those_for_another_host_fail_the_start(vm):
    for body, message in [
        ({"reg_modifiers": [{"addr": "1", "bitmap": "1"}]}, "'1' is not a 64-bit number"),
        ({"reg_modifiers": [{"addr": "0x1", "bitmap": "1"}]}, "a register of 32 to 128 bits"),
        ({"reg_modifiers": [{"addr": hex(ISAR0), "bitmap": "0" * 65}]}, "write at most 64 of"),
        ({"vcpu_features": [{"index": 0, "bitmap": "1000"}]}, "that a snapshot cannot hold"),
        ({"vcpu_features": [{"index": 7, "bitmap": "0"}]}, "an integer from 0 to 6"),
        ({"cpuid_modifiers": []}, "unknown field 'cpuid_modifiers'"),
    ]:
        assert message in vm.refusal("PUT", "/cpu-config", body)
    vm.configure().put("/cpu-config", reg_modifiers=[{"addr": hex(ISAR0), "bitmap": "11110000"}])
    assert "take it out of the CPU template" in vm.refusal(*START)
    vm.put("/cpu-config")
    assert vm.start().sh("echo alive") == "alive"


def test_a_halted_guest_can_be_paused(vm):
    # mov x0, 0x40000000; movk x0, 0x2000; mov w1, '!'; strb w1, [x0]; 1: wfi; b 1b
    code = image(0xD2A80000, 0xF2840000, 0x52800421, 0x39000001, 0xD503207F, 0x17FFFFFF)
    (vm.folder / "wfi").write_bytes(code)
    vm.configure(kernel="wfi").start()
    wait_for(lambda: vm.output == "!", "the guest")
    vm.pause()
    assert vm.get("/")["state"] == "Paused"


def test_wrong_kernels_are_named(vm):
    wanted = "; give an uncompressed aarch64 Image"
    foreign = "it is for x86-64, and this host is aarch64" + wanted
    cases = [
        (b"", "it is empty" + wanted),
        ((ROOT / "LICENSE").read_bytes(), "it is not an Image" + wanted),
        (gzip.compress(KERNEL.read_bytes()[:4096]), "it is compressed" + wanted),
        (b"MZ\0\0zimg", "it is compressed" + wanted),
        (b"\x7fELF".ljust(18, b"\0") + bytes([62, 0]), foreign),
        (bytes(0x202) + b"HdrS", foreign),
        ((BUILD / "wick-agent").read_bytes(), "it is an ELF file" + wanted),
        (image(flags=1), "it is big-endian; build a little-endian one"),
        (image(offset=1 << 63), "its header puts it at an odd address, or beyond 1 GiB" + wanted),
        (image(size=200 << 20), "it needs at least 204 MiB of RAM; raise mem_size_mib"),
    ]
    vm.configure()
    for content, message in cases:
        (vm.folder / "wrong").write_bytes(content)
        vm.put("/boot-source", kernel_image_path="wrong")
        assert vm.refusal(*START) == f"start the microVM: kernel wrong: {message}"
