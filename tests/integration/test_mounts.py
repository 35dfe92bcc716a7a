"""Live folders: each side sees the other's changes, and programs work in them."""

import fcntl
import os
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import wait_for
from harness.mounted import debian, next_line, shell_in
from harness.trees import mode, plant, survey
from harness.wick import helper_of

DEV_SERVER = """
const fs = require("fs"), http = require("http");
let page = fs.readFileSync("/app/src/page.txt", "utf8");
fs.watch("/app/src", (event, name) => {
    if (name === "page.txt" && fs.existsSync("/app/src/page.txt"))
        console.log(page = fs.readFileSync("/app/src/page.txt", "utf8"));
});
http.createServer((_, reply) => reply.end(page)).listen(3000, () => console.log("ready"));
"""

# Prints each event in a folder as the name of its bit, and the file.
WATCHER = """
import ctypes, os, struct, sys
kinds = {2: "modify", 4: "attrib", 8: "close", 64: "from", 128: "to", 256: "create", 512: "delete"}
libc = ctypes.CDLL(None)
fd = libc.inotify_init()
libc.inotify_add_watch(fd, sys.argv[1].encode(), sum(kinds))
print("ready", flush=True)
while events := os.read(fd, 65536):
    while events:
        _, mask, _, size = struct.unpack_from("iIII", events)
        print(kinds.get(mask & 1023), events[16 : 16 + size].rstrip(bytes(1)).decode(), flush=True)
        events = events[16 + size :]
"""

# One file is appended to, one is written at its end, and one is rewritten in place.
APPENDER = """
import fcntl, os, sys
name, lock = sys.argv[1], getattr(fcntl, sys.argv[2])
appended, sought = open("/m/appended", "ab", 0), open("/m/sought", "r+b", 0)
count = os.open("/m/count", os.O_RDWR)
print("ready", flush=True); input()
for number in range(100):
    lock(sought, fcntl.LOCK_EX)
    sought.seek(0, os.SEEK_END)
    for file in (appended, sought):
        file.write(f"{name} {number}\\n".encode())
    os.pwrite(count, b"%08d" % (int(os.pread(count, 8, 0)) + 1), 0)
    lock(sought, fcntl.LOCK_UN)
"""

PIP = """
import http.server, os, subprocess, sys, threading, zipfile
wheel = "tiny-1-py3-none-any.whl"
os.makedirs("/tmp/index/tiny"); os.chdir("/tmp/index")
with zipfile.ZipFile(f"tiny/{wheel}", "w") as archive:
    archive.writestr("tiny.py", "print('installed')")
    archive.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: tiny\\nVersion: 1")
    archive.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
    archive.writestr("tiny-1.dist-info/RECORD", "")

class Handler(http.server.SimpleHTTPRequestHandler):
    def end_headers(self):
        self.send_header("Cache-Control", "max-age=86400")
        super().end_headers()
    def log_message(self, *_):
        print(self.path, flush=True)

server = http.server.HTTPServer(("127.0.0.1", 8000), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
index = ["--index-url=http://127.0.0.1:8000", "--trusted-host=127.0.0.1"]
quiet = ["-q", "--disable-pip-version-check", "--root-user-action=ignore"]
subprocess.run(["pip", "install", *quiet, *index, "--target", sys.argv[1], "tiny"], check=True)
"""


@pytest.fixture
def wick(wick):
    yield wick
    wick.remove_sandboxes()


def replace(path, text):
    """As an editor saves."""
    path.with_suffix(".new").write_text(text)
    path.with_suffix(".new").rename(path)


def test_folders_files_and_owners(wick, tmp_path):
    plant(tmp_path, {"one/a": "1", "one/in/": "", "two/b": "2", "single": "3"})
    mounts = ["one:/one", "two:/one/in:ro", "single:/etc/single"]
    options = [word for mount in mounts for word in ("-v", f"{tmp_path}/{mount}")]
    script = """cat /one/a /one/in/b /etc/single; echo; echo 4 >/one/new; echo 5 >>/etc/single
        stat -c %u:%g /one/a /one/new /etc/single; touch /one/in/c 2>&1; chmod 6755 /one/new"""
    assert wick.sh(script, "-u", "1234:56", *options).split("\n") == [
        "123",
        *["1234:56"] * 3,
        "touch: /one/in/c: Read-only file system",
    ]
    assert survey(tmp_path) == {
        "one/a": "1",
        "one/in/": "",
        "one/new": "4\n",
        "two/b": "2",
        "single": "35\n",
    }
    new = tmp_path / "one/new"
    assert (new.stat().st_uid, mode(new)) == (os.getuid(), 0o755)


