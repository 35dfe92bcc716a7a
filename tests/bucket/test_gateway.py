"""Whom a gateway lets in, as far as that needs no node."""

import contextlib
import secrets
import select

from harness import TIMEOUT

LOOK_UPS_MAX = 10  # a fortieth of the limit on open files


def send(gateway, stack, line, headers):
    client = stack.enter_context(gateway.namespace.connect("127.0.0.1", gateway.port))
    client.settimeout(TIMEOUT)
    fields = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    client.sendall(f"{line} HTTP/1.1\r\n{fields}\r\n".encode())
    return client


def status(client):
    return int(client.recv(4096)[9:12])


def unfinished(gateway, stack, key):
    headers = {"X-API-Key": key, "Content-Length": 9, "Expect": "100-continue"}
    return send(gateway, stack, "POST /secrets", headers)


def test_a_foreign_host_is_refused(fleet):
    with fleet.gateway() as gateway, contextlib.ExitStack() as stack:
        hosts = ["rebound.example", "localhost:3000"]
        asked = [send(gateway, stack, "GET /metrics", {"Host": host}) for host in hosts]
        assert list(map(status, asked)) == [403, 200]


def test_a_revoked_key_is_refused_and_no_node_is_asked(fleet):
    lost, kept = (fleet.output("key", "add").strip() for _ in range(2))
    fleet.output("key", "rm", lost)
    with fleet.gateway() as gateway, contextlib.ExitStack() as stack:
        assert [status(unfinished(gateway, stack, key)) for key in (lost, kept)] == [401, 100]


def test_only_a_few_unknown_keys_and_ids_wait_for_a_slow_bucket(fleet, s3):
    key = fleet.output("key", "add").strip()
    fleet.prefix = [*fleet.prefix, "prlimit", f"--nofile={40 * LOOK_UPS_MAX}"]
    with fleet.gateway() as gateway, contextlib.ExitStack() as stack:
        assert status(unfinished(gateway, stack, key)) == 100
        with s3.lock:  # so it answers nothing
            unknown = [f"e2b_{secrets.token_hex(20)}" for _ in range(LOOK_UPS_MAX + 1)]
            clients = [unfinished(gateway, stack, wrong) for wrong in unknown]
            (refused,) = select.select(clients, [], [], TIMEOUT)[0]
            by_id = send(gateway, stack, "GET /health", {"E2b-Sandbox-Id": "a" * 20})
            assert (status(refused), status(by_id)) == (503, 503)
            assert status(unfinished(gateway, stack, key)) == 100
        assert {status(client) for client in clients if client is not refused} == {401}
        assert gateway.reads_bucket()
