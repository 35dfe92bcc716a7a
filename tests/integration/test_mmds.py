"""The metadata service, read from inside a guest whose TAP leads nowhere."""

import json

import pytest
from harness.network import GUEST

ADDRESS = "169.254.77.1"
DATA = {"latest": {"name": "wick", "zone": {"id": "é1"}, "count": 3, "list": ["a", {"b": "c"}]}}
TTL = "X-metadata-token-ttl-seconds"


def boot(vm, **config):
    vm.configure().put("/network-interfaces/eth0", iface_id="eth0", host_dev_name="tap0")
    vm.put("/mmds/config", network_interfaces=["eth0"], ipv4_address=ADDRESS, **config)
    vm.start().sh(
        f"ip address add {GUEST}/24 dev eth0; ip link set eth0 up; ip route add {ADDRESS} dev eth0"
    )
    return vm


def request(path, *headers, method="GET"):
    return "".join(f"{line}\r\n" for line in (f"{method} {path} HTTP/1.1", *headers, ""))


def ask(vm, *requests):
    """Sends them over one connection, and returns the status, headers and body of each."""
    command = vm.spawn(f"exec nc {ADDRESS} 80")
    command.write("".join(requests).encode(), last=True)
    assert command.wait() == (0, 0), command.stderr
    replies, rest = [], command.stdout
    while rest:
        head, _, rest = rest.partition(b"\r\n\r\n")
        status, *lines = head.decode().split("\r\n")
        headers = dict(line.split(": ") for line in lines)
        length = int(headers["Content-Length"])
        replies.append((int(status.split()[1]), headers, rest[:length].decode()))
        rest = rest[length:]
    return replies


def statuses(vm, *requests):
    return [status for status, _, _ in ask(vm, *requests)]


def test_version_1(new_monitor, network, tmp_path):
    (tmp_path / "data").write_bytes(json.dumps(DATA, indent=2).encode("utf-8-sig"))
    vm = boot(new_monitor("--metadata", tmp_path / "data", prefix=network.prefix))
    as_json = "Accept: application/json"
    cases = [
        (request("/"), 200, "latest/"),
        (request("/latest/"), 200, "count\nlist\nname\nzone/"),
        (request("//latest//zone/id"), 200, "é1"),
        (request("/latest/list/1/b", "X-metadata-token: wrong"), 200, "c"),
        (request("/latest/list", as_json), 200, '["a",{"b":"c"}]'),
        (request("/latest/name", as_json), 200, '"wick"'),
        (request("/latest/count"), 501, None),
        (request("/latest/gone"), 404, None),
        (request("/latest/name", method="PUT"), 404, None),
        (request("/latest", "Content-Length: 2", method="PATCH") + "{}", 405, None),
        (request("/latest", method="POST"), 501, None),
    ]
    replies = ask(vm, *(case[0] for case in cases))
    for (_, status, body), reply in zip(cases, replies, strict=True):
        assert (status, body or reply[2]) == (reply[0], reply[2])
    assert [replies[n][1]["Content-Type"] for n in (0, 4)] == ["text/plain", "application/json"]
    assert replies[9][1]["Allow"] == "GET, PUT"

    large = "".join(map(str, range(12000)))
    vm.put("/mmds", method="PATCH", latest={"name": large, "zone": None})
    fetched = vm.sh(
        f"for n in 1 2 3 4 5 6; do wget -qO /dev/shm/$n {ADDRESS}/latest/name & done; "
        "wait; cat /dev/shm/[1-6]"
    )
    assert fetched == large * 6
    assert statuses(vm, request("/latest/zone")) == [404]


def test_version_2_and_what_a_snapshot_keeps(new_monitor, network):
    vm = boot(new_monitor(prefix=network.prefix), version="V2", imds_compat=True)
    vm.put("/mmds", **DATA)

    def token_request(*headers):
        return request("/latest/api/token", *headers, method="PUT")

    def get_token(vm):
        ((status, headers, token),) = ask(vm, token_request(f"{TTL}: 21600"))
        assert (status, headers[TTL], len(token)) == (200, "21600", 48)
        return f"x-AWS-ec2-metadata-token: {token}"

    token = get_token(vm)
    assert ask(vm, request("/latest/name", token, "Accept: application/json"))[0][2] == "wick"
    assert statuses(
        vm,
        request("/latest/name"),
        request("/latest/name", token[:-1] + "g"),
        token_request(),
        token_request(f"{TTL}: 0"),
        token_request(f"{TTL}: 21601"),
        token_request(f"{TTL}: 60", "X-Forwarded-For: someone"),
        token_request("X-aws-ec2-metadata-token-ttl-seconds: 1"),
    ) == [401, 401, 400, 400, 400, 400, 200]

    snapshot, config = vm.save(), vm.get("/vm/config")["mmds-config"]
    vm.kill()
    assert "é1".encode() not in snapshot.state.read_bytes().split(b"TIME")[0]
    clone = new_monitor(prefix=network.prefix).load(snapshot)
    assert (clone.get("/mmds"), clone.get("/vm/config")["mmds-config"]) == ({}, config)
    clone.put("/mmds", name="clone")
    assert statuses(clone, request("/name", token)) == [401]
    assert ask(clone, request("/name", get_token(clone)))[0][2] == "clone"


def test_the_store_has_limits_and_stays_out_of_the_log(new_monitor):
    vm = new_monitor("--mmds-size-limit", "600", "--level", "Debug")
    assert "call PUT /mmds first" in vm.refusal("PATCH", "/mmds", {})
    assert vm.request("PUT", "/mmds", b'"a secret"').status == 204
    assert vm.get("/mmds") == "a secret"
    assert (vm.request("PUT", "/mmds", b"null").status, vm.get("/mmds")) == (204, {})
    vm.put("/mmds", a="x" * 592)
    for method, body in ("PUT", {"a": "x" * 593}), ("PATCH", {"b": 1}):
        reply = vm.request(method, "/mmds", body)
        assert (reply.status, "raise --mmds-size-limit" in reply.json["fault_message"]) == (
            413,
            True,
        )
    assert "nests more than 127 deep" in vm.refusal("PUT", "/mmds", b"[" * 128 + b"]" * 128)
    assert "maximum parsing depth" in vm.refusal("PUT", "/mmds", b"[" * 50000)
    assert vm.get("/mmds") == {"a": "x" * 592}
    assert "secret" not in vm.output


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"network_interfaces": []}, "network_interfaces is empty"),
        ({"network_interfaces": ["eth1"]}, "there is no interface 'eth1'; add it first"),
        ({"ipv4_address": "169.254.255.1"}, "give one from 169.254.1.0 to 169.254.254.255"),
        ({"ipv4_address": "169.254.77"}, "'169.254.77' is invalid"),
    ],
)
def test_a_bad_configuration(new_monitor, network, body, message):
    vm = new_monitor(prefix=network.prefix)
    vm.put("/network-interfaces/eth0", iface_id="eth0", host_dev_name="tap0")
    assert message in vm.refusal("PUT", "/mmds/config", {"network_interfaces": ["eth0"], **body})
    assert vm.get("/vm/config")["mmds-config"] is None


def test_a_started_microvm_without_the_service_has_no_store(guest):
    assert "call PUT /mmds/config before the start" in guest.refusal("PUT", "/mmds", {})
