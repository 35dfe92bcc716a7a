"""What a command finds around it: limits, sysctls, mounts, devices and variables."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from harness import BUILD, TIMEOUT

HERE = Path(__file__).parent
DESCRIBE = (HERE / "describe-process").read_text()
PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def parse(description):
    lines = (line.partition("=") for line in description.splitlines())
    return {name: " ".join(value.split()) for name, _, value in lines}


def under_runc(bundle, uid):
    """runc's own example, changed where Docker changes it, with Wick's locale and host name."""
    runc = [BUILD / "tests/runc", "--root", bundle / "state"]
    (file := bundle / "config.json").unlink(missing_ok=True)
    subprocess.run([*runc, "spec"], cwd=bundle, check=True)
    config = json.loads(file.read_text())
    config["hostname"], config["root"]["readonly"] = "wick", False
    config["linux"]["sysctl"] = {
        "net.ipv4.ip_unprivileged_port_start": "0",
        "net.ipv4.ping_group_range": "0 2147483647",
    }
    process = config["process"]
    del process["rlimits"], process["capabilities"]["ambient"]
    process.update(args=["sh", "-c", DESCRIBE], env=[PATH, "LANG=C.UTF-8"])
    process.update(terminal=False, noNewPrivileges=False, user={"uid": uid, "gid": uid})
    file.write_text(json.dumps(config))
    options = {"input": "", "capture_output": True, "text": True, "timeout": TIMEOUT}
    done = subprocess.run([*runc, "run", "peer"], cwd=bundle, check=False, **options)
    assert done.returncode == 0, done.stderr
    return parse(done.stdout)


@pytest.mark.host_root
@pytest.mark.x86_64
def test_every_difference_from_runc_is_deliberate(wick, tmp_path):
    (root := tmp_path / "rootfs").mkdir()
    subprocess.run(["debugfs", "-R", f"rdump / {root}", BUILD / "guest/base.ext4"], check=True)
    differences = set()
    for uid in (0, 65534):
        theirs, ours = under_runc(tmp_path, uid), parse(wick.sh(DESCRIBE, f"--user={uid}"))
        kinds = {name.split()[0] for name in theirs.keys() & ours.keys()}
        assert kinds == {"limit", "mount", "node", "sysctl", "variable", "process", "link"}
        differences |= {
            f"{name}: {theirs.get(name, 'none')} -> {ours.get(name, 'none')}"
            for name in theirs.keys() | ours.keys()
            if theirs.get(name) != ours.get(name)
        }

    lines = (HERE / "runc-differences.txt").read_text().splitlines()
    rules = [re.compile(line) for line in lines if line and not line.startswith("#")]
    unexplained = [item for item in differences if not any(rule.fullmatch(item) for rule in rules)]
    assert not unexplained, "\n".join(sorted(unexplained))
    assert [rule for rule in rules if not any(map(rule.fullmatch, differences))] == []


def test_any_user_has_many_files_low_ports_ping_and_the_usual_devices(wick):
    script = """set -e; ulimit -Sn; ulimit -n 1048576; ulimit -Sn
        : <>/dev/fuse; : <>/dev/net/tun; cat /proc/sys/net/ipv4/ping_group_range
        httpd -p 80 -h /etc; wget -qO- http://localhost/hosts | grep -c 127.0.0.1"""
    assert wick.sh(script, "--user=1000").split() == ["1024", "1048576", "0", "2147483647", "1"]


def test_the_locale_is_utf_8_unless_the_template_or_the_caller_sets_one(wick):
    wick.output("template", "build", "german", "--env=LANG=de_DE.UTF-8")
    assert wick.sh("echo $LANG") == "C.UTF-8"
    assert wick.sh("echo $LANG", "--template=german") == "de_DE.UTF-8"
    assert wick.sh("echo $LANG", "--template=german", "--env=LANG=C") == "C"
    wick.output("template", "rm", "german")
