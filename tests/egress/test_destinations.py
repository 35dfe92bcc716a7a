"""Which names, addresses and ports a guest reaches, and what it may claim to be talking to."""

import contextlib
import socket
import ssl
import struct

import pytest
from harness import receive_all, receive_exactly
from harness.outside import FAR, FAR6, OWN, OWN6, PRIVATE, serve

OK = (200, b"ok\n")
REQUEST = b"GET / HTTP/1.1\r\nHost: api.test\r\n\r\n"
LAST_REQUEST = b"GET / HTTP/1.0\r\n\r\n"


def client_hello(name):
    context = ssl.create_default_context()
    context.check_hostname = False
    output = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), output, server_hostname=name).do_handshake()
    return output.read()


def in_records(hello, size):
    pieces = [hello[at : at + size] for at in range(5, len(hello), size)]
    return b"".join(hello[:3] + struct.pack(">H", len(piece)) + piece for piece in pieces)


def test_only_allowed_names_are_looked_up(start, outside):
    proxy = start("API.test.:80", "*.wild.test", "gone.example", "single")
    assert [proxy.resolves(n) for n in ("api.test", "Api.Test.", "a.b.wild.test")] == [True] * 3
    assert [proxy.resolves(n) for n in ("gone.example", "single")] == [False] * 2
    for name in ("data.api.test", "wild.test", "xwild.test", "api.test.evil.test", "a b"):
        assert proxy.resolves(name) is False
        assert proxy.send(name, 80, REQUEST) == b""
    assert {*outside.queries} == {"api.test", "a.b.wild.test", "gone.example", "single"}
    assert not outside.requests


def test_ports_addresses_and_ranges(start, outside):
    proxy = start("api.test:80,8000-8100", "11.0.0.0/24:80", f"[{FAR6}]:80")
    for host in ("api.test", FAR, f"::ffff:{FAR}", FAR6):
        assert proxy.get(host) == OK
        assert proxy.send(host, 443, b"") == b""
        assert proxy.refusal()["reason"] == "no-rule"
    assert proxy.send("api.test", 8050, b"") == b""
    assert proxy.refusal().items() >= {"outcome": "failed", "error": "Connection refused"}.items()


def test_the_public_internet_is_not_the_host_or_its_network(start, outside):
    with outside.host.listen() as own:
        port = own.getsockname()[1]
        proxy = start("*", "0.0.0.0/0", "::/0", "11.0.0.0/24")
        outside.names["six.test"] = [FAR6]
        assert [proxy.get(host) for host in ("any.test", "six.test", FAR, FAR6)] == [OK] * 4
        inner = ["127.0.0.1", "::1", "::ffff:127.0.0.1", "0.0.0.0", "::", OWN, OWN6, PRIVATE]
        for number, address in enumerate(inner):
            outside.names[name := f"inner{number}.test"] = [address]
            for host in (address, name):
                assert proxy.send(host, port, REQUEST) == b""
                assert proxy.refusal()["reason"] == "address"
        for host in ("local.test", "alias.test", "host.wick.internal", "2130706433", "0x7f.1"):
            assert proxy.send(host, port, REQUEST) == b""
            assert proxy.refusal()["outcome"] == "denied"
        own.setblocking(False)
        pytest.raises(BlockingIOError, own.accept)


def test_a_rule_can_name_such_an_address(start, outside):
    outside.names["corp.test"] = [PRIVATE]
    proxy = start("corp.test")
    assert proxy.send("corp.test", 80, b"") == b""
    assert f"adding at={PRIVATE} to its rule" in proxy.refusal()["error"]
    proxy.allow(f"corp.test:80 at={PRIVATE}")
    assert (proxy.get("corp.test"), proxy.send(PRIVATE, 80, LAST_REQUEST)) == (OK, b"")
    proxy.allow("corp.test", "10.0.0.0/8")
    assert proxy.get("corp.test") == proxy.get(PRIVATE) == OK
    with outside.serve_web(outside.host.listen()) as own:
        port = own.getsockname()[1]
        proxy.allow(f"127.0.0.1:{port}", OWN, "alias.test", "10.0.0.0/8")
        for host in ("host.wick.internal", "alias.test", OWN):
            assert proxy.send(host, port, LAST_REQUEST).endswith(b"ok\n")
        assert proxy.send("10.9.0.1", port, LAST_REQUEST) == b""


