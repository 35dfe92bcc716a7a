import json
import re
import socket

import pytest
from harness import ROOT
from prometheus_client.parser import text_string_to_metric_families
from service_harness import HERE, KEY, TIMEOUT, wait_for

HOSTILE = 'x"\n{"level":"forged"}\x1b[2J\' OR 1=1 --'


def test_a_first_start_needs_no_set_up_and_prints_a_key_once(service):
    fresh = "WICK_HOME=$PWD/fresh JOURNAL_STREAM=8:1 SYSTEMD_EXEC_PID=1"  # as a desktop has them
    (key,) = re.findall(r"E2B_API_KEY=(e2b_[0-9a-f]{40})", service.start(variables=fresh))
    assert (service.ids(key), service("GET", "/v2/sandboxes").status_code) == ([], 401)
    service("POST", "/secrets", key, json={"name": "a", "value": "value"}).raise_for_status()
    assert "E2B_API_KEY" not in service.start(variables=fresh)
    assert "another 'wick serve'" in service.machine.run(f"{fresh} wick serve").stderr
    assert service.machine.sh("stat -c %a fresh/service/*").split() == ["600"] * 4
    service.stop()
    lost = service.machine.run(
        f"rm fresh/service/master-key; {fresh} wick serve --listen 127.0.0.1:0"
    )
    assert "master-key is missing" in lost.stderr


@pytest.mark.parametrize(
    "variable",
    [
        "NOTIFY_SOCKET=$PWD/nobody",
        "JOURNAL_STREAM=$(stat -Lc %d:%i /proc/$$/fd/1)",
        "SYSTEMD_EXEC_PID=$$",
    ],
)
def test_under_systemd_the_first_key_goes_to_a_private_file(service, variable):
    machine, path = service.machine, "unit/service/first-key"
    machine.sh("rm -rf unit")
    said = service.start(variables=f"WICK_HOME=$PWD/unit {variable}")
    assert (path in said, "e2b_" in said + machine.sh("cat log")) == (True, False)
    assert machine.sh(f"stat -c %a {path}") == "600"
    assert service.ids(machine.sh(f"cat {path}")) == []


@pytest.mark.soak
def test_a_built_in_image_that_cannot_be_made_says_why(service):
    service.machine.sh(f"cp {ROOT}/guest/templates/make-root bin/guest")
    service.start(
        variables=f"WICK_API_KEY={KEY} WICK_HOME=$PWD/offline WICK_DEBIAN_MIRROR=file:///missing"
    )
    while (
        reply := service("POST", "/v2/sandboxes", json={"templateID": "base"})
    ).status_code == 503:
        assert "being built" in reply.text
    assert re.search(
        "build the template 'base'.*import builtin:base: .*(E: |mmdebstrap)", reply.text
    )
    service.stop()


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ("--listen 3000", "give ADDRESS:PORT"),
        ("--pool base", "TEMPLATE=COUNT"),
        ("--pool missing=1", "no template 'missing'"),
        ("--pool tenant/a/b=1", "cannot be a template's name"),
        ("--allow http://a", "belongs to a URL"),
        ("--tls-cert roots", "--tls-key"),
        ("--tls-cert roots --tls-key roots", "no certificate and its unencrypted key"),
        ("--domain 'a b'", "--domain"),
        ("--allow-host https://a.test", "give a name without a port"),
    ],
)
def test_a_wrong_option_is_refused(machine, options, wanted):
    listen = "" if "--listen" in options else "--listen 127.0.0.1:0"
    done = machine.run(f"WICK_HOME=$PWD/unused wick serve {listen} {options}")
    assert (done.returncode, wanted in done.stderr) == (125, True), done


