"""Layouts, saved images, tarballs and folders."""

import gzip
import os
import subprocess

import pytest
from harness import BUILD, on_this
from harness.oci import FOREIGN, OWN, digest, entry, tar

DEBIAN = f"oci:{BUILD}/tests/debian"
FILES = tar(entry("hello", b"world"), entry("noise", os.urandom(200000)))
SETTINGS = {
    "env": ["GREETING=hello"],
    "user": "app",
    "workdir": "/srv/app",
    "entrypoint": ["/usr/bin/env"],
    "command": ["id"],
}


def skopeo_copy(*arguments):
    subprocess.run(["skopeo", "--insecure-policy", "copy", "-q", *arguments], check=True)


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


def test_debian_is_as_umoci_unpacks_it(store, tmp_path):
    image = ["--image", f"{BUILD}/tests/debian:app"]
    subprocess.run(["umoci", "raw", "unpack", "--rootless", *image, tmp_path / "a"], check=True)
    (tmp_path / "b").mkdir()
    store.add(f"{DEBIAN}:app").ask(f"rdump / {tmp_path}/b")
    (tmp_path / "b/lost+found").rmdir()
    # Neither tool makes device nodes.
    subprocess.run(["diff", "-r", "--no-dereference", "-xdev", "a", "b"], cwd=tmp_path, check=True)
    assert SETTINGS.items() <= store.json("image", "ls")[0].items()


@pytest.mark.parametrize(
    ("kind", "flags"), [("oci", ["--dest-compress-format=zstd"]), ("docker-archive", [])]
)
def test_what_skopeo_writes(store, tmp_path, kind, flags):
    saved = f"docker-archive:{tmp_path}/saved:example.test/debian:12"
    skopeo_copy(f"{DEBIAN}:app", saved)
    source = saved if kind == "docker-archive" else f"oci:{tmp_path}/copy:12"
    if flags:
        skopeo_copy(*flags, saved, source)
        blobs = (tmp_path / "copy/blobs/sha256").iterdir()
        assert any(blob.read_bytes().startswith(b"\x28\xb5\x2f\xfd") for blob in blobs)
    disk = store.add(source)
    assert disk.read("etc/debian_version")
    assert "issue" not in disk.names("etc")
    assert SETTINGS.items() <= store.json("image", "ls")[0].items()


def test_a_saved_image_that_is_piped_mistaken_or_damaged(store, layout, tmp_path):
    saved = tmp_path / "saved"
    skopeo_copy(layout.tag(layout.image(FILES, FILES)), f"docker-archive:{saved}:a:1")
    piped = gzip.compress(saved.read_bytes())
    assert store.add("docker-archive:-", input=piped).read("hello") == b"world"
    assert "put docker-archive: before it" in store.refuse(saved)
    assert "put oci: before its folder" in store.refuse(layout.path)
    assert "one of: docker.io/library/a:1" in store.refuse(f"docker-archive:{saved}:b")
    assert "has no 'manifest.json'" in store.refuse("docker-archive:-", input=FILES)
    flip(saved, saved.read_bytes().index(b"world"))
    assert "layer 1 of 2: its digest is" in store.refuse(f"docker-archive:{saved}")


