"""Sandboxes that run through the upgrade, with their old keepers, monitors, proxies and agents."""

from pathlib import Path

import pytest
from harness import BUILD, receive_all, wait_for
from harness.installed import LAST_RELEASE
from harness.outside import new_secret
from harness.ssh import Ssh
from harness.trees import plant, survey
from harness.wick import Sandbox, Wick

SECRET = new_secret()
USE_SECRET = 'wget -qO- --no-check-certificate --header "Authorization: $KEY" https://api.test/'
MARK = "echo memory >/dev/shm/mark; echo disk >/mark"
MARKS = "cat /dev/shm/mark /mark"
LONG_CHAIN = 16  # of layers, at which a save first merges some


@pytest.fixture(scope="module")
def across(wick, folder):
    """Returns a command of the old client's. Of the sandboxes, only "busy" has a proxy yet."""
    wick.environment["KEY"] = SECRET
    options = ["--memory=128", "--secret=KEY@api.test", "--allow=other.test"]
    work = plant(folder / "work", {"edited": "0"})
    idle = wick.create("--name=idle", *options, "--publish=8000:80", f"--workspace={work}")
    idle.sh(f"{MARK}; mkfifo /go; httpd -p 80 -h /")
    idle.sh("echo early; cat /go; echo late; exit 7", "-d")
    wick.create("--name=forked", "--memory=128").sh(MARK)
    busy = wick.create("--name=busy", *options)
    with busy.start(f"{MARK}; wget -qO- other.test/stream; read line; echo $line") as command:
        wick.upgrade()
        yield command
        command.kill()


def program_of(pid):
    return Path(f"/proc/{pid}/exe").read_bytes()


def test_an_open_command_and_its_connection_go_on(across, outside):
    outside.go_on.release()
    assert across.communicate(b"typed\n") == (b"second\ntyped\n", b"")
    assert across.returncode == 0


def test_the_new_client_runs_commands_and_copies_files(across, wick, folder):
    idle = Sandbox(wick, "idle")
    assert program_of(idle.keeper) == (LAST_RELEASE / "wick-keeper").read_bytes()
    done = wick("exec", idle.id, "sh", "-c", f"{MARKS} -; echo error >&2; exit 3", input=b"in")
    assert (done.returncode, done.stdout, done.stderr) == (3, b"memory\ndisk\nin", b"error\n")
    assert "/dev/pts/" in idle.sh("tty", "--tty")
    assert wick("exec", "--timeout=0.1", idle.id, "sleep", "1000").returncode == 124

    wick.output("cp", plant(folder / "sent", {"a/b": "text"}), "idle:/tmp")
    wick.output("cp", "idle:/tmp/sent", folder / "returned")
    assert survey(folder / "returned") == {"a/b": "text"}
    idle.sh("printf 1 >edited")
    idle("sync")
    assert survey(folder / "work") == {"edited": "1"}


def test_ssh_and_scp_need_nothing_new_of_the_agent(across, wick, folder):
    ssh = Ssh(Wick(wick.home), folder)
    ssh.output("scp", "idle.wick:/mark", "idle.wick:/tmp/copy")
    assert ssh.output("ssh", "idle.wick", "cat /tmp/copy") == "disk"
    reply = ssh.output("ssh", "-Wlocalhost:80", "idle.wick", input=b"GET /mark HTTP/1.0\r\n\r\n")
    assert reply.endswith("disk")


def test_old_and_new_detached_commands_have_their_logs_and_ends(across, wick):
    (old,) = wick.json("ps", "idle")
    new = Sandbox(wick, "idle").sh(": >/go; echo new", "-d")
    assert wick("logs", "-f", "idle", str(old["job"])).stdout == b"early\nlate\n"
    assert wick("logs", "-f", "idle", new).stdout == b"new\n"
    ends = {item["job"]: item["exit_status"] for item in wick.json("ps", "idle")}
    assert ends == {old["job"]: 7, int(new): 0}


@pytest.mark.parametrize("name", ["idle", "busy"])
def test_the_network_works_with_its_secret_and_takes_new_rules(across, wick, outside, name):
    sandbox = Sandbox(wick, name)
    outside.forget()
    assert sandbox.sh(USE_SECRET) == "ok"
    assert outside.requests[-1].headers["Authorization"] == SECRET
    wick.output("allow", name, "git.test", "api.test")
    assert sandbox.sh("wget -qO- git.test") == "ok"
    assert b"denied other.test" in wick("exec", name, "wget", "other.test").stderr
    wait_for(
        lambda: "git.test" in [line.get("host") for line in wick.audit("--event=network", name)],
        "the connection's record",
    )


def test_a_published_port_is_served(across, outside):
    with outside.host.connect("127.0.0.1", 8000) as client:
        client.sendall(b"GET /mark HTTP/1.0\r\n\r\n")
        assert receive_all(client).endswith(b"\r\n\r\ndisk\n")


def test_snapshots_and_forks_work_and_layers_are_merged(across, wick):
    sandbox = Sandbox(wick, "forked")
    for number in range(LONG_CHAIN):
        sandbox.sh(f"echo {number} >/layer-{number}")
        sandbox("snapshot")
    assert len(sandbox.record["layers"]) < LONG_CHAIN
    said = sandbox.copy().sh(f"echo 3 >/proc/sys/vm/drop_caches; {MARKS}; sort -n /layer-*")
    assert said.split() == ["memory", "disk", *map(str, range(LONG_CHAIN))]


def test_a_pause_and_a_resume_bring_the_new_programs(across, wick, outside):
    busy = Sandbox(wick, "busy")
    busy("pause")
    busy("resume")
    assert program_of(busy.keeper) == (BUILD / "wick-keeper").read_bytes()
    assert busy.sh(f"{MARKS}; {USE_SECRET}").split() == ["memory", "disk", "ok"]
    assert outside.requests[-1].headers["Authorization"] == SECRET


def test_removal_ends_them_and_the_next_upgrade_removes_the_old_programs(across, wick, folder):
    wick.upgrade()
    assert any(folder.glob("wick.old-*"))
    wick.remove_sandboxes()
    assert wick.json("ls") == []
    wait_for(lambda: not wick.processes(), "the end of the old programs")
    wick.upgrade()
    assert not any(folder.glob("wick.old-*"))


def test_a_pause_and_a_resume_repair_one_whose_programs_were_overwritten(across, wick):
    """As `make` does in a checkout."""
    wick.replace_files(LAST_RELEASE)
    sandbox = wick.create("--memory=128", "--allow=api.test")
    sandbox.sh(MARK)
    wick.replace_files(BUILD)
    sandbox("pause")
    sandbox("resume")
    assert sandbox.sh(f"{MARKS}; wget -qO- api.test").split() == ["memory", "disk", "ok"]
