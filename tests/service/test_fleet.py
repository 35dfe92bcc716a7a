"""What only a fleet does. `make test-fleet` runs these after the SDKs' tests."""

import contextlib
import json
import secrets
import shlex
from concurrent.futures import ThreadPoolExecutor

import crowd_rig
import pytest
from bucket_rig import NEXT_KEYS
from e2b import Sandbox, SandboxException, SandboxNotFoundException, Template
from fleet_rig import NODES, derive
from harness import ROOT
from rig import HERE, KEY, PATIENCE, Service, free_ports, wait_for
from test_revocation import AS_RELEASED, add_key, revoke, with_shared_tokens

STAT = "/filesystem.Filesystem/Stat"
IN_MEMORY = "/dev/shm/mark"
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


@pytest.fixture
def create_on(service, create):
    def create_on(node, template=None, **options):
        for _ in range(100):
            sandbox = create(template, **options)
            if sandbox.sandbox_id.startswith(service.tag(node)):
                return sandbox
            sandbox.kill()
        raise AssertionError(f"no sandbox came to node {node}")

    return create_on


@pytest.fixture
def second_gateway(service):
    gateway = Service(service.machine, service.grounds.second_gateway_port)
    service.point_clients_here()
    nomad = f"NOMAD_ADDR={service.nomad.url} NOMAD_TOKEN={service.nomad.token}"
    script = f"echo $$; exec env {nomad} {crowd_rig.FEW_FILES} "
    script += f"wick gateway --listen {gateway.address} 2>>log"
    with contextlib.closing(gateway):
        gateway.link = service.machine.attach(script).makefile()
        gateway.pid = int(gateway.link.readline())
        assert gateway.url in gateway.link.readline()
        wait_for(lambda: gateway.metric('wick_nodes{state="taking"}') == 2, "the gateway")
        yield gateway


@contextlib.contextmanager
def cut_off(service, node):
    """It still believes that it has its sandboxes."""
    pid = service.pid_of(node)
    service.machine.sh(f"kill -STOP {pid}")
    try:
        wait_for(lambda: service.count_nodes()[2] == 1, "its silence")
        yield
    finally:
        service.machine.sh(f"kill -CONT {pid}")
        service.await_nodes()


def fill(sandbox):
    """Returns a check that its memory, disk and a process are as they were."""
    sandbox.files.write(IN_MEMORY, sandbox.sandbox_id)
    digest = sandbox.commands.run("head -c 3M /dev/urandom | tee data | md5sum").stdout
    process = sandbox.commands.run("cat", background=True, stdin=True, timeout=0)
    process.disconnect()

    def check():
        seen = sandbox.commands.run(f"md5sum <data; cat {IN_MEMORY}", request_timeout=PATIENCE)
        assert seen.stdout == digest + sandbox.sandbox_id
        assert [listed.pid for listed in sandbox.commands.list()] == [process.pid]

    return check


def connect(gateway, sandbox, key=KEY, **body):
    path = f"/sandboxes/{sandbox.sandbox_id}/connect"
    return gateway("POST", path, key, json={"timeout": PATIENCE, **body})


def test_nodes_run_where_the_survey_found_kvm_and_lists_span_them(service, create_on):
    assert set(service.nomad.addresses()) == set(NODES)
    made = [create_on(node, metadata={"n": node}).sandbox_id for node in "aba"]
    pages, found = Sandbox.list(limit=2), []
    while pages.has_next:
        found.append([item.sandbox_id for item in pages.next_items()])
    assert found == [[made[2], made[1]], [made[0]]]
    listed = service("GET", "/v2/sandboxes", params={"metadata": "n=b"}).json()
    assert [item["sandboxID"] for item in listed] == [made[1]]
    for name in ("a" * 20, "../fleet", made[0][:6] + "a" * 14):
        assert service("GET", f"/sandboxes/{name.replace('/', '%2F')}").status_code == 404


