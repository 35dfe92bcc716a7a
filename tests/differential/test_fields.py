"""Each field of each route: absent, null, mistyped and at its limits."""

import pytest
from bodies import (
    BALLOON,
    BOOT,
    BUCKET,
    CPU,
    DRIVE,
    FULL_VM,
    HOTPLUG,
    LIMITER,
    LOAD,
    LOGGER,
    MACHINE,
    METRICS,
    MMDS,
    NIC,
    PMEM,
    VSOCK,
    boot,
)
from variants import variants

# All limiters are one type, so its inside is tried only on /entropy and on PATCH /pmem.
LIMITERS = {"rate_limiter", "rx_rate_limiter", "tx_rate_limiter"}


def sweep(pair, method, path, body, opaque=LIMITERS, shown_by="/vm/config", restart=None):
    for label, variant in variants(body, opaque):
        theirs, ours = pair.change(method, path, variant, f"{method} {path} {label}", shown_by)
        if restart and (204 in (theirs, ours) or theirs != ours):
            restart()
        elif theirs != ours:
            pair.accept(method, path, body)  # which makes them alike again


@pytest.mark.parametrize(
    ("method", "path", "body", "opaque"),
    [
        ("PUT", "/machine-config", MACHINE, ()),
        ("PATCH", "/machine-config", MACHINE, ()),
        ("PUT", "/cpu-config", CPU, ()),
        ("PUT", "/boot-source", BOOT, ()),
        ("PUT", "/drives/data", DRIVE, LIMITERS),
        ("PUT", "/network-interfaces/eth0", NIC, LIMITERS),
        ("PUT", "/pmem/pm", PMEM, LIMITERS),
        ("PUT", "/vsock", VSOCK, ()),
        ("PUT", "/balloon", BALLOON, ()),
        ("PUT", "/entropy", {"rate_limiter": LIMITER}, {"ops"}),
        ("PUT", "/serial", {"serial_out_path": "console", "rate_limiter": BUCKET}, ()),
        ("PUT", "/logger", LOGGER, ()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_before_the_start(pair, method, path, body, opaque):
    sweep(pair.launch(), method, path, body, opaque)


def test_mmds_config(pair):
    pair.launch().accept("PUT", "/network-interfaces/eth0", NIC)
    sweep(pair, "PUT", "/mmds/config", MMDS)


def test_metrics_which_are_set_only_once(pair):
    sweep(pair.launch(), "PUT", "/metrics", METRICS, restart=pair.launch)


def test_memory_hotplug(pair):
    pair.launch().send("PUT", "/hotplug/memory", HOTPLUG)


def test_load_where_it_is_refused_in_any_case(pair):
    """The wrong-phase phrase tells a body that was parsed from one that was not."""
    boot(pair.launch(), FULL_VM)
    sweep(pair, "PUT", "/snapshot/load", LOAD)


def test_after_the_start(pair):
    boot(pair.launch(), FULL_VM)
    for path, body in {
        "/drives/data": {"drive_id": "data", "path_on_host": "disk2", "rate_limiter": LIMITER},
        "/network-interfaces/eth0": {
            "iface_id": "eth0",
            "rx_rate_limiter": LIMITER,
            "tx_rate_limiter": LIMITER,
        },
        "/balloon/statistics": {"stats_polling_interval_s": 2},
        "/balloon/hinting/start": {"acknowledge_on_stop": True},
    }.items():
        sweep(pair, "PATCH", path, body)
    sweep(pair, "PATCH", "/pmem/pm", {"id": "pm", "rate_limiter": LIMITER}, {"bandwidth"})
    sweep(pair, "PUT", "/actions", {"action_type": "FlushMetrics"})
    sweep(pair, "PATCH", "/vm", {"state": "Paused"}, shown_by="/")
    # Paused, the guest is not squeezed out of its memory.
    pair.accept("PATCH", "/vm", {"state": "Paused"})
    sweep(pair, "PATCH", "/balloon", {"amount_mib": 0}, shown_by="/balloon")
