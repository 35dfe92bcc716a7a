"""Sandboxes move between a fleet's nodes, and never run on two."""

import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest
from e2b import SandboxException, SandboxNotFoundException
from fleet_harness import NODES, connect, cut_off, derive, fill
from harness import ROOT
from service_harness import TIMEOUT, wait_for
from test_revocation import AS_RELEASED, add_key, revoke, with_shared_tokens

FROM_ANOTHER_CPU = """
import json, pathlib, sys
from harness.state_file import StateFile, change_cpu, xxh64
folder = pathlib.Path(sys.argv[1])
record = json.loads((folder / "sandbox.json").read_text())
path = folder / f"state.{record['memories'][-1]}"
state = StateFile.read(path)
change_cpu(state)
path.write_bytes(state.bytes())
with open(folder / f"layer.{record['layers'][-1]}", "rb") as layer:
    record["seal"] = f"{xxh64(layer.read(64), 64, xxh64(state.bytes()[:64], 64, 0)):016x}"
(folder / "sandbox.json").write_text(json.dumps(record))
"""


def test_released_tokens_move_with_their_sandbox(service, create_on):
    tenant, key = service.add_tenant()
    sandbox = with_shared_tokens(create_on("a", api_key=key))
    bystander_key = add_key(service, tenant)
    service.query("a", AS_RELEASED)
    sandbox.pause()
    take = f"/deeds/{sandbox.sandbox_id}/take"
    address = service.nomad.addresses()["b"]
    assert service.ask_node(address, "POST", take, derive("key callers"))[0] == 200
    assert connect(service, sandbox, key).status_code == 201
    assert service.in_sandbox(sandbox, "GET", "/health").is_success
    revoke(service, bystander_key)
    assert service.in_sandbox(sandbox, "GET", "/health").status_code == 401


def test_a_paused_sandbox_wakes_elsewhere_and_its_old_node_gives_it_up(
    service, create_on, second_gateway
):
    sandbox, running = create_on("a"), create_on("a")
    _, stranger = service.add_tenant()
    check = fill(sandbox)
    sandbox.pause()
    with cut_off(service, "a"):
        assert connect(service, sandbox, stranger).status_code == 404
        assert connect(service, sandbox).status_code == 201
        check()
        refusal = connect(service, running)
        assert (refusal.status_code, "node 'a'" in refusal.text) == (503, True), refusal.text
        assert service("GET", "/v2/sandboxes").headers["Wick-Silent-Node"]
    # This one still looks where the sandbox was made.
    assert connect(second_gateway, sandbox).status_code == 200
    assert service.stored("a") == {running.sandbox_id: "running"}
    assert service.stored("b") == {sandbox.sandbox_id: "running"}


def test_two_nodes_that_race_for_a_sandbox_never_both_wake_it(service, create):
    sandbox, addresses = (
        create(lifecycle={"on_timeout": "pause", "auto_resume": True}),
        service.nomad.addresses(),
    )
    check, name = fill(sandbox), sandbox.sandbox_id

    def take(node):
        return service.ask_node(
            addresses[node], "POST", f"/deeds/{name}/take?wake=1", derive("key callers")
        )

    for turn in range(4):
        sandbox.pause(request_timeout=TIMEOUT)
        other = "b" if service.stored("a").get(name) else "a"
        with ThreadPoolExecutor() as pool:
            # On odd turns the holder is asked only once the other has had time to take it.
            if turn % 2:
                assert take(other)[0] == 200
            assert {status for status, _ in pool.map(take, NODES)} <= {200, 409}
        assert [service.stored(node).get(name) for node in NODES].count("running") == 1
        check()
        for node in NODES:
            service.ask_node(addresses[node], "POST", f"/deeds/{name}/check", derive("key callers"))


def test_a_release_that_lands_late_releases_nothing(service, create_on):
    sandbox, bucket = create_on("a"), service.bucket
    record = f"deeds/{sandbox.sandbox_id}"
    sandbox.pause(request_timeout=TIMEOUT)
    sandbox.connect()
    with bucket.intercepting(f"PUT /fleet/{record} ") as held:
        assert service("POST", f"/sandboxes/{sandbox.sandbox_id}/pause").status_code == 503
    sandbox.connect()
    assert bucket.deliver(held[0]) == 412


def test_an_incompatible_cpu_is_named_and_the_memory_is_not_dropped_unasked(service, create_on):
    sandbox = create_on("a")
    sandbox.commands.run("echo kept >file; sync")
    sandbox.pause(request_timeout=TIMEOUT)
    service.machine.sh(
        f"PYTHONPATH={ROOT}/tests/integration /usr/bin/python3 -B "
        f"-c {shlex.quote(FROM_ANOTHER_CPU)} home-a/sandboxes/{sandbox.sandbox_id}"
    )
    with pytest.raises(SandboxException, match=r"node 'b'.*CPU"):
        sandbox.connect(request_timeout=TIMEOUT)
    assert sandbox.get_info().state == "paused"
    assert connect(service, sandbox, memory=False).status_code == 201
    assert sandbox.files.read("file") == "kept\n"


def test_draining_a_node_moves_its_sandboxes_with_memory_and_files(service, create_on, create):
    running, paused = create_on("b"), create_on("b")
    checks = [fill(running), fill(paused)]
    paused.pause(request_timeout=TIMEOUT)
    node = service.nomad.clients()["b"]
    try:
        # The store fails during the first try.
        with service.bucket.failing(after=1 << 20):
            service.nomad("node", "drain", "-enable", "-yes", "-detach", node)
            wait_for(lambda: running.sandbox_id in service.failed_on("b", "leave"), "a failure")
        service.await_nodes(1)
        assert service.stored("b") == {}
        assert service.stored("a") == {running.sandbox_id: "running", paused.sandbox_id: "paused"}
        assert sorted(service.ids()) == sorted(service.stored("a"))
        paused.connect(request_timeout=TIMEOUT)
        for check in checks:
            check()
        assert create().sandbox_id.startswith(service.tag("a"))
    finally:
        service.nomad("node", "drain", "-disable", "-yes", node)
        service.await_nodes()


def test_killing_a_node_loses_only_its_running_sandboxes(service, create_on, create):
    lost, asked_for, left_alone = (create_on("b") for _ in range(3))
    survivor = create_on("a")
    checks = [fill(sandbox) for sandbox in (asked_for, left_alone, survivor)]
    for sandbox in (asked_for, left_alone):
        sandbox.pause(request_timeout=TIMEOUT)
    service.kill_node("b")
    try:
        assert service.stored("b")[lost.sandbox_id] == "stopped"
        for _ in range(2):
            assert create().kill()
        asked_for.connect(request_timeout=TIMEOUT)
        wait_for(lambda: left_alone.sandbox_id in service.ids(), "the rescue")
        service.await_nodes(1)
        with pytest.raises(SandboxNotFoundException):
            lost.get_info()
        assert "its node 'b' is gone" in service("GET", f"/sandboxes/{lost.sandbox_id}").text
        assert not lost.is_running()
        assert lost.sandbox_id not in service.ids()
        left_alone.connect(request_timeout=TIMEOUT)
        for check in checks:
            check()
    finally:
        service.nomad.start_agent("b")
        service.await_nodes()

    # Back with its disk, it gives up what the other has taken.
    wait_for(lambda: set(service.stored("b")) == {lost.sandbox_id}, "its copies to go")
