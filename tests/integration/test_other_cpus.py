"""What x86-64 guests are shown of the CPU, and their snapshots as other hosts would write them."""

import json
import os
import re
import struct
import subprocess
from pathlib import Path

import pytest
from harness import BUILD
from harness.state_file import MSR_ENTRY, StateFile, cpuid_offset, split_vcpu

pytestmark = pytest.mark.x86_64

HOST = set(Path("/proc/cpuinfo").read_text().split())
IS_INTEL = "GenuineIntel" in HOST
EAX_AT, EVENTS_SIZE = 12, 64
DISABLE_PMU = struct.pack("<I4xQ", 212, 1)
XSS, BNDCFGS, ARCH_CAPABILITIES = 0xDA0, 0xD90, 0x10A


def load_changed(vm, snapshot, change):
    state = StateFile.read(snapshot.state)
    change(state)
    (vm.folder / "changed").write_bytes(state.bytes())
    return vm.request("PUT", "/snapshot/load", vm.load_body(snapshot, snapshot_path="changed"))


def reason(reply):
    assert reply.json["fault_code"] == "incompatible", reply
    return reply.json["fault_message"]


def set_msr(state, index, value):
    vcpu = state.all("VCPU")[0]
    cpuid, registers, msrs, rest = split_vcpu(vcpu)
    msrs = {index: 0, **msrs} | {index: value}
    entries = b"".join(MSR_ENTRY.pack(*entry) for entry in msrs.items())
    vcpu[:] = cpuid + registers + struct.pack("<I", len(msrs)) + entries + rest


def test_amd_guests_get_no_counters(new_monitor, snapshot):
    vm = new_monitor(prefix=["strace", "-fD", "-e", "trace=ioctl", "-o", "calls"])
    vm.put("/snapshot/prepare", snapshot_path=snapshot.state)
    before_vcpus = (vm.folder / "calls").read_text().split("KVM_CREATE_VCPU")[0]
    with open(f"/proc/{vm.process.pid}/mem", "rb") as memory:
        addresses = re.findall(r"KVM_ENABLE_CAP, (0x\w+)", before_vcpus)
        requests = [os.pread(memory.fileno(), 16, int(address, 16)) for address in addresses]
    assert requests == ([] if IS_INTEL else [DISABLE_PMU])
    is_old = tuple(map(int, Path("/proc/sys/kernel/osrelease").read_text().split(".")[:2])) < (
        5,
        18,
    )
    assert ("KVM_SET_PMU_EVENT_FILTER" in before_vcpus) == (is_old and not IS_INTEL)


def test_the_guest_sees_the_hosts_l1_cache(guest):
    own = subprocess.check_output([BUILD / "tests/probe", "cpuid", "0x80000005"], text=True)
    assert guest.sh("probe cpuid 0x80000005") == own.strip()


def test_a_snapshot_leaves_a_host_with_features_that_the_guest_was_not_shown(vm, snapshot):
    def from_larger_host(state):
        vcpu = state.all("VCPU")[0]
        area_at = len(vcpu) - len(split_vcpu(vcpu)[3]) + EVENTS_SIZE + 4
        vcpu += bytes(11008 - len(vcpu[area_at:]))  # as with AMX
        struct.pack_into("<I", vcpu, area_at - 4, 11008)
        vcpu[area_at + 512 + 2] |= 1 << 3  # XSTATE_BV's bit for APX
        set_msr(state, BNDCFGS, 0)

    assert load_changed(vm, snapshot, from_larger_host).status == 204
    assert vm.sh("seq 100000 | cmp - /dev/shm/saved && echo same") == "same"


def test_a_snapshot_that_uses_an_msr_which_this_host_lacks(vm, snapshot):
    reply = load_changed(vm, snapshot, lambda state: set_msr(state, XSS, 1 << 40))
    assert "write MSR 0xda0: KVM refused" in reason(reply)


