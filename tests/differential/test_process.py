"""Flags, config files, exit codes and threads."""

import os
import shlex
import signal
import subprocess
from pathlib import Path

from bodies import (
    BALLOON,
    BARE_VM,
    BOOT,
    CPU,
    DRIVE,
    HOTPLUG,
    LOGGER,
    MACHINE,
    METRICS,
    MMDS,
    NIC,
    PMEM,
    ROOT,
    VSOCK,
    boot,
)
from differences import brief
from harness import wait_for
from harness.monitor import QUIET, connect, read_reply, request_bytes
from pair import describe, sort_devices

SOCKET = "--api-sock api.sock"
CONFIG = {"boot-source": BOOT, "drives": [ROOT]}


def outcome(side, folder, arguments, path):
    """How a program ends, or else what it answers."""

    def ended_or_answered():
        if process.poll() is not None:
            return {"status": f"exit {process.returncode}"}
        if not (connection := connect(folder / "api.sock")):
            return None
        with connection:
            try:
                connection.sendall(request_bytes("GET", path))
                return sort_devices(describe(read_reply(connection)))
            except ConnectionError:
                return None

    (folder / "api.sock").unlink(missing_ok=True)
    (folder / "vsock.sock").unlink(missing_ok=True)
    quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
    command = [*side.network.prefix, side.program, *arguments]
    with subprocess.Popen(command, cwd=folder, **quiet) as process:
        try:
            return wait_for(ended_or_answered, f"{command}")
        finally:
            process.kill()


def run(pair, flags, label=None, path="/"):
    sides = zip(pair.sides, pair.folders, strict=True)
    outcomes = [outcome(side, folder, shlex.split(flags), path) for side, folder in sides]
    label = label or "flags " + brief(flags.removeprefix(f"{SOCKET} "))[1:-1]
    pair.difference_log.compare("command lines", label, *outcomes)


FLAGS = [
    "--help", "-h", "--version", "--snapshot-version", "--nonsense --help", "--nonsense --version",
    "--nonsense", "-x", "word", "-- --nonsense", "--id", "--id=a", "--id a --id b", "--id --level",
    "--id a-1", "--id -a", "--id a_1", "--id ''", "--id é", f"--id {'x' * 64}", f"--id {'x' * 65}",
    "--boot-timer", "--boot-timer --boot-timer", "--boot-timer yes", "--enable-pci",
    "--no-seccomp", "--seccomp-filter missing", "--seccomp-filter disk",
    "--no-seccomp --seccomp-filter disk", "--no-api", "--config-file missing",
    "--config-file folder", "--log-path log", "--log-path no/such", "--log-path folder",
    "--level Debug", "--level warning", "--level OFF", "--level loud", "--module a",
    "--show-level --show-log-origin", "--metrics-path metrics", "--metrics-path no/such",
    "--metadata missing", "--metadata disk", "--metadata data --mmds-size-limit 3",
    "--metadata data --http-api-max-payload-size 3",
    "--describe-snapshot missing", "--describe-snapshot disk", "--describe-snapshot",
    *(f"{flag} {value}"
      for flag in ["--http-api-max-payload-size", "--mmds-size-limit", "--start-time-us",
                   "--start-time-cpu-us", "--parent-cpu-time-us"]
      for value in [0, 1000, 1 << 32, "many"]),
]  # fmt: skip


def test_flags(pair):
    pair.write("data", {"a": "b"})
    for flags in FLAGS:
        run(pair, f"{SOCKET} {flags}")
    run(pair, f"{SOCKET} --metadata data", path="/mmds")
    for path in ["disk", "no/such", "x" * 108]:
        run(pair, f"--api-sock {path}")


def test_limits_set_by_flags(pair):
    pair.launch("--http-api-max-payload-size", "60000")
    pair.send("PUT", "/mmds", "x" * 59998)
    pair.launch("--mmds-size-limit", "60000", "--metrics-path", "metrics")
    pair.send("PUT", "/metrics", METRICS)
    pair.accept("PUT", "/mmds", {"a": "x" * 40000})
    for size in [19000, 21000]:
        pair.send("PATCH", "/mmds", {"b": "x" * size})