def test_nodes_and_gateways_accept_only_each_other(service):
    address, machine = service.nomad.addresses()["a"], service.machine
    assert service.ask_node(address, "GET", "/health")[0] == 200
    assert service.ask_node(address, "GET", "/v2/sandboxes")[0] == 403
    assert service.ask_node(address, "GET", "/status", "0" * 64)[0] == 403
    assert service.ask_node(address, "GET", "/status", derive("key callers"))[0] == 200
    assert service("GET", "/status", headers={"Wick-Fleet-Errand": "1"}).status_code == 501

    # A registry of the test's own lists a TLS server that lacks the key.
    impostor, registry = free_ports(2)
    listing = json.dumps([{"Address": "127.0.0.1", "Port": impostor}])
    answer = f"HTTP/1.0 200 OK\r\nX-Nomad-Index: 1\r\n\r\n{listing}"
    machine.sh("cat >listing", answer.encode())
    said = machine.sh(f"""
        /usr/bin/python3 {HERE}/web.py {impostor} identity >heard 2>&1 & pids=$!
        socat TCP-LISTEN:{registry},bind=127.0.0.1,fork,reuseaddr \\
            SYSTEM:'sed -n /^.$/q; cat listing' >/dev/null 2>&1 & pids="$pids $!"
        until grep -qs listening heard; do sleep 0.1; done
        NOMAD_ADDR=http://127.0.0.1:{registry} wick gateway --listen 127.0.0.1:0 >said 2>&1 &
        until grep -qs '"event":"node"' said; do sleep 0.1; done
        kill $pids $!; cat said heard""")
    assert f"the node at 127.0.0.1:{impostor} does not answer: it did not prove" in said
    assert "/status" not in said


@pytest.mark.parametrize(
    ("command", "wanted"),
    [
        ("WICK_MASTER_KEY_FILE=identity wick gateway", "the master key is another"),
        ("WICK_MASTER_KEY_FILE= wick gateway", "one master key"),
        ("WICK_BUCKET=s3://fleet wick gateway", "WICK_BUCKET is missing or invalid"),
        ("WICK_BUCKET=$WICK_BUCKET-not wick gateway", "NoSuchBucket; create the bucket"),
        ("WICK_BUCKET=$WICK_BUCKET/prod wick gateway", "with no prefix after it"),
        ("AWS_SECRET_ACCESS_KEY=wrong wick gateway", "403 SignatureDoesNotMatch"),
        ("wick serve --node c", "give --domain"),
        ("wick serve --node 'c d' --domain d", "--node 'c d' is invalid"),
        (
            "WICK_HOME=used; WICK_BUCKET= wick key add; wick serve --node c --domain d",
            "served outside a fleet",
        ),
        ("WICK_HOME=joined wick serve", "a fleet node's"),
        (
            "WICK_HOME=joined WICK_BUCKET=$WICK_BUCKET-other wick serve --node c --domain d",
            "another fleet",
        ),
    ],
)
def test_a_wrong_set_up_is_refused(service, command, wanted):
    service.bucket.curl("", "-XPUT", name="fleet-other")
    service.machine.sh("mkdir -p joined/service; cp home-a/service/node.json joined/service")
    done = service.machine.run(f"{command} --listen 127.0.0.1:0")
    assert (done.returncode, wanted in done.stderr) == (125, True), done


def test_rotating_the_buckets_key_restarts_nothing(service, create_on):
    def processes():
        return [service.pid, *map(service.pid_of, NODES)]

    def keys_in_use():
        service.bucket.access_keys.clear()
        service("GET", "/v2/sandboxes").raise_for_status()  # for which each node reads the bucket
        assert service("GET", "/v2/sandboxes", f"e2b_{secrets.token_hex(20)}").status_code == 401
        return service.bucket.access_keys

    before, sandbox = processes(), create_on("a")
    service.put_variables(**NEXT_KEYS)
    wait_for(lambda: keys_in_use() == {NEXT_KEYS["AWS_ACCESS_KEY_ID"]}, "the new key")
    sandbox.pause(request_timeout=PATIENCE)
    assert sandbox.connect().is_running()
    assert processes() == before
    for job in ("wick-node", "wick-gateway"):
        for allocation in service.nomad.allocations(job):
            assert [task["Restarts"] for task in allocation["TaskStates"].values()] == [0]


def test_a_quota_holds_against_creates_on_both_nodes_at_once(service):
    _, key = service.add_tenant("--max-sandboxes", "2")

    def post(attempt):
        body, headers = {"templateID": "base", "timeout": PATIENCE}, {"Idempotency-Key": attempt}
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
    sandbox.pause(request_timeout=PATIENCE)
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
    crowd_rig.check_that_floods_give_way(second_gateway, KEY, ["GET /"])
    sandbox = create(api_key=keys[0])
    headers = crowd_rig.to_port(sandbox, 49983) | {"X-Access-Token": sandbox._envd_access_token}
    requests = [crowd_rig.unfinished(headers, STAT)]
    requests += [crowd_rig.unfinished({"X-API-Key": key}) for key in keys[1:]]
    crowd_rig.check_that_greedy_tenants_leave_room(second_gateway, requests, KEY)


