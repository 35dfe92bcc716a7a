"""What an archive's entries become."""

import os
import struct
import subprocess
import tarfile

import pytest
from harness.oci import entry, folder, hard_link, symlink, tar

CAP_NET_RAW = "\1\0\0\2\0\x20" + "\0" * 14


@pytest.fixture
def stack(store, layout):
    return lambda *layers: store.add(layout.tag(layout.image(*(tar(*layer) for layer in layers))))


def test_owners_modes_times_and_attributes(stack):
    attributes = {"SCHILY.xattr.security.capability": CAP_NET_RAW, "SCHILY.xattr.user.a": "b" * 999}
    disk = stack(
        [
            folder("./", 0o750, uid=7),
            folder("tmp", 0o1777),
            entry("su", mode=0o6755, uid=100000, gid=2**32 - 2, mtime=2**32 + 1.5),
            entry("ping", pax_headers=attributes),
            entry("disk", kind=tarfile.BLKTYPE, devmajor=259, devminor=300),
            entry("pipe", kind=tarfile.FIFOTYPE),
        ]
    )
    assert "Mode: 0755" in disk.stat("/")
    assert "Mode: 01777" in disk.stat("tmp")
    for part in ("Mode: 06755", "User: 100000 Group: -2", "mtime: 0x00000001:77359401"):
        assert part in disk.stat("su")
    assert disk.ask("ea_get -V ping user.a").strip() == b"b" * 999
    assert b"01 00 00 02 00 20" in disk.ask("ea_get -x ping security.capability")
    assert "259:300" in disk.stat("disk")
    assert "Type: FIFO" in disk.stat("pipe")


def test_acls_in_text_are_kept_with_the_images_own_ids(store):
    def acl(path, kind):
        value = disk.ask(f"ea_get -f /dev/stdout {path} system.posix_acl_{kind}")
        return [
            (tag, bits, who)[: 3 if tag in (2, 8) else 2]
            for tag, bits, who in struct.iter_unpack("<HHI", value[4:])
        ]

    # As GNU tar writes them, which gives a number only for what has no name.
    text = "user::rwx\nuser:app:rw-\nuser:9:r--\ngroup::---\ngroup:app:r-x\nmask::rwx\nother::---\n"
    shared = folder(
        "d", 0o2770, pax_headers={"SCHILY.acl.access": text, "SCHILY.acl.default": text}
    )
    users, groups = entry("etc/passwd", b"app:x:70:1::/:\n"), entry("etc/group", b"app:x:80:\n")
    disk = store.add("-", input=tar(shared, users, groups))
    wanted = [(1, 7), (2, 6, 70), (2, 4, 9), (4, 0), (8, 5, 80), (16, 7), (32, 0)]
    assert acl("d", "access") == acl("d", "default") == wanted
    assert "Mode: 02770" in disk.stat("d")
    assert "names 'app', which its /etc/group lacks" in store.refuse("-", input=tar(shared, users))


def test_an_acl_on_a_file_that_a_later_layer_removes_needs_no_account(stack):
    text = "user::rw-\nuser:builder:rw-\ngroup::---\nmask::rw-\nother::---\n"
    lower = [entry("gone", pax_headers={"SCHILY.acl.access": text}), entry("kept")]
    assert stack(lower, [entry(".wh.gone")]).names() == {"kept"}


def test_names_stay_as_their_bytes_are(stack):
    names = {"caf\u00e9", "cafe\u0301", os.fsdecode(b"caf\xe9"), "a b", "-r", "x" * 255}
    assert stack([entry(name) for name in names]).names() == names


def test_links(stack):
    far = "x/" * 1000 + "y"
    disk = stack(
        [entry("a", b"old"), hard_link("b", "a"), symlink("near", "a"), symlink("far", far)],
        [hard_link("c", "./b"), entry("a", b"new")],
    )
    assert [disk.read(name) for name in "abc"] == [b"new", b"old", b"old"]
    assert disk.stat("b") == disk.stat("c")
    assert "Links: 2" in disk.stat("b")
    assert 'Fast link dest: "a"' in disk.stat("near")
    assert disk.read("far") == far.encode()


