"""What holds across a fleet's gateways and nodes: quotas, templates, keys and placement."""

from concurrent.futures import ThreadPoolExecutor

import flood_harness
from e2b import Sandbox, Template
from fleet_harness import IN_MEMORY, NODES, connect, cut_off, fill
from service_harness import KEY, TIMEOUT, wait_for
from test_revocation import add_key, revoke

STAT = "/filesystem.Filesystem/Stat"


def test_a_quota_holds_against_creates_on_both_nodes_at_once(service):
    _, key = service.add_tenant("--max-sandboxes", "2")

    def post(attempt):
        body, headers = {"templateID": "base", "timeout": TIMEOUT}, {"Idempotency-Key": attempt}
        return service("POST", "/sandboxes", key, headers, json=body).status_code

    with ThreadPoolExecutor(8) as pool:
        statuses = list(pool.map(post, "01234567"))
    assert set(statuses) == {201, 429}
    assert statuses.count(201) == len(service.ids(key)) <= 2
    for name in service.ids(key):
        service("DELETE", f"/sandboxes/{name}", key).raise_for_status()
    assert [post(attempt) for attempt in "abcdef"] == [201] * 2 + [429] * 4
    for name in service.ids(key):
        service("DELETE", f"/sandboxes/{name}", key).raise_for_status()


def test_a_new_quota_counts_what_sleeps_on_a_node_that_gets_no_call(service, create):
    name, key = service.add_tenant()
    sandbox = create(api_key=key)
    sandbox.pause(request_timeout=TIMEOUT)
    wait_for(lambda: service.bucket.keys(f"holdings/{name}"), "the node to say what it holds")
    with cut_off(service, next(n for n in NODES if sandbox.sandbox_id.startswith(service.tag(n)))):
        for option, wanted in ("sandboxes", "1 sandboxes"), ("storage", "1 MiB of storage"):
            service.machine.sh(f"wick quota {name} --max-{option} 1")
            refusal = service("POST", "/sandboxes", key, json={"templateID": "base"})
            assert (refusal.status_code, wanted in refusal.text) == (429, True), refusal.text


def test_snapshots_and_builds_serve_on_every_node_until_they_are_deleted(service, create_on):
    original = create_on("a")
    original.files.write(IN_MEMORY, "kept")
    original.create_snapshot("saved")
    Template.build(
        Template().from_base_image().run_cmd("touch made"), "built", cpu_count=1, memory_mb=512
    )
    for node in NODES:
        for template, path in (("saved", IN_MEMORY), ("built", "made")):
            sandbox = create_on(node, template)
            assert sandbox.files.exists(path)
            sandbox.kill()
    assert Sandbox.delete_snapshot("saved")
    assert Sandbox.delete_snapshot("built")
    for attempt in "01234567":
        body, headers = {"templateID": "saved"}, {"Idempotency-Key": f"gone {attempt}"}
        assert service("POST", "/sandboxes", KEY, headers, json=body).status_code == 404
    assert "snapshot" not in service.states().values()


def test_killing_a_gateway_loses_nothing(service, create, second_gateway):
    sandbox, paused = create(), create()
    check = fill(sandbox)
    paused.pause()
    before, pid = service("GET", "/v2/sandboxes").json(), service.pid
    service.machine.sh(f"kill -KILL {pid}")
    assert second_gateway("GET", "/v2/sandboxes").json() == before
    reply = second_gateway.in_sandbox(sandbox, "GET", f"/files?path={IN_MEMORY}")
    assert reply.text == sandbox.sandbox_id
    service.await_nodes()
    assert service.pid != pid
    check()
    assert paused.connect().is_running()


def test_neither_a_flood_nor_greedy_tenants_fill_a_gateway(service, create, second_gateway):
    keys = [service.add_tenant()[1] for _ in range(3)]
    flood_harness.check_that_floods_are_displaced(second_gateway, KEY, ["GET /"])
    sandbox = create(api_key=keys[0])
    headers = flood_harness.to_port(sandbox, 49983) | {"X-Access-Token": sandbox._envd_access_token}
    requests = [flood_harness.unfinished(headers, STAT)]
    requests += [flood_harness.unfinished({"X-API-Key": key}) for key in keys[1:]]
    flood_harness.check_that_greedy_tenants_leave_room(second_gateway, requests, KEY)