def test_a_gateway_holds_nothing_open_for_a_revoked_key(service, create, second_gateway):
    tenant, kept_key = service.add_tenant()
    sandbox, keys = create(api_key=kept_key), [add_key(service, tenant) for _ in range(2)]
    # The gateway under test learns of the second key only through its token.
    token = connect(second_gateway, sandbox, keys[1]).json()["envdAccessToken"]
    headers = crowd_rig.to_port(sandbox, 49983) | {"X-Access-Token": token}
    request = crowd_rig.unfinished({"X-API-Key": keys[0]})
    with (
        crowd_rig.Crowd(service, 1, request) as by_key,
        crowd_rig.Crowd(service, 1, crowd_rig.unfinished(headers, STAT)) as by_token,
    ):
        for key in keys:
            revoke(service, key)
        wait_for(lambda: by_key.count_open() + by_token.count_open() == 0, "the hang-ups")
    with crowd_rig.Crowd(service, 1, request) as after:
        statuses = [crowd.statuses for crowd in (by_key, by_token, after)]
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
        sandbox.pause(request_timeout=PATIENCE)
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


def test_an_offer_that_lands_late_offers_nothing(service, create_on):
    sandbox, bucket = create_on("a"), service.bucket
    deed = f"deeds/{sandbox.sandbox_id}"
    sandbox.pause(request_timeout=PATIENCE)
    sandbox.connect()
    with bucket.holding_back(f"PUT /fleet/{deed} ") as held:
        assert service("POST", f"/sandboxes/{sandbox.sandbox_id}/pause").status_code == 503
    sandbox.connect()
    assert bucket.deliver(held[0]) == 412


def test_a_change_that_failed_gives_way_to_a_later_one(service):
    name, key = service.add_tenant()
    service("POST", "/secrets", key, json={"name": "s", "value": "first"}).raise_for_status()
    with service.bucket.holding_back(f"PUT /fleet/tenants/{name} "):
        refusal = service("POST", "/secrets/s", key, json={"value": "second"})
    assert (refusal.status_code, "may yet take effect" in refusal.text) == (504, True)
    asked = f"select version from secrets where tenant = '{name}'"
    home = next(n for n in NODES if service.query(n, asked) == [[2]])
    with cut_off(service, home):
        service("DELETE", "/secrets/s", key).raise_for_status()
    assert service("GET", "/secrets", key).json() == []


def test_an_unreachable_store_is_named_and_running_sandboxes_go_on(service, create):
    sandbox = create()
    check = fill(sandbox)
    with service.bucket.failing():
        refusal = service("POST", "/sandboxes", json={"templateID": "base"})
        assert (refusal.status_code, service.bucket.url in refusal.text) == (503, True), (
            refusal.text
        )
        check()
    assert service.ids() == [sandbox.sandbox_id]


def test_nothing_half_uploaded_is_visible_and_a_sweep_removes_it(service, create_on):
    sandbox, bucket = create_on("a"), service.bucket
    check, name = fill(sandbox), sandbox.sandbox_id
    service.machine.sh("wick template build half --setup 'head -c 9000000 /dev/urandom >/data'")
    templates, chunks = bucket.keys("templates/"), bucket.keys("chunks/")
    with bucket.failing(after=6 << 20):
        assert bucket.url in service.machine.run("wick template push half").stderr
    left = bucket.keys("chunks/") - chunks
    assert left
    assert bucket.keys("templates/") == templates

    with bucket.failing(after=1 << 20):
        refusal = service("POST", f"/sandboxes/{name}/pause")
        assert "is paused, but only on node 'a' so far" in refusal.text
    take = f"/deeds/{name}/take"
    assert (
        service.ask_node(service.nomad.addresses()["b"], "POST", take, derive("key callers"))[0]
        == 409
    )
    sandbox.connect().pause(request_timeout=PATIENCE)

    # An old day's garbage goes by itself, and the rest only when asked.
    bucket.put(old := f"chunks/1/{'0' * 64}", b"garbage")
    service.nomad.submit("sweep")
    service.nomad("job", "periodic", "force", "-detach", "wick-sweep")
    wait_for(lambda: not bucket.keys(old), "the sweep")
    assert left <= bucket.keys("chunks/")
    assert json.loads(service.machine.sh("wick sweep --all"))["chunks"] >= 1
    assert left - bucket.keys("chunks/")
    assert (
        service.ask_node(service.nomad.addresses()["b"], "POST", take, derive("key callers"))[0]
        == 200
    )
    sandbox.connect()
    check()


