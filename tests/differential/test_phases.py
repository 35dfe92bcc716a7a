"""Each route in each phase, and the rules that span requests."""

import pytest
from bodies import (
    BALLOON,
    BARE_VM,
    BOOT,
    CPU,
    CREATE,
    DRIVE,
    FLUSH,
    FULL_VM,
    HOTPLUG,
    LOAD,
    LOGGER,
    MACHINE,
    METRICS,
    MMDS,
    NIC,
    PAUSE,
    PMEM,
    RESUME,
    ROOT,
    START,
    VSOCK,
    boot,
    configure,
)

READS = ["/", "/version", "/vm/config", "/machine-config", "/balloon", "/mmds", "/hotplug/memory"]
SET_UP = {**FULL_VM, "/cpu-config": CPU, "/serial": {}, "/logger": LOGGER, "/metrics": METRICS}
LIVE = [
    ("PATCH", "/drives/data", {"drive_id": "data", "path_on_host": "disk2"}),
    ("PATCH", "/drives/data", {"drive_id": "data"}),
    ("PATCH", "/network-interfaces/eth0", {"iface_id": "eth0"}),
    ("PATCH", "/pmem/pm", {"id": "pm"}),
    ("PATCH", "/balloon", {"amount_mib": 0}),
    ("PATCH", "/balloon/statistics", {"stats_polling_interval_s": 1}),
    ("PATCH", "/balloon/hinting/stop", None),
    ("PATCH", "/hotplug/memory", {"requested_size_mib": 0}),
    ("PATCH", "/mmds", {"a": 1}),
    ("PUT", "/mmds", {"a": 2}),
    ("DELETE", "/drives/data", None),
    ("DELETE", "/network-interfaces/eth0", None),
    ("DELETE", "/pmem/pm", None),
    FLUSH,
]


def try_every_route(pair, phase):
    def send(method, path, body=None):
        pair.send(method, path, body, f"{phase}, {method} {path}")

    for path in READS:
        send("GET", path)
    for request in LIVE:
        send(*request)
    send("PATCH", "/machine-config", {"vcpu_count": 1})
    for path, body in SET_UP.items():
        send("PUT", path, body)
    send("PUT", "/snapshot/load", LOAD)
    send("PUT", "/snapshot/create", CREATE)
    for path in READS:
        send("GET", path)


def test_before_the_start(pair):
    pair.launch()
    for request in [START, PAUSE, RESUME, ("PUT", "/actions", {"action_type": "SendCtrlAltDel"})]:
        pair.send(*request)
    pair.send("PATCH", "/balloon/hinting/start")
    for path in ["/balloon/statistics", "/balloon/hinting/status"]:
        pair.send("GET", path)
    try_every_route(pair.launch(), "fresh")
    try_every_route(pair, "configured")


@pytest.mark.parametrize("devices", ["bare", "full"])
def test_after_the_start(pair, devices):
    boot(pair.launch(), {"bare": BARE_VM, "full": FULL_VM}[devices])
    for phase, request in {"running": RESUME, "paused": PAUSE}.items():
        for _ in range(2):
            pair.accept(*request)
        try_every_route(pair, f"{devices} and {phase}")
        pair.send(*START)
        pair.send("PUT", "/hotplug/memory", HOTPLUG)


def test_the_balloon_of_a_running_guest(pair):
    def statistics(vm):
        return sorted(vm.get("/balloon/statistics"))

    boot(pair.launch(), FULL_VM).accept(*PAUSE)
    pair.observe("the keys of GET /balloon/statistics", statistics)
    for step in ["start", "start", "stop", "start"]:
        pair.change("PATCH", f"/balloon/hinting/{step}", shown_by="/balloon/hinting/status")

    plain = {"amount_mib": 0, "deflate_on_oom": False}
    boot(pair.launch(), {**BARE_VM, "/balloon": plain})
    pair.send("GET", "/balloon/statistics")
    pair.send("GET", "/balloon/hinting/status")
    pair.send("PATCH", "/balloon/hinting/start")
    pair.send("PATCH", "/balloon/hinting/stop")
    for interval in [0, 1]:
        pair.change("PATCH", "/balloon/statistics", {"stats_polling_interval_s": interval})


def put(path, body, **changes):
    return "PUT", path, {**body, **changes}


def drive(name, path, **changes):
    body = {"drive_id": name, "path_on_host": path, "is_root_device": False}
    return put(f"/drives/{name}", body, **changes)


def nic(name, tap, **changes):
    return put(f"/network-interfaces/{name}", {"iface_id": name, "host_dev_name": tap}, **changes)


def machine(method="PATCH", **fields):
    return method, "/machine-config", fields


