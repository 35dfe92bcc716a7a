"""What a jailed monitor is, has and can reach."""

import collections
import os
import re
import resource
import select
import signal
import socket
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from harness import TIMEOUT, page_server, wait_for
from harness.jail import GID, KVM_GROUP, UID, as_user, call, status, survey

pytest_plugins = ["harness.jail"]
pytestmark = pytest.mark.host_root

NAMESPACES = ("mnt", "ipc", "uts", "pid", "net", "user")
CAPABILITY_SETS = ("CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb")
# A caller with all that a careless one could pass on.
PRIVILEGED = ["setpriv", "--groups=0,6", "--inh-caps=+sys_admin", "--ambient-caps=+sys_admin"]


def own_namespaces(vm):
    return {kind for kind in NAMESPACES if not vm.shares_namespace(kind)}


def threads(vm):
    every = map(status, (vm.proc / "task").iterdir())
    return [thread for thread in every if not thread["Name"].startswith("kvm-")]  # KVM's own


def assert_powerless(vm, uid, groups=""):
    for thread in threads(vm):
        assert thread["Uid"].split() == [str(uid)] * 4
        assert thread["Gid"].split() == [str(GID)] * 4
        assert thread["Groups"] == groups
        assert {name: int(thread[name], 16) for name in CAPABILITY_SETS} == dict.fromkeys(
            CAPABILITY_SETS, 0
        )
        assert thread["NoNewPrivs"] == "1"
    assert (vm.proc / "environ").read_bytes() == b""


def mount_points(vm):
    return sorted(line.split()[4] for line in (vm.proc / "mountinfo").read_text().splitlines())


def limit(vm, name):
    (line,) = (
        line for line in (vm.proc / "limits").read_text().splitlines() if f"Max {name}" in line
    )
    return line.split()[-3:-1]


@pytest.fixture
def stray_fds(host):
    """Descriptors of the canary: a low one, and one far above the jail's limit."""
    host.stack.callback(
        resource.setrlimit, resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)
    )
    resource.setrlimit(resource.RLIMIT_NOFILE, (8192, 8192))
    low = os.open(host.canary, os.O_RDONLY)
    fds = [low, os.dup2(low, 100), os.dup2(low, 101), os.dup2(low, 8000)]
    yield fds
    for fd in fds:
        os.close(fd)


def test_a_running_vm(jail, stray_fds):
    vm = jail.start(prefix=PRIVILEGED, pass_fds=stray_fds).configure(vcpu_count=2)
    (jail.root / "data").write_bytes(b"data".ljust(512, b"\0"))
    vm.add_drive("data", jail.root / "data", is_read_only=True, io_engine="Async")
    assert vm.start().sh("nproc; head -c 4 /dev/vdb") == "2\ndata"

    assert vm.pid_file.read_text() == str(vm.process.pid)
    assert_powerless(vm, UID)
    assert own_namespaces(vm) == {"mnt", "ipc", "uts"}
    assert os.path.samestat((vm.proc / "root").stat(), jail.root.stat())
    assert os.path.samestat((vm.proc / "cwd").stat(), jail.root.stat())
    assert mount_points(vm) == ["/"]
    children = vm.proc / "task" / str(vm.pid) / "children"
    wait_for(lambda: not children.read_text(), "the jailer's helper to go, and leave no zombie")

    vm.get("/")  # by now the control thread has narrowed its filter
    assert {thread["Seccomp"] for thread in threads(vm)} == {"2"}
    filters = {thread["Name"]: int(thread["Seccomp_filters"]) for thread in threads(vm)}
    assert filters == dict.fromkeys(
        ["wick-vmm", "wick_disk", "fc_api", "fc_vcpu 0", "fc_vcpu 1"], 2
    )

    def count_descriptors():
        targets = vm.descriptors().values()
        kinds = collections.Counter(re.sub(r"^socket:.*", "socket", target) for target in targets)
        # How many of these there are follows from the monitor's threads and queues.
        for kind in ("eventfd", "eventpoll", "timerfd"):
            del kinds[f"anon_inode:[{kind}]"]
        for version in (2, 3):  # one of them on Arm
            del kinds[f"anon_inode:kvm-arm-vgic-v{version}"]
        return kinds

    wait_for(lambda: count_descriptors()["socket"] == 3, "the command's connection to close")
    assert count_descriptors() == {
        "/dev/null": 1,
        str(jail.host.folder / "vm.output"): 2,
        "socket": 3,  # the API's listener and connection, and vsock's listener
        "/dev/kvm": 1,
        "anon_inode:kvm-vm": 1,
        "anon_inode:kvm-vcpu:0": 1,
        "anon_inode:kvm-vcpu:1": 1,
        "/probe.ext4": 1,
        "/vm.layer": 1,
        "/data": 1,
        "anon_inode:[io_uring]": 1,
    }


