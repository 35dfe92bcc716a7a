"""Floods of clients on the service's machine, and the checks that a gateway must pass too."""

import contextlib
import json

from service_harness import HERE, wait_for

# A server takes half as many connections as it may open files. One tenant gets two fifths of them.
FEW_FILES, CAPACITY, SHARE = "prlimit --nofile=200", 100, 40


class Clients:
    def __init__(self, server, count, text, *, source="127.0.0.1", body=0, awaits_answer=True):
        port = server.address.split(":")[1]
        words = f"{port} {source} {count} '{text.encode().hex()}' {body} {awaits_answer}"
        self.link = server.machine.attach(
            f"exec /usr/bin/python3 -IS {HERE}/hold_connections.py {words}"
        )
        self.lines = self.link.makefile()
        self.statuses = json.loads(self.lines.readline())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.lines.close()
        self.link.close()

    def count_open(self):
        self.link.sendall(b"\n")
        return int(self.lines.readline())


def head(line, headers):
    fields = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"{line} HTTP/1.1\r\nHost: localhost\r\n{fields}\r\n"


def unfinished(headers, path="/secrets"):
    """A request that is told 100 once it is admitted, and whose body never comes."""
    return head(f"POST {path}", headers | {"Content-Length": 9, "Expect": "100-continue"})


def to_port(sandbox, port):
    return {"E2b-Sandbox-Id": sandbox.sandbox_id, "E2b-Sandbox-Port": port}


def check_that_floods_are_displaced(server, key, texts):
    """They must spare open requests, new ones, and the connections of another address."""
    with (
        Clients(server, 3, unfinished({"X-API-Key": key})) as requests,
        Clients(server, 3, "", source="127.0.0.3", awaits_answer=False) as neighbours,
    ):
        for text in texts:
            with Clients(server, 2 * CAPACITY, text, awaits_answer=False) as flood:
                assert server("GET", "/secrets", key).status_code == 200, text
                wait_for(lambda: flood.count_open() < CAPACITY, "the flood's oldest to be closed")
        assert (requests.count_open(), neighbours.count_open()) == (3, 3)


def check_that_greedy_tenants_leave_room(server, requests, key):
    """Each of the three requests is a tenant's, which it makes as often as it can."""
    with contextlib.ExitStack() as stack:
        groups = [stack.enter_context(Clients(server, SHARE + 1, text)) for text in requests]
        assert [SHARE + 1 - group.statuses["429"] for group in groups] == [SHARE, SHARE // 2, 16]
        assert server("GET", "/secrets", key).status_code == 200
    wait_for(lambda: server.metric("wick_requests_open") == 1, "their end")

    def has_whole_share():
        with Clients(server, SHARE, requests[0]) as group:
            return "429" not in group.statuses

    wait_for(has_whole_share, "the share to be given back")
