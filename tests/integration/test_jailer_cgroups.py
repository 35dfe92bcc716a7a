"""Cgroups of both versions. Those of v1 come first, while no v2 cgroup holds their controllers.

Even a removed cgroup holds some, for as long as the page cache has anything that it read.
"""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from harness import wait_for
from harness.jail import CGROUP2, GID, UID, as_user, call, remove_cgroups, status

pytest_plugins = ["harness.jail"]
pytestmark = pytest.mark.host_root

MiB = 1 << 20
GROUP = CGROUP2 / "wick-vmm/vm"

# A setting for each controller, and what its file then says.
V1_SETTINGS = {
    "blkio": ("blkio.throttle.read_iops_device=7:0 100", "7:0 100"),
    "cpu": ("cpu.shares=512", "512"),
    "cpuacct": ("cpuacct.usage=0", ""),
    "cpuset": ("cpuset.cpus=1", "1"),
    "devices": ("devices.deny=c 10:232 rwm", None),
    "freezer": ("freezer.state=THAWED", "THAWED"),
    "hugetlb": ("hugetlb.2MB.limit_in_bytes=2097152", "2097152"),
    "memory": ("memory.limit_in_bytes=268435456", "268435456"),
    "net_cls": ("net_cls.classid=65537", "65537"),
    "net_prio": ("net_prio.ifpriomap=lo 5", "lo 5"),
    "pids": ("pids.max=64", "64"),
}
# These have no file at all, or none that takes a value without special hardware.
V1_WITHOUT_SETTINGS = {"misc", "perf_event", "rdma"}


def settings(*pairs, version=2):
    return ["--cgroup-version", version, *(word for pair in pairs for word in ("--cgroup", pair))]


def counter(file, name):
    return int(dict(line.split() for line in file.read_text().splitlines())[name])


def memberships(vm):
    lines = (vm.proc / "cgroup").read_text().splitlines()
    return {names: path for _, names, path in (line.split(":") for line in lines)}


def v1_controllers():
    """The hierarchy and number of cgroups of each controller. Not all of them work in v1."""
    rows = map(str.split, Path("/proc/cgroups").read_text().splitlines()[1:])
    return {name: (int(hierarchy), int(count)) for name, hierarchy, count, _ in rows}


def mount_v1(host, names):
    """The new hierarchy, or None if the kernel refuses."""
    top, first = host.folder / f"v1 {names}", names.split(",")[0]
    top.mkdir()
    if subprocess.call(["busybox", "mount", "-t", "cgroup", "-o", names, "cgroup", top]) != 0:
        return None

    def give_back():
        remove_cgroups(top / "a")
        remove_cgroups(top / "wick-vmm")
        # A hierarchy that is unmounted while removed cgroups linger keeps its controllers.
        wait_for(lambda: v1_controllers()[first][1] == 1, "the removed cgroups to go")
        call("busybox", "umount", top)
        wait_for(lambda: v1_controllers()[first][0] == 0, f"{names} to return to v2")

    host.stack.callback(give_back)
    return top


@pytest.mark.first
def test_v1_with_each_controller_that_the_kernel_has(host, jail):
    tops = dict.fromkeys(["cpu", "cpuacct"], mount_v1(host, "cpu,cpuacct"))
    for name in v1_controllers().keys() - V1_WITHOUT_SETTINGS - tops.keys():
        if top := mount_v1(host, name):
            tops[name] = top
        else:
            message = jail.refusal("--cgroup", "cpu.shares=9", "--cgroup", V1_SETTINGS[name][0])
            assert f"cgroup v1 has no controller '{name}' mounted here" in message
    names = tops.keys()
    assert names >= V1_SETTINGS.keys() - {"cpuset", "memory"}  # which a kernel may leave out
    flags = ["--parent-cgroup", "a/b", *settings(*(V1_SETTINGS[n][0] for n in names), version=1)]

    assert "Invalid argument; check the" in jail.refusal(*flags, "--cgroup", "pids.max=many")
    assert "no-file" in jail.refusal(*flags, "--resource-limit", f"no-file={2**40}")
    assert not any((top / "a").exists() for top in tops.values())

    vm = jail.start(*flags)
    for name in names:
        setting, shown = V1_SETTINGS[name]
        file = tops[name] / "a/b/vm" / setting.split("=")[0]
        assert shown is None or shown in file.read_text()
        assert set((file.parent / "tasks").read_text().split()) == set(os.listdir(vm.proc / "task"))
    assert "open /dev/kvm: Operation not permitted" in vm.configure().refusal(
        "PUT", "/actions", {"action_type": "InstanceStart"}
    )

    vm.kill()
    assert jail.run(*flags, "--clean-up").returncode == 0
    assert not any((top / "a/b/vm").exists() for top in tops.values())


