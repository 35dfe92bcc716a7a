"""The audit trail's limit and rotation. The test appends lines as a keeper of 0.1.0 does."""

import fcntl
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from harness import BUILD, TIMEOUT, WICK, wait_for

MIB = 1 << 20


class Trail:
    def __init__(self, store):
        self.store, self.folder = store, store.home / "audit"
        self.folder.mkdir(parents=True)

    def append(self, sandbox, numbers, event="exec", day=None, size=1000, **more):
        for number in numbers:
            time = f"{day}T12:00:00.000000Z" if day else f"{datetime.now(UTC):%FT%T.%fZ}"
            head = {"version": 1, "time": time, "sandbox": sandbox, "event": event}
            line = json.dumps(
                {**head, **more, "n": number, "text": "x" * size}, separators=(",", ":")
            )
            with (self.folder / f"{time[:10]}.jsonl").open("a") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                file.write(f"{line}\n")

    def numbers(self, *query):
        return [entry["n"] for entry in self.store.audit(*query) if "n" in entry]

    def dropped(self, *query):
        return sum(entry["lines"] for entry in self.store.audit("--event=drop", *query))

    def limit(self, mib=1):
        assert self.store.json("audit-limit", str(mib))["max_mib"] == mib

    def trim_in_background(self):
        """As a writer has it done."""
        command = [BUILD / "wick-keeper", "trim-audit"]
        subprocess.run(command, env=self.store.environment, check=True)

    @property
    def size(self):
        return sum(path.stat().st_size for path in self.folder.iterdir())


@pytest.fixture
def trail(store):
    return Trail(store)


def test_a_flood_loses_only_its_own_oldest_lines_and_that_is_said(trail, store):
    trail.append("old", range(100), day="2020-01-01")
    trail.append("loud", range(3), labels={"job": "7"})
    trail.append("(build)", range(5), "network", labels={"build": "calm"})
    for first in range(0, 3000, 1000):
        trail.append("loud", range(first, first + 1000), "network", labels={"job": "7"})
        trail.append("(build)", range(first, first + 1000), "network", labels={"build": "loud"})
        trail.append("quiet", [first])
        trail.limit()
        assert trail.size < MIB

    assert (trail.numbers("old"), trail.numbers("quiet")) == ([*range(100)], [0, 1000, 2000])
    assert trail.numbers("loud", "--event=exec") == [0, 1, 2]
    assert trail.numbers("--label=build=calm") == [*range(5)]
    for label in ("--label=job=7", "--label=build=loud"):
        assert 2000 < trail.dropped(label) < 2900
        assert trail.numbers(label, "--event=network") == [*range(trail.dropped(label), 3000)]
    assert {(e["reason"], e["of"]) for e in store.audit("--event=drop")} == {("share", "network")}
    as_a_script = subprocess.check_output(["sh", "-c", "cat *"], cwd=trail.folder, text=True)
    assert as_a_script.strip() == store.output("audit")


def test_without_a_flood_the_oldest_lines_go(trail, store):
    for number in range(1500):
        trail.append(f"s{number}", [number], day=f"2020-01-0{1 + number // 500}")
    (trail.folder / "notes").write_text("not Wick's")
    trail.limit()
    assert trail.numbers() == [*range(trail.dropped("(audit)"), 1500)]
    assert MIB * 0.88 < trail.size < MIB * 0.92
    first = store.audit("--event=drop")[0]
    assert (first["reason"], first["lines"], first["last_time"][:10]) == ("age", 500, "2020-01-01")
    names = sorted(path.name for path in trail.folder.glob("[!.]*"))
    assert (names[:2], names[3:]) == (["2020-01-02.jsonl", "2020-01-03.jsonl"], ["notes"])


def test_a_flood_into_a_trail_that_is_nearly_full_takes_nothing_from_others(trail):
    for number in range(800):
        trail.append(f"s{number}", [number])
    for _ in range(3):
        trail.append("loud", range(200), "network")
        trail.limit()
    assert (trail.numbers("--event=exec"), trail.dropped("loud") > 500) == ([*range(800)], True)


def test_a_tenants_many_sandboxes_push_out_only_its_own_lines(trail):
    trail.append("own", range(10))
    for number in range(100):
        trail.append(f"calm{number}", [number], labels={"tenant": "calm"})
    for number in range(100):
        trail.append(f"loud{number}", [0], "assign", size=0, tenant="loud")
        trail.append(f"loud{number}", range(14), "network")
    trail.limit()
    assert trail.size < MIB
    assert trail.numbers("--event=exec") == [*range(10), *range(100)]
    assert (trail.numbers("loud0"), len(trail.numbers("loud99"))) == ([], 15)


