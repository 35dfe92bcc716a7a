"""Where a secret goes, and where it does not."""

import base64
import json
import ssl

import pytest
from harness import receive_exactly
from harness.outside import FAR, new_secret

SECRET, OTHER = new_secret(), new_secret()
HOLDER, OTHER_HOLDER = "wick-secret-KEY-placeholder", "wick-secret-KEY2-placeholder"
STARS = "*" * len(SECRET)
BEARER = {"Authorization": f"Bearer {HOLDER}"}


def basic(text):
    return "Basic " + base64.b64encode(text.encode()).decode()


@pytest.fixture
def proxy(start):
    secrets = ["KEY@api.test", "KEY@*.wild.test", f"KEY@{FAR}", "KEY@odd.test", "KEY2@git.test"]
    proxy = start("*.test", FAR, secrets=secrets, env={"KEY": SECRET, "KEY2": OTHER})
    yield proxy
    assert SECRET not in json.dumps(proxy.stop()) + proxy.counters.read_bytes().decode("latin-1")


@pytest.mark.parametrize("host", ["api.test", "a.wild.test", FAR])
def test_it_goes_into_headers_and_comes_back_masked(proxy, outside, host):
    headers = {**BEARER, "X-Keys": f"{HOLDER},{OTHER_HOLDER},{HOLDER}", "Accept-Encoding": "gzip"}
    with proxy.http(host, 443) as client:
        client.request("POST", f"/echo?{HOLDER}", HOLDER, headers)
        response = client.getresponse()
        assert response.headers["Echo"] == f"Bearer {STARS}"
        assert f"{STARS},{OTHER_HOLDER},{STARS}" in response.read().decode()
    (seen,) = outside.requests
    assert seen.headers["Authorization"] == f"Bearer {SECRET}"
    assert seen.headers.get_all("Accept-Encoding") == ["identity"]
    assert (seen.url.query, seen.body) == (HOLDER, HOLDER.encode())
    assert proxy.stop()[0].items() >= {"requests": 1, "secrets": ["KEY"]}.items()


@pytest.mark.parametrize("form", ["{}:", "a:{}", "ab:{}", "abc:{}"])
def test_it_goes_into_basic_credentials(proxy, outside, form):
    headers = {"Authorization": basic(form.format(HOLDER))}
    body = proxy.get("api.test", "/echo", 443, headers=headers)[1]
    assert outside.requests[0].headers["Authorization"] == basic(form.format(SECRET))
    assert json.loads(body)["Authorization"].count("*") >= len(SECRET) * 4 // 3 - 1


def test_given_headers_are_those_of_the_narrowest_host_and_only_for_tls(start, outside):
    given = {"*.test": "wide", "*.wild.test": "narrow", "api.test": SECRET}
    headers = [
        {"host": host, "name": "X-Key", "value": value, "mask": [SECRET]}
        for host, value in given.items()
    ]
    proxy = start("*.test", headers=headers)
    for host, port in (
        ("other.test", 443),
        ("a.wild.test", 443),
        ("api.test", 443),
        ("api.test", 80),
    ):
        assert SECRET.encode() not in proxy.get(host, "/echo", port, headers={"x-key": "own"})[1]
    assert [seen.headers.get_all("X-Key") for seen in outside.requests] == [
        ["wide"],
        ["narrow"],
        [SECRET],
        ["own"],
    ]


def test_other_hosts_and_plain_http_get_the_placeholder(proxy, outside):
    proxy.get("other.test", "/", 443, headers=BEARER, roots=outside.roots)
    proxy.get("git.test", "/", 443, headers=BEARER)
    proxy.get("api.test", headers=BEARER)
    assert [seen.headers["Authorization"] for seen in outside.requests] == [f"Bearer {HOLDER}"] * 3
    for host in ("api.test", FAR):
        assert proxy.get(host, "/", 443, headers={**BEARER, "Host": "other.test"})[0] == 403
    assert len(outside.requests) == 3


