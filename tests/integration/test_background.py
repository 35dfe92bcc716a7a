"""What a command leaves running when it ends."""

import pytest
from harness import wait_for

AWAIT_GO = "until [ -e /go ]; do sleep 0.1; done"
# More than a pipe or a terminal holds, so it also shows that somebody reads.
PRINT = "head -c 300000 /dev/zero && head -c 300000 /dev/zero >&2 && echo late"
# It waits for the end of its own input, or that pipe would be counted only some of the time.
COUNT_AGENTS_STREAMS = "cat; ls -l /proc/1/fd | grep -c 'pipe\\|ptmx'"


@pytest.mark.parametrize("options", [[], ["-t"], ["-d"]], ids=["pipes", "terminal", "job"])
def test_it_can_print_and_the_agent_lets_go_when_it_ends(sandbox, options):
    before = sandbox.sh(COUNT_AGENTS_STREAMS)
    # With job control, as in an interactive shell, the end of a terminal does not hang it up.
    job_control = "set -m;" * (options == ["-t"])
    sandbox.sh(f"{job_control} ({AWAIT_GO}; {PRINT}; echo $? >/status) &", *options)
    if options == ["-d"]:
        wait_for(lambda: "exited 0" in sandbox("ps"), "the job's end")
    sandbox.sh("touch /go")
    sandbox.await_commands(0)
    assert sandbox.sh("cat /status") == "0"
    assert sandbox.sh(COUNT_AGENTS_STREAMS) == before
    if options == ["-d"]:
        assert sandbox("logs").endswith("late")


def test_a_job_ends_for_its_readers_though_its_child_prints_for_ever(wick, sandbox):
    sandbox.sh("yes & exit 3", "-d")
    assert wick("attach", sandbox.id).returncode == 3
    assert wick("logs", "-f", sandbox.id).returncode == 0
    assert sandbox.sh("pidof yes")