def test_the_layout_and_the_monitors_arguments(host, jail):
    (host.folder / "link").symlink_to(host.programs / "wick-vmm")
    vm = jail.start("--exec-file", host.folder / "link", arguments=["--level", "Warn"])

    def describe(path):
        st = path.lstat()
        number = (os.major(st.st_rdev), os.minor(st.st_rdev)) if st.st_rdev else ()
        return stat.filemode(st.st_mode), st.st_uid, st.st_gid, *number

    paths = [jail.root, *jail.root.rglob("*")]
    assert {str(path.relative_to(jail.root)): describe(path) for path in paths} == {
        **dict.fromkeys([".", "dev", "dev/net", "run"], ("drwx------", UID, GID)),
        "dev/kvm": ("crw-------", UID, GID, 10, 232),
        "dev/net/tun": ("crw-------", UID, GID, 10, 200),
        "dev/urandom": ("crw-------", UID, GID, 1, 9),
        "dev/userfaultfd": ("crw-------", UID, GID, *describe(Path("/dev/userfaultfd"))[3:]),
        "run/firecracker.socket": ("srwxr-xr-x", UID, GID),
        "wick-vmm": ("-rwxr-xr-x", UID, GID),
        "wick-vmm.pid": ("-rw-r--r--", 0, 0),
    }
    assert re.fullmatch(
        r"/wick-vmm --id vm --start-time-us \d+ --start-time-cpu-us \d+ "
        r"--parent-cpu-time-us 0 --level Warn ",
        (vm.proc / "cmdline").read_text().replace("\0", " "),
    )
    assert vm.get("/")["id"] == "vm"
    assert limit(vm, "open files") == ["2048", "2048"]
    assert limit(vm, "file size") == ["unlimited", "unlimited"]


def test_each_jail_runs_its_own_copy_and_replaces_an_old_one(host, jail):
    original, copy = host.programs / "wick-vmm", jail.root / "wick-vmm"
    jail.root.mkdir(parents=True)
    copy.write_text("an older release")
    vm = jail.start("--daemonize")
    assert vm.exit_code() == 0
    assert (vm.proc / "exe").samefile(copy)
    assert not copy.samefile(original)
    assert copy.read_bytes() == original.read_bytes()
    assert sorted(os.listdir(jail.root)) == ["dev", "run", "wick-vmm", "wick-vmm.pid"]


def test_a_snapshot_from_one_jail_loads_and_saves_in_others(host, saved):
    second = host.jail("second").start("--new-pid-ns", "--new-net-ns").load(saved)
    assert second.sh("cat /dev/shm/saved; echo and the second >/tmp/note") == "from the first jail"
    again = second.save("again")
    second.kill()
    third = host.jail("third").start("--daemonize").load(again)
    assert third.sh("cat /dev/shm/saved /tmp/note") == "from the first jail\nand the second"


def test_a_page_server_outside_the_jail_and_its_pid_namespace(host, jail, saved):
    vm = jail.start("--new-pid-ns")
    listener = jail.root / "pages.sock"
    command = [sys.executable, "-S", page_server.__file__, listener, saved.memory]
    server = host.stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
    host.stack.callback(server.kill)
    server.stdout.readline()
    os.chown(listener, UID, GID)

    vm.load(saved, mem_backend={"backend_type": "Uffd", "backend_path": listener})
    assert vm.sh("cat /dev/shm/saved") == "from the first jail"
    server.kill()
    wait_for(lambda: "its page server has ended" in vm.output, "the monitor to notice")


def test_the_jailer_itself_forbids_new_privileges(jail):
    assert_powerless(jail.start(arguments=["--no-seccomp"]), UID)


def test_a_jail_whose_monitor_hid_its_traces_is_not_given_to_another(jail):
    vm = jail.start()
    for path in [*jail.root.rglob("*")]:
        if not path.is_dir():
            path.unlink()
    assert f"process {vm.pid} is running in it" in jail.run("--daemonize").stderr
    assert not any(path.is_file() or path.is_char_device() for path in jail.root.rglob("*"))


def test_uid_0_has_no_capabilities_either(host):
    assert_powerless(host.jail(uid=0).start(prefix=PRIVILEGED), 0)


