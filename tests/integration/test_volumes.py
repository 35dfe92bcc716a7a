"""`wick volume`, and what -v accepts and records in each front end."""

import contextlib
import json
import os
import re
import socket
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import ROOT
from harness.library import Library, Options, Recipe, Spec, WickError
from harness.released import ARCHIVES, FILL_VOLUME, FILLED_VOLUME, LIST_VOLUME
from harness.trees import plant, survey
from harness.wick import Sandbox, Wick
from test_library import sh

GIB = 2**30


@pytest.fixture
def store(tmp_path):
    """For the commands that need no guest."""
    return Wick(tmp_path / "store")


@pytest.fixture
def wick(wick):
    yield wick
    wick.remove_sandboxes()
    if names := [item["name"] for item in wick.json("volume", "ls")]:
        wick.output("volume", "rm", *names)


@pytest.mark.local
def test_volumes_are_made_listed_counted_and_removed(store):
    assert store.json("volume", "ls") == []
    assert store.output("volume", "create", "b") == "b"
    made = store.json("volume", "create", "--size=5M", "a")
    files = store.home / "volumes/a/files"
    assert made.pop("created")
    assert made == {
        "name": "a",
        "path": str(files),
        "sandboxes": [],
        "bytes": 0,
        "max_bytes": 5 * 2**20,
    }
    usage = struct.pack("<8s5Q", b"WICKVOLU", 1, 5 * 2**20, 0, 0, 0)
    assert (files.parent / "usage").read_bytes() == usage
    assert store.json("volume", "ls")[1] == store.json("volume", "inspect", "b")
    assert store.output("volume", "ls").split("\n")[2].split()[:3] == ["b", "0.0", "10240.0"]
    store.output("prune", "--all")
    assert store.json("df")["volumes"] == {"count": 2, "bytes": 0}
    assert [item["name"] for item in store.json("volume", "rm", "a", "b")] == ["a", "b"]
    assert [*store.home.glob("*/*")] == []


@pytest.mark.local
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("create a", "create volume 'a': it exists already"),
        ("create ../b", "'../b' cannot name a volume"),
        (f"create {'b' * 64}", "cannot name a volume"),
        ("create --size=1K b", "give from 1M to 1024T"),
        ("create --size=1025T b", "give from 1M to 1024T"),
        ("create --size=big b", "--size 'big' is invalid"),
        ("inspect b", "there is no volume 'b'"),
        ("rm a b", "there is no volume 'b'"),
        ("rm ..", "there is no volume '..'"),
    ],
)
def test_a_wrong_command_changes_nothing(store, arguments, message):
    store.output("volume", "create", "a")
    assert message in store.refusal("volume", *arguments.split())


@pytest.mark.local
def test_only_one_of_many_makes_a_volume(store):
    with ThreadPoolExecutor(8) as pool:
        done = pool.map(lambda _: store("volume", "create", "a").returncode, range(8))
    assert sorted(done) == [0] + [125] * 7


@pytest.mark.local
def test_a_damaged_or_very_deep_volume_is_listed_and_removed(store):
    files = store.json("volume", "create", "a")["path"]
    folder = os.open(files, os.O_RDONLY)
    for _ in range(5000):
        os.mkdir("d", dir_fd=folder)
        parent, folder = folder, os.open("d", os.O_RDONLY, dir_fd=folder)
        os.close(parent)
    os.close(folder)
    (store.home / "volumes/a/usage").write_text("")
    assert "its usage file is damaged" in store.output("volume", "ls")
    store.output("volume", "rm", "a", prefix=["prlimit", "--nofile=64"])
    assert [*store.home.glob("*/*")] == []


def test_a_store_without_extended_attributes_is_refused(tmp_path, in_namespace):
    store = Wick(tmp_path, in_namespace(f"mount -t ramfs none {tmp_path}"))
    assert "has no user extended attributes" in store.refusal("volume", "create", "a")


