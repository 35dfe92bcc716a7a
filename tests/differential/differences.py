"""Finds the differences between two outcomes, and holds them against allowed.txt."""

import itertools
import json
import re
from collections import Counter
from pathlib import Path

ABSENT = object()


def brief(value):
    """JSON, with a run of one character cut down to its length."""
    text = "absent" if value is ABSENT else json.dumps(value, separators=(",", ":"))
    return re.sub(r"(.)\1{39,}", lambda run: f"{run[1]}<{len(run[0])}>", text)


def differences(theirs, ours, path=()):
    if isinstance(theirs, list) and isinstance(ours, list) and len(theirs) == len(ours):
        theirs, ours = dict(enumerate(theirs)), dict(enumerate(ours))
    if isinstance(theirs, dict) and isinstance(ours, dict):
        # Whatever else differs follows from the status.
        keys = ["status"] if theirs.get("status") != ours.get("status") else theirs | ours
        for key in keys:
            yield from differences(theirs.get(key, ABSENT), ours.get(key, ABSENT), (*path, key))
    elif type(theirs) is not type(ours) or theirs != ours:
        yield f"{'.'.join(map(str, path))} {brief(theirs)} -> {brief(ours)}"


def expand(pattern):
    """Each of the patterns that one with (a|b) in it stands for."""
    parts = re.split(r"\(([^()]*\|[^()]*)\)", pattern)
    choices = [part.split("|") if i % 2 else [part] for i, part in enumerate(parts)]
    return map("".join, itertools.product(*choices))


def read_allowed():
    """The topic of each pattern."""
    topics = {}
    for line in Path(__file__).with_name("allowed.txt").read_text().splitlines():
        if line.startswith("= "):
            topic = line[2:]
        elif line and not line.startswith("#"):
            topics |= dict.fromkeys(expand(line), topic)
    return topics


class DifferenceLog:
    def __init__(self):
        self.topics = read_allowed()
        self.compared = Counter()
        self.undeclared = []
        self.unused = set(self.topics)
        self._expressions = {
            pattern: re.compile(".*".join(map(re.escape, pattern.split("*"))))
            for pattern in self.topics
        }

    def compare(self, kind, label, theirs, ours):
        self.compared[kind] += 1
        for difference in differences(theirs, ours):
            line = f"{label}: {difference}"
            matches = {text for text, regex in self._expressions.items() if regex.fullmatch(line)}
            self.unused -= matches
            if not matches:
                self.undeclared.append(line)
