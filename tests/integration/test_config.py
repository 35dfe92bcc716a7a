"""Config files, GET /vm/config, and the logger."""

import json
import os
import re
import subprocess

import pytest
from harness import IMAGE, KERNEL, TIMEOUT, VMM
from harness.monitor import QUIET

CONFIG = {
    "boot-source": {
        "kernel_image_path": str(KERNEL),
        "boot_args": f'{QUIET} init=/bin/sh -- -c "echo cpus: $(nproc); reboot -f"',
    },
    "drives": [
        {
            "drive_id": "a-b",
            "path_on_host": str(IMAGE),
            "is_root_device": True,
            "is_read_only": True,
        }
    ],
    "machine-config": {"vcpu_count": 2, "mem_size_mib": 128},
    "balloon": None,
    "pmem": [],
    "someone-elses-key": 1,
}
TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{9}"


def run_without_api(folder, content):
    (folder / "vm.json").write_bytes(content)
    command = [VMM, "--no-api", "--config-file", "vm.json"]
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
    return subprocess.run(command, cwd=folder, timeout=TIMEOUT, **options)


def test_a_file_saved_on_windows_boots(tmp_path):
    text = json.dumps({**CONFIG, "logger": {"log_path": "log"}}, indent="\t").replace("\n", "\r\n")
    done = run_without_api(tmp_path, text.encode("utf-8-sig"))
    assert (done.returncode, "cpus: 2" in done.stdout) == (0, True), done
    assert (tmp_path / "log").read_text().endswith("exit_code=0\n")
    assert sorted(os.listdir(tmp_path)) == ["log", "vm.json"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{\r\n  "drives": [,]\r\n}', "parse JSON: line 2, column 14"),
        (b"", "parse JSON: line 1, column 0"),
        (b"[]", "must be a JSON object"),
        (b" " * (5 << 20), "it is over 4 MiB"),
        ({"boot-source": {}}, "field 'boot-source': missing field 'kernel_image_path'"),
        ({"drives": [{"id": 1}]}, "field 'drives': item 0: unknown field 'id'"),
        ({"memory-hotplug": {}}, "field 'memory-hotplug': Wick does not support this"),
        ({"vsock": {"guest_cid": 3, "uds_path": "no/v"}}, "vsock: listen on no/v: No such file"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_named(tmp_path, content, message):
    if isinstance(content, dict):
        content = json.dumps({**CONFIG, **content}).encode()
    done = run_without_api(tmp_path, content)
    assert done.returncode == 1
    assert done.stderr.startswith(f"Error: config file vm.json: {message}")


def test_what_the_api_reports_is_a_config_file(vm, new_monitor, tmp_path):
    vm.put("/entropy", rate_limiter={"ops": {"size": 1000, "refill_time": 1}})
    config = vm.configure().get("/vm/config")
    vm.kill()
    absent = ["balloon", "cpu-config", "logger", "metrics", "mmds-config", "memory-hotplug"]
    assert [config[key] for key in absent] == [None] * 6
    assert config["pmem"] == config["network-interfaces"] == []
    (tmp_path / "vm.json").write_text(json.dumps(config))
    twin = new_monitor("--config-file", tmp_path / "vm.json")
    assert (twin.get("/")["state"], twin.get("/vm/config")) == ("Running", config)
    assert twin.sh("echo alive") == "alive"


def test_what_has_no_effect_is_not_reported(vm, new_monitor):
    bucket = {"size": 1000, "one_time_burst": None, "refill_time": 1}
    vm.put("/entropy", rate_limiter={"ops": bucket, "bandwidth": {**bucket, "size": 0}})
    vm.configure().add_drive("plain", IMAGE, is_read_only=True, rate_limiter={})
    snapshot = vm.start().save()
    before = vm.get("/vm/config")
    vm.kill()
    for config in before, new_monitor().load(snapshot).get("/vm/config"):
        assert config["entropy"]["rate_limiter"] == {"ops": bucket, "bandwidth": None}
        layered, plain = config["drives"]
        assert ("layers" in layered, "layers" in plain, plain["rate_limiter"]) == (
            True,
            False,
            None,
        )


def test_logger_settings(new_monitor):
    vm = new_monitor("--id", "vm1", "--level", "off", "--start-time-us", "1")

    def logged_by_a_refusal():
        before = (vm.folder / "log").read_text()
        vm.refusal("GET", "/nowhere")
        return (vm.folder / "log").read_text().removeprefix(before)

    vm.refusal("GET", "/nowhere")
    vm.put("/logger", log_path="log")
    assert vm.output == ""
    assert re.fullmatch(rf"{TIME} \[vm1:fc_api\] Refused: GET .*\n", logged_by_a_refusal())
    vm.put("/logger", show_level=True, show_log_origin=True, level="WARNING")
    assert "level 'loud' is unknown; use Off" in vm.refusal("PUT", "/logger", {"level": "loud"})
    assert re.search(r"\[vm1:fc_api:ERROR:api/dispatch.c:\d+\] Refused", logged_by_a_refusal())
    vm.put("/logger", level="Debug", show_log_origin=False)
    assert "[vm1:fc_api:DEBUG] GET /nowhere" in logged_by_a_refusal()
    vm.put("/logger", module="devices/")
    assert logged_by_a_refusal() == ""


def test_a_log_fifo_needs_no_reader_and_a_flood_is_cut_short(vm):
    os.mkfifo(vm.folder / "fifo")
    vm.put("/logger", log_path="fifo", level="Debug")
    for _ in range(200):
        vm.refusal("PUT", "/nowhere", b"x" * 1000)
    vm.put("/logger", log_path="log")
    for _ in range(300):
        vm.refusal("GET", "/nowhere")
    assert len((vm.folder / "log").read_text().splitlines()) < 300


def test_a_bad_level_has_its_own_exit_code():
    assert subprocess.run([VMM, "--level", "loud"], capture_output=True).returncode == 152


def test_the_payload_limit_can_be_raised(new_monitor):
    vm = new_monitor("--http-api-max-payload-size", "200000")
    body = b'{"vcpu_count": 2, "mem_size_mib": 64}'.ljust(200000)
    assert vm.request("PUT", "/machine-config", body).status == 204


def test_numbers_at_their_limits_are_taken_and_those_past_them_change_nothing(new_monitor, network):
    def bucket(field):
        return lambda n: {"rate_limiter": {"ops": {"size": 1, "refill_time": 1, field: n}}}

    def card(n):
        return {"iface_id": "a", "host_dev_name": "tap0", "mtu": n}

    def balloon(field):
        return lambda n: {"amount_mib": 0, "deflate_on_oom": False, field: n}

    vm = new_monitor(prefix=network.prefix)
    for path, body, lowest, highest in [
        ("/machine-config", lambda n: {"vcpu_count": n, "mem_size_mib": 1}, 1, 32),
        ("/machine-config", lambda n: {"vcpu_count": 1, "mem_size_mib": n}, 1, 1 << 20),
        ("/balloon", balloon("amount_mib"), 0, 1 << 20),
        ("/balloon", balloon("stats_polling_interval_s"), 0, 2**16 - 1),
        ("/vsock", lambda n: {"guest_cid": n, "uds_path": "v"}, 0, 2**32 - 1),
        ("/network-interfaces/a", card, 68, 2**16 - 1),
        *(("/entropy", bucket(f), 0, 2**63 - 1) for f in ("size", "refill_time", "one_time_burst")),
    ]:
        for number in (lowest, highest):
            vm.put(path, **body(number))
        before = vm.get("/vm/config")
        for number in (lowest - 1, highest + 1, highest + 2**32 + 1, 2**64, highest + 0.5):
            vm.refusal("PUT", path, body(number))
        assert vm.get("/vm/config") == before
