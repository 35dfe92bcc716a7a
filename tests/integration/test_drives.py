"""virtio-block, on raw images and under layers."""

import hashlib
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import IMAGE, VMM, receive_exactly, wait_for

MIB = 1 << 20
each_engine = pytest.mark.parametrize("engine", ["Sync", "Async"])


def image(vm, name, content):
    (vm.folder / name).write_bytes(content)
    return vm.folder / name


def md5(data):
    return hashlib.md5(data).hexdigest()


def drive(path, **fields):
    body = {"drive_id": "d", "path_on_host": path, "is_root_device": False, **fields}
    return "PUT", "/drives/d", body


@each_engine
def test_raw_drives(vm, engine):
    data, written = os.urandom(4 * MIB), os.urandom(MIB)
    writable, fixed = image(vm, "rw", data), image(vm, "ro", data + b"odd")
    vm.add_drive("rw", fixed)
    vm.add_drive("ro", image(vm, "placeholder", b""))
    vm.add_drive("rw", writable, cache_type="Writeback", io_engine=engine)
    vm.add_drive("ro", fixed, is_read_only=True, io_engine=engine)
    vm.add_drive("empty", vm.folder / "placeholder")
    vm.configure().start()

    def attribute(name):
        return vm.sh(f"for d in b c d; do cat /sys/block/vd$d/{name}; echo; done").split()

    assert attribute("size") == ["8192", "8192", "0"]
    assert attribute("ro") == ["0", "1", "0"]
    assert attribute("queue/write_cache")[1::2] == ["back", "through", "through"]
    status = writable.stat()
    assert attribute("serial")[0] == f"{status.st_dev}0{status.st_ino}"[:20]
    assert vm.sh("md5sum /dev/vdb /dev/vdc").split()[::2] == [md5(data)] * 2

    vm.sh("dd of=/dev/vdb bs=512 seek=3 conv=fsync", stdin=written)
    assert writable.read_bytes() == data[:1536] + written + data[1536 + MIB :]
    assert vm.spawn("echo x >/dev/vdc").wait()[0] != 0
    assert fixed.read_bytes() == data + b"odd"


def test_seventeen_devices_work_and_the_eighteenth_is_refused(vm):
    vm.configure()
    for number in range(15):
        vm.add_drive(f"d{number}", image(vm, f"d{number}", b"%-512d" % number))
    assert "at most 17 virtio devices; use fewer" in vm.refusal(*drive(IMAGE, is_read_only=True))
    assert vm.start().sh("cat /dev/vd[b-p]").split() == [str(number) for number in range(15)]


def test_a_second_root_is_refused(vm):
    vm.configure()
    assert "there is a root device already" in vm.refusal(*drive(IMAGE, is_root_device=True))


def test_layers_keep_each_generations_writes_and_leave_the_base_alone(new_monitor, snapshot):
    before = IMAGE.stat().st_mtime_ns
    parent = new_monitor().load(snapshot)
    parent.sh("seq 50000 >/parent; echo changed >/etc/hosts; sync")
    parent.kill()

    child = new_monitor().configure()
    layers = [*parent.layers, image(child, "top", b"")]
    child.add_drive("root", IMAGE, is_root_device=True, layers=layers)
    assert child.start().sh("cat /etc/hosts; tail -n1 /parent").split() == ["changed", "50000"]
    assert IMAGE.stat().st_mtime_ns == before
    assert parent.layers[-1].stat().st_blocks * 512 < 2 * MIB


def test_merged_layers_stand_in_for_their_parts(new_monitor):
    vm = new_monitor()
    base, layers = image(vm, "base", b"b" * 4096 * 4), []
    scripts = ["put 1 0; put 1 1", "put 2 1; blkdiscard -o 8192 -l 4096 /dev/vdb", "put 3 3"]
    put = "put() { yes $1 | tr -d '\\n' | dd of=/dev/vdb bs=4k seek=$2 count=1 iflag=fullblock; }"
    vm.add_drive("d", base)
    vm.configure().start()
    for script in scripts:
        layers.append(image(vm, f"layer{len(layers)}", b""))
        vm.put("/drives/d", method="PATCH", drive_id="d", path_on_host=base, layers=layers)
        vm.sh(f"{put}; {script}; sync")

    def merge(*files):
        return subprocess.run([VMM, "--merge-layers", *files], capture_output=True, text=True)

    merged = image(vm, "merged", b"")
    assert "was not made on what lies below it" in merge(merged, layers[0], layers[2]).stderr
    assert "not a Wick disk layer" in merge(merged, base).stderr
    assert "is not empty" in merge(base, layers[0]).stderr
    assert merge(merged, *layers[:2]).returncode == 0
    vm.put("/drives/d", method="PATCH", drive_id="d", path_on_host=base, layers=[merged, layers[2]])
    read = "dd if=/dev/vdb bs=4k iflag=direct 2>&- | tr '\\0' 0 | tr -s 0-9b"
    assert vm.sh(read) == "1203"