def test_a_templates_leaf_may_be_missing_where_the_snapshot_is_loaded(vm, new_monitor):
    change = {"register": "ecx", "bitmap": "0"}
    leaf = {"leaf": "0x80000006", "subleaf": "0x0", "flags": 0, "modifiers": [change]}
    vm.put("/cpu-config", cpuid_modifiers=[leaf])
    snapshot = vm.configure().start().save()
    vm.kill()

    def name_another_leaf(state):
        config = state.all("CONF")[0]
        config[:] = config.replace(b"0x80000006", b"0x80007777")

    clone = new_monitor()
    assert load_changed(clone, snapshot, name_another_leaf).status == 204
    assert clone.sh("echo alive") == "alive"


def test_wider_addresses_are_refused(vm, snapshot):
    def widen(state):
        vcpu = state.all("VCPU")[0]
        vcpu[cpuid_offset(vcpu, 0x80000008) + EAX_AT] = 53

    assert "physical address width is 53, and this" in reason(load_changed(vm, snapshot, widen))


def test_mitigations_for_a_safer_cpu_are_refused_where_that_msr_is_real(vm, snapshot):
    immune = 1 << 8 | 1 << 20  # to TAA and BHI
    reply = load_changed(vm, snapshot, lambda state: set_msr(state, ARCH_CAPABILITIES, immune))
    if IS_INTEL:
        assert "the guest chose its mitigations for a CPU with" in reason(reply)
    else:
        assert vm.sh("echo alive") == "alive"


def test_a_faster_tsc_needs_a_host_that_can_scale(vm, snapshot):
    def speed_up(state):
        clocks = state.all("TIME")[0]
        struct.pack_into("<I", clocks, 0, struct.unpack_from("<I", clocks)[0] * 11 // 10)

    reply = load_changed(vm, snapshot, speed_up)
    if HOST & {"tsc_scale", "tsc_scaling"}:
        assert vm.sh("echo alive") == "alive"
    else:
        assert "this host cannot scale its own" in reason(reply)


def test_a_baseline_holds_through_forks_and_boots(wick, create):
    def cpu_of(sandbox):
        return sandbox.sh("grep -E '^(model|flags|address sizes)' /proc/cpuinfo")

    def saved_baseline(sandbox):
        sandbox("pause")
        state = sandbox.folder / f"state.{sandbox.record['memories'][-1]}"
        return b"x86-64-v3" in StateFile.read(state).all("CONF")[0]

    plain, pinned = create(), create("--cpu-baseline", "x86-64-v3")
    seen = cpu_of(pinned)
    assert set(seen.split()) >= {"avx2", "fma", "bmi2"}
    assert not {"avx512f", "amx_tile", "mpx"} & set(seen.split())
    assert (saved_baseline(plain), "cpu_baseline" in plain.record) == (False, False)

    fork = pinned.copy()
    assert (saved_baseline(fork), fork.record["cpu_baseline"]) == (True, "x86-64-v3")
    fork("resume", "--boot")
    assert cpu_of(fork) == seen
    assert saved_baseline(fork)


def test_a_baseline_that_the_host_lacks_or_nobody_knows(wick):
    message = wick.refusal("run", "--cpu-baseline", "v3", "true")
    assert "--cpu-baseline 'v3' is invalid; give x86-64-v3 or x86-64-v4" in message
    done = wick("run", "--cpu-baseline", "x86-64-v4", "grep", "-c", "avx512f", "/proc/cpuinfo")
    if "avx512f" in HOST:
        assert done.stdout == b"1\n"
    else:
        assert b"CPU lacks instructions of the baseline x86-64-v4; choose a lower" in done.stderr


def test_a_sandbox_from_a_host_with_a_higher_baseline_still_boots(sandbox):
    sandbox.sh("echo kept >/file")
    sandbox("pause")
    record = sandbox.record | {"cpu_baseline": "x86-64-v4"}
    (sandbox.folder / "sandbox.json").write_text(json.dumps(record))
    sandbox("resume", "--boot")
    assert sandbox.sh("cat /file") == "kept"
    assert sandbox.record["cpu_baseline"] == ("x86-64-v4" if "avx512bw" in HOST else "x86-64-v3")