def test_sigterm_drains_and_systemd_is_told(service, create):
    listener = "import socket; s = socket.socket(1, 2); s.bind('notify'); print(flush=True)\n"
    listener += "for _ in 'ab': print(s.recv(99).decode(), flush=True)"
    with service.machine.attach(f'/usr/bin/python3 -c "{listener}"').makefile() as told:
        told.readline()
        service.start("--drain", "600", variables=f"WICK_API_KEY={KEY} NOTIFY_SOCKET=$PWD/notify")
        sandbox = create()
        process = sandbox.commands.run("head -n 1", background=True, stdin=True, timeout=0)
        service.signal("TERM")
        assert told.read().split() == ["READY=1", "STOPPING=1"]
    assert [service("GET", path).status_code for path in ("/health", "/ready")] == [200, 503]
    assert service("POST", "/v2/sandboxes", json={"templateID": "base"}).status_code == 503
    sandbox.commands.send_stdin(process.pid, "finished\n")
    assert process.wait().stdout == "finished\n"
    service.await_end()
    assert service.machine.sandboxes() == {sandbox.sandbox_id: "running"}


def test_a_hash_names_no_file_of_the_hosts(service):
    path = service.machine.sh("touch -d 2001-01-01 old; realpath old").replace("/", "%2F")
    assert service("GET", f"/templates/missing/files/{path}").status_code == 404
    assert service.machine.sh("date -r old +%Y") == "2001"


def test_a_released_database_opens_whole(service):
    load = """mkdir -p released/service; cd released/service; printf %032d 0 >master-key
        python3 -c 'import sqlite3; sqlite3.connect("service.db").executescript(open(0).read())'"""
    for version in sorted((HERE / "released").glob("version-*.sql")):
        service.machine.sh(f"rm -rf released; {load}", version.read_bytes())
        service.start(variables="WICK_HOME=$PWD/released")
        key = re.search(r"e2b_\w{40}", version.read_text())[0]
        assert [secret["name"] for secret in service("GET", "/secrets", key).json()] == ["token"]
        rules = {"a.test": [{"transform": {"headers": {"A": "${e2b.secrets.token}"}}}]}
        body = {"templateID": "missing", "network": {"rules": rules}}
        assert service("POST", "/sandboxes", key, json=body).status_code == 404  # once decrypted
        assert service("GET", "/usage", key).json()[0]["run_s"] == 5
        assert service("GET", "/templates/aliases/built", key).is_success
        service.stop()


@pytest.mark.soak
def test_a_backup_made_as_the_manual_says_restores_the_store(service, create):
    _, key = service.add_tenant()
    sandbox = create(api_key=key)
    sandbox.commands.run("echo memory >/dev/shm/a; echo disk >b")
    service.stop()
    back_up = re.search(r"`(tar -C .*?)`", (ROOT / "docs/formats.md").read_text())[1]
    service.machine.sh(f"""wick pause {sandbox.sandbox_id}; {back_up}
        wick rm {sandbox.sandbox_id}; mkdir restored
        tar -C restored --xattrs -xpf FILE; rm FILE""")
    service.start(variables="WICK_HOME=$PWD/restored")
    seen = sandbox.commands.run("cat /dev/shm/a b", request_timeout=TIMEOUT)
    assert seen.stdout == "memory\ndisk\n"
    assert sandbox.kill()
    assert create(api_key=key).commands.run("echo new").stdout == "new\n"
    for name in service.ids(key):
        service("DELETE", f"/sandboxes/{name}", key).raise_for_status()


def test_the_unit_keeps_sandboxes_through_a_restart():
    unit = (ROOT / "packaging/wick.service").read_text()
    assert {"Type=notify", "KillMode=process"} <= set(unit.splitlines())


