"""sandbox/sandbox.h in a program with threads. tests/sandbox_api.c makes the calls."""

import shutil

from harness import BUILD


def test_threads_share_a_handle_from_creation_to_removal(wick, create, tmp_path):
    # A program finds Wick's files in its own folder.
    program = shutil.copy(BUILD / "tests/sandbox-api", tmp_path)
    for name in ("wick-keeper", "guest"):
        (tmp_path / name).symlink_to(BUILD / name)
    wick.output("life-cycle", program=program)

    assert not wick.processes()
    assert not wick.audit("unstarted")
    events = [line["event"] for line in wick.audit("shared")]
    assert (events[0], events[-1]) == ("create", "remove")
    assert [events.count(event) for event in ("allow", "save", "pause", "resume")] == [32, 2, 2, 2]
    assert 16 <= events.count("exec") == events.count("exit")
    forks = [line for line in wick.audit("--event=fork") if line["from"] == {"sandbox": "shared"}]
    assert len(forks) == 2
    assert list(forks[0])[-5:] == ["from", "cpus", "memory_mib", "disk_mib", "network"]