def test_whiteouts_hide_only_what_lies_below(stack):
    lower = [entry(f"{top}/{rest}") for top in ("gone", "opaque", "late") for rest in ("x", "d/x")]
    disk = stack(
        [*lower, entry("file"), entry("kept")],
        [
            *map(entry, (".wh.gone", ".wh.file", "nothing/.wh.there", "own", ".wh.own")),
            *map(entry, ("opaque/.wh..wh..opq", "opaque/y", "late/d/y", "late/.wh..wh..opq")),
        ],
    )
    assert disk.names() == {"kept", "opaque", "late", "own"}
    assert [disk.names(path) for path in ("opaque", "late", "late/d")] == [{"y"}, {"d"}, {"y"}]


def test_a_layer_replaces_each_kind_with_another(stack):
    disk = stack(
        [entry("usr/lib/x"), symlink("lib", "usr/lib"), symlink("l", "usr"), entry("d/x")],
        [entry("lib/y"), folder("l"), entry("l/z"), entry("d", b"file"), folder("usr", 0o700)],
    )
    assert [disk.names(path) for path in ("usr", "usr/lib", "l")] == [{"lib"}, {"x", "y"}, {"z"}]
    assert disk.read("d") == b"file"
    assert "Mode: 0700" in disk.stat("usr")


def test_no_name_leads_out_of_the_image(stack, store, tmp_path):
    (canary := tmp_path / "canary").write_text("secret")
    before = canary.stat()
    disk = stack(
        [symlink("out", tmp_path), symlink("up", "../" * 20), symlink("link", canary)],
        [entry("out/.wh.canary"), entry("out/.wh..wh..opq"), entry(f"up{canary}", b"inside")],
        [entry("link", b"replaced"), entry(f"{canary}2")],
    )
    assert (disk.read(canary), disk.names(tmp_path)) == (b"inside", {"canary", "canary2"})
    for bad, cause in (
        (entry(f"../../../../..{canary}"), "has '..' in it"),
        (hard_link("x", canary), "it is not in the image"),
    ):
        assert cause in store.refuse("-", input=tar(bad))
    assert canary.stat() == before


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ([symlink("a", "a"), entry("a/b")], "unpack 'a/b': its path has a loop"),
        ([entry("a"), entry("a/b")], "'a' in its path is not a folder"),
        ([folder("a"), hard_link("a/b", "a")], "that is a folder"),
        ([entry(".")], "the root must be a folder"),
        ([entry("x" * 256)], "longer than 255 bytes"),
        ([entry("x/" * 1025 + "x")], "nest more than 1024 deep"),
        ([entry("xyz/" * 1024 + "x")], "longer than 4095 bytes"),
        ([entry("a", uid=2**32)], "owner or group is out of range"),
        ([entry("a", pax_headers={"SCHILY.xattr.user.a": "b" * 5000})], "limit of 4 KiB"),
        ([entry("\033[2J/..")], "unpack '?[2J/..'"),
        ([], "it holds no files"),
    ],
)
def test_bad_entries(store, entries, cause):
    assert cause in store.refuse("-", input=tar(*entries))


def test_long_links_cannot_make_every_entry_slow(store):
    links = [symlink(f"l{n}", "/" * 4000 + f"l{n + 1}") for n in range(39)]
    archive = tar(*links, *[entry("l0/file")] * 500)
    assert "paths pass the limit of 64 MiB" in store.refuse("-", input=archive)


def test_a_large_folder_gets_an_index(stack):
    names = {f"{number:0100}" for number in range(30000)}
    disk = stack([entry(f"many/{name}") for name in names])
    assert disk.names("many") == names
    assert b"Indirect levels: 1" in disk.ask("htree many")


def test_large_and_sparse_files(store, tmp_path):
    (root := tmp_path / "root").mkdir()
    (root / "large").write_bytes(large := os.urandom(1 << 20) * 150 + b"end")
    with open(root / "sparse", "wb") as sparse:
        for number in range(1, 1000):  # more runs than one block of extents holds
            sparse.seek(number * 70001)
            sparse.write(b"data")
        sparse.truncate(80 << 20)
    subprocess.run(["tar", "-cSf", tmp_path / "tar", "-C", root, "."], check=True)
    for source in (root, tmp_path / "tar"):
        disk = store.add(source)
        assert disk.read("large") == large
        assert disk.read("sparse") == (root / "sparse").read_bytes()
        assert disk.path.stat().st_blocks * 512 < 160 << 20
