"""The table of a sandbox's settings, and a handle's description. tests/sandbox_api.c helps."""

import json
import re

from harness import BUILD, ROOT

PROGRAM = BUILD / "tests/sandbox-api"


def test_each_setting_is_a_flag_and_a_key_and_its_number_is_stored(store):
    keys = dict(line.split() for line in store.output("settings", program=PROGRAM).splitlines())
    flags = re.findall(r"^  (?:-., )?--([a-z-]+)", store.output("create", "--help"), re.MULTILINE)
    assert "cpus" in keys
    assert keys.keys() <= set(flags)

    source = (ROOT / "libwick/send_request.c").read_text()
    sent = re.findall(r'\(request, "(\w+)", spec\.', source)
    assert len(sent) == source.count(" spec.")
    assert set(sent) == {*keys.values(), "exclude", "include"}  # which the command line has apart


def test_a_thread_that_reads_the_state_does_not_bring_back_old_rules(store):
    (folder := store.home / "sandboxes/paused").mkdir(parents=True)
    record = {"version": 1, "id": "paused", "state": "paused", "identity": "1", "seal": "0"}
    (folder / "sandbox.json").write_text(json.dumps(record | {"layers": [0], "memories": []}))
    store.output("rules", program=PROGRAM)
