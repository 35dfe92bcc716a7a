"""A sandbox outlasts its host's shutdown, and an upgrade of the programs that it runs on."""

import os
import shutil
import signal

import pytest
from harness import wait_for
from harness.wick import Sandbox, children, install_copy

LOOK_UP = "nslookup -type=a host.wick.internal | grep -c 198.19"
RULE = "--allow=host.wick.internal:9"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP], ids=["TERM", "HUP"])
def test_a_signal_to_all_processes_pauses_every_sandbox_with_its_memory(wick, create, number):
    sandboxes = [create(RULE), create(RULE)]
    for sandbox in sandboxes:
        sandbox.sh(f"echo {sandbox.id} | tee /file >/dev/shm/memory; {LOOK_UP}")
    keepers = [sandbox.keeper for sandbox in sandboxes]
    helpers = [pid for keeper in keepers for pid in children(keeper)]
    assert len(helpers) == 4
    for pid in helpers + keepers:
        os.kill(pid, number)
    wait_for(lambda: not wick.processes(), "the keepers' end")
    for sandbox in sandboxes:
        assert sandbox.state == "paused"
        assert not [event for event in wick.audit(sandbox.id) if "error" in event]
        assert wick("resume", sandbox.id).stderr == b""
        assert sandbox.sh("cat /file /dev/shm/memory").split() == [sandbox.id] * 2


def test_pause_all_names_one_that_fails_and_pauses_the_others(wick, create):
    first, second, blocked = create(), create(), create()
    snapshot = first.copy("snapshot")
    obstacle = blocked.folder / f"state.{blocked.record['next_number']}"
    obstacle.mkdir()
    done = wick("pause", "--all")
    assert (done.returncode, f"pause sandbox '{blocked.id}'" in done.stderr.decode()) == (125, True)
    states = [sandbox.state for sandbox in (first, second, blocked, snapshot)]
    assert states == ["paused", "paused", "running", "snapshot"]
    obstacle.rmdir()
    wick.output("pause", "--all")
    assert blocked.state == "paused"
    assert "or else give --all" in wick.refusal("pause", "--all", first.id)


def test_a_sandbox_keeps_its_network_forks_and_merges_when_its_programs_are_replaced(
    wick, create, tmp_path
):
    program = install_copy(tmp_path)
    for name in ("wick-vmm", "wick-egress"):
        source = (tmp_path / name).resolve()
        (tmp_path / name).unlink()
        shutil.copy2(source, tmp_path / name)
    sandbox = Sandbox(wick, wick.output("create", RULE, program=program))

    # A keeper must not start the new ones, whose protocols it may not know.
    for name in ("wick-keeper", "wick-vmm", "wick-egress"):
        shutil.copy2("/bin/false", tmp_path / "new")
        (tmp_path / "new").rename(tmp_path / name)
    assert sandbox.sh(LOOK_UP) == "1"
    for step in range(16):
        if step % 5 == 0:
            sandbox.sh(f"echo {step} >>/steps")
        sandbox("snapshot")
    assert len(sandbox.record["layers"]) < 16
    fork = sandbox.copy()
    found = fork.sh(f"echo 3 >/proc/sys/vm/drop_caches; cat /steps; {LOOK_UP}")
    assert found.split() == ["0", "5", "10", "15", "1"]
