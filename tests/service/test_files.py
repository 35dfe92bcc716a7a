import contextlib
import gzip
import io
import os
import socket

import httpx
import pytest
from e2b import FileNotFoundException, FileType, InvalidArgumentException, NotEnoughSpaceException
from service_harness import wait_for

ODD = 'a "quoted" näme; $(id) & <b>'
HALF = "x" * 300_000  # more than the service holds back, so that some reaches the guest


def test_files_are_written_read_described_listed_moved_and_removed(sandbox):
    files, data = sandbox.files, os.urandom(700_000)
    assert files.write("a/b/data", data, metadata={"Kind": "random"}).path == "/home/user/a/b/data"
    assert files.read("~/a/./b/../b/data", format="bytes") == data
    written = files.write_files(
        [
            {"path": f"a/{ODD}", "data": "odd"},
            {"path": "a/empty", "data": ""},
            {"path": "/tmp/c", "data": "c"},
        ]
    )
    assert [file.name for file in written] == [ODD, "empty", "c"]
    assert (files.read(f"a/{ODD}"), files.read("a/empty")) == ("odd", "")
    assert "MemTotal" in files.read("/proc/meminfo")

    info = files.get_info("a/b/data")
    assert (info.type, info.size, info.owner, info.group) == (
        FileType.FILE,
        len(data),
        "user",
        "user",
    )
    assert (info.permissions, info.mode, info.metadata) == ("-rw-r--r--", 0o644, {"kind": "random"})
    assert files.write("/root/own", "x", user="root").path == "/root/own"
    assert files.get_info("/root/own").owner == "root"

    assert (files.make_dir("a/new/deep"), files.make_dir("a/new")) == (True, False)
    sandbox.commands.run("ln -s b a/link; touch a/$'\\xff'")
    assert [e.name for e in files.list("a")] == [ODD, "b", "empty", "link", "new", "?"]
    assert len(files.list("a", depth=2)) == 8
    assert files.get_info("a/link").symlink_target == "b"
    assert files.rename("a/b", "moved/b").path == "/home/user/moved/b"
    files.remove("a")
    files.remove("a")
    assert [files.exists(path) for path in ("a", "moved/b/data", "moved/b/data/x")] == [
        False,
        True,
        False,
    ]

    for call in (files.read, files.get_info, files.list, lambda path: files.rename(path, "x")):
        with pytest.raises(FileNotFoundException):
            call("missing")
    for call in (files.read, lambda path: files.write(path, "x")):
        for path in ("/tmp", "/dev/zero"):
            with pytest.raises(InvalidArgumentException):
                call(path)


@pytest.mark.alone
def test_uploads_and_downloads_stream_in_bounded_memory(service, sandbox):
    def peak_after_passing(size):
        sandbox.files.write("/dev/shm/big", io.BytesIO(bytes(size)), gzip=True)
        pieces = sandbox.files.read("/dev/shm/big", format="stream")
        assert sum(len(piece) for piece in pieces) == size
        sandbox.files.remove("/dev/shm/big")
        return int(service.machine.sh(f"grep VmHWM /proc/{service.pid}/status | tr -dc 0-9")) << 10

    service.machine.sh(f"echo 5 >/proc/{service.pid}/clear_refs")  # forgets the peak so far
    before = peak_after_passing(512 << 10)
    assert peak_after_passing(6 << 20) < before + (2 << 20)


def begin_upload(service, sandbox, path):
    """Sends the first of two halves, and returns the connection."""
    client = socket.create_connection(("127.0.0.1", service.machine.service_port))
    client.sendall(
        f"POST /files?path={path} HTTP/1.1\r\nHost: localhost\r\n"
        f"Content-Length: {2 * len(HALF)}\r\n"
        f"E2b-Sandbox-Id: {sandbox.sandbox_id}\r\n"
        f"X-Access-Token: {sandbox._envd_access_token}\r\n\r\n{HALF}".encode()
    )
    return client


def await_uploads(sandbox, count):
    """Until the guest's processes hold so many nameless files."""
    script = "find /proc/[0-9]*/fd -lname '/home/user/#*' 2>/dev/null | wc -l"
    wait_for(lambda: int(sandbox.commands.run(script, user="root").stdout) == count, "the uploads")


