"""What was got with a key ends with it."""

import contextlib
import socket

import pytest
from e2b import Sandbox
from fleet_harness import derive
from service_harness import KEY, TIMEOUT
from test_network import serve_in
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

TRAFFIC = "E2B-Traffic-Access-Token"
OPEN, SHUT = [200] * 5, [401, 403, 403, 401, 401]
AS_RELEASED = "UPDATE sandboxes SET facts = json_remove(facts, '$.sharedTokens')"


def try_tokens(service, sandbox):
    """The statuses of a call with each kind of token. The port needs a server."""
    routing = {"E2b-Sandbox-Id": sandbox.sandbox_id, "E2b-Sandbox-Port": "8000"}
    signed = sandbox.download_url("/etc/passwd")
    replies = [
        service.in_sandbox(sandbox, "GET", "/files?path=/etc/passwd"),
        service.in_sandbox(sandbox, "GET", "/", 8000),
        service.http.get("/", headers=routing | {TRAFFIC: sandbox.traffic_access_token}),
        service.http.get(signed),
        service.http.get(signed, headers={"E2b-Sandbox-Id": sandbox.sandbox_id}),
    ]
    return [reply.status_code for reply in replies]


def with_shared_tokens(sandbox, *master_key):
    """As 0.1.0 handed them out."""
    sandbox._SandboxBase__envd_access_token = derive(f"access {sandbox.sandbox_id}", *master_key)
    sandbox._SandboxBase__traffic_access_token = derive(
        f"traffic {sandbox.sandbox_id}", *master_key
    )
    return sandbox


def upload_link(service, key):
    template = service("POST", "/v3/templates", key, json={"name": "t"}).json()["templateID"]
    return service("GET", f"/templates/{template}/files/{'0' * 64}", key).json()["url"]


@contextlib.contextmanager
def open_websocket(service, sandbox):
    with connect(
        f"ws://{sandbox.get_host(8000)}/",
        sock=socket.create_connection(("127.0.0.1", service.machine.service_port)),
        additional_headers={TRAFFIC: sandbox.traffic_access_token},
    ) as peer:
        assert peer.recv() == "hello"
        yield peer


def add_key(service, tenant):
    return service.machine.sh(f"wick key add {tenant}")


def revoke(service, key):
    service.machine.sh(f"wick key rm {key[:12]}")


def test_revoking_a_key_ends_its_tokens_and_streams_and_spares_the_other_keys(service, create):
    tenant, kept_key = service.add_tenant()
    kept, lost_key = create(api_key=kept_key), add_key(service, tenant)
    lost = Sandbox.connect(kept.sandbox_id, timeout=TIMEOUT, api_key=lost_key)
    serve_in(lost)
    links = [upload_link(service, key) for key in (lost_key, kept_key)]
    assert try_tokens(service, lost) == OPEN
    assert service.http.put(links[0], content=b"files").status_code == 200

    process = lost.commands.run("head -n 1", background=True, stdin=True, timeout=0)
    watcher = kept.commands.connect(process.pid, timeout=0)
    with (
        open_websocket(service, lost) as lost_peer,
        open_websocket(service, kept) as kept_peer,
    ):
        revoke(service, lost_key)
        assert (try_tokens(service, lost), try_tokens(service, kept)) == (SHUT, OPEN)
        uploads = [service.http.put(link, content=b"files") for link in links]
        assert [upload.status_code for upload in uploads] == [401, 200]
        with pytest.raises(ConnectionClosed):
            lost_peer.recv(TIMEOUT)
        kept_peer.send("echo")
        assert kept_peer.recv() == "echo"
    kept.commands.send_stdin(process.pid, "secret\n")
    assert watcher.wait().stdout == "secret\n"
    seen = []
    with contextlib.suppress(Exception):  # whichever the SDK's transport raises for a hang-up
        process.wait(on_stdout=seen.append)
    assert seen == []


def test_a_key_that_is_newer_than_the_last_signed_url_can_sign(service, create):
    tenant, key = service.add_tenant()
    first = create(api_key=key)
    assert service.http.get(first.download_url("/etc/passwd")).status_code == 200
    second = Sandbox.connect(first.sandbox_id, api_key=add_key(service, tenant))
    assert service.http.get(second.download_url("/etc/passwd")).status_code == 200


def test_a_token_cannot_be_passed_off_as_another_keys(service, create):
    tenant, key = service.add_tenant()
    sandbox, other_key = create(api_key=key), add_key(service, tenant)
    path = f"/sandboxes/{sandbox.sandbox_id}"
    own, other = (service("GET", path, k).json()["envdAccessToken"] for k in (key, other_key))
    tokens = [own, other, own[:32] + other[32:], other[:32] + own[32:], own[:32]]
    assert [
        service.in_sandbox(sandbox, "GET", "/health", headers={"X-Access-Token": token}).is_success
        for token in tokens
    ] == [True, True, False, False, False]


@pytest.mark.alone
def test_a_revocation_holds_across_a_restart_and_so_does_a_change_of_the_variable(service, create):
    stored_key = add_key(service, "default")
    by_variable = create()
    by_stored = Sandbox.connect(by_variable.sandbox_id, timeout=TIMEOUT, api_key=stored_key)
    serve_in(by_variable)
    service.start(variables=f"WICK_API_KEY={stored_key}")
    assert (try_tokens(service, by_variable), try_tokens(service, by_stored)) == (SHUT, OPEN)
    revoke(service, stored_key)
    assert service("GET", "/secrets", stored_key).status_code == 401
    service.start(variables=f"WICK_API_KEY={KEY}")
    assert (try_tokens(service, by_variable), try_tokens(service, by_stored)) == (OPEN, SHUT)


@pytest.mark.alone
def test_released_tokens_last_until_a_key_that_could_have_got_them_is_revoked(service, create):
    machine = service.machine
    tenant, owner_key = service.add_tenant()
    revoke(service, add_key(service, tenant))  # before there was a sandbox
    sandbox, bystander_key = create(api_key=owner_key), add_key(service, tenant)
    serve_in(sandbox)
    with_shared_tokens(sandbox, machine.sh("cat home/service/master-key"))
    assert try_tokens(service, sandbox) == SHUT

    service.stop()
    script = 'import sqlite3; sqlite3.connect("home/service/service.db").executescript(input())'
    machine.sh(f"python3 -c '{script}'", AS_RELEASED.encode())
    service.start()
    assert try_tokens(service, sandbox) == OPEN
    revoke(service, add_key(service, tenant))  # which is newer than the upgrade
    service.start()
    assert try_tokens(service, sandbox) == OPEN

    with open_websocket(service, sandbox) as peer:
        revoke(service, bystander_key)
        assert try_tokens(service, sandbox) == SHUT
        with pytest.raises(ConnectionClosed):
            peer.recv(TIMEOUT)
    assert try_tokens(service, Sandbox.connect(sandbox.sandbox_id, api_key=owner_key)) == OPEN
