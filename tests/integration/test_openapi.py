"""docs/openapi.yaml is valid, and says what the monitor's tables and replies do."""

import json
import socket
import struct
from pathlib import Path

import jsonschema
from harness import TIMEOUT, on_this
from harness.tables import inline, openapi, operations, schema_in, tables

STANDARD = Path("/usr/share/openapi-specification/schemas/v3.0/schema.json")
ANNOTATIONS = {"description", "default", "deprecated", "example", "format", "x-wick"}
FUSE_INIT = 26


def rules(schema):
    """What a schema accepts, without its notes and regardless of order."""
    kept = {key: value for key, value in schema.items() if key not in ANNOTATIONS}
    if "properties" in kept:
        kept["properties"] = {name: rules(inner) for name, inner in kept["properties"].items()}
    if "items" in kept:
        kept["items"] = rules(kept["items"])
    if "required" in kept:
        kept["required"] = sorted(kept["required"])
    return kept


def as_patch(schema):
    """The same fields, each of which may be null or left out."""

    def nullable(field):
        choices = {"enum": [*filter(None, field["enum"]), None]} if "enum" in field else {}
        return {**field, **choices, "nullable": True}

    fields = {name: nullable(field) for name, field in schema["properties"].items()}
    return {"type": "object", "additionalProperties": False, "properties": fields}


def validate(value, schema):
    """OpenAPI 3.0 has `nullable` where JSON Schema has a second type."""

    def check_type(validator, wanted, instance, schema):
        if instance is not None or not schema.get("nullable"):
            yield from draft.VALIDATORS["type"](validator, wanted, instance, schema)

    draft = jsonschema.Draft4Validator
    jsonschema.validators.extend(draft, {"type": check_type})(schema).validate(value)


def test_it_is_valid_openapi():
    jsonschema.validate(openapi(), json.loads(STANDARD.read_text()))
    names = [operation["operationId"] for operation in operations().values()]
    assert len(set(names)) == len(names)
    text = json.dumps(openapi())
    for kind, components in inline(openapi()["components"]).items():
        assert [name for name in components if f'"#/components/{kind}/{name}"' not in text] == []


def without_foreign_fields(schema):
    foreign = on_this(
        x86_64={"reg_modifiers", "vcpu_features"}, aarch64={"cpuid_modifiers", "msr_modifiers"}
    )
    fields = {
        name: rule for name, rule in schema.get("properties", {}).items() if name not in foreign
    }
    return {**schema, "properties": fields} if fields else schema


def test_it_has_the_routes_and_fields_of_the_tables_and_no_others():
    routes = tables()["routes"]
    assert operations().keys() == routes.keys()
    for name, operation in operations().items():
        route, request = routes[name], operation.get("requestBody", {})
        assert operation["x-phase"] == route["phase"], name
        assert request.get("required", False) == route["needs_body"], name
        body = route["body"]
        if name == "PATCH /machine-config":  # which is checked once it is merged, as a PUT
            body = as_patch(routes["PUT /machine-config"]["body"])
        if body is None:
            assert not request, name
        else:
            assert rules(without_foreign_fields(schema_in(request))) == rules(body), name


def test_replies_fit_their_schemas(new_monitor, network):
    def statuses():
        replies = {name: vm.request(*name.split()) for name in operations() if "GET" in name}
        for name, reply in replies.items():
            validate(reply.json, schema_in(operations()[name]["responses"][str(reply.status)]))
        return {reply.status for reply in replies.values()}

    vm = new_monitor(prefix=network.prefix)
    assert statuses() == {200, 400}
    assert vm.get("/")["wick_version"] == openapi()["info"]["version"]

    (vm.folder / "pmem").write_bytes(bytes(2 << 20))
    vm.configure().put("/pmem/a", id="a", path_on_host="pmem")
    vm.put("/entropy", rate_limiter={"ops": {"size": 1000, "refill_time": 1}})
    vm.put("/fs", tag="shared")
    vm.put("/network-interfaces/eth0", iface_id="eth0", host_dev_name="tap0")
    vm.put("/mmds/config", network_interfaces=["eth0"], ipv4_address="169.254.77.1")
    balloon = {"amount_mib": 0, "deflate_on_oom": False, "free_page_hinting": True}
    vm.put("/balloon", **balloon, stats_polling_interval_s=1)
    vm.start().sh("true")
    assert statuses() == {200}

    failure = new_monitor().request("PUT", "/snapshot/prepare", {"snapshot_path": "missing"})
    assert "fault_code" in failure.json
    validate(failure.json, schema_in(operations()["PUT /snapshot/prepare"]["responses"]["400"]))


def test_a_server_gets_the_guests_requests_in_frames(new_monitor):
    def connect_and_read_request():
        ours, theirs = socket.socketpair()
        with ours, theirs:
            body = {"socket": "fd:0"}
            validate(body, schema_in(operations()["PATCH /fs"]["requestBody"]))
            vm.put("/fs", [theirs.fileno()], "PATCH", **body)
            ours.settimeout(TIMEOUT)
            with ours.makefile("rb") as stream:
                tag, length, offset, reply_length = struct.unpack("<4I", stream.read(16))
                assert (offset, reply_length > 0) == (0, True)
                return tag, stream.read(length)

    vm = new_monitor().configure()
    assert "tag is empty" in vm.refusal("PUT", "/fs", {"tag": ""})
    vm.put("/fs", tag="shared")
    assert vm.get("/vm/config")["fs"] == {"tag": "shared"}
    vm.start().sh("mount -t virtiofs shared /mnt")
    assert "SCM_RIGHTS" in vm.refusal("PATCH", "/fs", {"socket": "a.sock"})

    tag, request = connect_and_read_request()
    assert struct.unpack_from("<2I", request) == (len(request), FUSE_INIT)
    assert connect_and_read_request() == (tag, request)