REFUSED = {
    ".": "it lacks a SOURCE or a PATH",
    ":/a": "it lacks a SOURCE or a PATH",
    ".:ro": "it lacks a SOURCE or a PATH",
    ".:a": "its PATH is relative",
    ".:/a:z": "its mode 'z' is unknown",
    ".://.": "it would cover the whole image",
    ".:/a/../proc": "its PATH has '..'",
    ".:/dev/shm": "/dev belongs to the guest's kernel",
    f".:/{'a' * 256}": "its PATH is too long",
    ".:/taken/": "another mount has that PATH",
    "./file:/taken/..a ./file:/taken/..a/b": "a PATH beneath a file",
    "./missing:/a": "open ./missing: No such file or directory; create it first",
    "./fifo:/a": "a socket, a device or a FIFO",
    "./socket:/a": "a socket, a device or a FIFO",
    "/dev/null:/a": "a socket, a device or a FIFO",
    "/proc/sys:/a:ro": "belongs to the host's kernel",
    "./store/tmp:/a:ro": "lies in Wick's store",
    "./\udcff:/a": "not UTF-8",
    "~:/a": "'~' cannot name a volume",
    "./.envrc:/a": "would run it unasked; add ':ro'",
    "./.claude/hooks/sub:/a": "would run it unasked; add ':ro'",
    "./.git/objects:/a": "take its settings from it; add ':ro'",
    "./bare/hooks:/a": "take its settings from it; add ':ro'",
    " ".join(f"new:/{n}" for n in range(64)): "give up to 64",
}


def test_a_wrong_mount_is_refused_and_changes_nothing(wick, here):
    names = ["file", ".envrc", ".claude/hooks/sub/", ".git/objects/", "bare/HEAD", "bare/hooks/"]
    plant(here, dict.fromkeys(names, "") | {"store": f"-> {wick.home}"})
    os.mkfifo(here / "fifo")
    with contextlib.chdir(here), socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
    for mounts, message in REFUSED.items():
        options = [f"-v{mount}" for mount in ("new:/taken", *mounts.split())]
        assert message in wick.refusal("run", *options, "true", cwd=here), mounts
    both = ["--workspace=.", "-vnew:/workspace/a"]
    assert "--workspace has /workspace" in wick.refusal("create", *both, cwd=here)
    assert "no template" in wick.refusal("create", "-vnew:/a", "--template=missing")
    assert "give --workspace or -v" in wick.refusal("run", "--exclude=a", "true")
    assert "lacks a SOURCE" in wick.refusal("mcp", "-v.")
    assert "unknown option" in wick.refusal("serve", "-vnew:/a")


def test_mounts_are_recorded_in_order_and_inherited(wick, here):
    plant(here, {"a: b/file": "1", ".env": "2", "link": "-> a: b"})
    options = ["-v./link/:/m//in/./:rw", "-v./.env:/env:ro", "--volume=new:/m", "-v./a: b:/m2:ro"]
    sandbox = Sandbox(wick, wick.output("create", *options, cwd=here))
    folder = {"source": str(here / "a: b"), "is_file": False}
    mounts = [
        {"path": "/env", "source": str(here / ".env"), "read_only": True, "is_file": True},
        {"path": "/m", "volume": "new", "read_only": False, "is_file": False},
        {"path": "/m/in", "read_only": False, **folder},
        {"path": "/m2", "read_only": True, **folder},
    ]
    fork = sandbox.copy()
    assert [item["mounts"] for item in wick.json("ls")] == [mounts, mounts]
    assert wick.audit("--event=create", sandbox.id)[0]["mounts"] == mounts
    assert fork.sh("cat /m/in/file /m2/file /env") == "112"
    assert wick.json("volume", "inspect", "new")["max_bytes"] == 10 * GIB
    assert "mounts" not in wick.create().record

    fork("pause")
    (here / "a: b").rename(here / "moved")
    assert f"the folder {here}/a: b has gone".encode() in wick("resume", fork.id).stderr
    (here / "a: b").symlink_to("moved")
    assert b"now leads through a link" in wick("resume", fork.id).stderr


def test_a_volume_in_use_is_not_removed(wick):
    def refusal():
        done = wick("volume", "rm", "other", "data")
        assert done.returncode == 125
        return done.stderr.decode()

    wick.output("volume", "create", "other")
    with wick.start("run", "-vdata:/d", "sh", "-c", "echo kept >/d/file; echo; cat") as run:
        run.stdout.readline()
        (user,) = wick.json("volume", "inspect", "data")["sandboxes"]
        assert f"in use by sandbox '{user}'" in refusal()
    sandbox = wick.create("--name=a", "-vdata:/d:ro")
    assert sandbox.sh("cat /d/file") == "kept"
    sandbox("pause")
    sandbox("snapshot", "--name=b")
    assert "in use by sandboxes 'a', 'b'" in refusal()
    sandbox("rm")
    assert "in use by sandbox 'b'" in refusal()
    description = wick.home / "sandboxes/b/sandbox.json"
    description.write_text(json.dumps(json.loads(description.read_text()) | {"version": 99}))
    assert "which volumes sandbox 'b' uses" in refusal()
    wick.output("rm", "b")
    wick.output("volume", "rm", "other", "data")