def test_users_text_stays_text_in_logs_metrics_headers_and_sql(service, create):
    sandbox = create(metadata={HOSTILE: HOSTILE}, envs={"SECRET": "kept-out-of-the-store"})
    for path in ("/sandboxes/", "/secrets/", "/templates/aliases/", "/"):
        reply = service(
            "GET", path + "".join(f"%{byte:02x}" for byte in HOSTILE.encode() + b"\xff")
        )
        assert reply.status_code in (400, 404, 501)
        assert reply.json()["code"] == reply.status_code
    assert (
        service(
            "GET", "/snapshots", params={"sandboxID": HOSTILE, "nextToken": f"9.{HOSTILE}"}
        ).json()
        == []
    )
    assert not sandbox.files.exists(HOSTILE)
    assert sandbox.get_info().metadata == {HOSTILE: HOSTILE}

    assert {line["level"] for line in service.log()} == {"info"}
    assert not re.search(f"{KEY}|{sandbox._envd_access_token}", service.machine.sh("cat log"))
    assert service.machine.sh("grep -rl kept-out-of home/service home/audit || :") == ""
    text = service("GET", "/metrics").text
    families = {family.name: family for family in text_string_to_metric_families(text)}
    assert "forged" not in text
    assert {"wick_requests", "wick_request_seconds", "wick_sandboxes"} <= set(families)


@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        ({"volumeMounts": [{"name": "a", "path": "/a"}]}, "does not support 'volumeMounts'"),
        ({"mcp": {}}, "does not support 'mcp'"),
        ({"network": {"egressProxy": {"address": "a"}}}, "does not support 'egressProxy'"),
        ({"network": {"denyOut": ["10.0.0.0/33"]}}, "denyOut '10.0.0.0/33'"),
        ({"network": {"rules": {"a.test": [{}] * 65}}}, "over 64 rules"),
        ({"network": {"denyOut": ["a.test"]}}, "deny its addresses"),
        ({"timeout": -1}, "'timeout' is invalid"),
        ({"envVars": {"A=B": ""}}, "'envVars' is invalid"),
        ({"metadata": {"a": "x" * 70_000}}, "at most 65536 bytes"),
        ({"templateID": None}, "'templateID' is missing"),
        ({"memoryMB": 999}, "'memoryMB'"),
    ],
)
def test_what_is_wrong_or_unsupported_is_refused_by_name_and_makes_nothing(service, body, wanted):
    reply = service("POST", "/v2/sandboxes", json={"templateID": "base", **body})
    assert (reply.status_code, wanted in reply.json()["message"]) == (400, True), reply.text
    assert (service.ids(), service.metric("wick_memory_bytes")) == ([], 0)


def test_bodies_and_heads_have_limits_and_a_stalled_client_stalls_only_itself(service):
    def status(request):
        with socket.create_connection(("127.0.0.1", service.machine.service_port)) as client:
            client.sendall(request.encode())
            return int(client.makefile().readline().split()[1])

    post = f"POST /v2/sandboxes HTTP/1.1\r\nHost: localhost\r\nX-API-Key: {KEY}\r\n"
    with socket.create_connection(("127.0.0.1", service.machine.service_port)) as stalled:
        stalled.sendall(f"{post}Content-Length: 9\r\n\r\n{{".encode())
        assert status(f"{post}Content-Length: {1 << 40}\r\n\r\n") == 413
        assert status(f"{post}Long: {'x' * 66_000}\r\n\r\n") == 431
        assert service("POST", "/v2/sandboxes", content=iter([bytes(9 << 20)])).status_code == 413
        assert service("POST", "/v2/sandboxes", json=[{}] * 200_000).status_code == 413
        assert service("GET", "/health", content=b"{}").status_code == 413
        assert "line 1" in service("POST", "/v2/sandboxes", content=b"{,").text
        assert "/volumes" in service("GET", "/volumes").json()["message"]
        saved = (
            b"\xef\xbb\xbf"
            + json.dumps({"templateID": "base"}, indent=1).replace("\n", "\r\n").encode()
        )
        assert service("POST", "/v2/sandboxes", content=saved).status_code == 201
    wait_for(lambda: service.metric("wick_requests_open") == 1, "the stalled request's end")


@pytest.mark.parametrize("path", ["/secrets", "/snapshots"])
def test_a_list_that_has_one_order_refuses_the_other(service, path):
    refusal = service("GET", path, params={"order": "asc"})
    assert (refusal.status_code, "'order'" in refusal.text) == (400, True)