def test_a_gateway_holds_nothing_open_for_a_revoked_key(service, create, second_gateway):
    tenant, kept_key = service.add_tenant()
    sandbox, keys = create(api_key=kept_key), [add_key(service, tenant) for _ in range(2)]
    # The gateway under test learns of the second key only through its token.
    token = connect(second_gateway, sandbox, keys[1]).json()["envdAccessToken"]
    headers = flood_harness.to_port(sandbox, 49983) | {"X-Access-Token": token}
    request = flood_harness.unfinished({"X-API-Key": keys[0]})
    with (
        flood_harness.Clients(service, 1, request) as by_key,
        flood_harness.Clients(service, 1, flood_harness.unfinished(headers, STAT)) as by_token,
    ):
        for key in keys:
            revoke(service, key)
        wait_for(lambda: by_key.count_open() + by_token.count_open() == 0, "the hang-ups")
    with flood_harness.Clients(service, 1, request) as after:
        statuses = [group.statuses for group in (by_key, by_token, after)]
        assert statuses == [{"100": 1}, {"100": 1}, {"401": 1}]


def test_a_node_that_missed_a_revocation_wakes_nothing_for_its_tokens(service, create_on):
    tenant, key = service.add_tenant()
    sandbox = create_on("a", api_key=key, lifecycle={"on_timeout": "pause", "auto_resume": True})
    other_key = add_key(service, tenant)
    sandbox.pause()
    with cut_off(service, "a"):
        done = service.machine.run(f"wick key rm {key}")
    assert (done.returncode, "node 'a'" in done.stderr, "'b'" in done.stderr) == (0, True, False)
    assert service.in_sandbox(sandbox, "GET", "/health").status_code == 401
    assert service.stored("a")[sandbox.sandbox_id] == "paused"
    assert Sandbox.kill(sandbox.sandbox_id, api_key=other_key)


def test_a_repeated_create_finds_its_sandbox_wherever_that_is(service):
    def post():
        body, headers = {"templateID": "base", "timeout": TIMEOUT}, {"Idempotency-Key": "moving"}
        return service("POST", "/sandboxes", KEY, headers, json=body)

    name = post().json()["sandboxID"]
    first, second = NODES if name.startswith(service.tag("a")) else reversed(NODES)
    service("POST", f"/sandboxes/{name}/pause").raise_for_status()
    with cut_off(service, first):
        refusal = post()
        assert (refusal.status_code, f"node '{first}'" in refusal.text) == (503, True), refusal.text
        service("POST", f"/sandboxes/{name}/connect", json={"timeout": TIMEOUT}).raise_for_status()
    wait_for(lambda: name not in service.stored(first), "the old node to notice")
    assert post().json()["sandboxID"] == name
    assert service.states() == service.stored(second) == {name: "running"}


def test_creates_go_where_a_sandbox_is_warm_and_there_is_room(service, create_on, create):
    kept = create_on("a")
    check = fill(kept)
    for name, count in (("a", 1), ("b", 0)):
        node = service.nomad.clients()[name]
        service.nomad("node", "meta", "apply", f"-node-id={node}", f"warm={count}")
    service.start("--pool", "base=$${meta.warm}", memory=1100)
    check()  # a rolling upgrade has moved it at least once
    kept.kill()

    def is_warm():
        address = service.nomad.addresses()["a"]
        return '{template="base"} 1' in service.ask_node(address, "GET", "/metrics")[1]

    # The other has more room.
    for _ in range(4):
        wait_for(is_warm, "the pool")
        wait_for(lambda: service.metric('wick_pool_sandboxes{template="base"}') == 1, "the news")
        sandbox = create()
        assert sandbox.sandbox_id.startswith(service.tag("a"))
        sandbox.kill()
    made = [create().sandbox_id[:6] for _ in range(4)]
    assert sorted(made) == sorted(2 * [service.tag(node) for node in NODES])
    refusal = service("POST", "/sandboxes", json={"templateID": "base"})
    assert (refusal.status_code, "no room" in refusal.text) == (503, True)

    # A node that is full leaves an Idempotency-Key to the next, whichever of them is asked first.
    for node in NODES:
        victim = next(name for name in service.ids() if name.startswith(service.tag(node)))
        service("DELETE", f"/sandboxes/{victim}").raise_for_status()
        body, headers = {"templateID": "base", "timeout": TIMEOUT}, {"Idempotency-Key": "full"}
        made = [service("POST", "/sandboxes", KEY, headers, json=body).json() for _ in range(2)]
        assert made[0]["sandboxID"] == made[1]["sandboxID"]
        assert made[0]["sandboxID"].startswith(service.tag(node))
        service("DELETE", f"/sandboxes/{made[0]['sandboxID']}").raise_for_status()
        create()
    for name in service.ids():
        service("DELETE", f"/sandboxes/{name}").raise_for_status()