def test_only_a_sandbox_with_mounts_has_a_server_and_none_boots(wick, tmp_path):
    plain, mounted = wick.create(), wick.create("-v", f"{tmp_path}:/m")
    assert [bool(helper_of(box.keeper, "wick-fs")) for box in (plain, mounted)] == [False, True]
    assert (plain.folder / "memory.0").samefile(mounted.folder / "memory.0")
    assert "virtiofs" not in plain.sh("cat /proc/mounts")


def test_an_open_sees_what_the_host_has_just_done(wick, tmp_path):
    folder = plant(tmp_path / "m", {"file": "0", "old": "old", "new": "new", "link": "-> old"})
    single = plant(tmp_path, {"single": "0"}) / "single"
    with shell_in(wick.create("-v", f"{folder}:/m", "-v", f"{single}:/single")) as sh:
        for number in range(1, 11):
            text = str(number) * number
            assert "No such file" in sh(f"cat /m/file /m/link /single; ls /m; cat /m/{number}")
            (folder / str(number)).write_text(text)
            assert sh(f"cat /m/{number}") == text
            for path, name in ((folder / "file", "/m/file"), (single, "/single")):
                (replace if number % 2 else type(path).write_text)(path, text)
                assert sh(f"cat {name}") == text
                times = path.stat()
                path.write_text("x" * len(text))
                os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
                assert sh(f"cat {name}") == "x" * len(text)
            (folder / "next").symlink_to(target := ("old", "new")[number % 2])
            (folder / "next").rename(folder / "link")
            assert sh("cat /m/link") == target
            (folder / str(number)).unlink()
            assert sh("ls /m").split() == ["file", "link", "new", "old"]


def test_attributes_and_open_files_follow_without_an_open(wick, tmp_path):
    plant(tmp_path, {"file": "1", "log": "", "gone": "", "dir/deep/inner": "kept"})
    with shell_in(wick.create("-v", f"{tmp_path}:/m")) as sh:
        sh("cd /m/dir/deep; exec 3</m/log; stat /m/file /m/gone inner")
        (tmp_path / "file").write_text("12345")
        (tmp_path / "file").chmod(0o600)
        (tmp_path / "gone").unlink()
        (tmp_path / "dir").rename(tmp_path / "moved")
        (tmp_path / "log").write_text("more\n")
        script = "stat -c '%s %a' /m/file; test -e /m/gone || readlink /proc/$$/cwd"
        wait_for(lambda: sh(script) == "5 600\n/m/moved/deep", "the new attributes")
        wait_for(lambda: sh("cat <&3") == "more", "the log's new line")
        assert sh("cat inner") == "kept"


def test_a_busy_host_never_fails_an_open(wick, tmp_path):
    plant(tmp_path, {"saved": "0", "log": ""})
    stop = threading.Event()

    def keep_writing():
        with (tmp_path / "log").open("ab", 0) as log:
            while not stop.wait(0.002):
                replace(tmp_path / "saved", "whole")
                log.write(b".")

    script = "for i in $(seq 150); do cat /m/saved /m/log >/dev/null || exit; done"
    with ThreadPoolExecutor() as pool:
        writer = pool.submit(keep_writing)
        try:
            wick.sh(script, "-v", f"{tmp_path}:/m")
        finally:
            stop.set()
        writer.result()