def test_a_wrong_chain_is_refused_and_left_as_it_was(vm, new_monitor):
    base, lower, upper = image(vm, "base", bytes(MIB)), image(vm, "1", b""), image(vm, "2", b"")
    vm.add_drive("d", base, layers=[lower])
    vm.add_drive("d", base, layers=[lower, upper])

    other = new_monitor()
    top = other.new_layer()
    for request in (
        drive(base),
        drive(base, layers=[lower]),
        drive(base, layers=[lower, upper, top]),
    ):
        assert "another drive is using it" in other.refusal(*request)
    vm.refusal(*drive("gone"))
    assert "another drive is using it" in other.refusal(*drive(base))
    vm.kill()

    text = image(vm, "text", b"not a layer")
    cut = shutil.copy(lower, vm.folder / "cut")
    os.truncate(cut, 4096)
    for request, message in [
        (drive(base, layers=[upper, lower, top]), "2: it was not made on what lies below it"),
        (drive(IMAGE, layers=[lower, top]), "1: it is for a base of 2048 sectors"),
        (drive(base, layers=[text]), "text: not a Wick disk layer; give one"),
        (drive(base, layers=[cut, top]), "cut: truncated after 4096 bytes; copy it again"),
    ]:
        assert message in other.refusal(*request)
    assert (top.read_bytes(), text.read_bytes()) == (b"", b"not a layer")
    other.add_drive("d", base, layers=[lower, upper, top])


def test_locks_hold_for_a_descriptor_that_is_passed_twice(vm, new_monitor):
    base, other = os.memfd_create("base"), new_monitor()
    assert "open gone" in vm.refusal(*drive("fd:0", layers=["gone"]), [base])
    vm.add_drive("d", "fd:0", fds=[base])
    vm.add_drive("d", "fd:0", fds=[base])
    assert "another drive is using it" in other.refusal(*drive("fd:0"), [base])


def test_a_layer_and_its_merge_refuse_a_base_with_other_content(vm):
    base, layer, merged = image(vm, "a", b"A" * MIB), image(vm, "1", b""), image(vm, "2", b"")
    other, copy = image(vm, "b", b"A" * (MIB - 1) + b"B"), image(vm, "c", b"A" * MIB)
    vm.add_drive("d", base, layers=[layer])
    subprocess.run([VMM, "--merge-layers", merged, layer], check=True)
    for lowest in (layer, merged):
        assert "made on a base with other content" in vm.refusal(*drive(other, layers=[lowest]))
        vm.add_drive("d", copy, layers=[lowest])
        vm.add_drive("d", other, layers=[lowest], skip_base_check=True)


def test_a_layer_that_knows_no_base_learns_it_when_it_is_next_writable(vm):
    base, other = image(vm, "a", b"A" * MIB), image(vm, "b", b"B" * MIB)
    layer, top = image(vm, "1", b""), image(vm, "2", b"")
    vm.add_drive("d", base, layers=[layer], skip_base_check=True)
    vm.add_drive("d", base, layers=[layer, top])
    vm.add_drive("d", base, layers=[layer])
    assert "made on a base with other content" in vm.refusal(*drive(other, layers=[layer]))
    vm.add_drive("d", base, layers=[layer, top])


@each_engine
def test_a_durable_layer_has_what_was_flushed_and_at_the_end_the_rest(new_monitor, engine):
    vm = new_monitor().configure()
    base, layer = image(vm, "base", bytes(MIB)), image(vm, "1", b"")
    vm.add_drive("d", base, layers=[layer], cache_type="Writeback", io_engine=engine)
    write = "dd if=/dev/zero of=/dev/vdb bs=4k count=1 oflag=direct"

    def held():
        return layer.read_bytes()[64 << 10 :][:2]

    vm.start().sh(f"{write} conv=fsync; {write} seek=1")
    assert held() == b"\xff\0"
    vm.spawn("read; poweroff -fn").write(b"\n")
    assert (vm.exit_code(), held()) == (0, b"\xff\xff")