def test_it_connects_only_to_an_address_that_it_checked(start, outside):
    outside.names["api.test"] = ["127.0.0.1", PRIVATE, "11.0.0.2"]
    outside.names["other.test"] = ["12.0.0.1", FAR6]  # the first has no route
    proxy = start("api.test", "other.test")
    assert proxy.get("api.test") == proxy.get("other.test") == OK
    assert [event["address"] for event in proxy.stop()] == [FAR, FAR6]


def test_tls_passes_untouched_to_the_server_that_is_named(start, outside):
    proxy = start("api.test", "other.test")
    assert proxy.get("api.test", port=443, name="API.test", roots=outside.roots) == OK
    with proxy.call("api.test", 443) as stream:
        for byte in in_records(client_hello("api.test"), 16):
            stream.send(bytes([byte]))
        assert receive_exactly(stream, 2) == b"\x16\x03"
    hello = client_hello("other.test")
    alert = b"\x15\4\3\0\2\1\0"
    others = [
        hello,
        in_records(hello, 16),
        b"\x16\4" + hello[2:],
        client_hello(None),
        alert + hello,
    ]
    with outside.far.listen() as elsewhere:
        cases = [(port, data) for port in (443, elsewhere.getsockname()[1]) for data in others]
        for port, data in [*cases, (443, b"\x80\x2e\1\3\3")]:
            assert proxy.send("api.test", port, data) == b""
            assert proxy.refusal().items() >= {"reason": "server-name", "bytes_sent": 0}.items()


@pytest.mark.parametrize(
    "request_",
    [
        b"GET / HTTP/1.1\r\nHost: other.test\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost: api.test\r\nhost: other.test\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost: api.test@other.test\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost : other.test\r\n\r\n",
        b"GET / HTTP/1.1\r\nA: b\rHost: other.test\r\n\r\n",
        b"GET http://other.test/ HTTP/1.1\r\nHost: api.test\r\n\r\n",
        b"\r\nGET / HTTP/1.1\nHost: other.test\n\n",
        b"get / HTTP/1.1\r\nHost: other.test\r\n\r\n",
        b"BREW\t/\thttp/1.1\r\nHost: other.test\r\n\r\n",
        b"CONNECT other.test:80 HTTP/1.1\r\nHost: api.test\r\n\r\n",
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        b"POST / HTTP/1.1\r\nContent-Length: 4\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        b"POST / HTTP/1.1\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        pytest.param(b"GET / HTTP/1.1\r\nA: " + b"a" * 140000, id="long"),
    ],
)
@pytest.mark.parametrize("before", [0, 2])
def test_every_request_must_name_the_allowed_host(start, outside, request_, before):
    proxy = start("api.test", "other.test")
    answers = proxy.send("api.test", 80, REQUEST * before + request_).split(b"HTTP/1.1 ")[1:]
    assert [answer[:2] for answer in answers] == [b"20"] * before + [b"40"]
    assert b"Wick's proxy: api.test: " in answers[-1]
    assert (proxy.refusal()["outcome"], len(outside.requests)) == ("denied", before)


def test_requests_in_other_spellings_pass(start, outside):
    proxy = start("api.test")
    answer = proxy.send(
        "api.test",
        80,
        b"HEAD http://API.test:80/a?b HTTP/1.1\r\nHost: api.test.:80 \r\nEmpty:\r\n"
        b"Upgrade: h2c\r\n\r\n"
        b"POST /echo HTTP/1.1\r\nExpect: 100-continue\r\nTransfer-Encoding: Chunked\r\n\r\n"
        b"3;x=y\r\nabc\r\n2\r\nde\r\n0\r\nHost: other.test\r\n\r\n" + LAST_REQUEST,
    )
    assert [part[:3] for part in answer.split(b"HTTP/1.1 ")[1:]] == [b"200", b"100", b"200", b"200"]
    first, second, _ = outside.requests
    assert (first.path, dict(first.headers)) == ("/a?b", {"Host": "api.test.:80", "Empty": ""})
    assert (second.body, second.headers["Host"]) == (b"abcde", "api.test:80")


