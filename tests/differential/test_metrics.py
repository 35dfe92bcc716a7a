"""The keys of metrics lines, and the counts of API requests in them."""

import json

import pytest
from bodies import BARE_VM, FLUSH, FULL_VM, METRICS, boot


def shape(value):
    if isinstance(value, dict):
        return {key: shape(inner) for key, inner in value.items()}
    return type(value).__name__


def lines(vm):
    return [json.loads(line) for line in (vm.folder / "metrics").read_text().splitlines()]


@pytest.mark.parametrize("devices", ["bare", "full"])
def test_keys(pair, devices):
    sink = {"bare": {"metrics_path": "metrics"}, "full": METRICS}[devices]
    boot(pair.launch(), {"/metrics": sink, **{"bare": BARE_VM, "full": FULL_VM}[devices]})
    pair.accept(*FLUSH)
    pair.observe(f"metrics of a {devices} VM", lambda vm: shape(lines(vm)[-1]))


def test_counts_of_requests(pair):
    def totals(vm):
        groups = [group for group in lines(vm)[0] if "_api" in group]
        return {
            group: {key: sum(line[group][key] for line in lines(vm)) for key in lines(vm)[0][group]}
            for group in groups
        }

    pair.launch("--metrics-path", "metrics")
    for path in [*FULL_VM, "/logger", "/metrics", "/cpu-config", "/serial", "/actions", "/mmds"]:
        for method in ["PUT", "PATCH"]:
            pair.send(method, path, b"{")
    for path in ["/", "/version", "/machine-config", "/mmds", "/vm/config"]:
        pair.accept("GET", path)
    pair.send("PUT", "/boot-source", {"kernel_image_path": "missing"})
    boot(pair, FULL_VM).accept(*FLUSH)
    pair.observe("counts of requests", totals)
