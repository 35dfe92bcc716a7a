"""A lone service, which is restarted as the new release."""

import json
from types import SimpleNamespace

import pytest
from harness.installed import includes
from harness.outside import new_secret
from harness.service import Client, service
from harness.wick import Sandbox

OPTIONS = ["--offer-template=small", "--allow=api.test"]
SECRET = new_secret()
RULES = {"api.test": [{"transform": {"headers": {"Authorization": "${e2b.secrets.token}"}}}]}
LISTS = ["/v2/sandboxes", "/secrets", "/snapshots"]


@pytest.fixture(scope="module")
def old(wick, outside):
    """Returns what the last release answered, while the new one serves."""
    wick.output("template", "build", "small", "--memory=128")
    key, revoked = (wick.output("key", "add", "acme") for _ in range(2))
    wick.output("key", "rm", revoked[:12])
    wick.output("quota", "acme", "--max-sandboxes=7")
    api = Client(outside.host, key)
    old = SimpleNamespace(api=api, revoked=revoked, stranger=wick.output("key", "add", "other"))

    with service(wick, *OPTIONS):
        api("POST", "/secrets", name="token", value=SECRET, metadata={"for": "tests"})
        settings = {"envVars": {"A": "variable"}, "metadata": {"a": "b"}}
        old.running = api.create("small", network={"rules": RULES}, **settings)
        api.write(old.running, "/dev/shm/mark", "memory")
        api.write(old.running, "/mark", "disk")
        api.act("snapshots", old.running, name="saved")
        old.paused = api.act("fork", old.running, timeout=3600)[0]["sandbox"]
        api.act("pause", old.paused)
        wick.upgrade()
        old.late = api.create("saved")
        old.lists = [api("GET", path) for path in LISTS]
    with service(wick, *OPTIONS):
        old.new_lists = [api("GET", path) for path in LISTS]
        yield old


def marks(api, handle):
    return [api.read(handle, path) for path in ("/dev/shm/mark", "/mark")]


def test_all_is_listed_as_before(old):
    assert [len(items) for items in old.lists] == [3, 1, 1]
    assert includes(old.new_lists, old.lists)


def test_keys_quotas_and_usage_hold(old, wick, outside):
    assert Client(outside.host, old.revoked).request("GET", "/v2/sandboxes")[0] == 401
    assert Client(outside.host, old.stranger).states() == {}
    assert json.loads(wick.output("quota", "acme"))["max_sandboxes"] == 7
    assert sum(day["sandboxes_created"] for day in old.api("GET", "/usage")) >= 3


@pytest.mark.parametrize("name", ["running", "paused"])
def test_a_sandbox_has_its_token_memory_variables_and_secret(old, wick, outside, name):
    handle = getattr(old, name)
    if name == "paused":
        old.api.act("connect", handle, timeout=3600)
    assert marks(old.api, handle) == ["memory", "disk"]
    assert json.loads(old.api.inside(handle, "GET", "/envs"))["A"] == "variable"
    outside.forget()
    Sandbox(wick, handle["sandboxID"]).sh("wget -qO- --no-check-certificate https://api.test/")
    assert outside.requests[-1].headers["Authorization"] == SECRET


def test_an_old_agent_takes_files_and_commands(old):
    old.api.write(old.running, "/script", "cat /mark; exit 7")
    assert old.api.run(old.running, "sh", "/script") == ("disk", 7)


def test_the_old_service_could_make_a_sandbox_until_it_was_restarted(old):
    assert marks(old.api, old.late) == ["memory", "disk"]


def test_a_tenants_snapshot_starts_and_all_can_be_killed(old):
    assert marks(old.api, old.api.create("saved")) == ["memory", "disk"]
    for name in old.api.states():
        old.api("DELETE", f"/sandboxes/{name}")
    assert old.api.states() == {}
