"""wick doctor --self-test, on a host that works and on ones that do not."""

import re
import signal

import pytest
from harness import TIMEOUT, wait_for
from harness.wick import install_copy

CHECKS = ["boot", "restore", "fork", "network", "clock", "isolation", "run"]


@pytest.fixture
def user(new_wick, tmp_path):
    """Someone with a secret, a proxy that does not answer, and Wick in their home folder."""
    new_wick.program = install_copy(tmp_path / "programs")
    (tmp_path / "programs/wick-import").symlink_to(new_wick.program)
    new_wick.environment |= {"HOME": str(tmp_path), "https_proxy": "http://me:hunter2@127.0.0.1:1"}
    new_wick.patience = 4 * TIMEOUT
    return new_wick


def self_test(wick):
    """The exit status, the report, and its verdict and text for each check with guests."""
    done = wick("doctor", "--self-test")
    report = done.stdout.decode()
    print(report)
    assert done.stderr == b""
    for private in (wick.environment["HOME"], "hunter2", "with spaces"):
        assert private not in report
    assert_nothing_is_left(wick)
    rows = re.findall(r"^(ok|FAIL) +(\w+) +(.*)", report.partition("real guests:")[2], re.MULTILINE)
    return done.returncode, report, {name: (verdict, text) for verdict, name, text in rows}


def assert_nothing_is_left(wick):
    assert not wick.processes()
    assert [path.name for path in wick.home.rglob("*")] == ["tmp"]


def test_a_good_host_passes_and_is_described(user):
    status, report, checks = self_test(user)
    assert [(name, verdict) for name, (verdict, _) in checks.items()] == [
        (name, "ok") for name in CHECKS
    ]
    assert (status, report.splitlines()[-1]) == (0, "This host passes the self-test.")
    for start in ("Wick +\\d", "Kernel +Linux \\d", "CPU +(model name|CPU part): \\w", "ok +jail"):
        assert re.search(f"^{start}", report, re.MULTILINE)
    timings = re.findall(r" ([\d.]+) +([\d.]+) +([\d.]+) +(\d+)$", report, re.MULTILINE)
    assert [int(row[3]) for row in timings] == [1, 20, 20, 5, 5, 5]
    assert all(
        0 < float(least) <= float(median) <= float(most) for median, least, most, _ in timings
    )


def test_a_host_whose_loopback_is_down_fails_one_check(user):
    user.prefix = ["unshare", "-rn"]
    status, report, checks = self_test(user)
    assert [name for name in CHECKS if checks[name][0] == "FAIL"] == ["network"]
    assert re.match("listen on 127.0.0.1|reach an allowed port", checks["network"][1])
    assert (status, report.splitlines()[-1]) == (1, "This host fails the self-test.")


def test_a_guest_that_cannot_boot_ends_the_test_and_no_path_is_shown(user):
    user.program.with_name("wick-keeper").write_bytes(bytes(64))
    status, _, checks = self_test(user)
    assert (status, list(checks), checks["boot"][0]) == (1, ["boot"], "FAIL")
    assert "start PROGRAMS/wick-keeper: Exec format error" in checks["boot"][1]


def test_no_guest_is_tried_where_doctor_finds_a_fault(user):
    user.program.with_name("wick-keeper").chmod(0o644)
    status, report, checks = self_test(user)
    assert (status, checks) == (1, {})
    assert "execute PROGRAMS/wick-keeper: Permission denied" in report


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "killed"])
def test_an_interrupted_test_leaves_nothing(user, number):
    with user.start("doctor", "--self-test") as process:
        wait_for(lambda: "wick-vmm" in dict(user.processes().values()), "a guest")
        process.send_signal(number)
        assert process.wait(TIMEOUT) == -number
    if number == signal.SIGKILL:
        wait_for(lambda: not user.processes(), "the guest's end")
        user.output("doctor")
    assert_nothing_is_left(user)
