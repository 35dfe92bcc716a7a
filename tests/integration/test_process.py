"""wick-vmm as a process: flags, threads, filters, signals and the terminal."""

import contextlib
import ctypes
import dataclasses
import fcntl
import os
import pty
import signal
import socket
import subprocess
import termios
from pathlib import Path

import pytest
from harness import BUILD, TIMEOUT, VMM, wait_for
from harness.monitor import read_reply, request_bytes
from harness.state_file import StateFile


def run(*arguments, **options):
    return subprocess.run([VMM, *arguments], capture_output=True, text=True, **options)


def filters_by_thread(vm):
    """How many more filters each thread has than the tests themselves."""

    def status(path):
        return dict(line.split(":\t", 1) for line in path.read_text().splitlines() if ":\t" in line)

    own = int(status(Path("/proc/self/status"))["Seccomp_filters"])
    threads = map(status, Path(f"/proc/{vm.process.pid}/task").glob("*/status"))
    return {
        thread["Name"]: int(thread["Seccomp_filters"]) - own
        for thread in threads
        if not thread["Name"].startswith("kvm-")  # KVM's own worker
    }


def test_every_thread_is_filtered_once_the_start_is_answered(vm):
    vm.configure(vcpu_count=2).start().get("/")
    assert filters_by_thread(vm) == {
        "wick-vmm": 2,
        "wick_disk": 2,
        "fc_api": 2,
        "fc_vcpu 0": 2,
        "fc_vcpu 1": 2,
    }


def test_prepare_makes_the_threads_and_their_filters(vm, snapshot):
    vm.put("/snapshot/prepare", snapshot_path=snapshot.state)
    assert filters_by_thread(vm)["fc_vcpu 0"] == 2


def test_no_seccomp(new_monitor, snapshot):
    assert set(filters_by_thread(new_monitor("--no-seccomp").load(snapshot)).values()) == {0}


@pytest.mark.parametrize(
    ("thread", "name", "arguments"),
    [
        ("wick-vmm", "openat", ""),
        ("wick-vmm", "connect", ""),
        ("wick-vmm", "ioctl", "99 0xae80"),  # KVM_RUN
        ("wick_disk", "renameat", ""),
        ("wick_disk", "accept4", ""),
        ("fc_vcpu 0", "read", ""),
        ("fc_api", "execve", ""),
        ("fc_api", "bind", ""),
        ("fc_api", "fchmod", "99"),
        ("fc_api", "mmap", "0 4096 5 0x22"),  # executable
        ("fc_api", "socket", "2 0x80801"),  # AF_INET
        ("fc_api", "ioctl", "99 0x5412"),  # TIOCSTI
        ("fc_api", "ioctl", "99 0xae01"),  # KVM_CREATE_VM, which the first filter allows
        ("fc_api", "mmap", "0 4096 3 0x21"),  # shared, likewise
        ("fc_api", "clone3", ""),
        ("fc_vcpu 0", "futex", "0 3"),  # FUTEX_REQUEUE, which only the first filter looks for
        ("fc_api", "openat", "99 0 0x41 04755"),  # set-uid
        ("fc_api", "tgkill", "0 0 34"),  # not of this process
    ],
)
def test_a_forbidden_call_ends_the_process_and_is_named(guest, thread, name, arguments):
    number = ctypes.CDLL("libseccomp.so.2").seccomp_syscall_resolve_name(name.encode())
    guest.get("/")
    command = [
        BUILD / "tests/make-call",
        guest.thread(thread).name,
        str(number),
        *arguments.split(),
    ]
    subprocess.run(command, check=True)
    assert guest.exit_code() == 148
    shown = "main" if thread == "wick-vmm" else thread
    assert f"'{shown}' made a system call that its seccomp filter forbids: {name}" in guest.output


@pytest.mark.parametrize(
    ("number", "code"), [(signal.SIGHUP, 156), (signal.SIGBUS, 149), (signal.SIGTERM, -15)]
)
def test_signals_end_it_with_firecrackers_codes(guest, number, code):
    guest.process.send_signal(number)
    assert guest.exit_code() == code


def test_an_interrupted_creation_of_the_vm_is_repeated(new_monitor, snapshot):
    def calls_on_kvm(*options):
        trace = ["strace", "-fD", "-P", "/dev/kvm", "-e", "trace=ioctl", "-o", "calls", *options]
        vm = new_monitor("--no-seccomp", prefix=trace)  # strace injects by way of call -1
        vm.put("/snapshot/prepare", snapshot_path=snapshot.state)
        return (vm.folder / "calls").read_text().splitlines()

    at = next(n for n, call in enumerate(calls_on_kvm()) if "KVM_CREATE_VM" in call)
    calls = calls_on_kvm("-e", f"inject=ioctl:error=EINTR:when={at + 1}..{at + 3}")
    assert sum("KVM_CREATE_VM" in call for call in calls) == 4


