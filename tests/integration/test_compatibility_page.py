"""docs/compatibility.md leaves out no route, field, flag or declared difference."""

import re

import pytest
from harness import ROOT
from harness.tables import tables

PAGE = (ROOT / "docs/compatibility.md").read_text()
VERDICTS = {"same", "extended", "different", "refused"}
LIMITER_PARTS = {"bandwidth", "ops", "size", "refill_time", "one_time_burst"}  # listed once for all


def section(title):
    return PAGE.split(f"\n## {title}\n")[1].split("\n## ")[0]


def rows(title):
    lines = [line for line in section(title).splitlines() if line.startswith("| ")]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines[1:]]


def quoted(text):
    return set(re.findall("`([^`]+)`", text))


def field_names(schema):
    for name, inner in (schema or {}).get("properties", {}).items():
        yield name
        yield from field_names(inner.get("items", inner))


def test_each_route_has_a_verdict_and_its_fields():
    listed = {route: row for row in rows("Routes") for route in quoted(row[0])}
    routes = tables()["routes"] | tables()["unsupported_routes"]
    assert listed.keys() == routes.keys()
    for name, (_, verdict, same, rest) in listed.items():
        assert set(verdict.lower().split(", ")) <= VERDICTS, name
        assert (verdict == "Refused") == (name in tables()["unsupported_routes"]), name
        assert (verdict == "Same") == (not rest), name
        assert set(field_names(routes[name]["body"])) - LIMITER_PARTS <= quoted(same + rest), name
    assert quoted(section("Routes")) >= LIMITER_PARTS


@pytest.mark.parametrize(("program", "folder"), [("monitor", "api"), ("jailer", "jailer")])
def test_each_flag_is_listed(program, folder):
    source = "".join((ROOT / folder / name).read_text() for name in ("options.c", "main.c"))
    flags = set(re.findall('"(--[a-z-]+)"', source))
    assert quoted(section(f"Flags of the {program}")) == flags


def test_each_key_of_a_config_file_is_listed(vm):
    assert quoted(section("Config files")) == vm.get("/vm/config").keys()


def test_each_topic_that_is_named_has_its_row():
    allowed = (ROOT / "tests/differential/allowed.txt").read_text()
    declared = set(re.findall("^= (.*)", allowed, re.MULTILINE))
    in_italics = set(re.findall(r"(?<= )\*(\w[^*]*)\*", PAGE))
    assert declared
    assert declared | in_italics <= {row[0] for row in rows("Differences")}
