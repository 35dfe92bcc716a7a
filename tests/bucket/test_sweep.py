"""Listings, and what a sweep makes of them."""

import json
import time

import pytest
from mock_aws import S3, Reply, error

OLD_CHUNK = f"chunks/1/{'0' * 64}"
GARBAGE = {OLD_CHUNK, "probes/1/left", "deeds/forfeit", "builds/deleted", "nodes/lost"}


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
    fleet.put_document("deeds/forfeit", {"node": "lost", "is_offered": False})
    fleet.put_document("builds/deleted", {"bundle": {"day": 1, "files": []}})
    s3.objects |= {OLD_CHUNK: b"", "probes/1/left": b""}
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
    yesterday = int(time.time()) // 86400 - 1
    new = {f"chunks/{yesterday + 1}/new", f"probes/{yesterday + 1}/new", "chunks/notes.txt"}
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
    (document,) = s3.keys("templates/") - live
    s3.objects |= dict.fromkeys(chunks, b"damage")
    wanted = f"is damaged; restore it from a backup; if you have none, delete {document}"
    assert wanted in fleet.refuse("sweep", "--all")
    del s3.objects[document]
    fleet.output("sweep", "--all")
    assert s3.keys("") == live


def test_keys_are_listed_past_an_empty_page(fleet, s3):
    for tenant in "abc":
        fleet.output("key", "add", tenant)
    pages = [S3.page([], after="")]
    s3.fault = lambda request: request.query.get("prefix") == "tenants/" and pages and pages.pop()
    s3.page_size = 2
    assert sorted(key["tenant"] for key in fleet.json("key", "ls")) == list("abc")
