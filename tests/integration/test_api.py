"""The routes: what they take, and that a refusal explains itself and changes nothing."""

import os

import pytest
from harness import IMAGE, KERNEL, on_this
from harness.monitor import QUIET, connect

DEFAULT_MACHINE = {
    "vcpu_count": 1,
    "mem_size_mib": 128,
    "smt": False,
    "track_dirty_pages": False,
    "huge_pages": "None",
}
DRIVE = {"drive_id": "a", "path_on_host": IMAGE, "is_root_device": False, "is_read_only": True}
LOAD = {"snapshot_path": "s", "mem_file_path": "m"}
BEFORE_BOOT = [
    ("PUT", "/machine-config", DEFAULT_MACHINE),
    ("PATCH", "/machine-config", {"vcpu_count": 2}),
    ("PUT", "/boot-source", {"kernel_image_path": KERNEL}),
    ("PUT", "/drives/a", DRIVE),
    ("PUT", "/vsock", {"guest_cid": 3, "uds_path": "other.sock"}),
    ("PUT", "/actions", {"action_type": "InstanceStart"}),
]


def test_instance_info(new_monitor):
    info = new_monitor("--id", "my-vm").get("/")
    expected = {"id": "my-vm", "state": "Not started", "app_name": "Firecracker"}
    assert info.items() >= {**expected, "vmm_version": "1.16.0"}.items()


def test_put_resets_the_machine_and_patch_amends_it(vm):
    assert vm.get("/machine-config") == DEFAULT_MACHINE
    vm.put("/machine-config", vcpu_count=4, mem_size_mib=512, track_dirty_pages=True)
    vm.put("/machine-config", method="PATCH", mem_size_mib=64, track_dirty_pages=None)
    changed = {"vcpu_count": 4, "mem_size_mib": 64, "track_dirty_pages": True}
    assert vm.get("/machine-config") == {**DEFAULT_MACHINE, **changed}
    vm.put("/machine-config", vcpu_count=1, mem_size_mib=128)
    assert vm.get("/machine-config") == DEFAULT_MACHINE


def machine(**changes):
    return "PUT", "/machine-config", {"vcpu_count": 2, "mem_size_mib": 256, **changes}


def boot(**changes):
    return "PUT", "/boot-source", {"kernel_image_path": KERNEL, **changes}


def drive(path="/drives/a", **changes):
    return "PUT", path, {**DRIVE, **changes}


REFUSALS = [
    (("GET", "/nowhere"), "GET /nowhere: there is no such route; check"),
    (("DELETE", "/vsock"), "DELETE /vsock: there is no such route"),
    (("PUT", "/mmds/confg", {}), "PUT /mmds/confg: there is no such route"),
    (("GET", "/balloon/statistic"), "there is no such route"),
    (("PATCH", "/balloon/statistic", {"amount_mib": 0}), "there is no such route"),
    (("DELETE", "/drives/a"), "unplug a drive: Wick does not support hot-plug; "),
    (("PUT", "/hotplug/memory", {}), "set up hot-plugged memory: Wick does not support"),
    (("GET", "/", {}), "GET takes no body; leave it out"),
    (("PUT", "/machine-config"), "the request has no body; send JSON"),
    (("PUT", "/machine-config", b'{\n"vcpu_count": 2,}'), "parse JSON: line 2, column 17"),
    (("PUT", "/machine-config", b'{"smt": true, "smt": true}'), "duplicate object key"),
    (("PUT", "/machine-config", "{}".encode("utf-16")), "the text is UTF-16; save it as UTF-8"),
    (("PUT", "/machine-config", b'{"\xff": 1}'), "unable to decode byte 0xff"),
    (("PUT", "/machine-config", b"[" * 50000), "maximum parsing depth"),
    (("PUT", "/machine-config", []), "not a JSON object; send one"),
    (("PUT", "/machine-config", {"vcpu_count": 2}), "missing field 'mem_size_mib'; add it"),
    (("PATCH", "/machine-config", {}), "sets no field"),
    (("PATCH", "/machine-config", {"vcpus": 2}), "unknown field 'vcpus'; the fields are vcpu_c"),
    *(
        (machine(vcpu_count=count), "field 'vcpu_count': must be an integer from 1 to 32")
        for count in (0, 33, -1, 1.0, "1", None, 2**32 + 1)
    ),
    (machine(mem_size_mib=0), "field 'mem_size_mib': must be an integer from 1 to 1048576"),
    (machine(mem_size_mib=2**64), "too big integer"),
    (machine(smt=1), "field 'smt': must be true or false"),
    (
        machine(smt=True, vcpu_count=3),
        on_this(x86_64="give 1 or an even number", aarch64="smt is not supported"),
    ),
    (machine(cpu_template="T2"), "field 'cpu_template': must be \"None\""),
    (boot(kernel_image_path="gone"), "kernel: open gone: No such file or directory; check the"),
    (boot(kernel_image_path="."), "kernel: open .: not a regular file or block device; name one"),
    (boot(kernel_image_path="fifo"), "kernel: open fifo: not a regular file"),
    (boot(kernel_image_path="fd:0"), "the request passed 0 descriptors; send it with SCM_RIGHTS"),
    (boot(kernel_image_path="a\nb\x1b"), "open a?b?:"),
    (boot(initrd_path="gone"), "initrd: open gone: No such file"),
    (boot(boot_args="x" * 2048), "field 'boot_args': must be a string of at most 2047 bytes"),
    (drive("/drives/b"), "the path says 'b' and drive_id says 'a'; make them the same"),
    (drive("/drives/a-b", drive_id="a-b"), "'a-b' is not an id; use letters"),
    (drive("/drives"), "'' is not an id"),
    (drive(path_on_host="gone"), "drive 'a': open gone: No such file"),
    (drive(partuuid="1 init=/x"), "partuuid is not a partition UUID"),
    (drive(socket="s"), "field 'socket': Wick does not support this; leave it out"),
    (drive(layers=["x"] * 33), "field 'layers': must be a list of at most 32 items"),
    (("PUT", "/vsock", {"guest_cid": 3, "uds_path": "fifo"}), "in use; remove the old socket"),
    (("PUT", "/vsock", {"guest_cid": 3, "uds_path": "x" * 108}), "use a path of 1 to 107"),
    (("PUT", "/actions", {"action_type": "instancestart"}), 'must be "InstanceStart"'),
    (("PUT", "/actions", {"action_type": "InstanceStart"}), "call PUT /boot-source first"),
    (("PATCH", "/vm", {"state": "Paused"}), "not supported before starting the microVM; start"),
    (("PUT", "/snapshot/create", LOAD), "not supported before starting the microVM"),
    (("PUT", "/snapshot/load", LOAD), "not allowed after configuring boot-specific resources"),
]