def test_the_server_is_verified(proxy, outside):
    with outside.serve_web(outside.far.listen(), outside.certify("stranger")) as stranger:
        for host, port, cause in [
            ("api.test", stranger.getsockname()[1], "self-signed certificate"),
            ("odd.test", 443, "hostname mismatch"),
        ]:
            with pytest.raises((ConnectionError, ssl.SSLError)):
                proxy.get(host, "/", port, headers=BEARER)
            assert f"its certificate is not trusted: {cause}" in proxy.refusal()["error"]
    assert not outside.requests


def test_missing_roots_and_a_distrustful_client_are_explained(start, outside):
    env = {"KEY": SECRET, "SSL_CERT_FILE": "/nowhere"}
    proxy = start("api.test", secrets=["KEY@api.test"], env=env)
    pytest.raises((ConnectionError, ssl.SSLError), proxy.get, "api.test", "/", 443)
    assert "no root certificate in /nowhere" in proxy.refusal()["error"]
    proxy = start("api.test inspect")
    pytest.raises(ssl.SSLError, proxy.get, "api.test", "/", 443, roots=outside.roots)
    assert "TLS with the sandbox: tlsv1 alert unknown ca" in proxy.refusal()["error"]


@pytest.mark.parametrize(
    ("sent", "shown"), [(HOLDER, STARS), (SECRET[:-1], None), (OTHER[1:], None)], ids=range(3)
)
def test_a_reply_streams_by_the_word_whatever_the_secret_is(proxy, outside, sent, shown):
    """What is held back must not tell a right guess from a wrong one."""
    with proxy.http("api.test", 443) as client:
        for at in range(len(SECRET)):
            client.request("GET", f"/split?at={at}", headers={"Authorization": sent})
            response = client.getresponse()
            assert response.read1() == b"<"
            outside.go_on.release()
            assert response.read().decode() == f"{shown or sent}>"


def test_replies_that_cannot_be_masked_are_refused(proxy):
    assert proxy.get("api.test", "/zipped", 443)[0] == 200
    assert proxy.get("api.test", "/zipped", 443, headers=BEARER)[0] == 502
    assert proxy.get("api.test", "/", 443, "TRACE", BEARER)[0] == 403


def test_a_websockets_messages_are_masked_and_not_held_up(proxy, outside):
    with proxy.tls("api.test") as stream, stream.makefile("rb") as frames:
        stream.sendall(
            b"GET /socket HTTP/1.1\r\nHost: api.test\r\nConnection: Upgrade\r\n"
            b"Upgrade: websocket\r\nSec-WebSocket-Extensions: permessage-deflate\r\n"
            b"Authorization: %s\r\n\r\n" % HOLDER.encode()
        )
        assert [frames.readline() for _ in range(4)][3] == b"\r\n"
        assert frames.read(2 + len(SECRET))[2:] == STARS.encode()
        for frame in (b"\x81\3sk-", b"\x89\0", b"\x82\x7e\1\0" + b"a" * 256):
            stream.sendall(frame[:3])
            stream.sendall(frame[3:])
            assert frames.read(len(frame)) == frame
    assert "Sec-WebSocket-Extensions" not in outside.requests[0].headers
    with proxy.tls("api.test") as stream:
        stream.sendall(b"GET /socket HTTP/1.1\r\nHost: api.test\r\n\r\n")
        assert stream.recv(100) == b""
    assert proxy.refusal()["reason"] == "bad-response"


def test_large_bodies_cross_whole(proxy, outside):
    body = bytes(range(256)) * 20000
    with proxy.http("api.test", 443) as client:
        for sent in (body, iter([body[:7], body[7:]])):
            client.request("PUT", "/echo", sent)
            assert client.getresponse().read().endswith(b"}" + body)


def test_placeholders_cannot_swell_a_request_without_bound(start):
    proxy = start("api.test", secrets=["KEY@api.test"], env={"KEY": "k" * 16384})
    with proxy.tls("api.test") as stream:
        stream.sendall(b"GET / HTTP/1.1\r\nA: %s\r\n\r\n" % (HOLDER.encode() * 4000))
        assert receive_exactly(stream, 12) == b"HTTP/1.1 400"
    assert int(proxy.status("VmHWM")) < 24 << 10
