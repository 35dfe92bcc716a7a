"""A sandbox's network, from a real guest. tests/egress has the proxy's own cases."""

import contextlib
import ctypes
import hashlib
import os
import re
import signal
import socket
from pathlib import Path

import pytest
from harness import TIMEOUT, receive_all, receive_exactly, wait_for
from harness.library import Command, Library, Options, Spec, WickError
from harness.outside import FAR, FAR6, OWN, OWN6, new_secret, serve
from harness.wick import Sandbox, children, helper_of, install_copy

GET = "wget -qO- "
SERVERS = """cd /tmp; echo four >index.html; httpd -p 127.0.0.1:80
    mkdir six; echo six >six/index.html; httpd -p '[::1]:86' -h six"""


def fetch(outside, address, port):
    with outside.host.connect(address, port) as client:
        client.sendall(b"GET / HTTP/1.0\r\n\r\n")
        return receive_all(client).split()[-1]


def proxy_of(sandbox):
    return helper_of(sandbox.keeper, "wick-egress")


def echo(connection):
    while data := connection.recv(1 << 16):
        connection.sendall(data)


def test_there_is_no_network_and_wick_says_what_would_permit_it(online, outside):
    targets = ["api.test", FAR, f"[{FAR6}]", "host.wick.internal:81"]
    script = "".join(f"! {GET} 'http://{target}/' && " for target in targets)
    done = online(
        "run", "sh", "-c", script + f"ping -c1 {FAR}; nslookup a.test {FAR}; nc 127.0.0.1 1"
    )
    assert (done.stdout + done.stderr).count(b"Network is unreachable") == 2
    assert b"Connection refused" in done.stderr
    assert re.findall(r"wick: denied .* --allow (.*)", done.stderr.decode()) == [
        *["api.test", f"{FAR}:80", f"'[{FAR6}]:80'", "host.wick.internal:81"]
    ]
    assert (outside.queries, outside.requests) == ([], [])


def test_only_what_is_listed_works_in_both_families_and_all_is_audited(online, outside):
    outside.names["six.test"] = [FAR6]
    rules = ["Api.Test.:80", "six.test", f"[{FAR6}]:80", "npm"]
    sandbox = online.create(*(f"--allow={rule}" for rule in rules))
    assert not proxy_of(sandbox)
    sandbox.sh("httpd -p 80")  # which must not get what is meant for the outside
    assert sandbox.sh(f"{GET} API.test six.test 'http://[{FAR6}]'").split() == ["ok"] * 3
    done = online("exec", sandbox.id, "sh", "-c", f"{GET} api.test:443 || {GET} {FAR}")
    assert (done.returncode, done.stderr.count(b"reset by peer")) == (1, 2)
    assert online("exec", sandbox.id, "true").stderr == b""
    assert "registry.npmjs.org:443" in sandbox.record["network"]["allow"]
    sandbox("rm")
    events = [e for e in online.audit("--event=network", sandbox.id) if e["kind"] == "outbound"]
    assert sorted((e["host"], e["outcome"], e["bytes_received"] > 0) for e in events) == [
        *[(FAR, "denied", False), (FAR6, "allowed", True), ("api.test", "allowed", True)],
        *[("api.test", "denied", False), ("six.test", "allowed", True)],
    ]


def test_streams_cross_whole_and_end_as_they_did(online, outside):
    data = os.urandom(3 << 20)

    def answer_at_the_end(connection):
        connection.sendall(hashlib.md5(receive_all(connection)).hexdigest().encode() + data)

    with serve(outside.far.listen(), answer_at_the_end) as server:
        done = online(
            "run", "--allow=*", "nc", "api.test", str(server.getsockname()[1]), input=data
        )
    assert done.stdout == hashlib.md5(data).hexdigest().encode() + data