def test_a_damaged_chunk_is_named_and_takes_nothing(service, create_on):
    sandbox, bucket = create_on("a"), service.bucket
    sandbox.pause(request_timeout=PATIENCE)
    check = fill(sandbox.connect())
    before = bucket.keys("chunks/")
    sandbox.pause(request_timeout=PATIENCE)
    new = {key: bucket.get(key) for key in bucket.keys("chunks/") - before}

    # A sweep that cannot read a list removes nothing.
    for key in (*new, old := f"chunks/1/{'0' * 64}"):
        bucket.put(key, b"damage")
    assert "is damaged" in service.machine.run("wick sweep --all").stderr
    assert {old, *new} <= bucket.keys("chunks/")
    for key, content in new.items():
        bucket.put(key, content)

    key = min(new)
    whole = bucket.get(key)
    assert sandbox.sandbox_id.encode() not in whole + bucket.get(f"deeds/{sandbox.sandbox_id}")
    bucket.put(key, whole[:-1] + bytes([whole[-1] ^ 1]))
    with cut_off(service, "a"):
        refusal = connect(service, sandbox)
        assert f"{key} in the bucket {bucket.url} is damaged" in refusal.text
        assert service.stored("b") == {}
        bucket.put(key, whole)
        assert connect(service, sandbox).status_code == 201
    check()
    wait_for(lambda: service.stored("a") == {}, "the old node to notice")


def test_a_sandbox_with_damaged_chunks_can_be_killed_without_its_node(service, create_on):
    (tenant, key), (_, stranger), bucket = (
        service.add_tenant(),
        service.add_tenant(),
        service.bucket,
    )
    sandbox, revoked = create_on("a", api_key=key), add_key(service, tenant)
    name = sandbox.sandbox_id
    revoke(service, revoked)
    sandbox.pause(request_timeout=PATIENCE)
    fill(sandbox.connect())
    before = bucket.keys("chunks/")
    sandbox.pause(request_timeout=PATIENCE)
    new = {chunk: bucket.get(chunk) for chunk in bucket.keys("chunks/") - before}
    for chunk in new:
        bucket.put(chunk, b"damage")
    try:
        with cut_off(service, "a"):
            assert "is damaged" in connect(service, sandbox, key).text
            kills = [service("DELETE", f"/sandboxes/{name}", k) for k in (stranger, revoked, key)]
            assert [reply.status_code for reply in kills] == [404, 401, 204]
            assert not [left for left in bucket.keys("") if name in left]
    finally:
        for chunk, content in new.items():
            bucket.put(chunk, content)
    assert connect(service, sandbox, key).status_code == 404
    assert name not in service.states()


def test_a_repeated_create_finds_its_sandbox_wherever_that_is(service):
    def post():
        body, headers = {"templateID": "base", "timeout": PATIENCE}, {"Idempotency-Key": "moving"}
        return service("POST", "/sandboxes", KEY, headers, json=body)

    name = post().json()["sandboxID"]
    first, second = NODES if name.startswith(service.tag("a")) else reversed(NODES)
    service("POST", f"/sandboxes/{name}/pause").raise_for_status()
    with cut_off(service, first):
        refusal = post()
        assert (refusal.status_code, f"node '{first}'" in refusal.text) == (503, True), refusal.text
        service("POST", f"/sandboxes/{name}/connect", json={"timeout": PATIENCE}).raise_for_status()
    wait_for(lambda: name not in service.stored(first), "the old node to notice")
    assert post().json()["sandboxID"] == name
    assert service.states() == service.stored(second) == {name: "running"}


