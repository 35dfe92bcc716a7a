"""Limits, and --result."""

import json
import time

import pytest
from harness import TIMEOUT, wait_for

SMALL = ["--memory=64", "--disk=128"]


@pytest.mark.parametrize(
    ("script", "options", "reason", "status", "advice"),
    [
        ("b() { b | b & }; b 2>&-; sleep 1000", [], "processes", 137, "--max-processes"),
        ("tail /dev/zero", [], "memory", 137, "--memory"),
        ("fallocate -l 95M /a; cat /dev/zero >/b", [], "disk", 1, "--disk"),
        ("yes", ["--max-output=100000"], "output", 137, "--max-output"),
        ("while :; do :; done", ["--timeout=3"], "timeout", 124, "--timeout"),
    ],
    ids=["fork bomb", "memory hog", "disk filler", "endless output", "endless loop"],
)
def test_each_ends_at_its_limit_beside_a_neighbour(
    wick, create, tmp_path, script, options, reason, status, advice
):
    neighbour, victim = create(), create(*SMALL, "--max-processes=40")
    result = tmp_path / "result"
    with open(tmp_path / "out", "w") as out:
        arguments = ["exec", "--result", result, *options, victim.id, "sh", "-c", script]
        process = wick.start(*arguments, stdout=out)
    wait_for(
        lambda: neighbour.sh("echo here") == "here" and process.poll() is not None, "the limit"
    )
    ended = json.loads(result.read_text())
    assert (ended["reason"], ended["exit_status"], process.returncode) == (reason, status, status)
    assert process.stderr.read().decode().endswith(f"; raise {advice}\n")
    assert (tmp_path / "out").stat().st_size == 100000 * (reason == "output")
    assert (ended["peak_memory_bytes"] > 16 << 20) >= (reason == "memory")
    assert [entry["limit"] for entry in wick.audit(victim.id, "--event=limit")] == [reason]
    victim.await_commands(0)


def test_a_fork_bomb_that_outlives_its_command_is_ended_too(create):
    sandbox = create(*SMALL, "--max-processes=20")
    sandbox.sh("mkfifo /go; (cat /go; while :; do sleep 1000 & done) >/dev/null 2>&1 &")
    sandbox.await_commands(1)
    sandbox.sh("echo >/go")
    sandbox.await_commands(0)


def test_output_up_to_the_limit_and_a_survived_limit_are_no_failure(wick, tmp_path):
    script = "printf 12; printf 3 >&2; fallocate -l 1G /a 2>&-; true"
    done = wick("run", *SMALL, "--max-output=3", "--result=/dev/stdout", "sh", "-c", script)
    assert (done.returncode, done.stdout[:2], done.stderr) == (0, b"12", b"3")
    result = json.loads(done.stdout[2:])
    assert (result["reason"], result["duration_us"] > 0) == ("exited", True)


def test_a_result_says_when_wick_failed(wick, tmp_path):
    done = wick("run", "--template=nonesuch", "--result", tmp_path / "r", "true")
    result = json.loads((tmp_path / "r").read_text())
    assert (result["reason"], result["exit_status"]) == ("error", 125)
    assert done.stderr.decode() == f"wick: {result['error']}\n"


def test_a_timeout_holds_against_a_frozen_agent(wick):
    freeze = (
        "mkdir /sys/fs/cgroup/f; cd /sys/fs/cgroup/f; echo 1 >cgroup.procs; echo 1 >cgroup.freeze"
    )
    assert wick("run", "--timeout=4", "sh", "-c", freeze).returncode == 124
    assert not wick.processes()


@pytest.mark.parametrize(
    ("limit", "block", "count"), [("--io-rate=1", "1M", 5), ("--iops=20", "4k", 100)]
)
def test_the_disks_rate_holds_also_in_a_fork(create, limit, block, count):
    """The bucket begins full, with a second's worth."""
    fork = create(limit).copy()
    began = time.monotonic()
    fork.sh(f"dd if=/dev/vda of=/dev/null iflag=direct bs={block} count={count} 2>&-")
    assert time.monotonic() - began > 3


def test_a_lifetime_removes_the_sandbox(wick, create):
    sandbox = create("--lifetime=6")
    process = sandbox.start("echo; sleep 1000")
    assert process.wait(TIMEOUT) == 125
    assert b"was removed: it had run for 6 s; raise --lifetime" in process.stderr.read()
    assert sandbox.state is None
    assert wick.audit(sandbox.id, "--event=remove")[0]["reason"] == "lifetime"