def test_other_protocols_pass_whoever_speaks_first(start, outside):
    def greet_and_echo(connection):
        connection.sendall(b"220 hi\r\n")
        while data := connection.recv(1 << 16):
            connection.sendall(data)
        connection.sendall(b"bye")

    proxy = start("api.test")
    with serve(outside.far.listen(), greet_and_echo) as server:
        for data in (
            b"EHLO me\r\n",
            b"SSH-2.0-x\r\n",
            b"\0\0\0\x08",
            b"ping",
            b"PING",
            b"",
            b'{"a": " HTTP/"}',
            b"\x16\1\0\0\1\0",
        ):
            with proxy.call("api.test", server.getsockname()[1]) as stream:
                assert receive_exactly(stream, 8) == b"220 hi\r\n"
                stream.sendall(data)
                assert receive_exactly(stream, len(data)) == data
                stream.shutdown(socket.SHUT_WR)
                assert receive_all(stream) == b"bye"
        with proxy.call("api.test", server.getsockname()[1]) as stream:
            stream.sendall(b"get / HT")
            assert receive_exactly(stream, 16).endswith(b"get / HT")
            stream.sendall(b"TP/1.1\r\nHost: other.test\r\n\r\n")
            assert receive_all(stream) == b""
        assert proxy.refusal()["reason"] == "bad-request"


def test_new_rules_close_what_they_no_longer_allow(start, outside):
    outside.names["corp.test"] = [PRIVATE]
    proxy = start("api.test", "other.test", "git.test", "corp.test at=10.0.0.0/8", "*")
    with contextlib.ExitStack() as stack:
        hosts = ["api.test", "other.test", "corp.test", "files.test", "git.test", FAR]
        clients = [stack.enter_context(proxy.http(host)) for host in hosts[:-2]]
        clients.append(stack.enter_context(proxy.http("git.test", 443, roots=outside.roots)))
        clients.append(stack.enter_context(proxy.http(FAR)))
        for client in clients:
            client.request("GET", "/")
            assert client.getresponse().read() == b"ok\n"
        proxy.allow("api.test method=HEAD,GET", "corp.test", "files.test", "git.test method=GET")
        closed = {event["host"]: event["reason"] for event in proxy.events}
        assert closed == dict(
            zip(hosts[1:], ["no-rule", "address", "unseen", "unseen", "no-rule"], strict=True)
        )
        assert clients[1].sock.recv(1) == b""
        for method, status in (("GET", 200), ("POST", 403)):
            clients[0].request(method, "/")
            response = clients[0].getresponse()
            assert (response.status, bool(response.read())) == (status, True)


def test_calls_that_break_the_protocol_get_nowhere(start, outside):
    proxy = start("*")
    for version, purpose, port, host in [
        *[(2, 1, 80, b"api.test"), (1, 2, 80, b"api.test"), (1, 1, 0, b"api.test")],
        *[(1, 1, 80, b"a" * 256), (1, 1, 80, b""), (1, 1, 80, b"\x1b[2J\xff\n")],
    ]:
        with proxy.stream() as stream:
            stream.sendall(struct.pack("BBH256s", version, purpose, port, host))
            assert receive_all(stream) == b""
        event = proxy.refusal()
        assert (event["reason"], event["error"].isprintable()) == ("bad-call", True)
    with proxy.stream(port=54) as stream:
        assert receive_all(stream) == b""
    assert not outside.queries


def test_a_whole_response_arrives_though_stray_bytes_follow(start, outside):
    response = b"HTTP/1.1 204 No Content\r\n\r\n"

    def answer(connection):
        connection.recv(1000)
        connection.sendall(response + b"stray")

    with serve(outside.far.listen(), answer) as server:
        assert start("api.test").send("api.test", server.getsockname()[1], REQUEST) == response


def test_denials_only_take_away_from_the_rules(start, outside):
    proxy = start("*", **{"deny": ["*"], "except": ["api.test", "host.wick.internal"]})
    assert (proxy.get("api.test")[0], proxy.resolves("other.test")) == (200, False)
    assert proxy.get("api.test", headers={"Host": "other.test"})[0] == 403
    assert proxy.send(FAR, 80, b"") == proxy.send("host.wick.internal", 80, b"") == b""
    proxy.stop()
    proxy = start("*", deny=[f"{FAR}/32", "[::/0]"])
    assert proxy.send("api.test", 80, b"") == proxy.send(f"64:ff9b::{FAR}", 80, b"") == b""
    assert len(outside.requests) == 1