def test_an_incompatible_cpu_is_named_and_the_memory_is_not_dropped_unasked(service, create_on):
    sandbox = create_on("a")
    sandbox.commands.run("echo kept >file; sync")
    sandbox.pause(request_timeout=PATIENCE)
    service.machine.sh(
        f"PYTHONPATH={ROOT}/tests/integration /usr/bin/python3 -B "
        f"-c {shlex.quote(FROM_ANOTHER_CPU)} home-a/sandboxes/{sandbox.sandbox_id}"
    )
    with pytest.raises(SandboxException, match=r"node 'b'.*CPU"):
        sandbox.connect(request_timeout=PATIENCE)
    assert sandbox.get_info().state == "paused"
    assert connect(service, sandbox, memory=False).status_code == 201
    assert sandbox.files.read("file") == "kept\n"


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
        body, headers = {"templateID": "base", "timeout": PATIENCE}, {"Idempotency-Key": "full"}
        made = [service("POST", "/sandboxes", KEY, headers, json=body).json() for _ in range(2)]
        assert made[0]["sandboxID"] == made[1]["sandboxID"]
        assert made[0]["sandboxID"].startswith(service.tag(node))
        service("DELETE", f"/sandboxes/{made[0]['sandboxID']}").raise_for_status()
        create()
    for name in service.ids():
        service("DELETE", f"/sandboxes/{name}").raise_for_status()


def test_draining_a_node_moves_its_sandboxes_with_memory_and_files(service, create_on, create):
    running, paused = create_on("b"), create_on("b")
    checks = [fill(running), fill(paused)]
    paused.pause(request_timeout=PATIENCE)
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
        paused.connect(request_timeout=PATIENCE)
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
        sandbox.pause(request_timeout=PATIENCE)
    service.kill_node("b")
    try:
        assert service.stored("b")[lost.sandbox_id] == "stopped"
        for _ in range(2):
            assert create().kill()
        asked_for.connect(request_timeout=PATIENCE)
        wait_for(lambda: left_alone.sandbox_id in service.ids(), "the rescue")
        service.await_nodes(1)
        with pytest.raises(SandboxNotFoundException):
            lost.get_info()
        assert "its node 'b' is gone" in service("GET", f"/sandboxes/{lost.sandbox_id}").text
        assert not lost.is_running()
        assert lost.sandbox_id not in service.ids()
        left_alone.connect(request_timeout=PATIENCE)
        for check in checks:
            check()
    finally:
        service.nomad.start_agent("b")
        service.await_nodes()

    # Back with its disk, it gives up what the other has taken.
    wait_for(lambda: set(service.stored("b")) == {lost.sandbox_id}, "its copies to go")


def test_a_job_reads_its_secrets_as_another_user_than_root(service):
    machine = service.machine
    script = (
        '#!/bin/sh\nstat -c "$(id -un) %U %a" secrets\n' + f'exec {machine.folder}/bin/wick "$@"'
    )
    machine.sh("cat >telling-wick; chmod 755 telling-wick; chmod 711 .", script.encode())
    service.bucket.put(old := f"chunks/2/{'0' * 64}", b"garbage")
    service.nomad.submit("sweep", user="daemon", wick=f"{machine.folder}/telling-wick")
    service.nomad("job", "periodic", "force", "-detach", "wick-sweep")
    wait_for(lambda: not service.bucket.keys(old), "the sweep")
    assert "daemon daemon 700" in machine.sh("cat [abf]/alloc/*/alloc/logs/sweep.stdout.0")


def test_a_copy_of_the_bucket_restores_a_fleet_on_empty_nodes(service, create):
    bucket, nomad, jobs = service.bucket, service.nomad, ("wick-node", "wick-gateway")
    _, key = service.add_tenant()
    sandbox = create(api_key=key)
    check = fill(sandbox)
    sandbox.pause(request_timeout=PATIENCE)
    backup = {name: bucket.get(name) for name in bucket.keys("") - bucket.keys("chunks/")}
    backup |= {name: bucket.get(name) for name in bucket.keys("chunks/")}

    for job in jobs:
        nomad("job", "stop", "-detach", job)
    wait_for(lambda: not any(map(nomad.allocations, jobs)), "the jobs to stop")
    service.machine.sh("rm -r home-a home-b")
    for name in bucket.keys(""):
        bucket.curl(name, "-XDELETE").check_returncode()
    assert not bucket.keys("")
    for name, content in backup.items():
        bucket.put(name, content)
    service.run_jobs()
    sandbox.connect(request_timeout=PATIENCE)
    check()
