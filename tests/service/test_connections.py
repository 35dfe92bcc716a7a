"""Nobody can use up the service's connections, or its memory for requests."""

import ssl
import textwrap

import httpx
import pytest
from flood_harness import (
    CAPACITY,
    FEW_FILES,
    SHARE,
    Clients,
    check_that_floods_are_displaced,
    check_that_greedy_tenants_leave_room,
    head,
    to_port,
    unfinished,
)
from service_harness import KEY, TIMEOUT, USUAL_VARIABLES, wait_for
from test_network import serve_in

WEBSOCKET = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Key": "a"}
FLOODS = [
    "",
    "GET /",
    head("POST /secrets", {"X-API-Key": "wrong", "Content-Length": 9}),
    head("GET /health", {}),  # whose connection is kept alive
    head("GET /secrets", {"X-API-Key": KEY}),
]


def restart_small(service, *options):
    service.start(*options, variables=f"{USUAL_VARIABLES} {FEW_FILES}")


def test_idle_connections_give_way_to_tenants(service):
    restart_small(service)
    check_that_floods_are_displaced(service, service.add_tenant()[1], FLOODS)


def test_a_burst_waits_for_the_threads_of_closed_connections(service):
    """Those threads get the lowest priority, so the burst arrives before they can end."""
    restart_small(service)
    other_key = service.add_tenant()[1]
    starve = f"""
        import contextlib, os, pathlib
        for task in pathlib.Path("/proc/{service.pid}/task").iterdir():
            with contextlib.suppress(ProcessLookupError, FileNotFoundError):  # a thread may end
                os.sched_setaffinity(int(task.name), [min(os.sched_getaffinity(0))])
                if (task / "comm").read_text() == "MHD-connection\\n":
                    os.sched_setscheduler(int(task.name), os.SCHED_IDLE, os.sched_param(0))
                    print(task.name)"""
    with Clients(service, CAPACITY, head("GET /health", {})):
        starved = service.machine.sh("python3 -IS", textwrap.dedent(starve).encode())
        assert len(starved.split()) == CAPACITY
        service.signal("STOP")
        with Clients(service, SHARE, unfinished({"X-API-Key": KEY}), awaits_answer=False) as burst:
            service.signal("CONT")
            assert service("GET", "/secrets", other_key).status_code == 200
            assert burst.count_open() == SHARE


def test_unfinished_tls_handshakes_give_way_to_tenants(service):
    restart_small(service, "--tls-cert", "roots", "--tls-key", "key")
    roots = ssl.create_default_context(cadata=service.machine.sh("cat roots"))
    with (
        Clients(service, 2 * CAPACITY, "\x16\x03\x01\x02\x00\x01", awaits_answer=False) as flood,
        httpx.Client(verify=roots, trust_env=False, timeout=TIMEOUT) as client,
    ):
        reply = client.get(f"https://{service.address}/secrets", headers={"X-API-Key": KEY})
        assert reply.status_code == 200
        assert flood.count_open() > 0  # so it was not their time-out that made room


def test_greedy_tenants_leave_room_and_websockets_count(service, create):
    keys = [service.add_tenant()[1] for _ in range(3)]
    sandbox = create(api_key=keys[0])
    serve_in(sandbox)
    restart_small(service)
    token = {"E2B-Traffic-Access-Token": sandbox.traffic_access_token}
    requests = [head("GET /", to_port(sandbox, 8000) | token | WEBSOCKET)]
    requests += [unfinished({"X-API-Key": key}) for key in keys[1:]]
    check_that_greedy_tenants_leave_room(service, requests, KEY)


def test_callers_of_a_public_port_use_none_of_its_tenants_requests(service, create):
    sandbox = create(network={"allow_public_traffic": True})
    serve_in(sandbox)
    restart_small(service)
    with Clients(service, SHARE + 1, unfinished(to_port(sandbox, 8000))) as callers:
        assert callers.statuses == {"100": SHARE + 1}
        with Clients(service, SHARE, unfinished({"X-API-Key": KEY})) as own:
            assert own.statuses == {"100": SHARE}


@pytest.mark.soak
def test_callers_of_a_public_port_leave_the_sandbox_room_for_commands(service, create):
    sandbox = create(network={"allow_public_traffic": True})
    hoard = "import socket; s = socket.create_server(('', 8000)); print(flush=True)\n"
    hoard += "all = [s.accept() for _ in range(2000)]"
    server = sandbox.commands.run(f'python3 -c "{hoard}"', background=True, timeout=0)
    next(iter(server))
    with Clients(service, 1030, unfinished(to_port(sandbox, 8000))) as callers:
        assert callers.statuses == {"100": 750, "429": 280}
        assert sandbox.commands.run("echo served").stdout == "served\n"


@pytest.mark.soak
def test_two_tenants_leave_memory_for_a_thirds_large_request(service):
    def hoard():
        headers = {"X-API-Key": service.add_tenant()[1], "Content-Length": 8 << 20}
        text = head("POST /secrets", headers)
        return Clients(service, 32, text, body=(8 << 20) - 1, awaits_answer=False)

    def unread():
        sockets = f"ss -Htn state established '( sport = :{port} or dport = :{port} )'"
        return service.machine.sh(f"{sockets} | awk '$1 + $2'")

    port = service.machine.service_port
    with hoard(), hoard():
        wait_for(lambda: not unread(), "the service to read the bodies")
        reply = service("POST", "/sandboxes", json={"templateID": "none", "pad": "x" * (4 << 20)})
        assert "'pad'" in reply.text
