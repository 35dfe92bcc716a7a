"""wick cp."""

import os

import pytest
from harness.trees import (
    FILE,
    FOLDER,
    HARD_LINK,
    SYMLINK,
    UNCHANGED,
    FalseAgent,
    archive,
    entry,
    mode,
    plant,
    survey,
)

TREE = {"a": "1", "d/b\n\udcff": "2", "d/up": "-> ..", "empty/": "", "closed/c": "3"}


def test_a_tree_goes_in_and_out_whole(wick, create, tmp_path):
    sandbox = create("--user=nobody")
    source = plant(tmp_path / "tree", TREE)
    os.link(source / "a", source / "same")
    os.mkfifo(source / "fifo")
    os.utime(source / "a", ns=(0, 1234567890123456789))
    (source / "a").chmod(0o751)
    (source / "closed").chmod(0o500)
    assert wick.json("cp", source, f"{sandbox.id}:/tmp")["id"] == sandbox.id
    script = "cd /tmp/tree; stat -c '%U %a %h' a; chmod 6751 a"
    assert sandbox.sh(script) == "nobody 751 2"

    wick.output("cp", f"{sandbox.id}:tmp/tree", copy := tmp_path / "copy")
    assert survey(copy) == {**TREE, "same": "1"}
    assert (mode(copy / "a"), mode(copy / "closed")) == (0o751, 0o500)
    assert (copy / "a").stat().st_mtime_ns == 1234567890123456789
    assert (copy / "a").samefile(copy / "same")


def test_destinations_are_as_for_docker(wick, sandbox, tmp_path):
    plant(tmp_path, {"d/f": "new", "g": "old", "link": "-> d"})
    there = f"{sandbox.id}:/tmp"
    for source, name in (
        ("d/f", "/renamed"),
        ("d/f", "/"),
        ("d", "/made"),
        ("d/.", "/made"),
        ("link", ""),
    ):
        wick.output("cp", source, there + name, cwd=tmp_path)
    wick.output("cp", f"{there}/.", plant(tmp_path, {"out/": ""}) / "out")
    assert survey(tmp_path / "out") == {
        "renamed": "new",
        "f": "new",
        "made/f": "new",
        "link": "-> d",
    }
    wick.output("cp", f"{there}/f", tmp_path / "g")
    assert (tmp_path / "g").read_text() == "new"

    for arguments, message in (
        (["nonesuch", there], "read nonesuch: No such file"),
        ([f"{there}/nonesuch", "."], "in the sandbox: read /tmp/nonesuch: No such file"),
        (["g", f"{there}/no/such"], "write /tmp/no/such: No such file"),
        ([f"{there}/f", "nonesuch/"], "there is no such folder; make it first"),
        ([f"{there}/made", "g"], "write g: Not a directory"),
        (["--as-workspace", f"{there}/made", "link"], "File exists; name a new folder"),
        (["/dev/null", there], "/dev/null is no file, folder or link"),
    ):
        before = survey(tmp_path)
        done = wick("cp", *arguments, cwd=tmp_path)
        assert (done.returncode, message in done.stderr.decode()) == (125, True), done
        assert survey(tmp_path) == before


def test_more_than_the_disk_holds_is_refused_at_once(wick, sandbox, tmp_path):
    sandbox.sh("truncate -s 1000G /tmp/sparse")
    with open(tmp_path / "sparse", "w") as file:
        file.truncate(11 << 30)
    for arguments in ([f"{sandbox.id}:/tmp/sparse", "out"], ["sparse", f"{sandbox.id}:/"]):
        assert b"pass the disk's 10240 MiB" in wick("cp", *arguments, cwd=tmp_path).stderr


def hostile_archives(outside):
    ahead = entry(FILE, "ahead", "x")
    return {
        "parent": archive(ahead, entry(FILE, "../outside/canary", "x")),
        "absolute": archive(ahead, entry(FILE, outside / "canary", "x")),
        "through a link": archive(entry(SYMLINK, "l", outside), entry(FILE, "l/canary", "x")),
        "link, then folder": archive(
            entry(SYMLINK, "l", outside), entry(FOLDER, "l"), entry(FILE, "l/canary", "x")
        ),
        "hard link out": archive(ahead, entry(HARD_LINK, "h", "../outside/canary")),
        "hard link through": archive(
            entry(SYMLINK, "l", outside), entry(HARD_LINK, "h", "l/canary")
        ),
        "hard link to the host's": archive(ahead, entry(HARD_LINK, "h", "way-out")),
        "set-uid": archive(entry(FILE, "s", "x", mode=0o4755)),
        "NUL": archive(entry(FILE, "a\0/../../outside/canary", "x")),
        "root as a link": entry(SYMLINK, ".", outside) + entry(FILE, "canary", "x") + bytes(32),
        "cut short": archive(ahead, entry(FILE, "huge", "x", size=1 << 62)),
        "no end": archive(ahead)[:-32],
    }


@pytest.fixture
def outside(tmp_path):
    """A canary beside the destination, which stays unread and unchanged."""
    folder = plant(tmp_path / "outside", {"canary": "alive"})
    os.utime(folder / "canary", ns=(0, 0))
    before = (folder / "canary").stat()
    yield folder
    assert ((folder / "canary").stat(), os.listdir(folder)) == (before, ["canary"])


def test_a_hostile_agent_writes_nothing(wick, sandbox, tmp_path, outside):
    here = plant(tmp_path / "here", {"way-out": f"-> {outside}"})
    false_agent = FalseAgent(sandbox.folder)
    cases = hostile_archives(outside)
    cases["unchanged"] = archive(entry(UNCHANGED, "a"))
    cases["the host's link"] = archive(entry(FOLDER, "way-out"), entry(FILE, "way-out/canary", "x"))
    for name, false_agent.output in cases.items():
        done = wick("cp", f"{sandbox.id}:/.", here)
        assert (done.returncode, survey(here)) == (125, {"way-out": f"-> {outside}"}), name
    false_agent.output = archive(entry(FILE, "way-out", "a file now"))
    wick.output("cp", f"{sandbox.id}:/.", here)
    assert survey(here) == {"way-out": "a file now"}
    false_agent.output = entry(SYMLINK, ".", outside) + bytes(32)
    assert b"withheld planted" in wick("cp", f"{sandbox.id}:/.", here / "planted").stderr
    wick.output("apply", here / "planted")
    false_agent.output = archive(entry(FILE, "canary", "x"))
    assert "that is a link" in wick.refusal("cp", f"{sandbox.id}:/.", here / "planted")