def test_a_layer_fits_only_on_the_content_that_it_was_made_on(guest, new_monitor):
    guest.sh("echo 1 >/file; sync")
    guest.save()
    copy = guest.folder / "copy"
    subprocess.run(["cp", guest.layers[-1], copy], check=True)
    guest.resume()
    guest.sh("echo 2 >/file; sync")
    guest.kill()
    other = new_monitor()
    top = other.new_layer()
    other.add_drive("d", IMAGE, layers=[guest.layers[0], copy, top])
    assert "has been written since" in other.refusal(*drive(IMAGE, layers=[*guest.layers, top]))


@each_engine
def test_a_live_drive_takes_another_file(vm, engine):
    vm.add_drive("d", image(vm, "placeholder", b""), io_engine=engine)
    vm.configure().start()
    assert vm.sh("cat /sys/block/vdb/size") == "0"

    def patch(name="d", **fields):
        return "PATCH", f"/drives/{name}", {"drive_id": name, **fields}

    for request, message in [
        (patch(), "give path_on_host or rate_limiter"),
        (patch("x", path_on_host=IMAGE), "none with the id 'x'"),
        (patch(path_on_host="gone"), "drive 'd': open gone: No such file"),
        (patch("root", path_on_host=IMAGE), "has layers; give those for the new base"),
    ]:
        assert message in vm.refusal(*request)
    image(vm, "real", data := os.urandom(MIB))
    assert vm.request(*patch(path_on_host="real")).status == 204
    wait = "until [ $(cat /sys/block/vdb/size) = 2048 ]; do :; done"
    assert vm.sh(f"{wait}; md5sum /dev/vdb").split()[0] == md5(data)
    assert vm.get("/vm/config")["drives"][1]["path_on_host"] == "real"


def test_discarding_frees_the_hosts_space(vm):
    raw = image(vm, "raw", b"x" * 8 * MIB)
    base = image(vm, "base", b"x" * 8 * MIB)
    vm.add_drive("raw", raw)
    vm.add_drive("layered", base, layers=[layer := image(vm, "top", b"")])
    vm.configure().start().sh("dd if=/dev/urandom of=/dev/vdc bs=1M count=4 conv=fsync")
    vm.sh("blkdiscard /dev/vdb; probe zero /dev/vdc; sync")
    assert vm.sh("md5sum /dev/vdb /dev/vdc").split()[::2] == [md5(bytes(8 * MIB))] * 2
    assert raw.stat().st_blocks * 512 < MIB // 10
    assert layer.stat().st_blocks * 512 < MIB // 10
    assert base.read_bytes() == b"x" * 8 * MIB