@pytest.mark.parametrize("flags", ["--daemonize", "--new-pid-ns", "--daemonize --new-pid-ns"])
def test_the_jailer_returns_once_the_monitor_runs(jail, flags):
    vm = jail.launch(*flags.split())
    assert vm.exit_code() == 0
    assert Path(f"/proc/{vm.pid_file.read_text()}/exe").samefile(jail.root / "wick-vmm")

    vm.await_api()
    assert_powerless(vm, UID)
    in_namespace = ["1"] if "--new-pid-ns" in flags else []
    assert status(vm.proc)["NSpid"].split() == [str(vm.pid), *in_namespace]
    assert (os.getsid(vm.pid) != os.getsid(0)) == ("--daemonize" in flags)
    stdio = {vm.descriptors()[fd] for fd in range(3)}
    assert (stdio == {"/dev/null"}) == ("--daemonize" in flags)
    signal.pidfd_send_signal(vm.pidfd, signal.SIGTERM)
    assert select.select([vm.pidfd], [], [], TIMEOUT)[0]


def test_a_monitor_leaves_a_session_that_the_jailer_led(jail):
    vm = jail.start("--new-pid-ns", start_new_session=True)
    assert os.getsid(vm.pid) == vm.pid


def test_resource_limits(jail):
    vm = jail.start("--resource-limit", "no-file=64", "--resource-limit", "fsize=1048576")
    assert limit(vm, "open files") == ["64", "64"]
    assert limit(vm, "file size") == ["1048576", "1048576"]


@pytest.mark.parametrize("has_close_range", [True, False])
def test_only_listed_descriptors_survive(host, jail, stray_fds, has_close_range):
    prefix = [] if has_close_range else host.strace("-e", "inject=close_range:error=ENOSYS")
    vm = jail.start("--keep-fd", 100, prefix=prefix, pass_fds=stray_fds)
    files = {fd: target for fd, target in vm.descriptors().items() if target.startswith("/")}
    output = str(host.folder / "vm.output")
    files = {fd: path for fd, path in files.items() if path != "/dev/kvm"}  # which it opens itself
    assert files == {0: "/dev/null", 1: output, 2: output, 100: str(host.canary)}


def test_the_api_on_a_kept_socket(jail):
    ours, theirs = socket.socketpair()
    ours.settimeout(TIMEOUT)
    with theirs:
        fd = theirs.fileno()
        vm = jail.launch("--keep-fd", fd, arguments=["--api-fd", fd], pass_fds=[fd])
    with ours as vm.api:
        assert vm.get("/")["id"] == "vm"
    assert vm.exit_code() == 0


def count_calls(host, name, *strace_options, flags=(), **popen):
    """The system calls of a start, less those of the monitor."""
    done = host.jail(name).run(*flags, prefix=host.strace(*strace_options), **popen)
    assert done.returncode == 0, done
    return collections.Counter(re.findall(r"^\d+ +(\w+)\(", host.trace.read_text(), re.MULTILINE))


@pytest.mark.parametrize("options", [[], ["-e", "inject=close_range:error=ENOSYS"]])
def test_the_limit_on_descriptors_adds_no_work(host, options):
    def calls_under(limit):
        def set_limit():
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))

        return count_calls(host, f"vm-{limit}", *options, preexec_fn=set_limit)

    assert calls_under(1 << 10) == calls_under(1 << 20)


def test_the_descriptor_table_need_not_grow_once_there_are_threads(jail):
    assert int(status(jail.start().proc)["FDSize"]) >= 2048


def test_the_hosts_mounts_add_no_calls_and_none_enters_the_jail(host):
    flags = ["--cgroup-version", 2, "--cgroup", "pids.max=64"]
    host.share_mounts()
    host.mount("-t", "tmpfs", "tmpfs", host.outside)
    few = count_calls(host, "few", flags=flags)

    (host.outside / "many").mkdir()
    call("busybox", "mount", "--make-private", host.outside)
    for _ in range(9):  # each round doubles them
        call("busybox", "mount", "-o", "rbind", host.outside, host.outside / "many")
    mounts = Path("/proc/self/mountinfo").read_text()
    assert mounts.count("\n") > 500

    assert count_calls(host, "many", flags=flags) == few
    assert mount_points(host.jail().start()) == ["/"]
    assert Path("/proc/self/mountinfo").read_text() == mounts


def test_drives_that_are_mounted_in_the_jail_before_and_after_the_start(host):
    host.share_mounts()
    (host.folder / "link").symlink_to(host.base)
    jail = host.jail()
    jail.root.mkdir(parents=True)

    def mount_drive(name):
        (host.outside / name).write_bytes(name.encode().ljust(512, b"\0"))
        (jail.root / name).touch()
        host.mount("-o", "bind", host.outside / name, jail.root / name)
        return jail.root / name

    early = mount_drive("early")
    vm = jail.start("--chroot-base-dir", host.folder / "link").configure()
    vm.add_drive("early", early, is_read_only=True)
    vm.add_drive("late", mount_drive("late"), is_read_only=True)
    assert vm.start().sh("head -c 5 /dev/vdb; head -c 4 /dev/vdc") == "earlylate"