def test_rules_are_replaced_and_survive_pauses_and_forks(online, outside):
    sandbox = online.create("--allow=api.test", "--allow=other.test")
    with serve(outside.far.listen(), echo) as server:
        talk = f"echo; nc %s {server.getsockname()[1]}"
        kept, cut = talkers = [sandbox.start(talk % name) for name in ("api.test", "other.test")]
        for talker in talkers:
            talker.stdin.write(b"hi\n")
            assert talker.stdout.readline() == b"hi\n"
        online.output("allow", sandbox.id, "api.test:1000-65535", "git.test count=2")
        cut.wait(TIMEOUT)
        assert b"wick: denied other.test:" in cut.communicate()[1]
        assert kept.communicate(b"still\n", TIMEOUT)[0] == b"still\n"
    assert "'0' is no port" in online.refusal("allow", sandbox.id, "git.test", "a.test:0")
    sandbox.sh(f"{GET} git.test")
    sandbox("pause")
    wait_for(lambda: not online.processes(), "the proxy's end")
    sandbox("resume")
    assert "429" in sandbox.sh(f"{GET} git.test && ! {GET} git.test 2>&1 && ! {GET} other.test")
    fork = sandbox.copy()
    fork("pause")
    assert (
        online.json("allow", "--max-connections=9", fork.id, "other.test")["max_connections"] == 9
    )
    fork("resume")
    assert fork.sh(f"! {GET} git.test && {GET} other.test") == "ok"
    online.output("allow", sandbox.id)
    sandbox.sh("! nslookup api.test")
    assert len(online.audit("--event=allow", sandbox.id)) == 2


def test_rules_are_added_and_removed_at_once_and_a_replacement_says_what_went(online, outside):
    sandbox = online.create("--allow=api.test", "--allow=other.test:80")
    changes = [["--add", f"{number}.test"] for number in range(4)] + [["--remove=other.test"]]
    for change in [online.start("allow", sandbox.id, *words) for words in changes]:
        change.communicate(timeout=TIMEOUT)
        assert change.returncode == 0
    rules = online.json("allow", "--add", sandbox.id, "git.test", "--remove", "0.test", "1.test")
    assert sorted(rules["allow"]) == ["2.test", "3.test", "api.test", "git.test"]
    assert "no such rule" in online.refusal("allow", sandbox.id, "--add=a.test", "--remove=b.test")
    sandbox.sh(f"{GET} api.test git.test && ! {GET} other.test")
    told = online("allow", sandbox.id, "API.test", "2.test", "3.test:1").stderr.decode()
    assert re.findall("removed the rule '(.*)'", told) == ["3.test", "git.test"]


def test_an_open_connection_is_in_the_trail_though_its_proxy_is_killed(online, outside):
    sandbox = online.create("--allow=api.test")
    with serve(outside.far.listen(), echo) as server:
        port = server.getsockname()[1]
        talker = sandbox.start(f"echo; nc api.test {port}")
        talker.stdin.write(b"hi\n")
        assert talker.stdout.readline() == b"hi\n"
        os.kill(proxy_of(sandbox), signal.SIGKILL)
        talker.communicate(timeout=TIMEOUT)
    sandbox("rm")
    (event,) = [e for e in online.audit("--event=network", sandbox.id) if "port" in e]
    assert (event["kind"], event["host"], event["port"]) == ("open", "api.test", port)


def test_repeated_denials_are_folded_and_all_counted(online, outside):
    def counts():
        return [event.get("count", 1) for event in online.audit("--event=network", sandbox.id)]

    sandbox = online.create()
    knock = f"for i in $(seq 20); do nc {FAR} 80; done; true"
    sandbox.sh(knock)
    wait_for(lambda: sum(counts()) == 20, "the keeper's sum")
    sandbox.sh(knock)
    sandbox("rm")
    assert (sum(counts()), len(counts()) < 20) == (40, True)


def test_only_published_ports_are_reachable_and_on_loopback(online, outside):
    sandbox = online.create("-p", "8080:80")
    sandbox.sh(SERVERS + "; httpd -p 8090")
    assert fetch(outside, "127.0.0.1", 8080) == b"four"
    for address, port in [(OWN, 8080), (OWN6, 8080), ("::1", 8080), ("127.0.0.1", 8090)]:
        pytest.raises(ConnectionRefusedError, outside.host.connect, address, port)
    lines = online.output("publish", sandbox.id, "[::]:8086:86", "0:86", "8099").split()
    chosen = int(lines[2].split(":")[1])
    assert fetch(outside, OWN6, 8086) == fetch(outside, "127.0.0.1", chosen) == b"six"
    pytest.raises(ConnectionResetError, fetch, outside, "127.0.0.1", 8099)
    assert "publish on 127.0.0.1:8080: Address already in use" in online.refusal("create", "-p8080")
    assert "leads to the guest's 80 already" in online.refusal("publish", sandbox.id, "8080:81")

    fork = sandbox.copy()
    assert fork("publish") == ""
    online.output("allow", fork.id, "*")
    fork.sh(f"! {GET} host.wick.internal:8080 && ! {GET} 'http://[{OWN6}]:8086' && {GET} api.test")

    sandbox("pause")
    with outside.host.listen(8099):
        assert "Address already in use" in online.refusal("resume", sandbox.id)
    sandbox("resume")
    with outside.host.connect("127.0.0.1", 8080) as idle:
        assert fetch(outside, "127.0.0.1", chosen) == b"six"
        online.output("publish", "--remove", sandbox.id, "8080")
        pytest.raises(ConnectionResetError, idle.recv, 1)
    pytest.raises(ConnectionRefusedError, outside.host.connect, "127.0.0.1", 8080)
    kinds = {event["kind"] for event in online.audit("--event=network", sandbox.id)}
    assert kinds == {"open", "inbound"}


