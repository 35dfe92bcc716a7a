"""wick exec -d, ps, logs and attach."""

import os
import re
import signal

from harness import TIMEOUT, wait_for


def detach(sandbox, script, *options):
    return sandbox.sh(script, "-d", *options)


def dropped(notices):
    pattern = rb"^wick: (\d+) bytes of job \d+'s standard output were dropped"
    return sum(map(int, re.findall(pattern, notices, re.MULTILINE)))


def test_a_job_outlives_its_clients_and_a_pause_and_keeps_its_log(wick, sandbox):
    job = detach(sandbox, "echo early; echo error >&2; while read x; do echo $x; done; exit 7")
    wait_for(lambda: wick("logs", sandbox.id).stderr == b"error\n", "the first output")
    for number in (signal.SIGHUP, signal.SIGKILL):
        with wick.start("attach", sandbox.id, job, bufsize=0) as client:
            client.stdin.write(b"typed\n")
            assert client.stdout.readline() == b"typed\n"
            client.send_signal(number)
    sandbox("pause")
    sandbox("resume")
    assert [(item["job"], "exit_status" in item) for item in wick.json("ps", sandbox.id)] == [
        (int(job), False)
    ]

    with wick.start("logs", "-f", sandbox.id, bufsize=0) as follower:
        assert follower.stdout.readline() == b"early\n"
        with wick.start("attach", sandbox.id, bufsize=0) as client:
            client.stdin.write(b"last\n")
            assert client.stdout.readline() == b"last\n"
            client.terminate()
            assert client.wait(TIMEOUT) == 128 + signal.SIGTERM
        assert follower.communicate(timeout=TIMEOUT)[0] == b"typed\ntyped\nlast\n"
    assert "exited 143" in sandbox("ps")
    assert sandbox("logs").split() == ["early", "typed", "typed", "last"]
    assert "has no job 1;" in wick("logs", sandbox.id, "1").stderr.decode()


def test_a_long_log_keeps_its_end_and_a_reader_that_leaves_ends_nothing(wick, sandbox):
    detach(sandbox, "head -c 5000000 /dev/zero; echo end; touch /done; sleep 1000")
    sandbox.sh("until [ -e /done ]; do sleep 0.1; done")
    wait_for(lambda: sandbox("logs").endswith("end"), "the last line")
    log = wick("logs", sandbox.id)
    assert (len(log.stdout), dropped(log.stderr)) == (4 << 20, 5000004 - (4 << 20))
    with wick.start("logs", "-f", sandbox.id) as reader:
        reader.stdout.read(1)
        reader.stdout.close()
    assert "running" in sandbox("ps")
    detach(sandbox, "sleep 1000", "--timeout=0.1")
    assert wick("attach", sandbox.id).returncode == 128 + signal.SIGKILL


def test_a_reader_that_stalls_holds_no_job_up(wick, sandbox):
    script = "echo; until [ -e /go ]; do sleep 0.1; done; head -c 9000000 /dev/zero; echo end"
    detach(sandbox, script)
    with wick.start("logs", "-f", sandbox.id, bufsize=0) as reader:
        assert reader.stdout.readline() == b"\n"
        sandbox.sh("touch /go")
        wait_for(lambda: "exited 0" in sandbox("ps"), "the job's end")
        output, notices = reader.communicate(timeout=TIMEOUT)
    assert output.endswith(b"\0end\n")
    assert len(output) + dropped(notices) == 9000004
    assert len(notices.splitlines()) < 5


def test_an_attached_reader_is_told_only_of_what_it_has_missed(wick, sandbox):
    flood = "head -c 6000000 /dev/zero"
    detach(sandbox, f"{flood}; touch /ready; read x; echo $x; read x; {flood}")
    sandbox.sh("until [ -e /ready ]; do sleep 0.1; done")
    with wick.start("attach", sandbox.id, bufsize=0) as client:
        client.stdin.write(b"here\n")
        while not client.stdout.readline().endswith(b"here\n"):
            pass
        client.stdin.write(b"go\n")
        wait_for(lambda: "exited 0" in sandbox("ps"), "the job's end")
        output, notices = client.communicate(timeout=TIMEOUT)
    assert 0 < dropped(notices) == 6000000 - len(output)


def test_a_job_is_asked_to_redraw_for_a_terminal_of_the_same_size(wick, sandbox):
    detach(sandbox, "trap 'echo redrawn; exit' WINCH; echo up; while :; do sleep 1; done", "-t")
    wait_for(lambda: sandbox("logs") == "up", "the trap")
    assert sandbox("attach") == "redrawn"


def test_a_jobs_terminal_is_left_with_a_key(wick, sandbox):
    wick.output("exec", "-dt", sandbox.id, "sh")
    ours, theirs = os.openpty()
    with wick.start("attach", sandbox.id, stdin=theirs, stdout=theirs) as client:
        os.write(ours, b"echo $((6 * 7))\n")
        seen = b""
        while b"42" not in seen:
            seen += os.read(ours, 100)
        os.write(ours, b"\x1d")
        assert (client.wait(TIMEOUT), b"runs on" in client.stderr.read()) == (0, True)
    os.close(ours)
    os.close(theirs)
    assert "running" in sandbox("ps")
