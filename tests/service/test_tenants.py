import csv
import json
import re

import pytest
from e2b import AuthenticationException, RateLimitException, Sandbox, Secret
from harness import ROOT
from service_harness import wait_for


def routes_in(*names):
    """From the source, so that a new one cannot be forgotten here."""
    text = "".join((ROOT / "service/e2b" / f"{name}_routes.c").read_text() for name in names)
    return re.findall(r'\{\s*"(GET|POST|PUT|DELETE)",\s*"(/[^"]*)"', text)


def test_one_tenants_key_reaches_nothing_of_anothers_on_any_route(service, create):
    _, key = service.add_tenant()
    victim, own = create(), create(api_key=key)
    victim.create_snapshot("private")
    Secret.create("private", "value")
    build = service("POST", "/v3/templates", json={"name": "private"}).json()
    names = {"sandboxes": victim.sandbox_id, "secrets": "private", "uploads": "default"}
    bodies = {
        "/v2/sandboxes": {"templateID": build["templateID"]},
        "/sandboxes": {"templateID": "private"},
        "/templates/tags": {"tags": ["default"]},
    }
    control = routes_in("sandbox", "template", "secret", "monitoring")
    assert len(control) > 30
    for method, pattern in control:
        if (method, pattern) in (("POST", "/v3/templates"), ("POST", "/secrets")):
            continue  # which name nothing
        kind = pattern.removeprefix("/v2").split("/")[1]
        path = pattern.replace("*", names.get(kind, build["templateID"]), 1)
        path = path.replace("*", build["buildID"] if "builds" in path else "0" * 64)
        body = bodies.get(pattern, {})
        if pattern == "/templates/tags":
            body = body | {"target" if method == "POST" else "name": "private"}
        reply = service(method, path, key, json=body if method != "GET" else None)
        if method == "GET" and "*" not in pattern:
            assert not re.search(f"{victim.sandbox_id}|private|default", reply.text), pattern
        else:
            assert reply.status_code == (401 if kind == "uploads" else 404), (pattern, reply.text)

    theirs = {"E2b-Sandbox-Id": victim.sandbox_id, "X-API-Key": key}
    theirs["E2B-Traffic-Access-Token"] = own.traffic_access_token
    planes = {
        49983: routes_in("process", "file", "file_transfer"),
        49999: routes_in("interpreter"),
        80: [("GET", "/")],
    }
    for port, routes in planes.items():
        for method, path in routes:
            reply = service.in_sandbox(own, method, path, port, theirs)
            assert reply.status_code in (401, 403) or b"unauthenticated" in reply.content, path
    signed = service.http.get(
        own.download_url("/etc/passwd"), headers={"E2b-Sandbox-Id": victim.sandbox_id}
    )
    assert signed.status_code == 401
    rules = {"a.test": [{"transform": {"headers": {"A": "${e2b.secrets.private}"}}}]}
    assert (
        "no secret"
        in service("PUT", f"/sandboxes/{own.sandbox_id}/network", key, json={"rules": rules}).text
    )
    mine = service("POST", "/v3/templates", key, json={"name": "mine"}).json()
    path = f"/v2/templates/{mine['templateID']}/builds/{mine['buildID']}"
    assert service("POST", path, key, json={"fromTemplate": build["templateID"]}).status_code == 404

    assert (victim.is_running(), Secret.destroy("private"), Sandbox.delete_snapshot("private")) == (
        True,
    ) * 3


def test_a_key_is_stored_hashed_and_revoked_at_once(service):
    name, key = service.add_tenant()
    assert Sandbox.list(api_key=key).next_items() == []
    assert service.machine.sh(f"grep -rl {key[12:]} home*/service log || :") == ""
    assert re.search(f"{key[:12]} .* - +{name}", service.machine.sh("wick key ls"))
    service.machine.sh(f"wick key rm {key[:12]}")
    with pytest.raises(AuthenticationException, match="revoked"):
        Sandbox.list(api_key=key).next_items()
    assert "no key" in service.machine.run("wick key rm e2b_missing").stderr
    assert "cannot name a tenant" in service.machine.run("wick key add ../a").stderr


def test_quotas_bound_count_memory_storage_and_run_time_and_usage_is_exported(service, create):
    name, key = service.add_tenant("--max-sandboxes", "2", "--max-memory", "600")

    def refusal():
        reply = service("POST", "/v2/sandboxes", key, json={"templateID": "base"})
        assert reply.status_code == 429
        return reply.text

    first = create(api_key=key)
    assert "600 MiB of memory" in refusal()
    first.pause()
    second = create(api_key=key)
    with pytest.raises(RateLimitException, match="memory"):
        first.connect()
    service.machine.sh(f"wick quota {name} --max-memory 0")
    assert "2 sandboxes" in refusal()
    first.kill()

    service.machine.sh(f"wick quota {name} --max-storage 8")
    template = service("POST", "/v3/templates", key, json={"name": "big"}).json()["templateID"]
    url = service("GET", f"/templates/{template}/files/{'0' * 64}", key).json()["url"]
    assert service.http.put(url, content=bytes(10 << 20)).status_code == 429
    second.commands.run("head -c 9M /dev/urandom >big && sync", background=True).disconnect()
    wait_for(lambda: second.get_info().state == "paused", "the storage quota")
    assert "8 MiB of storage" in refusal()
    service.machine.sh(f"wick quota {name} --max-storage 0 --max-run-time 1")
    assert "1 s of run time" in refusal()

    def total(column):
        rows = csv.DictReader(service.machine.sh(f"wick usage {name}").splitlines())
        return sum(int(row[column]) for row in rows)

    # A fleet's figures lag, and may show both sandboxes before they show a second of run time.
    wait_for(lambda: total("sandboxes_created") == 2 and total("run_s") >= 1, "the usage figures")
    days = service("GET", "/usage", key).json()
    assert {day["tenant"] for day in days} == {name}
    assert all(day["memory_mib_s"] // 512 == day["run_s"] == day["vcpu_s"] for day in days)
    assert sum(day["run_s"] for day in days) >= 1
    assert json.loads(service.machine.sh("wick usage --json --since 2999-01-01")) == []
