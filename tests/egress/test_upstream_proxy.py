"""Connections through the host's own HTTP proxy."""

import base64
import socket

import pytest
from harness.outside import FAR, PRIVATE, Handler, in_background, serve

OK = (200, b"ok\n")
CREDENTIALS = "Basic " + base64.b64encode(b"me:p@ss").decode()


def pump(source, sink):
    while data := source.recv(1 << 16):
        sink.sendall(data)
    sink.shutdown(socket.SHUT_WR)


@pytest.fixture
def upstream(outside):
    """Yields a proxy's URL, and the CONNECTs it has seen. It answers plain requests itself."""
    seen = []

    class Upstream(Handler):
        def do_CONNECT(self):
            seen.append(self.path)
            self.close_connection = True
            if self.headers["Proxy-Authorization"] != CREDENTIALS:
                self.reply(status=407)
                return
            with outside.far.connect(FAR, 443) as server:
                self.wfile.write(b"HTTP/1.0 200 Connection established\r\n\r\n")
                in_background(pump, server, self.connection)
                pump(self.connection, server)

    with serve(outside.host.listen(), lambda stream: Upstream(stream, None, outside)) as listener:
        yield f"http://me:p%40ss@local.test:{listener.getsockname()[1]}/", seen


def test_tls_goes_through_connect_and_plain_http_as_whole_urls(start, outside, upstream):
    url, seen = upstream
    outside.names["other.test"] = []  # only the upstream proxy knows it
    env = {"HTTPS_PROXY": url, "http_proxy": url, "KEY": "the-value"}
    proxy = start("*.test", secrets=["KEY@api.test"], env=env)
    assert proxy.resolves("other.test")
    assert proxy.get("other.test", "/", 443, roots=outside.roots) == OK
    assert proxy.get("api.test", "/", 443, headers={"A": "wick-secret-KEY-placeholder"}) == OK
    assert proxy.get("other.test", "/a", headers={"Proxy-Authorization": "mine"}) == OK
    assert seen == ["other.test:443", "api.test:443"]
    _, secret, plain = outside.requests
    assert (secret.headers["A"], secret.headers["Proxy-Authorization"]) == ("the-value", None)
    assert plain.path == "http://other.test:80/a"
    assert plain.headers.get_all("Proxy-Authorization") == [CREDENTIALS]


def test_the_rules_hold_and_no_proxy_is_followed(start, outside, upstream):
    url, seen = upstream
    outside.names["corp.test"] = [FAR, PRIVATE]
    env = {"https_proxy": url, "no_proxy": "localhost, .wild.test,11.0.0.0/8"}
    proxy = start("corp.test", "*.wild.test", FAR, env=env)
    assert proxy.send("corp.test", 443, b"") == proxy.send("api.test", 443, b"") == b""
    for host in ("a.wild.test", FAR):
        assert proxy.get(host, "/", 443, roots=outside.roots) == OK
    assert not seen


@pytest.mark.parametrize("narrowing", [{}, {"deny": ["*"], "except": ["api.test", "intranet"]}])
def test_for_the_public_internet_it_gets_the_address_that_was_checked(
    start, outside, upstream, narrowing
):
    url, seen = upstream
    proxy = start("*", env={"https_proxy": url, "http_proxy": url}, **narrowing)
    assert proxy.get("api.test", "/", 443, roots=outside.roots) == OK
    for name in ("localhost", "a.localhost", "intranet"):
        assert proxy.send(name, 443, b"") == proxy.send(name, 80, b"") == b""
    assert seen == [f"{FAR}:443"]


def test_its_password_is_masked(start, upstream):
    proxy = start("api.test", env={"http_proxy": upstream[0]})
    assert b'"Basic *********' in proxy.get("api.test", "/echo")[1]
    assert proxy.get("api.test", method="TRACE")[0] == 403


def test_a_resolver_that_is_silent_holds_nothing_up_for_good(start, outside, upstream):
    outside.names["api.test"] = None
    proxy = start("api.test", env={"https_proxy": upstream[0]})
    assert proxy.get("api.test", "/", 443, roots=outside.roots) == OK


def test_its_failures_are_told_without_the_password(start, upstream):
    for url, cause in [
        (upstream[0].replace("%40", "!"), "the host's proxy answered 'HTTP/1.1 407"),
        ("socks5://me:p!ss@local.test", "https_proxy is not of the form"),
        ("me:p!ss@127.0.0.1:1", "the host's proxy: Connection refused"),
        ("http://me:p!ss@gone.example", "the host's proxy, gone.example: "),
    ]:
        proxy = start("api.test", env={"https_proxy": url})
        assert proxy.send("api.test", 443, b"") == b""
        error = proxy.refusal()["error"]
        assert (cause in error, "p!ss" in error) == (True, False), error
