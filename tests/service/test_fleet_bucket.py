"""A fleet whose bucket fails, is damaged or is restored from a copy."""

import hashlib
import json

from fleet_harness import NODES, connect, cut_off, derive, fill
from service_harness import TIMEOUT, wait_for
from test_revocation import add_key, revoke


def test_a_change_that_failed_gives_way_to_a_later_one(service):
    name, key = service.add_tenant()
    service("POST", "/secrets", key, json={"name": "s", "value": "first"}).raise_for_status()
    with service.bucket.intercepting(f"PUT /fleet/tenants/{name} "):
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
    sandbox.connect().pause(request_timeout=TIMEOUT)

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
    sandbox.pause(request_timeout=TIMEOUT)
    check = fill(sandbox.connect())
    before = bucket.keys("chunks/")
    sandbox.pause(request_timeout=TIMEOUT)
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
    sandbox.pause(request_timeout=TIMEOUT)
    fill(sandbox.connect())
    before = bucket.keys("chunks/")
    sandbox.pause(request_timeout=TIMEOUT)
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


def test_tenants_share_no_chunk_of_their_own(service, create):
    # Any MiB of a layer that lies within this is the same, wherever the layer's sectors begin.
    write = (
        "yes abcdefg | sudo dd of=/dev/vda bs=1M seek=$(($(cat /sys/block/vda/size) / 2048 - 8))"
    )
    write += " count=3 iflag=fullblock oflag=direct"

    def is_stored(words):
        key = bytes.fromhex(derive(words))
        name = hashlib.blake2b(b"abcdefg\n" * (1 << 17), key=key, digest_size=32).hexdigest()
        return any(chunk.endswith(name) for chunk in service.bucket.keys("chunks/"))

    for tenant, key in service.add_tenant(), service.add_tenant():
        sandbox = create(api_key=key)
        sandbox.commands.run(write)
        sandbox.pause(request_timeout=TIMEOUT)
        assert is_stored(f"chunk names of {tenant}")
    assert not is_stored("key chunk names")


def test_a_cached_file_whose_hash_changes_keeps_one_name(service, create_on):
    sandbox = create_on("a")
    find = f"find home-a/service/cache -samefile home-a/sandboxes/{sandbox.sandbox_id}/state.0"
    name = service.machine.sh(find)
    service.machine.sh(f"mv {name} home-a/service/cache/{'f' * 64}")
    sandbox.pause(request_timeout=TIMEOUT)
    assert service.machine.sh(find) == name


def test_a_copy_of_the_bucket_restores_a_fleet_on_empty_nodes(service, create):
    bucket, nomad, jobs = service.bucket, service.nomad, ("wick-node", "wick-gateway")
    _, key = service.add_tenant()
    sandbox = create(api_key=key)
    check = fill(sandbox)
    sandbox.pause(request_timeout=TIMEOUT)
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
    sandbox.connect(request_timeout=TIMEOUT)
    check()
