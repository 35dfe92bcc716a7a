"""The containers' seccomp profile stays in step with what the programs call."""

import json
import shutil

import pytest
from harness import ARCH, BUILD, ROOT
from system_calls import in_code, libraries_of, through_libc

RULES = json.loads((ROOT / "packaging/container/seccomp.json").read_text())["syscalls"]
ALLOWED = {name for rule in RULES for name in rule["names"]}
STATIC = [BUILD / name for name in ("wick", "wick-keeper", "wick-vmm", "wick-fs")]
DYNAMIC = [BUILD / name for name in ("wick-egress", "wick-import", "wick-service", "libwick.so")]
DYNAMIC += [BUILD / "wick-ssh"]
# The monitor needs the first four for Async drives and page servers, which no sandbox has.
# OpenSSL needs the others only on kernels before 4.8.
LEFT_OUT = {"io_uring_setup", "io_uring_enter", "io_uring_register", "userfaultfd"}
LEFT_OUT |= {"shmget", "shmat", "shmdt"}


@pytest.fixture(scope="module")
def called():
    return through_libc(DYNAMIC, ARCH).union(*(in_code(path, ARCH) for path in STATIC + DYNAMIC))


def test_every_call_of_the_programs_is_allowed(called):
    # One call each through libc, through syscall(), and from a program with shared libraries.
    assert {"move_mount", "pivot_root", "openat2", "accept4"} <= called
    assert called - ALLOWED - LEFT_OUT == set(), "add them to packaging/container/seccomp.json"


@pytest.mark.x86_64
def test_the_programs_make_every_call_that_is_listed_as_theirs(called):
    assert set(RULES[0]["names"]) - called == set()


def test_every_call_of_their_libraries_and_of_git_is_allowed():
    users = [*libraries_of(DYNAMIC), shutil.which("git"), "/bin/dash"]
    assert through_libc(users, ARCH) - ALLOWED - LEFT_OUT == set()


def test_what_the_manual_calls_refused_is_refused():
    assert ALLOWED & (LEFT_OUT | {"bpf", "keyctl", "perf_event_open", "ptrace", "setns"}) == set()
    assert all("args" in rule for rule in RULES if "socket" in rule["names"])