@pytest.mark.parametrize("compressor", ["cat", "gzip", "zstd", "xz", "bzip2"])
def test_a_tarball_that_is_whole_cut_short_or_altered(store, tmp_path, compressor):
    packed = subprocess.check_output([compressor], input=FILES)
    (path := tmp_path / "a root: 1").write_bytes(packed)
    assert store.add(path).read("hello") == b"world"
    assert "damaged" in store.refuse("-", input=packed[: len(packed) // 2])
    between_entries = subprocess.check_output([compressor], input=FILES[:1024])
    assert "cut short" in store.refuse("-", input=between_entries)
    flip(path, 5 if compressor == "cat" else len(packed) // 2)
    assert "damaged" in store.refuse(path)


def test_a_tarball_on_an_inherited_descriptor(store, tmp_path):
    (path := tmp_path / "root.tar").write_bytes(FILES)
    script = ["sh", "-c", 'exec "$@" 9<"$0"', path]
    assert store.add("/dev/fd/9", prefix=script).read("hello") == b"world"


def test_a_folder(store, tmp_path):
    (root := tmp_path / "root/sub").mkdir(parents=True)
    (root / "file").write_text("text")
    (root / "file").chmod(0o4711)
    (root / "twin").hardlink_to(root / "file")
    (root / "out").symlink_to(tmp_path)
    (root / ".wh.file").touch()
    os.mkfifo(root / "pipe")
    os.setxattr(root / "file", "user.note", b"kept")
    disk = store.add(tmp_path / "root")
    assert disk.names("sub") == {"file", "twin", "out", ".wh.file", "pipe"}
    assert disk.read("sub/file") == disk.read("sub/twin") == b"text"
    for part in ("Mode: 04711", "Links: 2", 'user.note (4) = "kept"'):
        assert part in disk.stat("sub/twin")
    assert "Type: symlink" in disk.stat("sub/out")
    assert "it is in Wick's own store" in store.refuse(tmp_path)
    assert "put docker:// before a reference" in store.refuse("debian:12")


def test_tags_and_platforms(store, layout):
    arm = layout.image(tar(entry("arm")), architecture=FOREIGN)
    own, later = layout.image(FILES), layout.image(tar(entry("v3")))
    later["platform"]["variant"] = "v3"
    layout.tag(layout.index(arm, later, own), "example.test/multi:1")
    assert "hello" in store.add(f"oci:{layout.path}").names()

    foreign = f"it is for linux/{FOREIGN}, and this host runs linux/{OWN}"
    assert foreign in store.refuse(layout.tag(layout.index(arm), "index"))
    assert foreign in store.refuse(layout.tag({**arm, "platform": own["platform"]}, "liar"))
    choices = "one of: example.test/multi:1, index, liar"
    assert f"several images; add ':' and {choices}" in store.refuse(f"oci:{layout.path}")
    assert f"no such tag; add ':' and {choices}" in store.refuse(f"oci:{layout.path}:other")
    assert "hello" in store.add(f"oci:{layout.path}:example.test/multi:1").names()


def test_a_root_whose_shell_is_for_the_other_architecture(store, tmp_path):
    (tmp_path / "root/usr/bin").mkdir(parents=True)
    (tmp_path / "root/bin").symlink_to("usr/bin")
    (tmp_path / "root/usr/bin/sh").symlink_to("../../bin/dash")
    machine = bytes([on_this(x86_64=183, aarch64=62)])
    (tmp_path / "root/usr/bin/dash").write_bytes(
        (b"\x7fELF" + bytes(14) + machine).ljust(64, b"\0")
    )
    message = store.refuse(tmp_path / "root")
    assert all(part in message for part in ("its /bin/sh is for", "x86-64", "aarch64"))


def test_two_images_under_one_tag(store, layout):
    source = layout.tag(layout.image(FILES), "same")
    layout.tags["first"] = layout.tags["same"]
    layout.tag(layout.image(tar(entry("other"))), "same")
    assert "no tag tells its images apart" in store.refuse(source)


def test_every_blob_is_verified_and_the_old_image_stays(store, layout):
    source = layout.tag(manifest := layout.image(FILES))
    store.add(source)
    for blob, name in ((manifest, "manifest"), (layout.config, "configuration")):
        flip(layout.file(blob), 20)
        assert f"read its {name}: its digest is" in store.refuse(source)
        flip(layout.file(blob), 20)
    flip(layer := layout.file(layout.layers[0]), 4)  # gzip's own check leaves the date out
    assert "layer 1 of 1: its digest is" in store.refuse(source)
    os.truncate(layer, 100)
    assert "it has 100 bytes" in store.refuse(source)
    wrong = layout.tag(layout.image(FILES, diff_ids=[digest(b"")]))
    assert f"not {digest(b'')}; it is damaged" in store.refuse(wrong)


def test_a_layout_cannot_name_a_file_outside(store, layout, tmp_path):
    source = layout.tag(manifest := layout.image(FILES))
    layer = layout.file(layout.layers[0])
    layer.symlink_to(layer.rename(tmp_path / "outside"))
    assert "a link leads out of the layout" in store.refuse(source)
    layer.unlink()
    os.mkfifo(layer)
    assert "is not a regular file" in store.refuse(source)
    source = layout.tag({**manifest, "digest": "sha256:../../../outside"})
    assert "is not a SHA-256 or SHA-512 digest" in store.refuse(source)


def test_odd_but_sound_images(store, layout):
    unpadded = tar(entry("last", b"x"))[:513]
    source = layout.tag(layout.image(b"", tar(), unpadded, Env=None, Entrypoint=[""], Note="\0"))
    index = layout.path / "index.json"
    index.write_bytes(b"\xef\xbb\xbf" + index.read_bytes().replace(b",", b",\r\n"))
    assert store.add(source).read("last") == b"x"
    assert "entrypoint" not in store.json("image", "ls")[0]
    assert "User is not a string" in store.refuse(layout.tag(layout.image(FILES, User="a\0b")))
    assert "Cmd is not a list of strings" in store.refuse(layout.tag(layout.image(FILES, Cmd="x")))


def test_an_archive_may_not_expand_past_the_limit(store, layout):
    zeros = tar(entry("zeros", bytes(3 << 20)))
    message = "expands past the limit of 4 MiB; see --max-size"
    assert message in store.refuse(layout.tag(layout.image(zeros, zeros)), "--max-size=4")
    assert message in store.refuse("-", "--max-size=4", input=gzip.compress(FILES + bytes(9 << 20)))
    twice = subprocess.check_output("zstd | zstd", shell=True, input=FILES)
    assert "is not tar" in store.refuse("-", input=twice)
    claim = entry("huge", size=1 << 40)[0].tobuf()
    assert "expands past the limit of 131072 MiB" in store.refuse("-", input=claim)
