"""The cgroups of sandboxes. test_systemd.py has those in units."""

import contextlib
import ctypes
import errno
import os
import select
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from harness import TIMEOUT, wait_for
from harness.jail import CGROUP2, GID, KVM_GROUP, UID, host, remove_cgroups, stock  # noqa: F401
from harness.library import Library, Options, Spec
from harness.wick import Sandbox, Wick, cgroup_of, children, helper_of

pytestmark = pytest.mark.host_root

MIB = 1 << 20
START_PROXY = "nslookup denied.test >/dev/null; true"


def read(cgroup, name):
    return (cgroup / name).read_text().strip()


def events(cgroup):
    return {name: int(n) for name, n in map(str.split, read(cgroup, "memory.events").splitlines())}


def sandbox_cgroups():
    return set(CGROUP2.rglob("wick-sandbox.*"))


def monitor_cgroup(sandbox):
    return cgroup_of(helper_of(sandbox.keeper, "wick-vmm"))


def entering(cgroup):
    return ["sh", "-ec", f'echo $$ >{cgroup}/cgroup.procs; exec "$@"', "-"]


def verdict(wick, **options):
    lines = wick("doctor", **options).stdout.decode().splitlines()
    (line,) = (line for line in lines if "sandbox cgroups" in line)
    return line


@pytest.fixture
def outer(wick):
    """A cgroup for a caller to start in, which nobody has delegated."""
    (cgroup := CGROUP2 / "outer").mkdir()
    yield cgroup
    wick.remove_sandboxes()
    (cgroup / "cgroup.kill").write_text("1")
    wait_for(lambda: "populated 0" in read(cgroup, "cgroup.events"), "its processes' end")
    remove_cgroups(cgroup)


def test_made_forked_and_resumed_sandboxes_each_have_their_own(wick, create):
    assert verdict(wick).startswith("yes")
    first = create("--cpus=2", "--memory=128", "--allow=api.test")
    fork = first.copy()
    first("pause")
    assert sandbox_cgroups() == {monitor_cgroup(fork)}
    first("resume")
    names = ("cpu.weight", "memory.high", "memory.max", "memory.swap.max", "pids.max")
    for sandbox in (first, fork):
        cgroup = monitor_cgroup(sandbox)
        assert cgroup.name.startswith(f"wick-sandbox.{sandbox.id}.monitor.")
        assert [int(read(cgroup, n)) for n in names] == [200, 576 * MIB, 768 * MIB, 768 * MIB, 18]

    fork.sh(START_PROXY)
    proxy = cgroup_of(helper_of(fork.keeper, "wick-egress"))
    assert (read(proxy, "memory.max"), read(proxy, "pids.max")) == (str(2048 * MIB), "4")
    assert sandbox_cgroups() == {monitor_cgroup(first), monitor_cgroup(fork), proxy}
    wick.remove_sandboxes()
    assert not sandbox_cgroups()


def test_a_pools_sandboxes_have_theirs(wick):
    lib = Library()
    handle = lib.checked("open", Options(home=wick.home))
    pool = lib.checked("pool_open", handle, Spec(), 1)
    assert select.select([lib.pool_fd(pool)], [], [], TIMEOUT)[0]
    (keeper,) = wick.keepers()
    assert sandbox_cgroups() == {cgroup_of(helper_of(keeper, "wick-vmm"))}
    lib.pool_close(pool)
    lib.close(handle)
    wait_for(lambda: not sandbox_cgroups(), "the cgroup's removal")


def test_a_guest_that_fills_its_ram_and_the_hosts_cache_forks_and_pauses(create):
    sandbox = create("--memory=128")
    cgroup = monitor_cgroup(sandbox)
    digest = "md5sum /dev/shm/ram"
    before = sandbox.sh(
        f"yes ram | head -c 1048576 >/m; cat $(yes /m | head -50) >/dev/shm/ram; {digest}"
    )
    while not events(cgroup)["high"]:
        sandbox.sh("for i in 1 2; do dd if=/dev/shm/ram of=$(mktemp) bs=1M conv=fsync 2>&1; done")
        assert int(read(cgroup, "memory.current")) <= int(read(cgroup, "memory.max"))
    fork = sandbox.copy()
    assert events(cgroup)["max"] == 0
    sandbox("pause")
    sandbox("resume")
    assert sandbox.sh(digest) == fork.sh(digest) == before


@pytest.mark.soak
def test_the_most_connections_all_stalled_stay_under_the_limits(wick, create):
    sandbox = create("--max-connections=512", "--max-processes=1000", "--memory=1024", "-p8123:80")
    sandbox.sh("nc -ll -p 80 -e cat /dev/zero >/dev/null 2>&1 &")
    wait_for(lambda: ":80 " in sandbox.sh("netstat -ltn"), "the server")
    with contextlib.ExitStack() as stack:
        for _ in range(512):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", 8123), TIMEOUT))
            assert client.recv(1) == b"\0"
        cgroups = sandbox_cgroups()
        assert [events(cgroup)["high"] + events(cgroup)["max"] for cgroup in cgroups] == [0, 0]


def test_a_store_in_memory_has_no_memory_limit(wick):
    """Its files cannot be reclaimed. The emulated host's root is an overlay on tmpfs."""
    for home in (Path("/dev/shm/store"), Path("/store")):
        subprocess.run(["cp", "-a", "--sparse=always", wick.home, home], check=True)
        sandbox = Wick(home).create()
        limits = [read(monitor_cgroup(sandbox), name) for name in ("memory.max", "pids.max")]
        sandbox("rm")
        shutil.rmtree(home)
        assert limits == ["max", "17"]