@pytest.mark.parametrize("count", [3, pytest.param(50, marks=pytest.mark.soak)])
def test_clones_need_no_set_up_and_cannot_reach_each_other(online, outside, count):
    first = online.create("--allow=*", "--memory=64")
    first.sh("httpd -p 80 -h /tmp; nslookup api.test")
    saved = first.copy("snapshot")
    clones = [saved.copy() for _ in range(count)]
    for clone in clones:
        assert clone.sh(f"echo {clone.id} >/tmp/index.html; {GET} api.test") == "ok"
    for clone in clones:
        assert clone.sh(f"{GET} 198.18.0.1 && ! {GET} 198.18.0.2 2>/dev/null") == clone.id


@pytest.mark.soak
def test_a_template_is_built_with_its_own_network_and_secrets(online, outside):
    online.environment["KEY"] = secret = new_secret()
    use = GET + '--no-check-certificate --header "Authorization: $KEY" https://api.test/echo'
    options = ["--allow=other.test", "--secret=KEY@api.test", f"--setup={GET} other.test >/got"]
    done = online("template", "build", "net", *options, f"--setup={use} >>/got && ! {GET} git.test")
    assert (done.returncode, b"wick: denied git.test: " in done.stderr) == (0, True), done
    assert outside.requests[-1].headers["Authorization"] == secret
    assert online.audit("--label=build=template 'net'")[0]["host"] == "other.test"

    output = online.sh(f"cat /got; ! {use} && ! {GET} other.test", "--template=net")
    assert (output[:3], "*" * len(secret) in output) == ("ok\n", True)
    sandbox = online.create("--template=net", "--secret=KEY@api.test", "--audit-bytes=9999")
    assert sandbox.sh(f"{use} >/got; echo $KEY") == "wick-secret-KEY-placeholder"
    assert "would enter the sandbox" in online.refusal("exec", "-eKEY", sandbox.id, "true")
    assert "would enter the sandbox" in online.refusal("exec", sandbox.id, "echo", secret)
    for process in (sandbox.keeper, *children(sandbox.keeper)):
        assert secret.encode() not in Path(f"/proc/{process}/cmdline").read_bytes()
    assert secret.encode() not in Path(f"/proc/{sandbox.keeper}/environ").read_bytes()
    sandbox("pause")
    del online.environment["KEY"]
    for verb in ("resume", "fork"):
        assert "read the secret KEY: the variable is not set" in online.refusal(verb, sandbox.id)
    online.environment["KEY"] = renewed = new_secret()
    sandbox("resume")
    sandbox.sh(use)
    assert outside.requests[-1].headers["Authorization"] == renewed
    assert not online.traces_of(secret, renewed, under=[sandbox.folder, online.home / "audit"])
    online.output("template", "rm", "net")


def test_a_proxy_that_dies_or_is_missing_is_told_of_and_started_again(online, outside, tmp_path):
    program = install_copy(tmp_path / "copy")
    sandbox = Sandbox(online, online.output("create", "--allow=api.test", program=program))
    sandbox.sh(f"{GET} api.test")
    os.kill(proxy_of(sandbox), signal.SIGKILL)
    assert sandbox.sh(f"{GET} api.test") == "ok"
    program.with_name("wick-egress").unlink()
    other = online.output("fork", sandbox.id, program=program)
    done = online("exec", other, "nc", FAR, "80")
    assert b"wick-egress: No such file or directory; build it with 'make all'" in done.stderr
    errors = [event.get("error", "") for event in online.audit("--event=network", sandbox.id)]
    assert "the sandbox's proxy failed: wick-egress was ended by signal 9" in errors


