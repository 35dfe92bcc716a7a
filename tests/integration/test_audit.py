"""The audit trail, and wick audit."""

import base64
import hashlib
import json
from datetime import UTC, datetime

import pytest
from harness import TIMEOUT, wait_for


def digest(data):
    return {"bytes": len(data), "blake2b_256": hashlib.blake2b(data, digest_size=32).hexdigest()}


def test_every_event_is_there_with_its_labels(wick, create, tmp_path):
    began = datetime.now(UTC)
    sandbox = create("--label=job=7")
    script = 'cat; echo "}\n{" >&2; exit 3'
    options = ["--label=step=a", "-eSECRET=hunter2", sandbox.id]
    wick("exec", *options, "sh", "-c", script, b"\xff", input=b"x" * 300000)
    wick.output("cp", f"{sandbox.id}:/etc/passwd", tmp_path)
    wick.output("cp", tmp_path / "passwd", f"{sandbox.id}:/tmp")
    fork, saved = sandbox.copy(), sandbox.copy("snapshot")
    for verb in ("pause", "resume", "rm"):
        sandbox(verb)

    trail = wick.audit(sandbox.id)
    events = [
        "create",
        "exec",
        "exit",
        "copy-out",
        "copy-in",
        "save",
        "save",
        "pause",
        "resume",
        "remove",
    ]
    assert [entry["event"] for entry in trail] == events
    times = [began, *(datetime.fromisoformat(entry["time"]) for entry in trail), datetime.now(UTC)]
    assert times == sorted(times)
    start, end = wick.audit("--label=step=a", "--label=job=7")
    assert (start["arguments"], start["variables"]) == (
        ["sh", "-c", script, "?"],
        ["PATH", "LANG", "SECRET"],
    )
    assert (end["command"], end["exit_status"]) == (start["command"], 3)
    streams = [end[name] for name in ("stdin", "stdout", "stderr")]
    assert streams == [digest(b"x" * 300000)] * 2 + [digest(b"}\n{\n")]
    assert (trail[3]["guest_path"], trail[3]["parcel"]["bytes"] > 50) == ("/etc/passwd", True)
    for copy, event in ((fork, "fork"), (saved, "snapshot")):
        (entry,) = wick.audit(copy.id, "--label=job=7")
        assert (entry["event"], entry["from"]) == (event, {"sandbox": sandbox.id})
    assert "hunter2" not in wick.output("audit")


def test_streams_are_kept_on_request_and_up_to_the_cap(wick):
    script = r"printf 'a\0é'; printf '\377' >&2; cat >/dev/null"
    words = ["y" * 100000] * 3
    wick("run", "--audit-bytes=5", "--label=t=cap", "sh", "-c", script, *words, input=b"123456789")
    _, start, end, _ = wick.audit("--label=t=cap")
    assert end["stdin"] == {**digest(b"123456789"), "text": "12345"}
    assert (end["stdout"]["text"], base64.b64decode(end["stderr"]["base64"])) == ("a\0é", b"\xff")
    everything = "".join(f"{word}\0" for word in ["sh", "-c", script, *words]).encode()
    assert (len(start["arguments"]), start["all_arguments"]) == (5, digest(everything))


def test_writers_keep_the_trail_within_its_limit(wick, create):
    quiet, loud = create(), create()
    wick.output("audit-limit", "1")
    try:
        for _ in range(8):
            wick.output("exec", loud.id, "true", *["x" * 100000] * 2)
        wait_for(lambda: wick.audit("--event=drop", loud.id), "a trim")
        wait_for(lambda: wick.json("audit-limit")["bytes"] < 1 << 20, "the last trim")
    finally:
        wick.output("audit-limit", "1024")
    assert [entry["event"] for entry in wick.audit(quiet.id)] == ["create"]


@pytest.mark.soak
def test_queries_span_days_and_follow(new_wick):
    def entry(time, event):
        return json.dumps({"version": 1, "time": time, "sandbox": "s", "event": event}) + "\n"

    folder = new_wick.home / "audit"
    folder.mkdir(parents=True)
    today = f"{datetime.now(UTC):%F}"
    first = entry("2020-01-01T10:00:00.000000Z", "a") + entry("2020-01-01T12:00:00.000000Z", "b")
    (folder / "2020-01-01.jsonl").write_text(first)
    (folder / f"{today}.jsonl").write_text('{"left by a killed writer')
    (folder / "notes").write_text(entry("2020", "none"))

    def events(*options):
        return [entry["event"] for entry in new_wick.audit(*options)]

    assert (events(), events("--since=2020-01-01T11Z"), events("--since=1d")) == (
        ["a", "b"],
        ["b"],
        [],
    )
    with new_wick.start("audit", "-f") as follower:
        assert [follower.stdout.readline().decode() for _ in "ab"] == first.splitlines(True)
        new_wick.output("run", "true")
        followed = [json.loads(follower.stdout.readline())["event"] for _ in range(4)]
        assert followed == events("--since=1h") == ["create", "exec", "exit", "remove"]
        follower.stdout.close()
        assert follower.wait(TIMEOUT) == 0
