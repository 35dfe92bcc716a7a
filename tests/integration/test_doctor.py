"""wick doctor and wick run where a container's restrictions stand in the way of the jail."""

import ctypes
import errno
import re
from pathlib import Path

import pytest
from harness.wick import Wick, children

CLONE_NEWNS = 0x20000
ALLOW, ERRNO, KILL, MASKED_EQUAL = 0x7FFF0000, 0x50000, 0x80000000, 7
AS_A_USER = ["unshare", "--map-user=1000", "--map-group=1000"]


class Comparison(ctypes.Structure):
    _fields_ = (
        ("argument", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("mask", ctypes.c_uint64),
        ("value", ctypes.c_uint64),
    )


def refusing(call, action=ERRNO | errno.EPERM):
    """Options for Popen that filter out the call. Of clone, only namespaces are refused."""
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.seccomp_init(ALLOW))
    flags = Comparison(0, MASKED_EQUAL, CLONE_NEWNS, CLONE_NEWNS)
    rules = [(action, call, call == "clone"), (ERRNO | errno.ENOSYS, "clone3", 0)]
    for verdict, name, count in rules:
        number = library.seccomp_syscall_resolve_name(name.encode())
        arguments = (context, ctypes.c_uint32(verdict), number, count, ctypes.byref(flags))
        assert library.seccomp_rule_add_array(*arguments) == 0
    return {"preexec_fn": lambda: library.seccomp_load(context)}


def jail_fault(wick, **options):
    done = wick("doctor", **options)
    assert done.returncode == 1, done
    assert done.stdout.endswith(b"This host cannot yet run microVMs.\n")
    ((name, text),) = re.findall(r"^FAIL +(\w+) +(.*)", done.stdout.decode(), re.MULTILINE)
    assert name == "jail"
    return text


def without(*capabilities):
    return ["setpriv", "--bounding-set=" + ",".join(f"-{name}" for name in capabilities)]


@pytest.mark.parametrize("prefix", [[], AS_A_USER], ids=["as it is", "as a user"])
@pytest.mark.parametrize("call", ["clone", "fsopen", "mount", "move_mount", "pivot_root"])
def test_a_refused_call_is_named(wick, call, prefix):
    filtered = {"prefix": prefix, **refusing(call)}
    cause = f": {call}: Operation not permitted; "
    assert cause + "a seccomp filter refuses" in jail_fault(wick, **filtered)

    done = wick("run", "true", **filtered)
    assert done.returncode == 125
    assert cause + "see 'wick doctor'" in done.stderr.decode()


def test_a_filter_that_denies_the_call_exists_or_kills(wick):
    fault = jail_fault(wick, **refusing("pivot_root", ERRNO | errno.ENOSYS))
    assert ": pivot_root: Function not implemented; a seccomp filter refuses" in fault
    fault = jail_fault(wick, **refusing("pivot_root", KILL))
    assert ": Bad system call; a seccomp filter refuses" in fault


def test_a_filter_that_spares_the_jail_is_no_fault(wick):
    assert wick("doctor", **refusing("acct")).returncode == 0


def test_a_limit_of_no_user_namespaces(wick, in_namespace):
    prefix = in_namespace("echo 0 >/proc/sys/user/max_user_namespaces")
    assert "raise the sysctl user.max_user_namespaces" in jail_fault(wick, prefix=prefix)


@pytest.mark.host_root
def test_a_kernel_that_keeps_user_namespaces_for_root(wick):
    setting = Path("/proc/sys/kernel/unprivileged_userns_clone")
    setting.write_text("0")
    try:
        fault = jail_fault(wick, prefix=without("sys_admin"))
    finally:
        setting.write_text("1")
    assert "set the sysctl kernel.unprivileged_userns_clone to 1" in fault


@pytest.mark.host_root
def test_ubuntus_restriction_is_named(wick):
    """Only Ubuntu's kernel has the setting, so a file stands in for it and a filter refuses."""
    script = """mount -t tmpfs tmpfs /proc/sys/kernel
        echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns; exec "$@" """
    prefix = ["unshare", "-m", "sh", "-ec", script, "-", *without("sys_admin")]
    fault = jail_fault(wick, prefix=prefix, **refusing("pivot_root"))
    assert "AppArmor restricts user namespaces, so load the profile 'wick'" in fault


@pytest.mark.host_root
@pytest.mark.parametrize("capability", ["mknod", "setuid", "kill"])
def test_the_hosts_root_gets_no_weaker_jail_for_lack_of_a_capability(wick, capability):
    cause = f"root lacks the capability CAP_{capability.upper()}; grant it"
    assert cause in jail_fault(wick, prefix=without(capability))
    assert cause in wick("run", "true", prefix=without(capability)).stderr.decode()


@pytest.mark.host_root
@pytest.mark.parametrize("capability", ["setuid", "kill"])
def test_a_containers_root_has_a_network_without_ids_to_give(online, capability):
    fetch = ["--allow", "api.test", "--", "wget", "-qO-", "api.test/bytes?count=5"]
    assert len(online("run", *fetch, prefix=without("sys_admin", capability)).stdout) == 5


@pytest.mark.host_root
def test_root_without_sys_admin_gets_a_user_namespace(wick, create):
    confined = Wick(wick.home, without("sys_admin"))
    assert "This host can run microVMs" in confined.output("doctor")
    sandbox = confined.create()
    assert sandbox.sh("echo jailed") == "jailed"
    (monitor,) = children(sandbox.keeper)
    assert Path(f"/proc/{monitor}/uid_map").read_text().split() == ["0", "0", "1"]
    assert "CapPrm:\t0000000000000000\n" in Path(f"/proc/{monitor}/status").read_text()


@pytest.mark.host_root
def test_root_without_any_capability_is_told_which_it_needs(wick):
    assert "root lacks the capability CAP_SETFCAP" in jail_fault(wick, prefix=without("all"))
    only = ["setpriv", "--bounding-set=-all,+setfcap"]
    assert wick.output("run", "echo", "jailed", prefix=only) == "jailed"