def test_a_network_namespace_behind_a_link_and_a_tap_in_it(host, jail):
    namespace, link = host.folder / "namespace", host.folder / "link"
    namespace.touch()
    link.symlink_to(namespace)
    call("unshare", f"--net={namespace}", "ip", "tuntap", "add", "tap0", "mode", "tap", "user", UID)
    host.stack.callback(call, "busybox", "umount", "-l", namespace)

    vm = jail.start("--netns", link)
    assert (vm.proc / "ns/net").stat().st_ino == namespace.stat().st_ino
    vm.put("/network-interfaces/eth0", iface_id="eth0", host_dev_name="tap0")
    assert "eth0" in vm.boot().sh("ls /sys/class/net")


def test_a_new_network_namespace_is_empty(jail):
    vm = jail.start("--new-net-ns")
    assert own_namespaces(vm) == {"mnt", "ipc", "uts", "net"}
    assert re.findall(r"(\w+):", (vm.proc / "net/dev").read_text()) == ["lo"]


@pytest.mark.parametrize("has_landlock", [True, False])
def test_landlock_holds_where_a_path_leads_out_of_the_jail(host, jail, stray_fds, has_landlock):
    (jail.root / "proc").mkdir(parents=True)
    host.mount("-t", "proc", "proc", jail.root / "proc")
    os.chown(host.canary, UID, GID)
    without = host.strace("-e", "inject=landlock_create_ruleset:error=ENOSYS")
    vm = jail.start("--keep-fd", 100, pass_fds=stray_fds, prefix=[] if has_landlock else without)

    # The descriptor is for reading, but its name in /proc can be opened for writing.
    reply = vm.request("PUT", "/logger", {"log_path": "/proc/self/fd/100"})
    assert reply.status == (400 if has_landlock else 204)
    assert (b"Permission denied" in reply.body) == has_landlock


@pytest.mark.parametrize("flags", [[], ["--new-pid-ns", "--new-net-ns"]])
def test_rootless(host, jail, saved, flags):
    host.admit_user()
    vm = jail.start("--rootless", *flags, **as_user()).load(saved)
    assert vm.sh("cat /dev/shm/saved") == "from the first jail"
    assert_powerless(vm, UID, groups=str(KVM_GROUP))
    assert own_namespaces(vm) == {"mnt", "ipc", "uts", "user", *(flag[6:9] for flag in flags)}
    assert os.path.samestat((vm.proc / "root").stat(), jail.root.stat())
    userfaultfd = list(filter(os.path.exists, ["/dev/userfaultfd"]))  # from Linux 6.1
    assert mount_points(vm) == ["/", "/dev/kvm", "/dev/net/tun", "/dev/urandom", *userfaultfd]
    assert vm.save().state.stat().st_uid == UID

    assert "is running in it" in jail.run("--rootless", "--clean-up", **as_user()).stderr
    vm.kill()
    assert jail.run("--rootless", "--clean-up", **as_user()).returncode == 0
    assert survey(jail.root.parents[1])[0].keys() == {jail.root.parents[1]}


def missing_protections(host, prefix=(), **popen):
    command = [*prefix, host.programs / "wick", "doctor"]
    environment = {"WICK_HOME": str(host.base / "home"), "PATH": os.environ["PATH"]}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, **popen)
    rows = re.findall(r"^(yes|no) +(.{10})  (.*)", done.stdout, re.MULTILINE)
    assert len(rows) == 4, done
    return {name.strip(): text for answer, name, text in rows if answer == "no"}


def test_doctor_names_the_missing_protections_and_how_to_get_them(host):
    host.admit_user()
    missing = missing_protections(host, **as_user())
    assert missing.keys() == {"own ids", "cgroups"}
    assert "run wick-jailer as root" in missing["own ids"]
    assert "systemd-run --user --scope" in missing["cgroups"]

    session = host.delegate("cpu", "memory", "pids", "io")
    assert missing_protections(host, **as_user(session)).keys() == {"own ids"}
    Path("/sys/fs/cgroup/cgroup.subtree_control").write_text("-io")
    assert "no controller for io; add" in missing_protections(host, **as_user(session))["cgroups"]

    assert missing_protections(host) == {}
    faults = ["-e", "inject=landlock_create_ruleset,unshare:error=EPERM"]
    missing = missing_protections(host, prefix=host.strace(*faults))
    assert missing.keys() == {"namespaces", "Landlock"}
    assert "lsm=" in missing["Landlock"]
    assert "CAP_SYS_ADMIN" in missing["namespaces"]
