"""The small devices, and the report of why a VM ended."""

import json
import re
import signal

import pytest
from harness import on_this, wait_for

CTRL_ALT_DEL = ("PUT", "/actions", {"action_type": "SendCtrlAltDel"})


def test_entropy_flows_at_its_limit_and_after_a_restore(vm, new_monitor):
    vm.put("/entropy", rate_limiter={"ops": {"size": 1, "refill_time": 1}})
    draw = "head -c 4096 /dev/hwrng | tail -c 16 | xxd -p"
    draws = {vm.configure().start().sh(draw)}
    snapshot = vm.save()
    vm.kill()
    draws |= {new_monitor().load(snapshot).sh(draw) for _ in range(2)}
    assert [len(digits) for digits in draws] == [32] * 3


@pytest.mark.x86_64
def test_ctrl_alt_del_reboots_a_restored_guest(guest):
    guest.sh("until grep -q 'AT Raw' /proc/bus/input/devices; do :; done")
    assert guest.request(*CTRL_ALT_DEL).status == 204
    assert guest.exit_code() == 0
    assert "the guest rebooted" in guest.output


@pytest.mark.x86_64
def test_key_presses_that_nobody_reads_are_refused_in_the_end(guest, vm):
    assert "not supported before starting" in vm.refusal(*CTRL_ALT_DEL)
    guest.pause()
    assert [guest.request(*CTRL_ALT_DEL).status for _ in range(4)] == [204] * 4
    assert "give its kernel the i8042 and AT keyboard drivers" in guest.refusal(*CTRL_ALT_DEL)


def test_the_boot_timer(new_monitor):
    vm = new_monitor("--boot-timer").configure().start()
    address = on_this(x86_64=0xC0000000, aarch64=0x40000000)
    vm.sh(f"devmem {address} 8 122; devmem {address} 8 123")
    pattern = r"Guest-boot-time = +(\d+) us (\d+) ms, +\d+ CPU us \d+ CPU ms\n"
    ((us, ms),) = re.findall(pattern, vm.output)
    assert int(us) // 1000 == int(ms)


@pytest.mark.parametrize(
    ("script", "reason", "exit_code", "console"),
    [
        ("poweroff -f", "power-off", 0, "Power down"),
        ("reboot -f", "reboot", 0, "Restarting system"),
        ("echo c >/proc/sysrq-trigger", "panic", 0, "Kernel Offset"),
        pytest.param(
            "echo triple >/sys/kernel/reboot/type; reboot -f",
            "triple-fault",
            1,
            "Restarting system",
            marks=pytest.mark.x86_64,
        ),
    ],
)
def test_why_the_guest_ended(new_monitor, snapshot, script, reason, exit_code, console):
    vm = new_monitor("--end-report", "end", "--log-path", "log").load(snapshot)
    vm.spawn(f"read; {script}").write(b"\n")
    assert vm.exit_code() == exit_code
    text = (vm.folder / "end").read_text()
    report = json.loads(text)
    assert (report["reason"], report["exit_code"]) == (reason, exit_code)
    assert any(console in line for line in report["console"])
    assert text in (vm.folder / "log").read_text()


def test_the_report_of_a_signal_holds_the_guests_text_as_text(new_monitor, snapshot):
    vm = new_monitor("--end-report", "end").load(snapshot)
    vm.sh(r"""printf 'a"b\\c\033[2J\377\0é\nlast\n' >/dev/ttyS0""")
    wait_for(lambda: "last" in vm.output, "the console")
    vm.process.send_signal(signal.SIGHUP)
    assert vm.exit_code() == 156
    expected = {"reason": "signal", "exit_code": 156, "console": ['a"b\\c?[2J??é', "last"]}
    assert json.loads((vm.folder / "end").read_bytes()) == expected


def test_the_console_can_go_to_a_file_and_be_limited(vm, snapshot):
    vm.put("/serial", serial_out_path="console", rate_limiter={"size": 5, "refill_time": 10**12})
    vm.load(snapshot).sh("echo 0123456789 >/dev/ttyS0")
    wait_for(lambda: (vm.folder / "console").stat().st_size == 5, "the console")
    vm.pause()
    assert (vm.folder / "console").read_text() == "01234"
    assert "0123" not in vm.output


def test_vmclock_counts_restores(guest, new_monitor):
    def page(vm):
        address = on_this(x86_64=0xDE000, aarch64=0x80010000)
        words = vm.sh(f"for at in 0x00 0x10 0x68; do probe read $(({address} + at)); done").split()
        return [int(word[half : half + 16], 16) for word in words for half in (0, 16)][:5]

    names = on_this(
        x86_64="grep -q AMZNC10C /sys/bus/acpi/devices/*/hid",
        aarch64="grep -q amazon,vmclock /proc/device-tree/ptp@80010000/compatible",
    )
    guest.sh(names)
    magic_and_size, version, flags = 0x1000_4B4C4356, 0xFF_0001, 0x300
    assert page(guest) == [magic_and_size, 2 << 32 | version, 1, flags, 1]
    snapshot = guest.save()
    guest.kill()
    assert page(new_monitor().load(snapshot)) == [magic_and_size, 4 << 32 | version, 2, flags, 2]