@pytest.mark.first
def test_v1_with_the_controllers_that_have_nothing_to_set(host, jail):
    for name in sorted(V1_WITHOUT_SETTINGS & v1_controllers().keys()):
        top = mount_v1(host, name)
        assert f"{top}/wick-vmm/vm/{name}.max: " in jail.refusal("--cgroup", f"{name}.max=none 1")
        assert not (top / "wick-vmm").exists()


@pytest.mark.first
def test_v1_refuses_a_missing_controller_by_name(host, jail):
    mount_v1(host, "pids")
    message = jail.refusal("--cgroup", "pids.max=9", "--cgroup", "memory.limit_in_bytes=1G")
    assert "cgroup v1 has no controller 'memory' mounted here" in message
    assert not (host.folder / "v1 pids/wick-vmm").exists()


def test_v1_cpusets_inherit_what_is_not_set_from_a_mount_behind_a_link(host, jail):
    """Debian's kernel has no v1 cpuset, so plain files stand in for one."""
    top, link = host.folder / "cpuset", host.folder / "link"
    levels = {".": ("0-3", "0-1"), "a": ("2-3", ""), "a/b": ("", ""), "a/b/vm": ("", "")}
    for level, (cpus, mems) in levels.items():
        (top / level).mkdir()
        for name, text in {"cpuset.cpus": cpus, "cpuset.mems": mems, "tasks": ""}.items():
            (top / level / name).write_text(f"{text}\n")
    link.symlink_to(top)
    script = f"busybox mount -t tmpfs tmpfs /proc; echo cgroup {link} cgroup cpuset >/proc/mounts"
    prefix = ["unshare", "-m", "sh", "-ec", f'{script}; exec "$@"', "-"]

    done = jail.run("--parent-cgroup", "a/b", "--cgroup", "cpuset.mems=1-1", prefix=prefix)
    assert done.returncode == 0, done
    assert {
        level: tuple(
            (top / level / f"cpuset.{name}").read_text().strip() for name in ("cpus", "mems")
        )
        for level in levels
    } == {".": ("0-3", "0-1"), "a": ("2-3", "0-1"), "a/b": ("2-3", "0-1"), "a/b/vm": ("2-3", "1-1")}


def test_the_cpu_limit_bites(jail, saved):
    vm = jail.start(*settings("cpu.max=50000 100000")).load(saved)
    assert memberships(vm) == {"": "/wick-vmm/vm"}
    vm.spawn("while :; do :; done")
    before = counter(GROUP / "cpu.stat", "nr_throttled")
    wait_for(lambda: counter(GROUP / "cpu.stat", "nr_throttled") >= before + 3, "throttling")


def test_the_memory_limit_bites(jail, saved):
    vm = jail.start(*settings(f"memory.max={24 * MiB}")).load(saved)
    vm.spawn("dd if=/dev/zero of=/dev/null bs=64M count=1")
    assert vm.exit_code() == -signal.SIGKILL
    assert counter(GROUP / "memory.events", "oom_kill") >= 1


def test_the_pids_limit_bites(jail):
    vm = jail.start(*settings("pids.max=8")).configure(vcpu_count=8)
    message = vm.refusal("PUT", "/actions", {"action_type": "InstanceStart"})
    assert "Resource temporarily unavailable" in message
    assert counter(GROUP / "pids.events", "max") >= 1


@pytest.mark.x86_64
def test_a_limit_that_leaves_kvm_no_thread_ends_the_monitor(jail, saved):
    vm = jail.start(*settings("pids.max=99")).load(saved, resume_vm=False)
    (GROUP / "pids.max").write_text((GROUP / "pids.current").read_text())
    vm.send("PATCH", "/vm", {"state": "Resumed"})
    assert vm.exit_code() == 1
    assert "KVM could not start its worker thread; raise the limit on processes" in vm.output


