"""A folder's journals."""

import json
import os
import time

import pytest
from harness.trees import survey

DAY = 24 * 3600


def write_back(pair, *texts):
    for text in texts:
        pair.agent(f"printf {text} >a; touch {text}")
        pair.sync()


def listed(pair):
    return [item["paths"] for item in json.loads(pair("undo", "--list", "--json"))]


def test_each_undo_goes_one_further_back_and_redo_forward(pair):
    write_back(pair.start(), 1, 2, 3)
    assert listed(pair) == [["3", "a"], ["2", "a"], ["1", "a"]]
    assert pair("undo", "--list").splitlines()[3].split()[-3:] == ["2", "1,", "a"]
    for left in ({"1": "", "2": "", "a": "2"}, {"1": "", "a": "1"}, {}):
        pair("undo")
        assert survey(pair.folder) == left
    assert b"no write-back" in pair.wick("undo", pair.folder).stderr
    for _ in range(3):
        pair("undo", "--redo")
    assert (pair.user("ls; cat a").split(), len(listed(pair))) == (["1", "2", "3", "a", "3"], 3)


def test_a_journal_lasts_30_days(pair):
    write_back(pair.start(), 1, 2)
    journals = max(pair.wick.home.glob("journals/*"), key=os.path.getmtime)
    for journal, days in zip(sorted(journals.iterdir()), (31, 29), strict=True):
        os.utime(journal, (time.time() - days * DAY,) * 2)
    write_back(pair, 3)
    assert [paths[0] for paths in listed(pair)] == ["3", "2"]


@pytest.mark.local
def test_the_journal_is_on_the_disk_before_each_step(local_pair):
    pair = local_pair
    pair.user("git init -q; echo 0 | tee edited gone was-file; git add .; git commit -qm first")
    pair.start().agent("""echo 1 >edited; rm gone was-file; mkdir was-file; touch was-file/a
        git add .; git commit -qm agent""")
    log = pair.top / "log"
    calls = "trace=write,fdatasync,linkat,renameat,unlinkat,mkdirat"
    for command in (["sync", "s"], ["undo", pair.folder]):
        pair.wick.output(*command, prefix=["strace", "-y", "-o", log, "-e", calls])
        state, steps = "no journal", 0
        for call in log.read_text().splitlines():
            if "/journals/" in call and call.startswith(("write", "fdatasync")):
                state = call.partition("(")[0]
            elif f"<{pair.folder}" in call and "/.git" not in call:
                assert state == "fdatasync", call
                steps += 1
        assert steps >= 5
