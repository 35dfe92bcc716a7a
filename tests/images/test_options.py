"""An option that is given twice is used twice, or refused."""

import re

import pytest


def test_no_command_drops_the_first_of_two_values(store):
    commands = re.findall(r"^  (.{15}) ", store.output("--help"), re.MULTILINE)
    helps = {command: store.output(*command.split(), "--help") for command in commands}
    paragraphs = re.findall(
        r"^  (?:-., )?--([a-z-]+)(.*(?:\n   .*)*)", "\n".join(helps.values()), re.MULTILINE
    )
    lists = {name for name, text in paragraphs if re.search(r"repeatable|^ RULE\.\.\.", text)}
    values = {"workdir": ("/a", "/b"), "cpus": (1, 2), "cpu-baseline": ("x86-64-v3", "x86-64-v4")}
    refused = set()
    for command, text in helps.items():
        for name in set(re.findall(r"--([a-z-]+) [A-Z]", text)) - lists:
            twice = [f"--{name}={value}" for value in values.get(name, (64, 65))]
            errors = store(*command.split(), *twice, "--help").stderr.decode()
            if "unknown option" not in errors:
                assert f"--{name} is given twice" in errors, command
                refused.add(name)
    assert refused >= {"workspace", "image", "timeout", "listen", "since", "max-storage"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "-ua", "--user", "b", "--help"], "--user is given twice, as 'a' and 'b'"),
        (["run", "-eA=hunter2", "-eB=1", "-eA=2", "--help"], "--env gives 'A' two values"),
        (["audit", "--label=a=1", "--label=a=2"], "--label gives 'a' two values"),
        (["serve", "--pool=base=1", "--pool=base=2", "--help"], "--pool gives 'base' two values"),
        (["allow", "s", "a.test", "--add", "b.test"], "'a.test' is neither added nor removed"),
        (["publish", "s", "80", "--remove", "81"], "'80' comes before --remove"),
    ],
)
def test_what_would_be_dropped_is_refused(store, arguments, message):
    """With --help, a command that is wrongly taken still starts no guest."""
    refusal = store.refusal(*arguments)
    assert (message in refusal, "hunter2" in refusal) == (True, False), refusal


def test_a_repeat_that_says_the_same_is_taken(store):
    assert store.audit("--since=1h", "--since=1h", "--label=a=1", "--label=a=1") == []
    assert store.output("df", "--json", "--json").startswith("{")
