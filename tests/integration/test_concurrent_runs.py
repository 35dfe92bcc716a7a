"""Many runs at once: waiting for room, and --out."""

import json
from pathlib import Path

import pytest
from harness import TIMEOUT, wait_for
from harness.trees import plant, survey


def is_in(process, call):
    return call in Path(f"/proc/{process.pid}/wchan").read_text()


@pytest.mark.parametrize("limit", [{"WICK_MAX_CPUS": "2"}, {"WICK_MAX_MEMORY": "600"}])
def test_a_run_waits_until_another_ends_however_it_ends(wick, limit):
    def start(script):
        return wick.start("run", "--timings", "sh", "-c", script, env=wick.environment | limit)

    with start("echo; read x") as first, start("echo; read x") as second:
        assert first.stdout.readline() == second.stdout.readline() == b"\n"
        with start("echo third") as third:
            wait_for(lambda: is_in(third, "nanosleep"), "the wait")
            assert len(wick.keepers()) == 2
            first.kill()
            output, errors = third.communicate(timeout=TIMEOUT)
        assert (output, b"wick: wait " in errors) == (b"third\n", True)
        second.communicate(b"\n", TIMEOUT)


def test_a_run_that_fits_says_that_it_waits_behind_a_larger_one(wick):
    with wick.start("run", "sh", "-c", "echo; read x") as first:
        first.stdout.readline()
        with wick.start("run", "true", env=wick.environment | {"WICK_MAX_CPUS": "1"}) as large:
            wait_for(lambda: is_in(large, "nanosleep"), "the head's wait")
            with wick.start("run", "--timings", "true") as small:
                wait_for(lambda: is_in(small, "setlk"), "the queue")
                large.kill()
                assert b"wick: wait " in small.communicate(timeout=TIMEOUT)[1]
        first.communicate(b"\n", TIMEOUT)


def test_a_run_that_could_never_fit_goes_alone(wick):
    wick.output("run", "true", env=wick.environment | {"WICK_MAX_MEMORY": "1"})
    message = wick.refusal("run", "true", env=wick.environment | {"WICK_MAX_CPUS": "two"})
    assert "WICK_MAX_CPUS 'two' is invalid" in message


def test_out_gets_the_streams_the_result_and_the_changed_files(wick, here, tmp_path):
    before = {"kept": "0", "d/edited": "0", "gone": "0"}
    out = tmp_path / "results/1"
    script = "echo out; echo error >&2; printf 1 | tee new d/edited; rm gone; ln -s / l; exit 3"
    done = wick("run", "--workspace", plant(here, before), "--out", out, "sh", "-c", script)
    assert (done.returncode, done.stdout, done.stderr, survey(here)) == (3, b"", b"", before)
    found = survey(out)
    result = json.loads(found.pop("result.json"))
    assert found == {
        **{"stdout": "out\n1", "stderr": "error\n"},
        **{"files/new": "1", "files/d/edited": "1"},
    }
    assert (result["reason"], result["exit_status"]) == ("exited", 3)
    assert {item["path"]: item["change"] for item in result["changes"]} == {
        **{"gone": "deleted", "d/edited": "modified", "new": "added", "l": "withheld"}
    }


def test_a_failure_of_wick_is_a_result_of_its_own_kind(wick, tmp_path):
    for name, arguments, reason in [
        ("its own", ["sh", "-c", "exit 125"], "exited"),
        ("template", ["--template=none", "true"], "error"),
        ("workspace", ["--workspace=/nowhere", "true"], "error"),
    ]:
        assert wick("run", "--out", tmp_path / name, *arguments).returncode == 125
        assert json.loads((tmp_path / name / "result.json").read_text())["reason"] == reason


def test_out_overwrites_nothing_and_stays_out_of_the_workspace(wick, here):
    plant(here, {"old/stdout": "kept"})
    for options, message in [
        (["--out=old"], "is not empty"),
        (["--out=old/stdout"], "Not a directory"),
        (["--out=new", "--result=result"], "drop --result"),
        (["--out=results/1", "--workspace=."], "add --exclude '/results'"),
    ]:
        assert message in wick.refusal("run", *options, "true", cwd=here)
        assert survey(here) == {"old/stdout": "kept"}
    wick.output("run", "--out=results/1", "--workspace=.", "--exclude=/results", "ls", cwd=here)
    assert survey(here)["results/1/stdout"] == "old\n"
