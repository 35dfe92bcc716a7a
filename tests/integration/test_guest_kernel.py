"""The guest kernel's mitigations and hardening, and the parts of it that programs ask for."""

import struct

import pytest
from harness import BUILD, on_this
from harness.monitor import QUIET

HARDENING = """CPU_MITIGATIONS RANDOMIZE_BASE STRICT_KERNEL_RWX STACKPROTECTOR_STRONG VMAP_STACK
    HARDENED_USERCOPY FORTIFY_SOURCE SLAB_FREELIST_HARDENED """
HARDENING += on_this(
    x86_64="X86_UMIP MITIGATION_PAGE_TABLE_ISOLATION MITIGATION_RETPOLINE MITIGATION_SRSO",
    aarch64="UNMAP_KERNEL_AT_EL0 MITIGATE_SPECTRE_BRANCH_HISTORY ARM64_PTR_AUTH_KERNEL",
)

REFUSED = """busybox ip link set lo up; busybox httpd -p 81
    $iptables -A INPUT -m state --state ESTABLISHED -j ACCEPT
    ipset -exist create own hash:net; ipset -exist add own 127.0.0.0/8
    $iptables -A INPUT -p tcp --dport 81 -m set --match-set own src -j REJECT
    busybox nc 127.0.0.1 81 </dev/null 2>&1 || true; $iptables -F"""
MOUNTED = """mkdir -p /in /out; echo packed >/in/file
    mksquashfs /in /image -noappend -quiet -comp $method >/dev/null
    busybox mount -o loop /image /out; cat /out/file; busybox umount -d /out"""
SCRIPTS = {
    f"iptables=iptables-nft; {REFUSED}": "Connection refused",
    f"iptables=iptables-legacy; {REFUSED.replace('81', '82')}": "Connection refused",
    "ip link add v type vxlan id 7 dstport 4789; ip -d link show v": "vxlan id 7",
    "tc qdisc add dev v root netem delay 10ms; tc qdisc show dev v": "delay 10ms",
    f"method=xz; {MOUNTED}": "packed",
    f"method=lz4; {MOUNTED}": "packed",
    "truncate -s 300M /x; mkfs.xfs -q /x; busybox mount -o loop /x /out; stat -fc %T /out": "xfs",
    "cat /proc/filesystems": "nfs4",
    "busybox mount -t hugetlbfs none /in; stat -fc %T /in": "hugetlbfs",
    "cat /proc/pressure/memory": "some avg10=",
    "echo 999 >/proc/sys/kernel/ns_last_pid; readlink /proc/self; true": "1000",
    ": </dev/userfaultfd; echo opened": "opened",
}


def test_the_kernel_is_hardened_and_its_mitigations_are_on(guest):
    options = guest.sh("zcat /proc/config.gz").split()
    assert [name for name in HARDENING.split() if f"CONFIG_{name}=y" not in options] == []
    for state in guest.sh("cat /sys/devices/system/cpu/vulnerabilities/spectre_v?").splitlines():
        assert state.startswith(("Mitigation", "Not affected"))


def test_the_kernel_is_placed_at_random(guest, new_monitor):
    def address(listing):
        return next(line.split()[0] for line in listing.splitlines() if line.endswith(" _stext"))

    def booted(args):
        return address(new_monitor().configure(args=args).start().sh("head /proc/kallsyms"))

    linked = address((BUILD / "guest/System.map").read_text())
    assert booted(f"{QUIET} nokaslr") == linked
    assert {booted(QUIET), address(guest.sh("head /proc/kallsyms"))} != {linked}


@pytest.mark.x86_64
def test_a_32_bit_program_runs(guest):
    # mov eax, SYS_exit; mov ebx, 32; int 0x80
    code, at = bytes.fromhex("b801000000 bb20000000 cd80"), 0x8048000
    header = struct.pack("<HHIIIIIHHHHHH", 2, 3, 1, at + 84, 52, 0, 0, 52, 32, 1, 0, 0, 0)
    segment = struct.pack("<8I", 1, 0, at, at, 84 + len(code), 84 + len(code), 5, 4096)
    program = b"\x7fELF\1\1\1".ljust(16, b"\0") + header + segment + code
    assert guest.sh("cat >/old; chmod +x /old; /old; echo $?", stdin=program) == "32"


@pytest.mark.x86_64
def test_the_hosts_time_is_a_ptp_clock(guest):
    assert guest.sh("test -c /dev/ptp0 && cat /sys/class/ptp/ptp0/clock_name") == "KVM virtual PTP"


@pytest.mark.x86_64
def test_firewalls_tunnels_and_file_systems_work(wick, create):
    wick.adopt("kernel-tools", "kernel-tools")
    sandbox = create("--image", "kernel-tools")
    for script, expected in SCRIPTS.items():
        assert expected in sandbox.sh(f"set -e; {script}"), script
