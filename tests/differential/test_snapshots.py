"""Each monitor saves a guest and loads its own snapshot."""

import shutil

from bodies import BARE_VM, CREATE, FULL_VM, LOAD, PAUSE, RESUME, boot
from variants import variants

PLAIN = {key: LOAD[key] for key in ["snapshot_path", "mem_backend"]}
SMALL_VM = {"/machine-config": {"vcpu_count": 1, "mem_size_mib": 64}, **BARE_VM}


def save(pair, parts):
    boot(pair.launch(), parts).accept(*PAUSE)
    pair.accept("PUT", "/snapshot/create", CREATE)


def test_create(pair):
    save(pair, SMALL_VM)
    pair.observe("the memory file's size", lambda vm: (vm.folder / "memory").stat().st_size)
    for label, body in variants(CREATE):
        pair.send("PUT", "/snapshot/create", body, f"PUT /snapshot/create {label}")
    for field in ["snapshot_path", "mem_file_path"]:
        for path in ["folder", "no/such"]:
            pair.send("PUT", "/snapshot/create", {**CREATE, field: path})
    pair.send("PUT", "/snapshot/create", {**CREATE, "mem_file_path": "state"})
    pair.send("GET", "/")


def backend(path, kind="File"):
    return {"mem_backend": {"backend_type": kind, "backend_path": path}}


def test_loads_that_work(pair):
    save(pair, FULL_VM)
    for name, body in {
        "plainly": PLAIN,
        "with overrides": LOAD,
        "by mem_file_path": {"snapshot_path": "state", "mem_file_path": "memory"},
        "with enable_diff_snapshots": {**PLAIN, "enable_diff_snapshots": True},
        "with track_dirty_pages": {**PLAIN, "track_dirty_pages": True},
        "on transparent huge pages": {**PLAIN, "huge_pages": "Transparent"},
        "with clock_realtime": {**PLAIN, "clock_realtime": True},
        "and resumed": {**PLAIN, "resume_vm": True},
    }.items():
        assert pair.launch().send("PUT", "/snapshot/load", body, f"loaded {name}") == [204, 204]
        for path in ["/", "/vm/config", "/machine-config", "/balloon", "/mmds"]:
            pair.send("GET", path, label=f"loaded {name}, GET {path}")

    assert pair.observe("the loaded guest", lambda vm: vm.sh("nproc")) == ["2", "2"]
    pair.send("PUT", "/snapshot/load", PLAIN)
    pair.send("PATCH", "/mmds", {})
    pair.accept(*PAUSE)
    diff = {"snapshot_path": "state2", "mem_file_path": "memory2", "snapshot_type": "Diff"}
    pair.accept("PUT", "/snapshot/create", diff)
    pair.accept(*RESUME)


def test_loads_that_fail(pair):
    save(pair, SMALL_VM)
    for name, changes in {
        "no state file": {"snapshot_path": "missing"},
        "an empty state file": {"snapshot_path": "empty"},
        "another file as state": {"snapshot_path": "disk"},
        "no memory file": backend("missing"),
        "a short memory file": backend("disk"),
        "no page server": backend("missing.sock", "Uffd"),
        "huge pages from a file": {"huge_pages": "2M"},
        "an unknown interface": {"network_overrides": LOAD["network_overrides"]},
        "a vsock path in use": {"vsock_override": {"uds_path": "disk"}},
    }.items():
        pair.launch().send("PUT", "/snapshot/load", PLAIN | changes, f"a load with {name}")
        pair.observe(f"the exit code of a load with {name}", lambda vm: vm.exit_code())

    pair.launch()
    for changes in [{"mem_backend": None}, {"mem_file_path": "memory"}]:
        pair.send("PUT", "/snapshot/load", PLAIN | changes)
    pair.accept("PUT", "/snapshot/load", PLAIN)

    theirs, ours = pair.launch().folders
    shutil.copy(theirs / "state", ours / "state")
    pair.send("PUT", "/snapshot/load", PLAIN, "a load of Firecracker's state file")