def test_a_flood_is_trimmed_on_a_disk_with_no_room_for_its_copy(trail, store):
    trail.append("quiet", range(10))
    trail.append("loud", range(3800), "network")
    script = f"""mount -t tmpfs -o size=4600k none {store.home}; mkdir {trail.folder}
        cp ./* {trail.folder}; "$0" audit-limit 4 >/dev/null
        "$0" audit --event=exec --event=drop"""
    command = ["unshare", "-rm", "sh", "-ec", script, WICK]
    output = subprocess.check_output(command, cwd=trail.folder, env=store.environment)
    events = [json.loads(line)["event"] for line in output.splitlines()]
    assert events == ["exec"] * 10 + ["drop"]


def test_a_trail_from_before_the_limit_stays_until_one_is_set(trail, store):
    trail.append("old", range(1000), day="2020-01-01")
    trail.append("loud", range(1000))
    before, size = store.output("audit"), trail.size
    assert store.json("audit-limit") == {"max_mib": 1024, "bytes": 0, "exempt_bytes": size}
    assert "stay until you set one" in store.output("audit-limit")

    stored = trail.folder / ".limit"  # as if the default were that small
    stored.write_text(json.dumps({**json.loads(stored.read_text()), "max_mib": 1}))
    trail.append("loud", range(1000, 3000))
    trail.trim_in_background()
    wait_for(lambda: trail.dropped("loud"), "the trim")
    assert store.json("audit-limit")["bytes"] < MIB
    assert store.output("audit").startswith(before)
    assert trail.numbers("loud") == [*range(1000), *range(1000 + trail.dropped(), 3000)]

    trail.limit()
    assert trail.size < MIB


def test_writers_and_a_follower_lose_no_line_to_rotation(trail, store, tmp_path):
    trail.limit()
    with (tmp_path / "followed").open("w+") as output:
        query = ["audit", "--follow", "--event=exec", "--event=end"]
        with store.start(*query, stdout=output) as follower, ThreadPoolExecutor() as pool:
            try:
                writers = [pool.submit(trail.append, s, range(1500), size=0) for s in "ab"]
                rounds = 0
                while rounds < 4 or not all(writer.done() for writer in writers):
                    trail.append("loud", range(10), "network", size=100000)
                    trail.limit()
                    rounds += 1
                trail.append("last", [0], "end")
                wait_for(lambda: '"end"' in (tmp_path / "followed").read_text(), "the follower")
            finally:
                follower.kill()
    followed = [json.loads(line) for line in (tmp_path / "followed").read_text().splitlines()]
    assert len(list(trail.folder.glob("*.*.jsonl"))) >= 1
    for name in "ab":
        assert [entry["n"] for entry in followed if entry["sandbox"] == name] == [*range(1500)]
        assert trail.numbers(name) == [*range(1500)]


def test_a_writer_that_opened_the_file_before_its_rotation_is_waited_for(trail, store):
    trail.append("loud", range(20), size=100000)
    (today,) = trail.folder.iterdir()
    with today.open("a") as file, store.start("audit-limit", "1") as trim:
        wait_for(lambda: list(trail.folder.glob("*.*.jsonl")), "the rotation")
        print(json.dumps({"time": "2", "sandbox": "late", "event": "exec", "n": 7}), file=file)
        file.close()
        assert trim.wait(TIMEOUT) == 0
    assert trail.numbers("late") == [7]


def test_a_follower_goes_on_when_the_days_files_are_moved_away(trail, store, tmp_path):
    trail.append("loud", range(20), size=100000)
    trail.limit()
    trail.append("s", [0])
    with store.start("audit", "--follow", "s") as follower:
        assert json.loads(follower.stdout.readline())["n"] == 0
        for path in trail.folder.glob("*.jsonl"):
            path.rename(tmp_path / path.name)
        trail.append("s", [1])
        assert json.loads(follower.stdout.readline())["n"] == 1
        follower.stdout.close()


def test_a_bad_limit_changes_nothing_and_a_damaged_one_is_told_of(trail, store):
    trail.limit(5)
    for text in ("0", "1G", "1048577"):
        assert "give a number of MiB from 1 to 1048576" in store.refusal("audit-limit", text)
    assert store.json("audit-limit")["max_mib"] == 5
    (trail.folder / ".limit").write_text("{")
    trail.trim_in_background()
    (entry,) = wait_for(lambda: store.audit("--event=trim"), "the complaint")
    assert "wick audit-limit MIB" in entry["error"]
    trail.limit(2)