def test_a_watcher_hears_of_each_kind_of_change_and_no_echo_of_its_own(wick, tmp_path):
    plant(tmp_path, {"known": ""})
    box = wick.create(*debian(wick), "-v", f"{tmp_path}:/m")
    box.sh("cat /m/known")
    with box.start(f"exec python3 -c '{WATCHER}' /m") as watcher:

        def hears(*wanted):
            heard = []
            while not set(wanted) <= set(heard):
                heard.append(next_line(watcher))
            return heard

        try:
            (tmp_path / "known").write_text("new")
            hears("modify known", "close known")
            (tmp_path / "fresh").write_text("new")
            hears("create fresh", "close fresh")
            (tmp_path / "known").rename(tmp_path / "renamed")
            hears("from known", "to renamed")
            (tmp_path / "renamed").unlink()
            hears("delete renamed")
            (tmp_path / ".env").write_text("hidden")
            box.sh("echo own >/m/own")
            (tmp_path / "last").mkdir()
            assert hears("create last") == ["create own", "modify own", "close own", "create last"]
        finally:
            watcher.kill()


def test_a_host_edit_reloads_a_dev_server(wick, tmp_path):
    page = plant(tmp_path, {"src/page.txt": "first", "server.js": DEV_SERVER}) / "src/page.txt"
    box = wick.create(*debian(wick), "-v", f"{tmp_path}:/app:ro")
    with box.start("exec node /app/server.js") as server:
        try:
            for save, text in ((replace, "second"), (type(page).write_text, "third")):
                save(page, text)
                while next_line(server) != text:
                    pass
                assert box.sh("curl -s localhost:3000") == text
        finally:
            server.kill()


@pytest.mark.parametrize(("kind", "lock"), [("live", "flock"), ("volume", "lockf")])
def test_two_sandboxes_under_a_lock_lose_no_line(wick, tmp_path, kind, lock):
    mount = f"{tmp_path if kind == 'live' else 'appended-to'}:/m"
    boxes = [wick.create(*debian(wick), "-v", mount) for _ in range(2)]
    boxes[0].sh("touch /m/sought; printf 00000000 >/m/count")
    script = APPENDER.replace("'", "'\\''")
    writers = [box.start(f"exec python3 -c '{script}' {box.id} {lock}") for box in boxes]
    for writer in writers:
        writer.stdin.write(b"\n")
    assert [writer.communicate() for writer in writers] == [(b"", b"")] * 2
    lines = sorted(f"{box.id} {number}" for box in boxes for number in range(100))
    for name in ("appended", "sought"):
        assert sorted(boxes[1].sh(f"cat /m/{name}").split("\n")) == lines
    assert boxes[0].sh("cat /m/count") == "00000200"