def test_the_io_limit_bites(host, jail):
    with open(host.folder / "disk", "wb") as image:
        image.truncate(64 * MiB)
    loop = Path(call("losetup", "--find", "--show", image.name))
    host.stack.callback(call, "losetup", "--detach", loop)
    number = loop.stat().st_rdev
    device = f"{os.major(number)}:{os.minor(number)}"
    # What the guest reads while it boots comes from the host's cache.
    ours = host.stack.enter_context(open(loop, "rb", buffering=0))  # noqa: SIM115
    for offset in (0, 63 * MiB):
        os.pread(ours.fileno(), MiB, offset)

    vm = jail.start(*settings(f"io.max={device} rbps=2")).configure()
    os.mknod(jail.root / "disk", loop.stat().st_mode, number)
    os.chown(jail.root / "disk", UID, GID)
    vm.add_drive("limited", jail.root / "disk", is_read_only=True)
    reader = vm.start().spawn("dd if=/dev/vdb bs=1M skip=16 count=1 | wc -c")
    (fd,) = (hex(fd) for fd, target in vm.descriptors().items() if target == "/disk")

    def waits_for_the_disk():
        return any(
            status(task)["State"][0] == "D" and (task / "syscall").read_text().split()[1:2] == [fd]
            for task in (vm.proc / "task").iterdir()
        )

    wait_for(waits_for_the_disk, "the read to be held")
    assert len(os.pread(ours.fileno(), 8 * MiB, 32 * MiB)) == 8 * MiB  # later, larger, and done
    assert waits_for_the_disk()
    (GROUP / "io.max").write_text(f"{device} rbps=max")
    assert (reader.wait(), int(reader.stdout)) == ((0, 0), MiB)


def test_v2_enables_controllers_down_a_nested_parent(jail):
    vm = jail.start("--parent-cgroup", "wick-vmm/a/b", *settings("pids.max=9", "cpuset.cpus=1"))
    assert memberships(vm) == {"": "/wick-vmm/a/b/vm"}
    assert (CGROUP2 / "wick-vmm/a/b/vm/pids.max").read_text() == "9\n"
    assert status(vm.proc)["Cpus_allowed_list"] == "1"


@pytest.mark.parametrize("has_clone3", [True, False])
def test_a_detached_monitor_is_in_its_cgroup(host, jail, has_clone3):
    prefix = [] if has_clone3 else host.strace("-e", "inject=clone3:error=ENOSYS")
    vm = jail.start("--new-pid-ns", *settings("pids.max=9"), prefix=prefix)
    assert (GROUP / "cgroup.procs").read_text() == f"{vm.pid}\n"


def test_v2_refuses_a_missing_controller_or_file_by_name(jail):
    assert "has no controller 'blkio'" in jail.refusal(*settings("pids.max=9", "blkio.weight=9"))
    assert "has no controller 'cgroup'" in jail.refusal(*settings("cgroup.procs=0"))
    assert "vm/cpu.shares: No such file" in jail.refusal(*settings("cpu.shares=9"))


def test_without_settings_only_v2_joins_a_parent_that_exists(host):
    assert memberships(host.jail("a").start(*settings())) == {"": "/"}
    assert not (CGROUP2 / "wick-vmm").exists()
    (CGROUP2 / "wick-vmm").mkdir()
    assert memberships(host.jail("b").start(*settings())) == {"": "/wick-vmm"}
    assert memberships(host.jail("c").start()) == {"": "/"}


def test_rootless_limits_go_under_the_delegated_cgroup(host, jail):
    host.admit_user()
    flags = ["--rootless", "--cgroup", "pids.max=8"]
    assert "is delegated to this user; start the command with" in jail.refusal(*flags, **as_user())

    user = as_user(host.delegate("pids"))
    assert "no-file" in jail.refusal(*flags, "--resource-limit", f"no-file={2**40}", **user)
    vm = jail.start(*flags, **user).configure(vcpu_count=8)
    assert memberships(vm) == {"": "/user/wick-vmm/vm"}
    assert "unavailable" in vm.refusal("PUT", "/actions", {"action_type": "InstanceStart"})
    vm.kill()
    assert jail.run(*flags, "--clean-up", **user).returncode == 0
    assert not (CGROUP2 / "user/wick-vmm/vm").exists()
