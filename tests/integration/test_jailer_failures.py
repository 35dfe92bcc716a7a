"""A start that fails leaves the host as it was, and --clean-up removes only the jail."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import TIMEOUT
from harness.jail import CGROUP2, UID, as_user, call, survey

pytest_plugins = ["harness.jail"]
pytestmark = pytest.mark.host_root

LIMITED = ["--cgroup-version", 2, "--cgroup", "pids.max=64"]
FOLDERS = ["../..", "..", ".", "dev", "dev/net", "run"]
FILES = ["wick-vmm", "wick-vmm.pid", "dev/kvm", "dev/net/tun", "dev/urandom", "dev/userfaultfd"]

BAD_FLAGS = [
    (["--frobnicate"], "unknown argument '--frobnicate'; see --help"),
    (["--daemonize", "--daemonize"], "--daemonize is given twice"),
    (["--netns"], "--netns has no value"),
    (["--id", "../x"], "--id '../x' is invalid; use 1 to 64"),
    (["--id", "x" * 65], "is invalid; use 1 to 64"),
    (["--uid", 2**32 - 1], "--uid '4294967295' is invalid; give a number from 0 to 4294967294"),
    (["--gid", "-1"], "--gid '-1' is invalid"),
    (["--exec-file", "/missing"], "find --exec-file /missing: No such file"),
    (["--exec-file", "/dev/null"], "name a regular file"),
    (["--chroot-base-dir", "/missing"], "create it, or give --chroot-base-dir"),
    (["--netns", "/dev/null"], "join the network namespace /dev/null: Invalid argument; name one"),
    (["--netns", "/dev/null", "--new-net-ns"], "exclude each other"),
    (["--cgroup", "cpu.max="], "give CONTROLLER.NAME=VALUE"),
    (["--cgroup", "cpu=1"], "give CONTROLLER.NAME=VALUE"),
    (["--cgroup", "cpu./../cpu.max=1"], "give CONTROLLER.NAME=VALUE"),
    (["--cgroup", "cpu.max=" + "1" * 4096], "in at most 4096 bytes"),
    (["--cgroup", "cpu.max=1"] * 65, "give at most 64"),
    (["--cgroup-version", 3], "give a number from 1 to 2"),
    (["--parent-cgroup", "a/../b"], "without '.' or '..'"),
    (["--parent-cgroup", "/a"], "give a relative path"),
    (["--parent-cgroup", "a/" * 17], "of 1 to 16 parts"),
    (["--resource-limit", "nproc=1"], "give no-file=N or fsize=N"),
    (["--resource-limit", f"no-file={2**40}"], "give a lower one with --resource-limit"),
    (["--keep-fd", 9], "keep descriptor 9: it is not open"),
    (["--keep-fd", 3] * 65, "give at most 64"),
    (["--rootless", "--uid", UID], "keeps the caller's ids"),
    (["--rootless", "--cgroup-version", 1], "cannot use cgroup v1"),
]


def test_bad_flags(jail):
    for flags, message in BAD_FLAGS:
        assert message in jail.refusal(*flags)


def test_missing_flags_version_and_help(host):
    def run(*flags):
        command = [host.programs / "wick-jailer", *flags]
        return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)

    assert "--id is missing" in run().stderr
    assert "--exec-file is missing" in run("--id", "a").stderr
    assert "--gid is missing" in run("--id", "a", "--exec-file", "a", "--uid", "1").stderr
    assert run("--frobnicate", "--version").stdout.startswith("Jailer v1.16.0\n")
    assert run("--help").stdout.startswith("Usage: wick-jailer")


def place(jail, name):
    path = Path(os.path.normpath(jail.root / name))
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


@pytest.mark.parametrize("name", FOLDERS)
def test_a_link_in_place_of_a_folder(host, jail, name):
    place(jail, name).symlink_to(host.outside)
    assert "remove the link or file of that name" in jail.refusal()


@pytest.mark.parametrize("name", FILES)
def test_a_link_in_place_of_a_file(host, jail, name):
    path = place(jail, name)
    for link in (
        lambda: path.hardlink_to(host.canary),
        lambda: path.symlink_to(host.canary),
        lambda: path.symlink_to(host.outside / "missing"),
    ):
        link()
        assert f"{path}: " in jail.refusal()
        path.unlink()


def test_a_node_that_is_swapped_for_a_link_before_it_gets_its_owner(host, jail):
    stop = host.strace("-e", "inject=mknodat:signal=STOP:when=1")
    before = survey(host.outside)
    vm = jail.launch(prefix=stop, arguments=["--version"])
    os.waitid(os.P_PID, vm.process.pid, os.WSTOPPED)
    (jail.root / "dev/kvm").unlink()
    (jail.root / "dev/kvm").hardlink_to(host.canary)
    vm.process.send_signal(signal.SIGCONT)
    assert vm.exit_code() == 1
    assert "another process has replaced it" in vm.output
    assert survey(host.outside) == before


@pytest.mark.parametrize("mode", [[], ["--daemonize", "--new-pid-ns"]])
def test_a_failure_at_any_step_is_taken_back(host, jail, mode):
    for step in (
        *("mknodat", "sendfile", "fchmod", "socketpair", "clone,clone3", "unshare", "move_mount"),
        *("pivot_root", "landlock_restrict_self", "setgroups", "setresuid", "capset"),
    ):
        failing = host.strace("-e", f"trace={step}", "-e", f"inject={step}:error=EIO")
        assert "Input/output error" in jail.refusal(*LIMITED, *mode, prefix=failing), step


@pytest.mark.parametrize("mode", [[], ["--daemonize"], ["--rootless"]])
def test_a_failed_exec_restores_what_the_operator_had_put_in_the_jail(host, jail, mode):
    dynamic = shutil.copy("/usr/bin/true", host.folder / "wick-vmm")
    (jail.root / "run").mkdir(parents=True, mode=0o751)
    (jail.root / "wick-vmm").write_text("an older release")
    (jail.root / "kernel").write_text("a kernel")
    message = jail.refusal("--exec-file", dynamic, *LIMITED, *mode)
    assert "No such file or directory; give a statically linked program" in message


def test_a_start_that_is_killed_is_taken_back(host, jail):
    before = survey(host.base)
    assert "check the limit on memory" in jail.refusal(
        "--cgroup-version", 2, "--cgroup", "memory.max=0", "--daemonize"
    )
    # This returns when standard error has closed, and so waits for the jailer's helper too.
    done = jail.run(*LIMITED, prefix=host.strace("-e", "inject=mknodat:signal=TERM"))
    assert done.returncode == -signal.SIGTERM
    assert survey(host.base) == before


def test_a_start_outlives_the_removal_of_a_shared_folder(host, jail):
    stop = host.strace("-e", "inject=flock:signal=STOP:when=1")
    vm = jail.launch(prefix=stop)
    os.waitid(os.P_PID, vm.process.pid, os.WSTOPPED)
    shutil.rmtree(host.base / "wick-vmm")
    vm.process.send_signal(signal.SIGCONT)
    assert vm.await_api().get("/")["id"] == "vm"


def test_a_second_start_of_an_id_leaves_the_first_alone(jail):
    vm = jail.start(*LIMITED)
    message = jail.refusal("--uid", 1, "--cgroup-version", 2, "--cgroup", "pids.max=1")
    assert "File exists; choose another --id, or remove the old jail with --clean-up" in message
    assert (CGROUP2 / "wick-vmm/vm/pids.max").read_text() == "64\n"
    assert vm.get("/")["id"] == "vm"


def test_it_refuses_to_start_if_it_cannot_close_descriptors(host, jail):
    prefix = host.strace("-e", "inject=close_range,getdents64:error=ENOSYS")
    assert "mount /proc, or allow close_range()" in jail.refusal(prefix=prefix)


def test_a_folder_is_not_kept_open(host, jail):
    fd = os.open(host.outside, os.O_RDONLY)
    host.stack.callback(os.close, fd)
    assert "would lead out of the jail" in jail.refusal("--keep-fd", fd, pass_fds=[fd])
    assert "descriptor 0: a folder" in jail.refusal(stdin=fd)


@pytest.mark.parametrize("option", ["nodev", "noexec"])
def test_a_file_system_that_cannot_hold_a_jail(host, jail, option):
    host.mount("-t", "tmpfs", "-o", option, "tmpfs", host.base)
    assert f"mounted with {option}; choose another --chroot-base-dir" in jail.refusal()


def test_a_pvm_host_is_refused_and_no_jailer_opens_kvm(host, jail):
    assert host.jail("other").run(prefix=host.strace("-y")).returncode == 0
    opens = [line for line in host.trace.read_text().splitlines() if "open" in line]
    assert [("O_PATH" in line) for line in opens if "kvm" in line] == [True]

    host.mount("-t", "tmpfs", "tmpfs", "/sys/module")
    os.mkdir("/sys/module/kvm_pvm")
    for mode in ([], ["--rootless"]):
        assert "it is backed by PVM" in jail.refusal(*mode, prefix=host.strace())
        assert '/dev/kvm"' not in host.trace.read_text()


def test_an_ordinary_user(host, jail):
    assert "run as root, or give --rootless" in jail.refusal(**as_user())
    assert "use /dev/kvm: Permission denied" in jail.refusal("--rootless", **as_user())
    host.admit_user()
    message = jail.refusal("--rootless", "--netns", "/proc/self/ns/net", **as_user())
    assert "run as root, or give --new-net-ns instead" in message

    for name in ("wick-jailer", "wick-vmm"):
        shutil.copy(host.programs / name, host.folder)
    host.programs = host.folder
    (host.programs / "wick-jailer").chmod(0o4755)
    assert "wick-jailer is set-uid" in jail.refusal(**as_user())


def test_clean_up_removes_the_jail_and_nothing_that_it_links_to(host, jail):
    neighbour = host.jail("neighbour").start(*LIMITED)
    before = survey(host.base, host.outside)
    vm = jail.start(*LIMITED)
    vm.pid_file.write_text(str(neighbour.pid))
    assert f"process {vm.pid} is running in it" in jail.refusal("--clean-up")

    vm.kill()
    (jail.root / "run/folder").symlink_to(host.outside)
    (jail.root / "run/file").symlink_to(host.canary)
    jail.link(host.canary)
    for _ in range(2):
        done = jail.run(*LIMITED, "--clean-up")
        assert (done.returncode, done.stderr) == (0, "")
        assert survey(host.base, host.outside) == before
    assert neighbour.get("/")["id"] == "neighbour"
    assert jail.start().get("/")["id"] == "vm"


def test_clean_up_changes_nothing_if_it_cannot_finish(host, jail):
    assert jail.run(*LIMITED).returncode == 0
    for source in (host.outside, host.canary):
        target = jail.root / source.name
        target.mkdir() if source.is_dir() else target.touch()
        call("busybox", "mount", "-o", "bind", source, target)
        try:
            assert f"{target}: it is a mount point; unmount it" in jail.refusal("--clean-up")
        finally:
            call("busybox", "umount", target)

    (jail.root / ("d/" * 64)).mkdir(parents=True)
    assert "more than 64 folders deep" in jail.refusal("--clean-up")


def test_clean_up_needs_neither_ids_nor_the_monitors_file(host, jail):
    assert jail.run().returncode == 0
    flags = ["--id", "vm", "--exec-file", "/gone/wick-vmm", "--chroot-base-dir", host.base]
    call(host.programs / "wick-jailer", "--clean-up", *flags)
    assert not jail.root.parent.exists()