@pytest.mark.soak
def test_an_idle_proxy_leaves(online, outside):
    sandbox = online.create("--allow=api.test")
    sandbox.sh(f"{GET} api.test; sleep 55")
    wait_for(lambda: len(children(sandbox.keeper)) == 1, "the proxy's leaving")
    assert sandbox.sh(f"{GET} api.test") == "ok"


def test_the_caps_are_options(online, outside):
    caps = ["--allow=api.test", "--max-traffic=100k", "--net-rate=1M", "--max-connections=1"]
    done = online("run", *caps, "wget", "-qO-", "api.test/bytes?count=200000")
    assert 90000 < len(done.stdout) < 102400
    assert b"the sandbox has moved its 102400 bytes; raise --max-traffic" in done.stderr


@pytest.mark.host_root
def test_roots_proxy_has_an_id_of_its_own(create):
    sandbox = create()
    sandbox.sh("! nslookup api.test")
    status = Path(f"/proc/{proxy_of(sandbox)}/status").read_text()
    assert f"Uid:\t{0x78000000 + proxy_of(sandbox)}\t" in status
    assert "CapPrm:\t0000000000000000" in status


def test_the_library_allows_and_publishes(wick, create):
    lib = Library()
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(serve(socket.create_server(("127.0.0.1", 0)), echo))
        port = server.getsockname()[1]
        handle = lib.checked("open", Options(home=wick.home))
        stack.callback(lib.close, handle)
        spec = Spec(allow=[f"127.0.0.1:{port}"], max_connections=8)
        sandbox = lib.sandbox_of(lib.create(handle, spec))
        stack.callback(lib.sandbox_close, sandbox)
        relay = ["nc", "-ll", "-p", "7", "-e", "nc", "host.wick.internal", str(port)]
        stack.callback(lib.cancel, lib.exec(sandbox, Command(arguments=relay), None))
        ready = ["sh", "-c", "until netstat -ltn | grep -q ':7 '; do sleep 0.1; done"]
        lib.finish(lib.exec(sandbox, Command(arguments=ready), None))
        chosen = lib.finish(lib.publish(sandbox, b"0:7")).host_port
        with socket.create_connection(("127.0.0.1", chosen), TIMEOUT) as client:
            client.sendall(b"there and back")
            assert receive_exactly(client, 14) == b"there and back"
            lib.finish(lib.allow(sandbox, (ctypes.c_char_p * 2)(b"127.0.0.1:1")))
            assert receive_all(client) == b""
        lib.finish(lib.unpublish(sandbox, chosen))
        with pytest.raises(WickError, match="is not published"):
            lib.finish(lib.unpublish(sandbox, chosen))
        with pytest.raises(WickError, match="read the secret UNSET_KEY"):
            lib.finish(lib.create(handle, Spec(secrets=["UNSET_KEY@api.test"])))
    wait_for(lambda: not wick.processes(), "the helpers' end")


@pytest.mark.parametrize(
    ("option", "part"),
    [
        ("--allow=a.test:99999", "--allow 'a.test:99999': '99999' is no port"),
        ("--allow=npm verb=GET", "'verb=GET' is unknown"),
        ("--secret=KEY=hunter2@a.test", "give NAME@HOST"),
        ("--secret=KEY@*", "'*' is too many hosts"),
        ("--secret=UNSET@a.test", "read the secret UNSET: the variable is not set"),
        ("--secret=CRLF@a.test", "read the secret CRLF: it has a line break"),
        ("--secret=MARKED@a.test", "it begins with a byte-order mark"),
        ("--publish=a.test:1:2", "'a.test' is no address"),
        ("--net-rate=1.5M", "--net-rate '1.5M' is invalid"),
        ("--max-connections=513", "from 1 to 512"),
    ],
)
def test_bad_options_are_refused(wick, option, part):
    values = {"CRLF": "hunter2\r", "MARKED": "\ufeffhunter2"}
    message = wick.refusal("run", option, "true", env={**wick.environment, **values})
    assert (part in message, "hunter2" in message) == (True, False), message