# Each runs on new monitors. Where they part, it is at the last request.
SEQUENCES = {
    "smt": [machine(smt=True), machine(vcpu_count=3), machine(vcpu_count=4), machine(smt=False)],
    "PUT resets the machine": [
        put("/machine-config", MACHINE, smt=True, huge_pages="2M"),
        machine("PUT", vcpu_count=1, mem_size_mib=64),
    ],
    "an empty PATCH": [machine(), machine(smt=None), machine(cpu_template="None")],
    "odd sizes of huge pages": [
        machine(mem_size_mib=129, huge_pages="2M"),
        machine(mem_size_mib=129, huge_pages="Transparent"),
        machine(huge_pages="2M"),
        machine(mem_size_mib=129),
    ],
    "a balloon on huge pages": [machine(huge_pages="2M"), put("/balloon", BALLOON)],
    "huge pages under a balloon": [put("/balloon", BALLOON), machine(huge_pages="2M")],
    "RAM under the balloon": [
        put("/balloon", BALLOON, amount_mib=100),
        machine(mem_size_mib=99),
        machine(mem_size_mib=100),
    ],
    "a custom template": [
        put("/cpu-config", CPU),
        machine(cpu_template="None"),
        put("/cpu-config", {}),
    ],
    "the root goes first": [
        drive("a", "disk"),
        drive("b", "disk2"),
        put("/drives/root", ROOT),
        drive("a", "disk", is_root_device=True),
        put("/drives/root", ROOT, is_root_device=False),
        drive("b", "disk2", is_root_device=True),
    ],
    "a pmem root after a drive": [
        put("/drives/root", ROOT),
        put("/pmem/pm", PMEM, root_device=True),
    ],
    "a root drive after pmem": [put("/pmem/pm", PMEM, root_device=True), put("/drives/root", ROOT)],
    "two pmem roots": [
        put("/pmem/pm", PMEM, root_device=True),
        put("/pmem/b", PMEM, id="b", path_on_host="pmem2", root_device=True),
    ],
    "two readers": [drive(name, "disk", is_read_only=True) for name in "ab"],
    "two writers": [drive(name, "disk") for name in "ab"],
    "one id for two kinds": [drive("a", "disk"), nic("a", "tap0"), put("/pmem/a", PMEM, id="a")],
    "eighteen devices": [drive(f"d{i}", "disk", is_read_only=True) for i in range(18)],
    "a long id": [drive("x" * 255, "disk"), drive("x" * 256, "disk2")],
    "ids": [drive(name, "disk", is_read_only=True) for name in ["A_1", "_", "a-b", "a.b", "é"]],
    "a vhost-user drive": [
        put("/drives/v", {"drive_id": "v", "is_root_device": False, "socket": "vhost.sock"})
    ],
    "one MAC twice": [
        nic("a", "tap0", guest_mac="06:00:00:00:00:0a"),
        nic("b", "tap1", guest_mac="06:00:00:00:00:0A"),
        nic("a", "tap1", guest_mac="06:00:00:00:00:0a"),
    ],
    "one TAP twice": [nic("a", "tap0"), nic("b", "tap0")],
    "a replaced interface": [nic("a", "tap0"), nic("b", "tap1"), nic("a", "tap2")],
    "MMDS moves": [
        put("/mmds/config", MMDS),
        put("/network-interfaces/eth0", NIC),
        nic("eth1", "tap1"),
        put("/mmds/config", MMDS, network_interfaces=["eth1", "eth0"]),
        put("/mmds/config", MMDS, network_interfaces=["eth1"]),
        nic("eth1", "tap1"),
    ],
    "vsock moves": [put("/vsock", VSOCK, uds_path=path) for path in ["a.sock", "b.sock", "a.sock"]],
    "metrics twice": [put("/metrics", METRICS)] * 2,
    "a failed start": [
        put("/boot-source", BOOT, kernel_image_path="disk"),
        START,
        put("/drives/data", DRIVE),
    ],
    "too little RAM": [put("/boot-source", BOOT), machine(mem_size_mib=2), START],
    "a full command line": [
        put("/boot-source", BOOT, boot_args="x" * 2040),
        put("/drives/root", ROOT),
        START,
    ],
    "an unknown CPUID leaf": [
        put("/boot-source", BOOT),
        put("/cpu-config", {"cpuid_modifiers": [{**CPU["cpuid_modifiers"][0], "leaf": "0x12345"}]}),
        START,
    ],
    "a missing capability": [
        put("/boot-source", BOOT),
        put("/cpu-config", {"kvm_capabilities": ["100000"]}),
        START,
    ],
}


def test_sequences(pair):
    for name, requests in SEQUENCES.items():
        pair.launch()
        for step, request in enumerate(requests, 1):
            pair.change(*request, label=f"{name}, step {step}")


def test_what_may_precede_a_load(pair):
    """A load that is let through finds no file, and ends the process."""
    for path, body in {**SET_UP, "/mmds": {}}.items():
        pair.launch().send("PUT", path, body)
        pair.send("PUT", "/snapshot/load", LOAD, f"a load after {path}")
        pair.observe(f"alive after {path} and a load", is_alive)


def is_alive(vm):
    try:
        return vm.request("GET", "/").status == 200
    except ConnectionError:
        return False


def test_the_mmds_store(pair):
    pair.launch("--mmds-size-limit", "100")
    values = [
        {},
        [],
        [1, [2]],
        "text",
        1,
        -1.5,
        1e300,
        True,
        {"é": "\U0001f600", "": {"a/b": None}},
    ]
    texts = [b"null", b'{"a":1,"a":2}', b'"a\\u0000b"', b"18446744073709551615", b"1e999", b"{"]
    for body in [*values, *texts, "x" * 98, "x" * 99, b" " * 200 + b"{}"]:
        label = f"PUT /mmds {body.decode().strip()}" if isinstance(body, bytes) else None
        pair.change("PUT", "/mmds", body, label, shown_by="/mmds")
    for patch in [
        {"a": {"b": 1, "c": None}},
        {"a": {"b": None, "d": [None]}},
        {"a": 1},
        {"a": {"e": {}}},
        {"big": "x" * 99},
        [1],
        {"a": 1},
        "text",
    ]:
        pair.change("PATCH", "/mmds", patch, shown_by="/mmds")
        pair.send("GET", "/mmds")

    configure(pair.launch(), {"/mmds": {}})
    for depth in [100, 127, 128, 3000]:
        pair.send("PUT", "/mmds", b"[" * depth + b"]" * depth, f"PUT /mmds nested {depth} deep")
