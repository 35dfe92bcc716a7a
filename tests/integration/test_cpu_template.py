"""Custom CPU templates."""

import json
from pathlib import Path

import pytest

pytestmark = pytest.mark.x86_64

PUT = ("PUT", "/cpu-config")
RDRAND, HYPERVISOR = 1 << 30, 1 << 31
MICROCODE = 0x8B  # which a snapshot holds only because the template names it


def leaf(number="0x1", register="ecx", bitmap="0b00xx" + "_xxxx" * 7):
    modifiers = [{"register": register, "bitmap": bitmap}]
    return {"leaf": number, "subleaf": "0b0", "flags": 0, "modifiers": modifiers}


def msr(number, bitmap):
    return {"addr": hex(number), "bitmap": bitmap}


def test_a_template_shapes_every_cpu_and_outlasts_a_restore(vm, new_monitor, guest):
    def seen(vm, cpu):
        ecx = vm.sh(f"taskset -c {cpu} probe cpuid 1").split()[2]
        return int(ecx, 16), int(vm.sh(f"probe msr /dev/cpu/{cpu}/msr {MICROCODE}"), 16)

    plain, revision = seen(guest, 0)
    assert plain & RDRAND
    guest.kill()
    changes = {"cpuid_modifiers": [leaf()], "msr_modifiers": [msr(MICROCODE, "1_xxx0")]}
    vm.put("/cpu-config", **changes, kvm_capabilities=["0", "!7"])
    vm.configure(vcpu_count=2).start()
    expected = (plain & ~RDRAND | HYPERVISOR, revision & ~1 | 16)
    assert [seen(vm, 0), seen(vm, 1)] == [expected] * 2
    assert vm.get("/vm/config")["cpu-config"] is None

    snapshot = vm.save()
    vm.kill()
    assert seen(new_monitor().load(snapshot), 1) == expected


def test_a_config_file_may_name_a_template_file(vm, new_monitor, tmp_path):
    config = {**vm.configure().get("/vm/config"), "cpu-config": str(tmp_path / "cpu.json")}
    vm.kill()
    (tmp_path / "cpu.json").write_text(
        json.dumps({"cpuid_modifiers": [leaf(), leaf("0x0")]}), "utf-8-sig"
    )
    (tmp_path / "vm.json").write_text(json.dumps(config))
    twin = new_monitor("--config-file", tmp_path / "vm.json")
    assert twin.get("/")["state"] == "Running"
    assert "rdrand" not in twin.sh("cat /proc/cpuinfo")
    assert twin.sh("grep vendor_id /proc/cpuinfo") in Path("/proc/cpuinfo").read_text()


def test_bad_templates_are_refused_and_those_for_another_host_fail_the_start(vm):
    for body, message in [
        ({"cpuid_modifiers": [leaf("1")]}, "item 0: '1' is not a 32-bit number; write one as 0x"),
        ({"cpuid_modifiers": [leaf("0x100000000")]}, "is not a 32-bit number"),
        ({"cpuid_modifiers": [leaf(bitmap="0" * 33)]}, "write at most 32 of 0, 1 and x"),
        ({"cpuid_modifiers": [leaf(register="rax")]}, 'must be "eax" or "ebx"'),
        ({"msr_modifiers": [msr(1, "2")]}, "bitmap '2' is invalid"),
        ({"kvm_capabilities": ["irqchip"]}, "not the number of a KVM capability"),
        ({"reg_modifiers": []}, "unknown field 'reg_modifiers'"),
    ]:
        assert message in vm.refusal(*PUT, body)
    vm.configure()
    for body, message in [
        ({"cpuid_modifiers": [leaf("0x7777")]}, "no CPUID leaf 0x7777.0; take it out"),
        ({"msr_modifiers": [msr(0x7777, "1")]}, "MSR 0x7777: KVM refused; take it out"),
        ({"kvm_capabilities": ["7777"]}, "lacks capability 7777"),
    ]:
        vm.put("/cpu-config", **body)
        assert message in vm.refusal("PUT", "/actions", {"action_type": "InstanceStart"})
    vm.put("/machine-config", method="PATCH", cpu_template="None")
    assert vm.start().sh("echo alive") == "alive"