def test_refusals_name_the_cause_and_change_nothing(vm):
    os.mkfifo(vm.folder / "fifo")
    open_files = os.listdir(f"/proc/{vm.process.pid}/fd") if vm.get("/") else None
    for request, message in REFUSALS:
        assert message in vm.refusal(*request), request
    assert vm.get("/machine-config") == DEFAULT_MACHINE
    assert os.listdir(f"/proc/{vm.process.pid}/fd") == open_files
    assert vm.configure().start().sh("ls /sys/block") == "vda"


def test_calls_in_the_wrong_phase(guest):
    for request in [*BEFORE_BOOT, ("PUT", "/snapshot/load", LOAD)]:
        assert "not supported after starting the microVM; " in guest.refusal(*request)
    assert "running; pause it with PATCH /vm" in guest.refusal("PUT", "/snapshot/create", LOAD)
    assert guest.get("/")["state"] == "Running"
    assert guest.sh("echo alive") == "alive"


def test_a_prepared_monitor_takes_only_a_load(vm, snapshot):
    vm.put("/snapshot/prepare", snapshot_path=snapshot.state)
    for request in BEFORE_BOOT:
        assert "prepared for a snapshot; load that" in vm.refusal(*request)
    assert vm.get("/")["state"] == "Not started"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"snapshot_path": "s"}, "exactly one of mem_backend and mem_file_path"),
        ({"mem_file_path": "m"}, "missing field 'snapshot_path'"),
    ],
)
def test_a_malformed_load_leaves_the_monitor_usable(vm, snapshot, body, message):
    assert message in vm.refusal("PUT", "/snapshot/load", body)
    assert vm.load(snapshot).get("/")["state"] == "Running"


def test_a_refused_start_does_not_rule_out_a_load(vm, snapshot):
    vm.refusal("PUT", "/actions", {"action_type": "InstanceStart"})
    assert vm.load(snapshot).get("/")["state"] == "Running"


def test_pause_and_resume_are_idempotent(guest):
    for _ in range(2):
        guest.pause()
        assert guest.get("/")["state"] == "Paused"
    for _ in range(2):
        guest.resume()
        assert guest.get("/")["state"] == "Running"
    assert guest.sh("echo alive") == "alive"


def test_vsock_is_replaced_only_once_its_successor_exists(vm):
    reply = vm.request("PUT", "/vsock", {"guest_cid": 3, "uds_path": "a", "vsock_id": "old"})
    assert "Deprecation: true" in reply.headers
    vm.refusal("PUT", "/vsock", {"guest_cid": 3, "uds_path": "nowhere/b"})
    vm.put("/vsock", guest_cid=4, uds_path="a")
    assert connect(vm.folder / "a")
    vm.put("/vsock", guest_cid=4, uds_path="b")
    assert connect(vm.folder / "b")
    assert not (vm.folder / "a").exists()


def test_boot_args_may_hold_any_text(vm):
    vm.configure(args=f"{QUIET}\n\tgreeting=olá\r\n").start()
    assert "\n\tgreeting=olá" in vm.sh("cat /proc/cmdline")