def test_a_lock_holds_against_the_host_and_a_wait_can_be_ended(wick, tmp_path):
    box = wick.create(*debian(wick), "-v", f"{tmp_path}:/m")
    with (tmp_path / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert box.sh("flock -w 0.2 /m/lock true; echo $?") == "1"
        with box.start("echo; flock /m/lock sh -c 'echo locked; read line'") as waiter:
            fcntl.flock(lock, fcntl.LOCK_UN)
            assert next_line(waiter) == "locked"
            with pytest.raises(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            waiter.communicate(b"\n")
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_sqlite_is_shared_with_the_host(wick, tmp_path):
    host = sqlite3.connect(tmp_path / "db", timeout=wick.patience, isolation_level=None)
    host.executescript("create table total(n); insert into total values (0)")
    script = """import sqlite3
db = sqlite3.connect("/m/db", timeout=120, isolation_level=None); print(flush=True)
for _ in range(30): db.execute("update total set n = n + 1")
wal = sqlite3.connect("/m/wal"); wal.executescript("pragma journal_mode=wal; create table t(n)")"""
    box = wick.create(*debian(wick), "-v", f"{tmp_path}:/m")
    with box.start(f"exec python3 -c '{script}'") as guest:
        count = 0
        while guest.poll() is None:
            host.execute("update total set n = n + 1")
            count += 1
            threading.Event().wait(0.05)
        assert (guest.returncode, guest.stderr.read()) == (0, b"")
    assert host.execute("select n from total").fetchall() == [(count + 30,)]
    assert host.execute("pragma integrity_check").fetchall() == [("ok",)]
    assert sqlite3.connect(tmp_path / "wal").execute("select * from t").fetchall() == []


def test_a_second_pip_install_from_a_cache_volume_downloads_nothing(wick, tmp_path):
    plant(tmp_path, {"install.py": PIP})
    options = [*debian(wick), "-v", "pip-cache:/root/.cache/pip", "-v", f"{tmp_path}:/m"]
    first, second = (wick.sh(f"python3 /m/install.py /m/{n}", *options) for n in ("one", "two"))
    assert (".whl" in first, ".whl" in second) == (True, False)
    assert (tmp_path / "two/tiny.py").read_text() == "print('installed')"


@pytest.mark.soak
def test_a_compiler_and_npm_run_from_one_mount_and_work_in_another(wick, tmp_path):
    project = {
        "main.c": '#include <stdio.h>\nint main(void) { puts("compiled"); }',
        "package.json": '{"name": "app", "version": "1.0.0"}',
        "tiny/package.json": '{"name": "tiny", "version": "1.0.0", "bin": "run.js"}',
        "tiny/run.js": '#!/usr/bin/node\nconsole.log("installed")',
    }
    script = """ln -s usr/lib usr/lib64 /; cd /m; export PATH=/usr/bin:$PATH
        gcc main.c -o main; ./main; npm pack --silent ./tiny >/dev/null
        npm install --silent --offline --no-audit ./tiny-1.0.0.tgz; node_modules/.bin/tiny"""
    wick.patience *= 4
    options = ["--memory=1024", "-v", "/usr:/usr:ro", "-v", f"{plant(tmp_path, project)}:/m"]
    assert wick.sh(f"set -e; {script}", *options) == "compiled\ninstalled"


def test_a_volume_holds_its_size_against_two_writers_and_every_trick(wick):
    wick.output("volume", "create", "--size=2M", "small")
    one, two = (wick.create("-v", "small:/v") for _ in range(2))
    files = wick.home / "volumes/small/files"

    def used():
        return wick.json("volume", "inspect", "small")["bytes"]

    with ThreadPoolExecutor() as pool:
        fill = "dd if=/dev/zero of=/v/$RANDOM$$ bs=64k 2>&1; true"
        for output in pool.map(lambda box: box.sh(fill), (one, two)):
            assert "No space left" in output
    assert 2**20 < sum(path.stat().st_size for path in files.iterdir()) <= used() <= 2**21
    tricks = [
        "truncate -s 3M /v/sparse",
        "fallocate -l 3M /v/big",
        "mkdir $(seq 600 | sed s,^,/v/,)",
    ]
    for trick in tricks:
        done = wick("exec", one.id, "sh", "-c", f"rm -rf /v/*; {trick}")
        assert done.returncode, done
        assert b"the volume small: it is full" in done.stderr, done
    with shell_in(one) as sh:
        sh("rm -rf /v/*; exec 3>/v/open; rm /v/open; head -c 1500000 /dev/zero >&3")
        more = "dd if=/dev/zero of=/v/more bs=100k count=15 2>&1; rm /v/more"
        assert "No space left" in two.sh(more)
        sh("exec 3>&-")
    assert used() == max(files.stat().st_size - 4096, 0)  # ext4 never shrinks a folder


def test_a_volume_keeps_owners_and_special_files_but_not_on_the_host(wick):
    make = """cd /v; echo x >file; mkdir dir; ln -s /etc/passwd link; mkfifo fifo; mknod null c 1 3
        chown -h 12:34 *; chmod 4750 file"""
    wick.sh(make, "-v", "owned:/v")
    assert wick.sh("stat -c '%A %u:%g %t,%T %N' /v/*", "-v", "owned:/v:ro").split("\n") == [
        "drwxr-xr-x 12:34 0,0 /v/dir",
        "prw-r--r-- 12:34 0,0 /v/fifo",
        "-rwsr-x--- 12:34 0,0 /v/file",
        "lrwxrwxrwx 12:34 0,0 '/v/link' -> '/etc/passwd'",
        "crw-r--r-- 12:34 1,3 /v/null",
    ]
    for path in (wick.home / "volumes/owned/files").iterdir():
        assert path.lstat().st_uid == os.getuid()
        assert not mode(path) & 0o7000
        assert path.is_dir() or path.is_file() or not path.exists()