def test_an_upload_that_fails_leaves_no_file_and_changes_none(service, sandbox):
    def upload(path, content, **headers):
        target = f"/files?path={path}"
        return service.in_sandbox(sandbox, "POST", target, headers=headers, content=content)

    def listing():
        entries = sandbox.files.list("~", depth=2)
        return [(entry.path, entry.size, entry.modified_time) for entry in entries]

    sandbox.files.write_files([{"path": "kept", "data": "old"}, {"path": "empty", "data": ""}])
    before, paths = listing(), ["kept", "empty", "new", "folder/new"]
    gzipped = {"Content-Encoding": "gzip"}
    multipart = {"Content-Type": "multipart/form-data; boundary=x"}
    form = b'--x\r\nContent-Disposition: form-data; name="file"; filename="f"\r\n\r\ncut sho'
    assert upload("new", b"not gzip", **gzipped).status_code == 400
    for path in paths:
        assert upload(path, gzip.compress(b"new" * 99)[:-9], **gzipped).status_code == 400
        assert upload(path, form, **multipart).status_code == 400
    assert listing() == before
    with contextlib.ExitStack() as clients:
        for path in paths:
            clients.enter_context(begin_upload(service, sandbox, path))
        await_uploads(sandbox, len(paths))
    await_uploads(sandbox, 0)
    assert (listing(), sandbox.files.read("kept")) == (before, "old")

    sandbox.commands.run("sudo fallocate -l 20G /filler || true")
    with pytest.raises(NotEnoughSpaceException):
        sandbox.files.write("big", bytes(2 << 20))
    assert listing() == before


@pytest.mark.alone
def test_a_fork_has_nothing_of_an_upload_that_was_under_way(service, sandbox):
    with begin_upload(service, sandbox, "new") as client:
        await_uploads(sandbox, 1)
        (fork,) = sandbox.fork()
        client.sendall(HALF.encode())
        assert client.makefile().readline().split()[1] == "200"
    await_uploads(fork, 0)
    assert (sandbox.files.get_info("new").size, fork.files.exists("new")) == (2 * len(HALF), False)


def test_an_upload_is_seen_by_watchers_and_keeps_an_old_files_links(sandbox):
    sandbox.files.make_dir("seen")
    watch, events = sandbox.files.watch_dir("seen"), []
    sandbox.files.write("seen/file", "the first", metadata={"a": "b"})

    def has_seen_write():
        events.extend((event.name, event.type.value) for event in watch.get_new_events())
        return ("file", "write") in events

    wait_for(has_seen_write, "the events")
    assert events == [("file", "create"), ("file", "chmod"), ("file", "write")]
    sandbox.commands.run("ln seen/file hard; ln -s seen/file soft; ln -s target dangling")
    for path in ("soft", "dangling", "/proc/sys/kernel/domainname"):
        sandbox.files.write(path, "second\n")
    for path in ("hard", "target", "/proc/sys/kernel/domainname"):
        assert sandbox.files.read(path) == "second\n"


def test_signed_urls_need_no_header_and_are_good_for_one_thing(create):
    create()
    sandbox = create()
    client = httpx.Client(trust_env=False, timeout=None)
    upload, download = sandbox.upload_url("a b+c"), sandbox.download_url("a b+c")
    client.post(upload, files={"file": b"0123456789"}).raise_for_status()
    assert client.get(download).text == "0123456789"
    for span, wanted in (("2-4", "234"), ("7-", "789"), ("-2", "89")):
        assert client.get(download, headers={"Range": f"bytes={span}"}).text == wanted
    assert client.get(download, headers={"Range": "bytes=10-"}).status_code == 416
    assert client.get(sandbox.download_url("a b+c", use_signature_expiration=600)).is_success
    client.post(sandbox.upload_url("own"), content=b"x", auth=("root", "")).raise_for_status()
    assert sandbox.files.get_info("own").path == "/home/user/own"
    refused = [
        client.get(upload),
        client.post(download, content=b"x"),
        client.get(download.replace("path=a", "path=b")),
        client.get(download + "&username=root"),
        client.get(download.split("signature")[0]),
        client.get(sandbox.download_url("a b+c", use_signature_expiration=-600)),
    ]
    assert [reply.status_code for reply in refused] == [401] * 6


def test_a_polled_watch_sees_new_folders_and_survives_a_pause(sandbox):
    sandbox.files.make_dir("seen")
    watch, events = sandbox.files.watch_dir("seen", recursive=True), []

    def await_event(*wanted):
        def has_come():
            events.extend((event.name, event.type.value) for event in watch.get_new_events())
            return wanted in events

        wait_for(has_come, wanted)

    sandbox.pause()
    sandbox.connect()
    sandbox.commands.run("cd seen; mkdir -p a/b; touch a/b/c")
    await_event("a/b/c", "create")
    sandbox.commands.run("cd seen/a/b; echo >>c; chmod 600 c; mv c d; rm d")
    await_event("a/b/d", "remove")
    assert events[-5:] == [
        ("a/b/c", "write"),
        ("a/b/c", "chmod"),
        ("a/b/c", "rename"),
        ("a/b/d", "create"),
        ("a/b/d", "remove"),
    ]
    watch.stop()
    with pytest.raises(FileNotFoundException):
        sandbox.files.watch_dir("missing")