EVERYTHING = {
    "drives": [DRIVE, ROOT],
    "machine-config": MACHINE,
    "cpu-config": CPU,
    "network-interfaces": [NIC],
    "pmem": [PMEM],
    "vsock": VSOCK,
    "balloon": BALLOON,
    "entropy": {},
    "mmds-config": MMDS,
    "logger": LOGGER,
    "metrics": METRICS,
}
NOT_LISTS = [key for key, value in EVERYTHING.items() if not isinstance(value, list)]
CONFIG_FILES = {
    "the least": CONFIG,
    "everything": CONFIG | EVERYTHING,
    "nulls": CONFIG | dict.fromkeys([*NOT_LISTS, "memory-hotplug"]),
    "null for a list": CONFIG | {"network-interfaces": None},
    "no boot-source": {"drives": []},
    "no drives": {"boot-source": BOOT},
    "an unknown key": CONFIG | {"unknown": 1, "serial": 1},
    "an unknown field": CONFIG | {"vsock": {**VSOCK, "unknown": 1}},
    "half a machine": CONFIG | {"machine-config": {"vcpu_count": 1}},
    "a hyphen in an id": CONFIG | {"drives": [{**ROOT, "drive_id": "a-b"}]},
    "one id twice": CONFIG | {"drives": [ROOT, DRIVE, {**DRIVE, "path_on_host": "disk2"}]},
    "two roots": CONFIG | {"drives": [ROOT, {**DRIVE, "is_root_device": True}]},
    "a template's path": CONFIG | {"cpu-config": "template"},
    "a missing template": CONFIG | {"cpu-config": "missing"},
    "MMDS and no interface": CONFIG | {"mmds-config": MMDS},
    "memory-hotplug": CONFIG | {"memory-hotplug": HOTPLUG},
    "a bad level": CONFIG | {"logger": {"level": "loud"}},
    "a syntax error": "{",
}


def test_config_files(pair):
    pair.write("template", CPU)
    for name, content in CONFIG_FILES.items():
        pair.write("vm.json", content)
        run(pair, f"{SOCKET} --config-file vm.json", f"a config file with {name}", "/vm/config")


def test_how_a_guest_ends_the_process(pair):
    for name, ending in {
        "a reboot": "init=/bin/reboot -- -f",
        "a panic": "init=/bin/false",
        "a triple fault": "reboot=t init=/bin/false",
    }.items():
        source = {"kernel_image_path": "kernel", "boot_args": f"{QUIET} {ending}"}
        pair.write("vm.json", CONFIG | {"boot-source": source})
        run(pair, f"{SOCKET} --no-api --config-file vm.json", name)


def test_ctrl_alt_del_and_thread_names(pair):
    def thread_names(vm):
        tasks = Path(f"/proc/{vm.process.pid}/task").iterdir()
        names = ((task / "comm").read_text().strip() for task in tasks)
        return sorted(name for name in names if name.startswith("fc_"))

    boot(pair.launch(), {"/machine-config": MACHINE, **BARE_VM})
    pair.observe("thread names", thread_names)
    for vm in pair.monitors:
        vm.sh("until grep -q 'AT Raw' /proc/bus/input/devices; do :; done")
    pair.accept("PUT", "/actions", {"action_type": "SendCtrlAltDel"})
    pair.observe("the exit code after Ctrl-Alt-Del", lambda vm: vm.exit_code())


def test_signals(pair):
    def send(number):
        pair.launch().accept("GET", "/")
        for vm in pair.monitors:
            os.kill(vm.process.pid, number)

    for name in ["SYS", "BUS", "SEGV", "XFSZ", "XCPU", "HUP", "ILL", "TERM", "INT"]:
        send(signal.Signals[f"SIG{name}"])
        pair.observe(f"the exit code after SIG{name}", lambda vm: vm.exit_code())
    send(signal.SIGPIPE)
    pair.accept("GET", "/")
