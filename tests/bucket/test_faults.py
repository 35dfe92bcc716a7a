"""A bucket that throttles, fails, lacks conditional writes, or has been set up wrongly."""

import itertools

import pytest
from harness.mock_aws import CUT, Reply, error

PASSING = {
    "429": error(429, "TooManyRequests"),
    "slow-down": error(503, "SlowDown"),
    "time-out": error(400, "RequestTimeout"),
    "500": error(500, "InternalError"),
    "proxy": Reply(502, b"Bad gateway"),
    "cut": CUT,
}


def fail_first(count, reply, matches):
    seen = itertools.count()
    return lambda request: matches(request) and next(seen) < count and reply


@pytest.mark.parametrize("fault", PASSING)
def test_each_kind_of_request_is_tried_again(fleet, s3, fault):
    kinds = set()

    def fail_each_kind_once(request):
        kind = request.action, request.is_conditional
        if kind in kinds:
            return None
        kinds.add(kind)
        return PASSING[fault]

    s3.fault = fail_each_kind_once
    assert fleet.push("template")
    assert len(s3.keys("templates/")) == 1
    plain = {(action, False) for action in ("LIST", "GET", "HEAD", "PUT", "DELETE")}
    assert kinds == plain | {("PUT", True)}


def test_throttled_callers_back_off_and_spread_out(fleet, s3):
    def throttle_chunks(request):
        is_chunk = request.method == "PUT" and len(request.body) > 1 << 20
        is_early = len([r for r in s3.requests if (r.method, r.key) == ("PUT", request.key)]) <= 4
        return is_chunk and is_early and error(503, "SlowDown")

    s3.fault = throttle_chunks
    fleet.push("template")
    times = {}
    for request in s3.requests:
        if len(request.body) > 1 << 20:
            times.setdefault(request.key, []).append(request.time)
    waits = [[b - a for a, b in itertools.pairwise(series)] for series in times.values()]
    assert len(waits) == 3
    for series in waits:
        assert all(wait >= least for wait, least in zip(series, [0.1, 0.2, 0.4, 0.8], strict=True))
    assert max(max(step) - min(step) for step in zip(*waits, strict=True)) > 0.02


def test_retry_after_is_honoured_within_a_limit(fleet, s3):
    s3.fault = fail_first(1, error(429, "TooManyRequests", {"Retry-After": 1}), lambda _: True)
    fleet.output("key", "add")
    assert s3.requests[1].time - s3.requests[0].time >= 1
    s3.requests.clear()
    s3.fault = lambda r: r.is_conditional and error(503, "SlowDown", {"Retry-After": 3600})
    assert "503 SlowDown; it keeps throttling" in fleet.refusal("key", "add")
    assert [request.status for request in s3.requests].count(503) == 1


@pytest.mark.parametrize("reply", [error(500, "InternalError"), CUT], ids=["500", "cut"])
def test_a_conditional_write_whose_answer_is_lost_counts_once(fleet, s3, reply):
    def lose_successes(request):
        if request.is_conditional:
            answer = s3.answer(request)
            return reply if answer.status == 200 else answer
        return None

    s3.fault = lose_successes
    added = [fleet.output("key", "add", "acme") for _ in range(2)]
    listed = [key["id"] for key in fleet.json("key", "ls")]
    assert sorted(listed) == sorted(key[: len(listed[0])] for key in added)


def test_a_repeated_conditional_write_overwrites_no_other(fleet, s3):
    fleet.output("key", "add", "acme")
    one_key = s3.objects["tenants/acme"]
    fleet.output("key", "add", "acme")
    two_keys, s3.objects["tenants/acme"] = s3.objects["tenants/acme"], one_key

    def let_another_come_first(request):
        if request.is_conditional and s3.objects["tenants/acme"] == one_key:
            s3.objects["tenants/acme"] = two_keys
            return error(503, "SlowDown")
        return None

    s3.fault = let_another_come_first
    fleet.output("key", "add", "acme")
    assert len(fleet.json("key", "ls")) == 3


def test_a_gateway_proves_conditions_and_leaves_nothing(fleet, s3):
    fleet.output("key", "add")
    before = dict(s3.objects)
    s3.requests.clear()
    with fleet.gateway():
        seen = {("If-Match" in r.headers, r.status) for r in s3.requests if r.is_conditional}
    assert seen == set(itertools.product([True, False], [200, 412]))
    assert s3.objects == before


