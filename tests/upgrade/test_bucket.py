"""A fleet's bucket, which an old node fills and new ones open."""

import contextlib
from types import SimpleNamespace

import pytest
from harness.service import Client, Fleet

OFFER = "--offer-template=small"


@pytest.fixture(scope="module")
def old(wick, folder, outside):
    fleet = Fleet(outside.host)
    (folder / "master-key").write_text("0" * 32)
    fleet.join(wick, folder / "master-key")
    wick.output("template", "build", "small", "--memory=64", "--setup=echo set up >/setup")
    wick.output("template", "push", "small")
    api = Client(outside.host, wick.output("key", "add", "acme"))
    with fleet.running(wick, OFFER):
        api("POST", "/secrets", name="token", value="value")
        stays = api.create("small", metadata={"a": "b"})
        api.write(stays, "/dev/shm/mark", "memory")
        api.act("snapshots", stays, name="saved")
        moves = api.act("fork", stays, timeout=3600)[0]["sandbox"]
        api.write(moves, "/mark", "disk")
        for handle in (stays, moves):
            api.act("pause", handle)
    wick.upgrade()
    wick.output("sweep", "--all")  # which must find every reference
    with contextlib.closing(fleet):
        yield SimpleNamespace(fleet=fleet, api=api, stays=stays, moves=moves)


def test_the_upgraded_node_resumes_its_own(old, wick):
    with old.fleet.running(wick, OFFER):
        assert list(old.api.states().values()) == ["paused", "paused"]
        old.api.act("connect", old.stays)
        assert old.api.read(old.stays, "/dev/shm/mark") == "memory"
        old.api("DELETE", f"/sandboxes/{old.stays['sandboxID']}")


def test_a_new_node_has_all_from_the_bucket(old, wick, folder, monkeypatch):
    api = old.api
    monkeypatch.setitem(wick.environment, "WICK_HOME", str(folder / "empty"))
    with old.fleet.running(wick, OFFER):
        assert [secret["name"] for secret in api("GET", "/secrets")] == ["token"]
        api.act("connect", old.moves)
        assert api.run(old.moves, "cat", "/dev/shm/mark", "/mark") == ("memorydisk", 0)
        assert api("GET", f"/sandboxes/{old.moves['sandboxID']}")["metadata"] == {"a": "b"}
        assert api.read(api.create("saved"), "/dev/shm/mark") == "memory"
        assert api.read(api.create("small"), "/setup") == "set up\n"
        for name in api.states():
            api("DELETE", f"/sandboxes/{name}")
