"""The end of a detached command in the audit trail."""

import os
import signal

import pytest
from harness import wait_for
from harness.wick import children

AWAIT_GO = "until [ -e /go ]; do sleep 0.1; done"


def detach(sandbox, script, name, *options):
    return int(sandbox.sh(script, "-d", f"--label=name={name}", *options))


def exits(sandbox, name):
    return sandbox.wick.audit(sandbox.id, "--event=exit", f"--label=name={name}")


def ends(sandbox, name):
    return [(entry["reason"], entry["exit_status"]) for entry in exits(sandbox, name)]


def test_the_real_end_and_a_time_out_are_recorded_once(wick, create):
    sandbox = create("--label=owner=me")
    job = detach(sandbox, f"{AWAIT_GO}; exit 4", "four")
    detach(sandbox, "sleep 1000", "slow", "--timeout=0.1")
    detach(sandbox, "kill -9 $$", "killed", "--timeout=1000")
    wait_for(lambda: ends(sandbox, "slow") and ends(sandbox, "killed"), "two ends")
    start, left = wick.audit(sandbox.id, "--label=name=four")
    assert (start["event"], left["event"], left["job"]) == ("exec", "detach", job)

    sandbox.sh("touch /go")
    (end,) = wait_for(lambda: exits(sandbox, "four"), "the end")
    assert (end["command"], end["job"], end["labels"]) == (start["command"], job, start["labels"])
    assert end["duration_us"] > 100_000
    assert wick("attach", sandbox.id, str(job)).returncode == 4
    assert not list(sandbox.folder.glob("job.*"))
    sandbox("rm")
    assert [ends(sandbox, name) for name in ("four", "slow", "killed")] == [
        [("exited", 4)],
        [("timeout", 124)],
        [("signal", 137)],
    ]
    assert [entry["exit_status"] for entry in wick.audit(sandbox.id, "--event=exit")].count(4) == 1
    assert [entry["limit"] for entry in wick.audit(sandbox.id, "--event=limit")] == ["timeout"]


def test_each_copy_records_its_own_end_after_a_pause(sandbox):
    detach(sandbox, "exit 1", "early")
    wait_for(lambda: "exited 1" in sandbox("ps"), "the first end")
    detach(sandbox, f"{AWAIT_GO}; exit $(cat /go)", "late")
    fork, saved = sandbox.copy(), sandbox.copy("snapshot")
    sandbox("pause")
    sandbox("resume")
    copies = {5: sandbox, 6: fork, 7: saved.copy()}
    for status, copy in copies.items():
        copy.sh(f"echo {status} >/next; mv /next /go")
        wait_for(lambda copy=copy: ends(copy, "late"), "the end")
    sandbox.wick.remove_sandboxes()
    for status, copy in copies.items():
        assert ends(copy, "late") == [("exited", status)]
        assert len(ends(copy, "early")) == (copy is sandbox)
    assert not ends(saved, "late")


def remove_paused(sandbox):
    sandbox("pause")
    sandbox("rm")


def remove_frozen(sandbox):
    os.kill(children(sandbox.keeper)[0], signal.SIGSTOP)
    sandbox("rm")


def kill_monitor(sandbox):
    os.kill(children(sandbox.keeper)[0], signal.SIGKILL)
    wait_for(lambda: sandbox.state == "stopped", "the stop")


def kill_keeper_and_boot(sandbox):
    sandbox.kill_keeper()
    sandbox("resume")


@pytest.mark.parametrize(
    ("end_sandbox", "reason"),
    [
        (remove_paused, "removed"),
        (remove_frozen, "removed"),
        (kill_monitor, "stopped"),
        (kill_keeper_and_boot, "stopped"),
    ],
)
def test_a_job_ends_with_its_sandbox(wick, sandbox, end_sandbox, reason):
    detach(sandbox, "sleep 1000", "long")
    end_sandbox(sandbox)
    assert ends(sandbox, "long") == [(reason, 137)]
    wick.remove_sandboxes()
    assert len(ends(sandbox, "long")) == 1