@pytest.mark.parametrize("mib", [16, pytest.param(1024, marks=pytest.mark.soak)])
def test_fstrim_gives_back_the_space_of_a_deleted_file(vm, mib):
    disk = vm.folder / "disk"
    command = ["/sbin/mkfs.ext4", "-q", "-b4096", "-O", "^has_journal", "-N64", disk, f"{2 * mib}M"]
    subprocess.run(command, check=True)
    vm.add_drive("d", disk)
    vm.configure().start().sh("mkdir /m; mount /dev/vdb /m")
    for part in range(mib // 16):
        vm.sh(f"dd if=/dev/zero of=/m/f bs=1M seek={part * 16} count=16 conv=fsync")
    assert disk.stat().st_blocks * 512 >= mib * MIB
    # Linux holds a file while it moves it out of its writer's dead cgroup. Only umount awaits that.
    guests_view = vm.sh("rm /m/f; umount /m; mount /dev/vdb /m; df /m; fstrim -v /m")
    assert disk.stat().st_blocks * 512 < mib * MIB // 10, guests_view


@pytest.mark.soak
def test_async_layers_lose_nothing_across_restores_under_load(vm, new_monitor):
    layers = [image(vm, "first", b"")]
    vm.add_drive("d", image(vm, "base", bytes(5 * MIB)), layers=layers, io_engine="Async")
    writer = vm.configure().start().spawn("exec probe disk /dev/vdb")
    for _ in range(3):
        writer.read_more(20)
        snapshot = vm.save()
        vm.kill()
        vm = new_monitor()
        layers = [*layers, image(vm, "top", b"")]
        body = vm.load_body(snapshot)
        body["drive_overrides"].append({"drive_id": "d", "layers": layers})
        vm.put("/snapshot/load", **body)
        writer.attach(vm)
    writer.read_more(20)
    writer.signal(signal.SIGUSR1)
    assert writer.wait() == (0, 0), writer.stderr


@pytest.fixture
def loop_device(tmp_path):
    (tmp_path / "backing").write_bytes(os.urandom(8 * MIB))
    device = subprocess.check_output(["losetup", "-f", "--show", tmp_path / "backing"], text=True)
    yield Path(device.strip())
    subprocess.run(["losetup", "-d", device.strip()], check=True)


@pytest.mark.host_root
def test_a_block_device_is_a_drive(loop_device, vm):
    data = loop_device.read_bytes()
    vm.add_drive("d", loop_device, io_engine="Async", cache_type="Writeback")
    assert vm.configure().start().sh("md5sum /dev/vdb").split()[0] == md5(data)
    vm.sh("echo changed | dd of=/dev/vdb conv=fsync; blkdiscard -o 4096 -l 4096 /dev/vdb")
    assert loop_device.read_bytes() == b"changed\n" + data[8:4096] + bytes(4096) + data[8192:]


@pytest.mark.host_root
@each_engine
def test_a_stuck_disk_holds_up_neither_vsock_nor_the_api(loop_device, vm, tmp_path, engine):
    def host(*command):
        subprocess.run(command, check=True)

    mount = tmp_path / "mount"
    mount.mkdir()
    host("mkfs.ext4", "-q", loop_device)
    host("mount", loop_device, mount)
    (mount / "disk").write_bytes(bytes(MIB))
    vm.add_drive("d", mount / "disk", io_engine=engine)
    vm.configure().start().sh("probe listen 7; probe listen 8 cat /sys/block/vdb/inflight")
    writer = vm.spawn("dd of=/dev/vdb bs=4k count=1 oflag=direct iflag=fullblock")
    echo = vm.vsock(7)
    assert vm.vsock(8).recv(99).split() == [b"0", b"0"]
    host("fsfreeze", "-f", mount)
    try:
        writer.write(b"x" * 4096)
        wait_for(lambda: vm.vsock(8).recv(99).split() == [b"0", b"1"], "the write")
        echo.sendall(b"alive")
        assert (receive_exactly(echo, 5), vm.get("/")["state"]) == (b"alive", "Running")
    finally:
        host("fsfreeze", "-u", mount)
        host("umount", "-l", mount)
    assert writer.wait() == (0, 0)


def test_a_limiter_keeps_its_debt_in_a_snapshot_and_can_be_lifted(vm, new_monitor):
    disk = image(vm, "disk", bytes(MIB))
    vm.add_drive("d", disk)
    vm.configure().start().sh("true")

    def limit(vm, size):
        bucket = {"size": size, "one_time_burst": size, "refill_time": 10**12}
        vm.put("/drives/d", method="PATCH", drive_id="d", rate_limiter={"bandwidth": bucket})

    def blocks_written():
        return disk.read_bytes().count(b"y\n") // 2048

    limit(vm, 2 * 4096)
    writer = vm.spawn("yes | dd of=/dev/vdb bs=4k count=9 iflag=fullblock oflag=direct")
    wait_for(lambda: blocks_written() == 4, "the burst and the bucket")
    snapshot = vm.save()
    vm.kill()
    clone = new_monitor().load(snapshot)
    clone.sh("until [ $(awk '{ print $2 }' /sys/block/vdb/inflight) = 1 ]; do :; done")
    assert blocks_written() == 4
    limit(clone, 0)
    assert (writer.attach(clone).wait(), blocks_written()) == ((0, 0), 9)


@each_engine
def test_layers_make_a_drive_larger_than_its_base(vm, new_monitor, engine):
    base, layer = image(vm, "base", b"x" * (MIB + 512)), image(vm, "first", b"")
    assert "size_mib needs layers" in vm.refusal(*drive(base, size_mib=2))
    assert "below the size" in vm.refusal(*drive(base, size_mib=1, layers=[layer]))
    vm.add_drive("d", base, layers=[layer], size_mib=3, io_engine=engine)
    vm.configure().start().sh("printf y | dd of=/dev/vdb bs=1M seek=2 conv=fsync")
    snapshot = vm.save()
    vm.kill()

    clone = new_monitor()
    body = clone.load_body(snapshot)
    body["drive_overrides"].append({"drive_id": "d", "layers": [layer, image(clone, "top", b"")]})
    clone.put("/snapshot/load", **body)
    content = (base.read_bytes().ljust(2 * MIB, b"\0") + b"y").ljust(3 * MIB, b"\0")
    assert clone.sh("dd if=/dev/vdb bs=3M iflag=direct | md5sum")[:32] == md5(content)