def test_a_storm_of_signals_hangs_neither_the_load_nor_the_log_nor_the_end(new_monitor, snapshot):
    vm = new_monitor("--level", "Debug", "--metrics-path", "metrics", "--end-report", "end")
    vm.get("/")
    target = vm.thread("fc_api").name  # which is offered a signal first if it is sent to its id
    storm = subprocess.Popen(["bash", "-c", f"while kill -PIPE {target}; do :; done 2>/dev/null"])
    assert vm.load(snapshot).sh("echo alive") == "alive"
    vm.api.sendall(request_bytes("GET", "/nowhere") * 200)
    read_reply(vm.api)
    os.kill(int(target), signal.SIGHUP)
    assert vm.exit_code() == 156
    storm.wait(TIMEOUT)
    assert '"sigpipe":0' not in (vm.folder / "metrics").read_text().splitlines()[-1]
    assert '"reason":"signal"' in (vm.folder / "end").read_text()


def test_stop_and_continue_do_no_harm(guest):
    guest.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, guest.process.pid, os.WSTOPPED)
    guest.process.send_signal(signal.SIGCONT)
    assert guest.sh("echo alive") == "alive"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--frobnicate"], "unknown argument '--frobnicate'; see --help"),
        (["--id", "a", "--id", "b"], "--id is given twice"),
        (["--enable-pci"], "Wick does not support --enable-pci; leave it out"),
        (["--no-api"], "add --config-file"),
        (["--api-sock"], "--api-sock has no value"),
        (["--id", "a_b"], "--id 'a_b' is invalid; use 1 to 64"),
    ],
)
def test_bad_arguments(arguments, message):
    done = run(*arguments)
    assert (done.returncode, done.stderr[:7]) == (153, "Error: ")
    assert message in done.stderr


def test_version():
    assert run("--frobnicate", "--version").stdout.split()[1] == "v1.16.0"


def test_snapshot_versions(snapshot, tmp_path):
    assert run("--snapshot-version").stdout == "v1.0.0\n"
    assert run("--describe-snapshot", snapshot.state).stdout == "v1.0.0\n"
    later = dataclasses.replace(StateFile.read(snapshot.state), version=77)
    (tmp_path / "later").write_bytes(later.bytes())
    assert run("--describe-snapshot", tmp_path / "later").stdout == "v77.0.0\n"
    done = run("--describe-snapshot", snapshot.memory)
    assert (done.returncode, "not a Wick state file" in done.stderr) == (1, True)


def test_an_existing_api_socket_is_left_alone(vm):
    done = run("--api-sock", vm.folder / "api.sock", "--end-report", vm.folder / "end")
    assert done.returncode == 1
    assert '"reason":"start-failed"' in (vm.folder / "end").read_text()
    assert "Address already in use; remove the old socket" in done.stderr
    assert vm.get("/")["state"] == "Not started"


def test_a_monitor_on_a_connected_socket_ends_with_its_peer():
    ours, theirs = socket.socketpair()
    process = subprocess.Popen([VMM, "--api-fd", str(theirs.fileno())], pass_fds=[theirs.fileno()])
    ours.sendall(request_bytes("GET", "/"))
    assert read_reply(ours).status == 200
    ours.close()
    assert process.wait(TIMEOUT) == 0


def test_a_terminal_is_raw_while_the_guest_runs(new_monitor, snapshot):
    _, terminal = pty.openpty()
    before = termios.tcgetattr(terminal)
    vm = new_monitor(stdin=terminal).load(snapshot)
    assert not termios.tcgetattr(terminal)[3] & (termios.ICANON | termios.ISIG)
    assert os.get_blocking(terminal)
    vm.process.terminate()
    vm.exit_code()
    assert termios.tcgetattr(terminal) == before


def test_console_input_is_not_lost_and_survives_a_restore(new_monitor, snapshot):
    vm = new_monitor(stdin=subprocess.PIPE).load(snapshot)
    reader = vm.spawn("exec </dev/ttyS0; stty raw -echo; echo; head -c 3000")
    reader.read_more()
    typed = os.urandom(1500).hex().encode()
    vm.process.stdin.write(typed)
    vm.process.stdin.close()
    assert reader.wait() == (0, 0)
    assert reader.stdout == b"\n" + typed
    vm.sh("echo after the end of input >/dev/ttyS0")
    wait_for(lambda: "after the end of input" in vm.output, "the console")


def test_input_that_the_guest_does_not_read_waits_outside_the_monitor(new_monitor):
    vm = new_monitor(stdin=subprocess.PIPE).configure(args="8250.nr_uarts=0").start()
    pipe, taken = vm.process.stdin.fileno(), 0
    os.set_blocking(pipe, False)
    for _ in range(5):
        with contextlib.suppress(BlockingIOError):
            taken += os.write(pipe, bytes(16 << 20))
        assert vm.sh("echo alive") == "alive"
    assert taken == fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ)


def test_an_unread_console_stalls_neither_guest_nor_api(new_monitor, snapshot):
    vm = new_monitor(stdout=subprocess.PIPE)
    fcntl.fcntl(vm.process.stdout, fcntl.F_SETPIPE_SZ, 4096)
    assert vm.load(snapshot).sh("seq 2000 >/dev/ttyS0; echo done") == "done"
    vm.pause()


def test_a_snapshot_taken_while_printing_goes_on_printing(guest, new_monitor):
    guest.spawn("exec probe print")
    wait_for(lambda: "\ufffd" in guest.output, "the console")
    snapshot = guest.save()
    guest.kill()
    clone = new_monitor().load(snapshot)
    wait_for(lambda: clone.output.count("\ufffd") > 5000, "more than the driver had queued")