def test_a_kill_at_a_limit_is_reported_with_its_cause(wick, create):
    sandbox = create("--allow=api.test")
    sandbox.sh(START_PROXY)
    (cgroup_of(helper_of(sandbox.keeper, "wick-egress")) / "memory.max").write_text("0")
    report = wait_for(
        lambda: [e for e in wick.audit("--event=network", sandbox.id) if e["kind"] == "proxy"],
        "the report",
    )
    assert "wick-egress was killed at its cgroup's limit of 0 MiB" in report[0]["error"]
    assert "NXDOMAIN" in sandbox.sh("nslookup denied.test 2>&1; true")

    (monitor_cgroup(sandbox) / "memory.max").write_text("32M")
    done = wick("exec", sandbox.id, "tail", "/dev/zero")
    assert done.returncode == 125
    assert b"monitor was killed at its cgroup's limit of 32 MiB of memory" in done.stderr
    wait_for(lambda: not sandbox_cgroups(), "the cgroups' removal")


def test_the_next_command_removes_what_a_killed_keeper_left(wick, create):
    victim, neighbour = create("--allow=api.test"), create()
    victim.sh(START_PROXY)
    left = sandbox_cgroups() - {monitor_cgroup(neighbour)}
    assert len(left) == 2
    victim.kill_keeper()
    wait_for(lambda: all("populated 0" in read(c, "cgroup.events") for c in left), "their end")
    wick.output("ls")
    assert sandbox_cgroups() == {monitor_cgroup(neighbour)}


def test_a_delegated_cgroups_limits_still_hold(wick, outer):
    os.setxattr(outer, "user.delegate", b"1")
    bystander = subprocess.Popen([*entering(outer), "sleep", "1000"])
    wait_for(lambda: cgroup_of(bystander.pid) == outer, "the bystander")
    sandbox = Sandbox(wick, wick.output("create", prefix=entering(outer)))
    assert cgroup_of(sandbox.keeper) == cgroup_of(bystander.pid) == outer / "wick-supervisor"
    assert monitor_cgroup(sandbox).parent == outer
    fork = Sandbox(
        wick, wick.output("fork", sandbox.id, prefix=entering(outer / "wick-supervisor"))
    )
    assert monitor_cgroup(fork).parent == outer
    fork("rm")

    (outer / "memory.max").write_text("64M")
    done = wick("exec", sandbox.id, "tail", "/dev/zero")
    assert b"the host or the cgroup that started it ran out of memory" in done.stderr
    bystander.send_signal(signal.SIGKILL)
    bystander.wait()


def test_a_user_gets_them_in_a_cgroup_that_it_owns(wick, host, outer):  # noqa: F811
    host.admit_user()
    for name in (".", "cgroup.procs", "cgroup.subtree_control"):
        os.chown(outer / name, UID, GID)
    become = ["setpriv", f"--reuid={UID}", f"--regid={GID}", f"--groups={KVM_GROUP}"]
    user = Wick(host.base / "store")
    assert "is not delegated" in verdict(user, prefix=become)
    sandbox = Sandbox(user, user.output("create", "--memory=64", prefix=entering(outer) + become))
    cgroup = monitor_cgroup(sandbox)
    assert (cgroup.parent, read(cgroup, "memory.max")) == (outer, str(640 * MIB))
    sandbox("rm")
    assert not sandbox_cgroups()


def in_container(script):
    return ["unshare", "-Cm", "sh", "-ec", f'{script}\nexec "$@"', "-"]


REMOUNT = f"umount {CGROUP2}; mount -t cgroup2 none {CGROUP2}"


def refuse_clone3():
    """As the seccomp profiles of container engines do."""
    allow, with_errno = 0x7FFF0000, 0x00050000
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(seccomp.seccomp_init(allow))
    number = seccomp.seccomp_syscall_resolve_name(b"clone3")
    assert seccomp.seccomp_rule_add(rules, with_errno | errno.ENOSYS, number, 0) == 0
    assert seccomp.seccomp_load(rules) == 0


def test_a_container_with_a_writable_cgroup_and_no_clone3(wick, outer):
    options = {"prefix": entering(outer) + in_container(REMOUNT), "preexec_fn": refuse_clone3}
    sandbox = Sandbox(wick, wick.output("create", "--allow=api.test", **options))
    sandbox.sh(START_PROXY)
    cgroups = set(map(cgroup_of, children(sandbox.keeper)))
    assert cgroups == sandbox_cgroups()
    assert [cgroup.parent for cgroup in cgroups] == [outer, outer]


@pytest.mark.parametrize(
    ("prefix", "remedy"),
    [
        ([], "is not delegated; set Delegate=yes"),
        (in_container(f"{REMOUNT}; mount -o remount,bind,ro {CGROUP2}"), "is read-only; give"),
        (in_container(""), "is of another cgroup namespace; mount"),
        (in_container(f"umount {CGROUP2}"), "is not cgroup v2; boot"),
        ([*in_container(REMOUNT), "env", "WICK_CGROUPS=0"], "WICK_CGROUPS is 0; unset it"),
    ],
    ids=["not delegated", "read-only", "the host's mount", "no mount", "turned off"],
)
def test_elsewhere_a_sandbox_stays_in_its_callers_cgroup(wick, outer, prefix, remedy):
    prefix = entering(outer) + prefix
    assert remedy in verdict(wick, prefix=prefix)
    sandbox = Sandbox(wick, wick.output("create", prefix=prefix))
    assert (monitor_cgroup(sandbox), sandbox.sh("echo runs")) == (outer, "runs")
    assert not any(path.is_dir() for path in outer.iterdir())
