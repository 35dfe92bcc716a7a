"""Processes that outlast the call that started them."""

import json

import e2b_code_interpreter
import pytest
from e2b import CommandExitException, PtySize, TimeoutException
from service_harness import wait_for

# It logs each request before it answers.
SERVE = "python3 -m http.server &"
FETCH = """until (: </dev/tcp/127.0.0.1/8000) 2>/dev/null; do sleep 0.1; done
    curl -so /dev/null -w '%{http_code}' 127.0.0.1:8000"""


def test_a_server_outlasts_its_command(sandbox):
    sandbox.commands.run(SERVE)
    assert sandbox.commands.run(FETCH, timeout=0).stdout == "200"


def test_a_server_outlasts_its_terminal(sandbox):
    terminal = sandbox.pty.create(PtySize(rows=10, cols=50), timeout=0)
    sandbox.pty.send_stdin(terminal.pid, f"{SERVE} exit 0\n".encode())
    terminal.wait()
    assert sandbox.commands.run(FETCH, timeout=0).stdout == "200"


def test_a_server_outlasts_its_cell(interpreter_template, create):
    sandbox = create(kind=e2b_code_interpreter.Sandbox)
    assert not sandbox.run_code(f"!{SERVE}").error
    assert sandbox.commands.run(FETCH, timeout=0).stdout == "200"


@pytest.mark.alone
def test_each_process_has_one_true_end_in_the_audit_trail(service, sandbox):
    def ends():
        lines = service.machine.sh(f"wick audit {sandbox.sandbox_id}").splitlines()
        trail = [json.loads(line) for line in lines]
        starts = {entry["command"]: entry for entry in trail if entry["event"] == "exec"}
        return sorted(
            (starts[entry["command"]]["arguments"][-1], entry["reason"], entry["exit_status"])
            for entry in trail
            if entry["event"] == "exit"
        )

    run = sandbox.commands.run
    with pytest.raises(CommandExitException):
        run("exit 3")
    with pytest.raises(TimeoutException):
        run("sleep 1000", timeout=2)
    left = run("read -r; exit 4", background=True, stdin=True, timeout=0)
    left.disconnect()
    cut_off = run("read -r; exit 5", background=True, stdin=True, timeout=0)
    service.stop("KILL")
    service.start()
    for process in (left, cut_off):
        sandbox.commands.send_stdin(process.pid, "\n")
    wait_for(lambda: len(ends()) == 4, "the ends")
    attached = run("sleep 2000", background=True, timeout=0)
    sandbox.kill()
    wait_for(lambda: len(ends()) == 5, "the last end")
    attached.disconnect()
    assert ends() == [
        ("exit 3", "exited", 3),
        ("read -r; exit 4", "exited", 4),
        ("read -r; exit 5", "exited", 5),
        ("sleep 1000", "timeout", 124),
        ("sleep 2000", "removed", 137),
    ]
