import asyncio
import base64
import json
import struct

import pytest
from e2b import (
    AsyncSandbox,
    AuthenticationException,
    CommandExitException,
    InvalidArgumentException,
    NotFoundException,
    PtySize,
    Sandbox,
    TimeoutException,
)
from service_harness import TIMEOUT, wait_for


def envelope(message):
    text = json.dumps(message).encode()
    return struct.pack(">BI", 0, len(text)) + text


def await_output(handle, text):
    seen = ""
    for stdout, _, terminal in handle:
        seen += stdout or (terminal or b"").decode()
        if text in seen:
            return seen
    raise AssertionError(f"{text!r} never came: {seen!r}")


def test_a_command_has_its_streams_status_user_folder_and_variables(create):
    sandbox = create(envs={"A": "sandbox's", "B": "sandbox's"})
    script = 'echo "$A $B $(id -un) $USER $PWD $E2B_SANDBOX_ID"; echo "é" >&2; cat; exit 3'
    with pytest.raises(CommandExitException) as failure:
        sandbox.commands.run(script, envs={"B": "own"})
    assert (failure.value.exit_code, failure.value.stderr) == (3, "é\n")
    assert failure.value.stdout == f"sandbox's own user user /home/user {sandbox.sandbox_id}\n"
    assert sandbox.commands.run("id -u; pwd", user="root").stdout == "0\n/root\n"
    assert sandbox.commands.run("pwd; sudo id -u", cwd="/tmp").stdout == "/tmp\n0\n"
    with pytest.raises(InvalidArgumentException, match="/missing"):
        sandbox.commands.run("true", cwd="/missing")
    with pytest.raises(AuthenticationException, match="nobody-here"):
        sandbox.commands.run("true", user="nobody-here")


def test_a_background_process_is_listed_fed_followed_twice_and_killed(sandbox):
    first = sandbox.commands.run("echo $$; cat", background=True, stdin=True, timeout=0)
    assert await_output(first, "\n") == f"{first.pid}\n"
    (listed,) = sandbox.commands.list()
    assert (listed.pid, listed.cmd, listed.args[-1]) == (first.pid, "/bin/bash", "echo $$; cat")
    second = sandbox.commands.connect(first.pid)
    sandbox.commands.send_stdin(first.pid, "for both")
    sandbox.commands.close_stdin(first.pid)
    assert second.wait().stdout == "for both"
    assert first.wait().stdout.endswith("for both")

    sleeper = sandbox.commands.run("sleep 1000 & sleep 1000", background=True, timeout=0)
    with pytest.raises(Exception, match="input open"):
        sandbox.commands.send_stdin(sleeper.pid, "unread")
    assert sandbox.commands.kill(sleeper.pid)
    with pytest.raises(CommandExitException) as failure:
        sleeper.wait()
    assert failure.value.exit_code == -1
    assert (sandbox.commands.list(), sandbox.commands.kill(sleeper.pid)) == ([], False)
    with pytest.raises(NotFoundException):
        sandbox.commands.connect(999999)


def test_a_process_that_nobody_reads_goes_on_and_one_past_its_time_is_killed(sandbox):
    script = "read -r _; head -c 3000000 /dev/zero; touch done"
    unread = sandbox.commands.run(script, background=True, stdin=True, timeout=0)
    unread.disconnect()
    sandbox.commands.send_stdin(unread.pid, "\n")
    wait_for(lambda: sandbox.files.exists("done"), "the end of the output")
    with pytest.raises(TimeoutException):
        sandbox.commands.run("sleep 1000", timeout=2)
    wait_for(lambda: not sandbox.commands.list(), "the kill")


def test_a_terminal_takes_keys_and_a_new_size(sandbox):
    terminal = sandbox.pty.create(PtySize(rows=10, cols=50), timeout=0)
    sandbox.pty.send_stdin(terminal.pid, b"stty size\n")
    await_output(terminal, "10 50")
    sandbox.pty.resize(terminal.pid, PtySize(rows=30, cols=100))
    sandbox.pty.send_stdin(terminal.pid, b"stty size; echo $TERM\n")
    assert "30 100" in await_output(terminal, "xterm-256color")
    sandbox.pty.send_stdin(terminal.pid, b"exit 0\n")
    assert terminal.wait().exit_code == 0


def test_input_streams_to_a_process_that_a_tag_names(service, sandbox):
    start = {"process": {"cmd": "sh", "args": ["-c", "head -n 2 >got"]}, "tag": "reader"}
    typed = {"Content-Type": "application/connect+json"}
    routing = {"E2b-Sandbox-Id": sandbox.sandbox_id, "X-Access-Token": sandbox._envd_access_token}
    with service.http.stream(
        "POST", "/process.Process/Start", headers=typed | routing, content=envelope(start)
    ) as events:
        pieces = events.iter_raw()
        assert b'"start"' in next(pieces)
        messages = [{"start": {"process": {"tag": "reader"}}}, {"keepalive": {}}]
        messages += [{"data": {"input": {"stdin": base64.b64encode(b"line\n").decode()}}}] * 2
        body = (envelope(message) for message in messages)
        path = "/process.Process/StreamInput"
        reply = service.in_sandbox(sandbox, "POST", path, headers=typed, content=body)
        assert reply.content == b"\0\0\0\0\2{}\2\0\0\0\2{}"
        assert b'"exited":true' in b"".join(pieces)
    assert sandbox.files.read("got") == "line\nline\n"


def test_a_stream_loses_nothing_to_a_snapshot_and_a_slow_one_slows_only_itself(service, sandbox):
    count = 300000
    slow = sandbox.commands.run("cat /dev/zero", background=True, timeout=0)
    counter = sandbox.commands.run(f"seq {count}", background=True, timeout=0)
    snapshot = sandbox.create_snapshot()
    assert counter.wait().stdout == "".join(f"{n + 1}\n" for n in range(count))
    assert sandbox.commands.run("echo fine").stdout == "fine\n"
    assert service.resources()[2] < 32 << 10
    assert slow.kill()
    assert Sandbox.delete_snapshot(snapshot.snapshot_id)


def test_the_asynchronous_client_runs_commands_at_once_and_streams_a_watch(service):
    async def use():
        sandbox, events = await AsyncSandbox.create(timeout=TIMEOUT), asyncio.Queue()
        runs = await asyncio.gather(*(sandbox.commands.run(f"echo {n}") for n in range(4)))
        assert [run.stdout for run in runs] == [f"{n}\n" for n in range(4)]
        watch = await sandbox.files.watch_dir("~", events.put, include_entry=True, timeout=0)
        await sandbox.files.make_dir("new")
        event = await events.get()
        assert (event.name, event.type.value, event.entry.path) == (
            "new",
            "create",
            "/home/user/new",
        )
        await watch.stop()
        assert await sandbox.kill()

    asyncio.run(use())
