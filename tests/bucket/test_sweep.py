"""Listings, and what a sweep makes of them."""

import json
import time

import pytest
from harness.mock_aws import S3, Reply, error

OLD_OBJECTS = [f"chunks/1/{'0' * 64}", "probes/1/left", "idempotency/1/key"]
GARBAGE = {*OLD_OBJECTS, "deeds/abandoned", "builds/deleted", "nodes/lost"}


@pytest.fixture
def live(fleet, s3):
    """The keys that are needed, in a bucket that also has each kind of garbage."""
    for name in ("first", "second"):
        fleet.push(name)
    fleet.put_document("nodes/living", {"renewed": int(time.time() * 1000)})
    fleet.put_document("deeds/running", {"node": "living", "is_offered": False})
    fleet.put_document("deeds/sleeping", {"node": "lost", "is_offered": True})
    fleet.put_document("tenants/acme", {"builds": {"any": {"snapshot": "used"}}})
    fleet.put_document("builds/used", {"bundle": {"day": 1, "files": []}})
    needed = s3.keys("")

    fleet.put_document("nodes/lost", {"renewed": 1})
    fleet.put_document("deeds/abandoned", {"node": "lost", "is_offered": False})
    fleet.put_document("builds/deleted", {"bundle": {"day": 1, "files": []}})
    s3.objects |= dict.fromkeys(OLD_OBJECTS, b"")
    return needed


def on_listing(prefix, reply):
    return lambda request: request.query.get("prefix") == prefix and reply


@pytest.mark.parametrize("page_size", [1, 1000])
def test_empty_pages_end_no_listing(fleet, s3, live, page_size):
    def begin_with_empty_page(request):
        is_first = request.action == "LIST" and request.query.keys() == {"list-type", "prefix"}
        return is_first and S3.page([], after="")

    s3.fault, s3.page_size = begin_with_empty_page, page_size
    assert json.loads(fleet.output("sweep", "--all")) == {"chunks": 1, "builds": 1, "nodes": 1}
    assert s3.keys("") == live


def test_only_old_days_go_unasked(fleet, s3, live):
    today = int(time.time()) // 86400
    new = {f"chunks/{today}/new", f"probes/{today}/new", "chunks/notes.txt"}
    s3.objects |= dict.fromkeys(new, b"")
    fleet.output("sweep")
    assert s3.keys("") == live | new


@pytest.mark.parametrize("prefix", ["tenants/", "templates/", "builds/", "nodes/", "deeds/"])
def test_nothing_goes_unless_every_listing_is_whole(fleet, s3, live, prefix):
    for reply, wanted in [
        (S3.page([], IsTruncated=None), "lacks IsTruncated"),
        (S3.page([], after="", NextContinuationToken=None), "NextContinuationToken"),
        (S3.page([], after=""), "lacks a new NextContinuationToken"),
        (Reply(200, S3.page([]).body[:-5]), "no listing"),
        (Reply(200, b"<html>Please log in</html>"), "no listing"),
        (error(403, "AccessDenied"), "s3:ListBucket"),
    ]:
        s3.fault = on_listing(prefix, reply)
        message = fleet.refuse("sweep", "--all")
        assert f"has removed nothing: list {prefix} in the bucket" in message
        assert wanted in message
    assert s3.keys("") == live | GARBAGE


@pytest.mark.parametrize("prefix", ["tenants/", "templates/", "builds/", "nodes/", "deeds/"])
def test_nothing_goes_while_a_document_is_damaged(fleet, s3, live, prefix):
    key = min(s3.keys(prefix) & live)
    s3.objects[key] = b"damage"
    assert f"read {key} in the bucket" in fleet.refuse("sweep", "--all")


def test_nothing_goes_while_a_list_of_chunks_is_damaged(fleet, s3, live):
    chunks = fleet.push("third")
    s3.objects |= dict.fromkeys(chunks, b"damage")
    wanted = "is damaged; restore it from a backup; or else push template 'third' again"
    assert wanted in fleet.refuse("sweep", "--all")
    fleet.push("third")
    fleet.output("sweep", "--all")
    assert not s3.keys("") & GARBAGE


def test_a_sandbox_that_lacks_a_list_is_not_to_lose_its_ownership_record(fleet, s3, live):
    bundle = {"day": 1, "files": [{"list": "1" * 64}]}
    fleet.put_document("deeds/hurt", {"node": "living", "is_offered": True, "bundle": bundle})
    assert "connect to sandbox hurt and pause it again, or kill it" in fleet.refuse("sweep")


def test_a_lost_node_that_returns_while_chunks_go_keeps_its_record(fleet, s3, live):
    def come_back(request):
        if request.query.get("prefix") == "chunks/":
            fleet.put_document("nodes/lost", {"renewed": int(time.time() * 1000)})

    s3.fault = come_back
    fleet.output("sweep")
    assert s3.keys("") == live | {"nodes/lost"}


def test_keys_are_listed_past_an_empty_page(fleet, s3):
    for tenant in "abc":
        fleet.output("key", "add", tenant)
    pages = [S3.page([], after="")]
    s3.fault = lambda request: request.query.get("prefix") == "tenants/" and pages and pages.pop()
    s3.page_size = 2
    assert sorted(key["tenant"] for key in fleet.json("key", "ls")) == list("abc")