def test_a_backup_made_as_the_manual_says_keeps_a_volumes_owners(wick, tmp_path):
    wick.sh(FILL_VOLUME, "-vdata:/d")
    assert wick.json("df")["volumes"] == {"count": 1, "bytes": 5 * 4096}

    back_up, restore = re.findall(r"`(tar -C .*?)`", (ROOT / "docs/formats.md").read_text())
    back_up = back_up.replace("-cf", "--exclude=./images -cf")  # those of other tests are large
    script = f"{back_up}; WICK_HOME=restored; mkdir restored; {restore}"
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=wick.environment, check=True)
    assert Wick(tmp_path / "restored").sh(LIST_VOLUME, "-vdata:/d") == FILLED_VOLUME


@pytest.mark.parametrize("archive", sorted(ARCHIVES.glob("*/volume-*")), ids=lambda path: path.name)
def test_a_volume_of_an_earlier_release_opens(wick, archive):
    subprocess.run(
        ["tar", "--xattrs", "--no-same-owner", "-xf", archive, "-C", wick.home], check=True
    )
    assert wick.json("volume", "inspect", "data")["max_bytes"] == 2**20
    assert wick.sh(LIST_VOLUME, "-vdata:/d") == FILLED_VOLUME


def test_patterns_the_user_and_the_hidden_store_reach_the_guest(wick, here):
    plant(here, {".env": "", "a.key": "", "a.log": "", "k[*]y": "", "k*y": ""})
    keyed = Wick(wick.home)
    keyed.environment["WICK_MASTER_KEY_FILE"] = str(here / "k[*]y")
    options = [f"-v{here}:/m", "--exclude=*.log", "--include=.env", "-u7:8"]
    assert keyed.sh("ls -A /m; stat -c %u:%g /m/.env", *options).split() == [".env", "k*y", "7:8"]
    script = f"test ! -e /m/{wick.home.name} && echo hidden"
    assert wick.sh(script, f"-v{wick.home.parent}:/m:ro") == "hidden"


def test_every_link_on_the_way_to_the_store_is_hidden(wick, here):
    links = {"first": "-> a/second/..", "a/second": "-> ../third/sandboxes"}
    plant(here, links | {"third": f"-> {wick.home}", "a/other": "-> ../first"})
    listed = Wick(here / "first").sh("cd /m; find . | sort", f"-v{here}:/m:ro")
    assert listed.split() == [".", "./a", "./a/other"]


def test_a_large_workspace_is_not_cached_with_mounts(wick, here):
    (here / "large").write_bytes(b"1" * 17 * 2**20)
    caches = [*wick.home.glob("head-starts/*")]
    wick.sh("cmp -s large /m/large", f"--workspace={here}", f"-v{here}:/m:ro")
    assert [*wick.home.glob("head-starts/*")] == caches


def test_mcp_tells_the_model_of_mounts_and_refusals(wick, here):
    command = {"name": "run_command", "arguments": {"command": "echo 1 >/m/a; echo 2 >/m/.envrc"}}
    wick.output("template", "build", "small")
    with wick.start("mcp", "--template=small", f"-v{here}:/m", "-vdata:/d:ro") as server:

        def call(method, **params):
            request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            server.stdin.write(json.dumps(request).encode() + b"\n")
            server.stdin.flush()
            return json.loads(server.stdout.readline())["result"]

        instructions = call("initialize")["instructions"]
        assert "/m is a folder of the user's: changes there reach the user at once" in instructions
        assert "/d is a volume that outlasts this session, and is read-only." in instructions
        assert "would run it unasked" in json.dumps(call("tools/call", **command))
    wick.output("template", "rm", "small")
    assert survey(here) == {"a": "1\n"}


def test_libwick_takes_mounts_from_the_programs_folder(wick, here):
    lib = Library()
    plant(here, {"a": "", "b": "", ".env": ""})
    handle = lib.checked("open", Options(home=wick.home))
    spec = Spec(name="a", mounts=[".:/m"], excludes=["b"], includes=[".env"])
    with contextlib.chdir(here):
        sandbox = lib.sandbox_of(lib.create(handle, spec))
    assert sh(sandbox, "ls -A /m").split() == [".env", "a"]
    with pytest.raises(WickError, match="a template has no mounts"):
        lib.finish(lib.build_template(handle, spec, Recipe(), -1))
    lib.finish(lib.remove(sandbox))
    lib.sandbox_close(sandbox)
    lib.close(handle)
