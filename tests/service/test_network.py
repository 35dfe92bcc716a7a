import hashlib
import json
import socket
import ssl

import httpx
import pytest
from e2b import SandboxException, Secret
from service_harness import HERE, wait_for
from websockets.sync.client import connect

HOST = "host.wick.internal"
VALUE = "sk-never-in-the-sandbox"


def reaches(sandbox, *ports):
    script = f"for port in {' '.join(map(str, ports))}; do : </dev/tcp/{HOST}/$port || continue; "
    script += f"curl -so /dev/null {HOST}:$port && echo $port; done; true"
    return [int(line) for line in sandbox.commands.run(script).stdout.split()]


def serve_in(sandbox):
    sandbox.files.write("echo_server.py", (HERE / "echo_server.py").read_text())
    server = sandbox.commands.run("python3 echo_server.py 8000", background=True, timeout=0)
    assert next(iter(server))[0].startswith("listening")
    server.disconnect()


@pytest.mark.alone
def test_a_tenant_can_narrow_the_operators_policy_and_never_widen_it(service, create, upstream):
    _, first, second = upstream
    sandbox = create()
    assert reaches(sandbox, first) == []
    with pytest.raises(SandboxException, match="operator's policy"):
        create(network={"allow_out": [HOST]})

    service.start("--allow", f"{HOST}:{first}")
    sandbox.update_network({"allow_out": [HOST, "0.0.0.0/0"]})
    assert reaches(sandbox, first, second) == [first]
    assert reaches(create(allow_internet_access=False), first) == []

    service.start("--allow", HOST)
    sandbox.update_network({"allow_out": [f"{HOST}:{second}"], "deny_out": ["0.0.0.0/0"]})
    assert reaches(sandbox.fork()[0], first, second) == [second]
    sandbox.update_network({"deny_out": ["127.0.0.0/8"]})
    assert reaches(sandbox, first) == []
    sandbox.update_network({"deny_out": [f"*:{second}"]})
    assert reaches(sandbox, first, second) == [first]
    sandbox.update_network({})
    sandbox.pause()
    service.start()
    assert reaches(sandbox.connect(), first) == []


def test_a_stored_secret_reaches_the_server_in_a_header_and_nothing_else(service, create, upstream):
    def sent(sandbox):
        script = f"curl -sS -H 'Authorization: the guest' https://{HOST}:{upstream[0]}/"
        return json.loads(sandbox.commands.run(script).stdout)

    def digest(text):
        return hashlib.sha256(text.encode()).hexdigest()

    service.start("--allow", HOST)
    secret = Secret.create("Token", VALUE, {"for": "tests"})
    headers = {"Authorization": f"Bearer {Secret.fill(secret)}", "X-Plain": "plain-value"}
    headers |= {"X-Api-Key": "literal-key", "X-Authorization": "Bearer literal-token"}
    sandbox = create(network={"rules": {HOST: [{"transform": {"headers": headers}}]}})
    seen = sent(sandbox)
    assert seen["digest"] == digest(f"Bearer {VALUE}")
    assert (seen["headers"]["authorization"], seen["headers"]["x-plain"]) == (
        "Bearer " + "*" * len(VALUE),
        "plain-value",
    )
    literals = [seen["headers"][name] for name in ("x-api-key", "x-authorization")]
    assert literals == ["*" * len("literal-key"), "Bearer " + "*" * len("literal-token")]

    assert Secret.update("token", VALUE + "-2").version == 2
    assert sent(sandbox)["digest"] == digest(f"Bearer {VALUE}-2")
    sandbox.pause()
    found = service.machine.sh(
        f"grep -rl {VALUE} log home*/service home*/audit home*/sandboxes/*/*.[!0]* || :"
    )
    assert found == ""
    assert sent(sandbox.connect())["digest"] == digest(f"Bearer {VALUE}-2")
    assert (
        VALUE
        not in service("GET", f"/sandboxes/{sandbox.sandbox_id}").text
        + service("GET", "/secrets").text
    )
    assert [listed.name for listed in Secret.list().next_items()] == ["token"]
    assert Secret.destroy("token")
    assert sent(sandbox)["digest"] == digest("the guest")

    for name, value in (
        ("Host", "x"),
        ("X-HTTP-Method-Override", "DELETE"),
        ("A", "b\r\nC: d"),
        ("A", "${e2b.secrets.missing}"),
    ):
        with pytest.raises(SandboxException, match="400"):
            sandbox.update_network({"rules": {HOST: [{"transform": {"headers": {name: value}}}]}})


def test_a_guests_port_is_reached_by_name_with_a_token_and_wakes_it(service, create):
    service.start("--idle", "1")
    sandbox = create()
    serve_in(sandbox)
    name = {"Host": sandbox.get_host(8000)}
    both = name | {"E2B-Traffic-Access-Token": sandbox.traffic_access_token}
    assert name["Host"] == f"8000-{sandbox.sandbox_id}.localhost:{service.machine.service_port}"
    assert service.http.get("/", headers=name).status_code == 403
    wait_for(lambda: service.states()[sandbox.sandbox_id] == "paused", "hibernation")

    reply = service.http.post("/a%20b?c=%00", headers=both, content=iter([b"x" * 300_000, b"y"]))
    seen = reply.json()
    assert (seen["path"], seen["bytes"], seen["headers"]["host"]) == (
        "/a%20b?c=%00",
        300_001,
        name["Host"],
    )
    assert sandbox.traffic_access_token not in reply.text
    assert "wick-fleet" not in reply.text + str(reply.headers)
    assert reply.headers.get_list("Set-Cookie") == ["a=1", "b=2"]
    assert service.http.head("/teapot", headers=both).status_code == 418
    assert service.http.get("/garbage", headers=both).status_code == 502
    assert service.http.get("/interim", headers=both).status_code == 502
    closed = service.http.get("/", headers=both | {"Host": sandbox.get_host(8001)})
    assert (closed.status_code, "port is not open" in closed.text) == (502, True)


@pytest.mark.parametrize("scheme", ["ws", pytest.param("wss", marks=pytest.mark.alone)])
def test_a_public_port_carries_a_websocket_with_and_without_tls(service, create, scheme):
    sandbox = create(network={"allow_public_traffic": True, "mask_request_host": "inner:${PORT}"})
    serve_in(sandbox)
    name, port, secure = sandbox.get_host(8000), service.machine.service_port, {}
    if scheme == "wss":
        roots = ssl.create_default_context(cadata=service.machine.sh("cat roots"))
        secure = {"ssl": roots, "server_hostname": HOST}
        assert "https://" in service.start("--tls-cert", "roots", "--tls-key", "key")
    with httpx.Client(verify=secure.get("ssl", True), trust_env=False, timeout=None) as client:
        url = f"{scheme.replace('ws', 'http')}://127.0.0.1:{port}"
        assert client.get(url, headers={"Host": name}).json()["headers"]["host"] == "inner:8000"
        assert (
            client.get(f"{url}/contexts", headers={"Host": sandbox.get_host(49999)}).status_code
            == 403
        )
    plain = socket.create_connection(("127.0.0.1", port))
    with connect(f"{scheme}://{name}/", sock=plain, **secure) as peer:
        assert peer.recv() == "hello"
        peer.send("echo")
        assert peer.recv() == "echo"