@pytest.mark.parametrize("header", ["If-Match", "If-None-Match"])
@pytest.mark.parametrize(
    ("fault", "wanted"),
    [
        ("ignores", "ignores {header} on a write"),
        ("hides", "503 ServiceUnavailable"),
        (error(412, "PreconditionFailed"), "does not honour a correct {header} on a write"),
        (error(501, "NotImplemented"), "501 NotImplemented; use a store that has conditional"),
    ],
    ids=["ignores", "hides", "refuses", "lacks"],
)
def test_a_store_without_conditional_writes_is_refused(fleet, s3, header, fault, wanted):
    def mishandle(request):
        if request.method != "PUT" or header not in request.headers:
            return None
        if isinstance(fault, Reply):
            return fault
        if s3.answer(request).status == 200:
            return Reply(200, headers={"ETag": s3.etag(request.key)})
        # Where a 412 is due, an error comes first. It must not pass for proof.
        if fault == "hides":
            return error(503, "ServiceUnavailable", {"Retry-After": 3600})
        if s3.requests[-2].status != 503:
            return error(503, "ServiceUnavailable")
        del request.headers[header]
        return s3.write(request)

    s3.fault = mishandle
    assert wanted.format(header=header) in fleet.refuse("key", "add")
    s3.fault = lambda _: None
    fleet.output("key", "add")
    s3.fault = mishandle
    assert wanted.format(header=header) in fleet.refuse_gateway()


@pytest.mark.parametrize(
    ("name", "value", "wanted"),
    [
        ("WICK_BUCKET", "{url}/other", "NoSuchBucket; create the bucket"),
        ("WICK_BUCKET", "{url}/fleet/prod", "with no prefix after it"),
        ("WICK_BUCKET", "s3://fleet", "WICK_BUCKET is missing or invalid"),
        ("AWS_REGION", "eu-west-1", "not in the region eu-west-1; set AWS_REGION=us-east-1"),
        ("AWS_REGION", "eu-west-1\r", "set AWS_REGION to a name such as"),
        ("AWS_ACCESS_KEY_ID", "other", "does not know the access key"),
        ("AWS_SECRET_ACCESS_KEY", "wrong", "403 SignatureDoesNotMatch; the secret key from AWS_"),
        ("AWS_SECRET_ACCESS_KEY", "", "the secret access key is missing"),
        ("AWS_SESSION_TOKEN", "wrong", "400 InvalidToken; it does not know"),
        ("AWS_SESSION_TOKEN", "token\r", "the Token has a line break"),
    ],
)
def test_a_wrong_variable_is_named(fleet, s3, name, value, wanted):
    fleet.environment[name] = value.format(url=s3.url)
    for message in (fleet.refuse("key", "add"), fleet.refuse_gateway()):
        assert wanted in message
        assert "try again" not in message
    assert len(s3.requests) <= 2


@pytest.mark.parametrize(
    ("reply", "wanted"),
    [
        (
            error(
                301, "PermanentRedirect", {"x-amz-bucket-region": "eu-west-1"}, Endpoint="b.test"
            ),
            "give its endpoint b.test in WICK_BUCKET, and set AWS_REGION=eu-west-1",
        ),
        (error(400, "ExpiredToken"), "the session token from AWS_ACCESS_KEY_ID and"),
        (error(403, "RequestTimeTooSkewed"), "clock is wrong"),
        (error(400, "InvalidRequest", Message="Use\nKMS"), 'InvalidRequest; it says "Use?KMS"'),
        (Reply(405, b"<html>"), "check that WICK_BUCKET leads to an S3 store"),
    ],
    ids=["moved", "expired", "clock", "other", "no-store"],
)
def test_a_lasting_refusal_is_explained_and_not_repeated(fleet, s3, reply, wanted):
    s3.fault = lambda _: reply
    assert wanted in fleet.refuse("key", "add")
    assert len(s3.requests) == 1


@pytest.mark.parametrize("permission", ["ListBucket", "GetObject", "PutObject", "DeleteObject"])
def test_a_missing_permission_is_named(fleet, s3, permission):
    s3.permissions.remove(permission)
    assert f"the permission s3:{permission} on" in fleet.refusal("key", "add")
    assert "fleet" not in s3.objects


def test_a_refused_head_is_explained_though_it_has_no_body(fleet, s3):
    fleet.output("key", "add")
    fleet.add_template("template")
    s3.fault = lambda request: request.key.startswith("chunks/") and error(400, "ExpiredToken")
    assert "has expired; renew it" in fleet("template", "push", "template").stderr.decode()
