"""What only x86-64 has: its kernel formats, firmware tables and memory map."""

import gzip
import struct
import subprocess
from pathlib import Path

import pytest
from harness import BUILD, KERNEL, ROOT, wait_for
from harness.monitor import COMPLAINTS, QUIET, START

pytestmark = pytest.mark.x86_64

BZIMAGE = BUILD / "guest/bzImage"


def elf(code, machine=62, address=0x100000, entry=0x100000):
    """A kernel that is nothing but this code."""
    ident = b"\x7fELF\2\1\1".ljust(16, b"\0")
    header = struct.pack("<HHIQQQIHHHHHH", 2, machine, 1, entry, 64, 0, 0, 64, 56, 1, 0, 0, 0)
    segment = struct.pack("<IIQQQQQQ", 1, 5, 120, address, address, len(code), len(code), 1)
    return ident + header + segment + code


def loader_type(vm):
    """Linux's PVH entry calls itself Xen's loader; by the 64-bit entry we are an unlisted one."""
    return vm.sh("od -An -tx1 -j528 -N1 /sys/kernel/boot_params/data")


def test_pvh_entry(vm):
    vm.configure(args=f"{QUIET} nokaslr").start()
    assert loader_type(vm) == "b0"
    assert vm.sh(COMPLAINTS) == ""
    assert vm.sh("cat /proc/cmdline") == (
        f"{QUIET} nokaslr pci=off root=/dev/vda rw "
        "virtio_mmio.device=4K@0xc0001000:5 virtio_mmio.device=4K@0xc0002000:6"
    )


def test_64_bit_entry(guest):
    assert loader_type(guest) == "ff"
    assert guest.sh(COMPLAINTS) == ""


def test_bzimage(vm):
    assert loader_type(vm.configure(kernel=BZIMAGE).start()) == "ff"


@pytest.mark.soak
def test_without_acpi_the_mp_table_names_the_cpus_and_the_pit_ticks(vm, new_monitor):
    args = "console=ttyS0 acpi=off nolapic_timer lapic=notscdeadline rootdelay=3 reboot=k panic=-1"
    vm.configure(initrd=None, args=args, vcpu_count=2).start()
    wait_for(lambda: "Waiting 3 sec" in vm.output, "the kernel's sleep")
    snapshot = vm.save()
    vm.kill()
    assert "smp: Brought up 1 node, 2 CPUs" in vm.output
    assert "..TIMER: vector" in vm.output
    clone = new_monitor().load(snapshot)
    assert (clone.exit_code(), "Unable to mount root" in clone.output) == (0, True)


def test_smt_pairs_the_vcpus(vm):
    vm.configure(vcpu_count=4, smt=True).start()
    siblings = vm.sh("cat /sys/devices/system/cpu/cpu?/topology/thread_siblings_list")
    assert siblings.split() == ["0-1", "0-1", "2-3", "2-3"]


def test_ram_past_the_hole_is_used_and_saved(vm, new_monitor):
    vm.configure(mem_size_mib=3072 + 512).start()
    assert "100000000-11fffffff : System RAM" in vm.sh("cat /proc/iomem")
    marker = "kept-above-4-gib-" * 20
    vm.sh(f"for i in $(seq 50); do echo {marker}; done >/dev/shm/high")
    snapshot = vm.save()
    assert snapshot.memory.stat().st_size == (3072 + 512) << 20
    with snapshot.memory.open("rb") as memory:
        memory.seek(3072 << 20)
        assert any(marker.encode() in memory.read(1 << 24) for _ in range(32))
    vm.kill()
    assert new_monitor().load(snapshot).sh("uniq -c /dev/shm/high").split() == ["50", marker]


def test_acpi_tables_disassemble_cleanly(guest):
    for table in ("DSDT", "FACP", "APIC"):
        dump = guest.sh(f"xxd -p /sys/firmware/acpi/tables/{table}")
        (guest.folder / f"{table}.dat").write_bytes(bytes.fromhex(dump))
        report = subprocess.check_output(
            ["iasl", "-d", f"{table}.dat"], cwd=guest.folder, stderr=-2
        )
        listing = (guest.folder / f"{table}.dsl").read_text()
        for complaint in ("Error", "Warning", "Incorrect", "Invalid"):
            assert complaint not in report.decode() + listing


def test_a_triple_fault_is_an_error(vm):
    (vm.folder / "ud2").write_bytes(elf(b"\x0f\x0b"))
    assert vm.configure(kernel="ud2").start().exit_code() == 1
    assert "vCPU 0 had a triple fault" in vm.output


def test_a_halted_guest_can_be_paused(vm):
    # mov dx, 0x3f8; mov al, '!'; out dx, al; cli; hlt
    (vm.folder / "hlt").write_bytes(elf(bytes.fromhex("66baf803 b021 ee fa f4")))
    vm.configure(kernel="hlt").start()
    wait_for(lambda: vm.output == "!", "the guest")
    vm.pause()
    assert vm.get("/")["state"] == "Paused"


def test_wrong_kernels_are_named(vm):
    wanted = "; give an uncompressed x86-64 vmlinux, or a bzImage"
    kernel = KERNEL.read_bytes()
    cases = [
        (b"", "it is empty" + wanted),
        ((ROOT / "LICENSE").read_bytes(), "it is neither an ELF file nor a bzImage" + wanted),
        (gzip.compress(kernel[:4096]), "it is compressed" + wanted),
        (bytes(0x38) + b"ARM\x64", "it is for aarch64, and this host is x86-64" + wanted),
        (elf(b"x", machine=183), "it is for aarch64, and this host is x86-64" + wanted),
        (
            (BUILD / "wick-agent").read_bytes(),
            "it is a program or a library, not a kernel" + wanted,
        ),
        (Path("/bin/busybox").read_bytes(), "it is a program, not a kernel" + wanted),
        (elf(b"x", address=0x1000), "a part of it is not between 1 MiB and 1 GiB" + wanted),
        (elf(b"x", entry=5), "its entry point 0x5 is outside its code" + wanted),
        (elf(b"x", address=200 << 20), "it needs at least 201 MiB of RAM; raise mem_size_mib"),
        (kernel[:100000], "truncated after 100000 bytes; copy it again"),
        (BZIMAGE.read_bytes()[:100000], "truncated after 100000 bytes; copy it again"),
    ]
    vm.configure()
    for content, message in cases:
        (vm.folder / "wrong").write_bytes(content)
        vm.put("/boot-source", kernel_image_path="wrong")
        assert vm.refusal(*START) == f"start the microVM: kernel wrong: {message}"
