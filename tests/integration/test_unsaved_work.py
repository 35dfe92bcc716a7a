"""A sandbox whose changes have not come back outlasts whatever would have ended it."""

import os
import signal

import pytest
from harness import TIMEOUT, wait_for
from harness.trees import plant, survey
from harness.wick import Sandbox

WORK = "printf 1 >new; rm gone"
BEFORE, AFTER = {"gone": "0", "kept": "0"}, {"new": "1", "kept": "0"}


def await_listed(wick, state):
    wait_for(lambda: [item["state"] for item in wick.json("ls")] == [state], f"a {state} sandbox")
    return Sandbox(wick, wick.json("ls")[0]["id"])


def recover(sandbox, here):
    assert (survey(here), sandbox.wick("rm", sandbox.id).returncode) == (BEFORE, 125)
    for verb in ("resume", "sync", "rm"):
        sandbox(verb)
    assert survey(here) == AFTER


def start_run(wick, here, script):
    process = wick.start("run", "--workspace", here, "sh", "-c", f"{script}; echo; sleep 1000")
    assert process.stdout.readline(), process.stderr.read()
    (keeper,) = wick.keepers()
    return process, keeper


def test_its_lifetime_pauses_it_and_removes_one_without_changes(wick, create, here):
    plant(here, BEFORE)
    create("--workspace", here, "--lifetime=1")
    wait_for(lambda: not wick.json("ls"), "the end of the unchanged one")
    create("--workspace", here, "--lifetime=15").sh(WORK)
    recover(await_listed(wick, "paused"), here)


def test_a_killed_run_is_paused_unless_it_has_changed_nothing(wick, create, here):
    for script in ("cat kept >/dev/null", WORK):
        assert wick.json("ls") == []
        process, keeper = start_run(wick, plant(here, BEFORE), script)
        process.kill()
        process.communicate()
        wait_for(lambda pid=keeper: pid not in wick.keepers(), "the keeper's end")
    recover(await_listed(wick, "paused"), here)


@pytest.mark.parametrize("also_run", [False, True])
def test_a_shutdown_pauses_a_run(wick, create, here, also_run):
    process, keeper = start_run(wick, plant(here, BEFORE), WORK)
    os.kill(keeper, signal.SIGTERM)
    sandbox = await_listed(wick, "paused")
    process.send_signal(signal.SIGTERM if also_run else signal.SIGKILL)
    process.communicate(timeout=TIMEOUT)
    recover(sandbox, here)


def test_the_disk_of_a_run_is_kept_when_all_its_processes_are_killed(wick, create, here, tmp_path):
    """Its disk may lack what it was sent, so it is copied out and not synced."""
    process, keeper = start_run(wick, plant(here, BEFORE), f"{WORK}; sync")
    process.send_signal(signal.SIGSTOP)
    os.kill(keeper, signal.SIGKILL)
    process.kill()
    process.communicate()
    wait_for(lambda: not wick.processes(), "the monitor's end")
    sandbox = await_listed(wick, "stopped")
    assert wick("rm", sandbox.id).returncode == 125
    sandbox("resume")
    assert b"wick cp --as-workspace" in wick("sync", sandbox.id).stderr
    wick.output("cp", "--as-workspace", f"{sandbox.id}:/workspace", tmp_path / "copy")
    sandbox("rm")
    assert (survey(here), survey(tmp_path / "copy")) == (BEFORE, AFTER)
