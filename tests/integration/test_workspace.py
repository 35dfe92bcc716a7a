"""wick run --workspace."""

import json
import os
import re
import signal
import subprocess

import pytest
from harness import BUILD, TIMEOUT
from harness.trees import FILE, FOLDER, FalseAgent, archive, entry, mode, plant, survey
from harness.wick import Sandbox
from test_cp import hostile_archives, outside  # noqa: F401


def run(wick, folder, script, *options, meanwhile=None, **popen):
    """@meanwhile is called with the process, after the script and before the command's end."""
    script += "; echo; read x; true" * bool(meanwhile)
    result = folder.parent / "result"
    arguments = ["run", "--workspace", folder, "--result", result, *options, "sh", "-ec", script]
    with wick.start(*arguments, **popen) as process:
        if meanwhile:
            assert process.stdout.readline(), process.stderr.read()
            meanwhile(process)
        output, errors = process.communicate(b"\n", TIMEOUT)
    result = json.loads(result.read_text())
    assert result["exit_status"] == process.returncode
    listed = {item["path"]: item["change"] for item in result["changes"]}
    return {**result, "listed": listed, "stdout": output.decode(), "stderr": errors.decode()}


def without_suffixes(tree):
    return {re.sub(r"\.wick-[0-9a-f]{8}", ".THEIRS", name): text for name, text in tree.items()}


def test_changes_come_back_listed_with_modes_and_links(wick, here):
    names = ["kept", "touched", "edited", "gone", "script", "was-file", "old/a", "was-folder/a"]
    plant(here, {**dict.fromkeys(names, "0"), "link": "-> kept", "one/x": "1", "two/x": "2"})
    for name in ("one/x", "two/x", "edited"):
        os.utime(here / name, (0, 0))
    untouched = [(here / name).stat() for name in ("kept", "touched")]
    script = """stat -c %U . kept; touch touched; printf 1 >edited; touch -d @0 edited
        rm -r gone old was-*; chmod 700 script; ln -sf edited link
        mkdir was-file; printf 2 >was-file/a; printf 3 >was-folder; mv one t; mv two one; mv t two
        mkdir -p new/empty; printf 4 >new/a; ln new/a new/b; chmod 4755 new/a; chmod 555 new
        mkfifo fifo; printf 5 >"$(printf 'odd\\033\\377')" """
    done = run(wick, here, script, "--user=nobody")
    assert (done["exit_status"], done["stdout"]) == (0, "nobody\nnobody\n")
    assert survey(here) == {
        **dict.fromkeys(["kept", "touched", "script"], "0"),
        **{"edited": "1", "was-file/a": "2", "was-folder": "3", "one/x": "2", "two/x": "1"},
        **{"link": "-> edited", "new/a": "4", "new/b": "4", "new/empty/": ""},
        "odd\x1b\udcff": "5",
    }
    assert [mode(here / name) for name in ("script", "new", "new/a")] == [0o700, 0o555, 0o755]
    assert (here / "new/a").samefile(here / "new/b")
    assert (here / "new/a").stat().st_uid == os.geteuid()
    assert [(here / name).stat().st_ctime_ns for name in ("kept", "touched")] == [
        st.st_ctime_ns for st in untouched
    ]
    assert sorted(p for p, change in done["listed"].items() if change == "modified") == [
        *["edited", "link", "one/x", "script", "two/x"]
    ]
    for line in ("deleted  old/", "added    odd??", "modified edited"):
        assert f"wick: {line}\n" in done["stderr"]
    assert not {"kept", "touched"} & done["listed"].keys()


def test_read_only_brings_nothing_back(wick, here):
    plant(here, {"a": "1"})
    assert wick.sh("cat /workspace/a; rm a; touch b", f"--workspace={here}:ro") == "1"
    assert survey(here) == {"a": "1"}


@pytest.mark.soak
def test_what_the_image_has_there_is_hidden(new_wick, here):
    new_wick.output("template", "build", "t", "--setup=mkdir /workspace; touch /workspace/own")
    assert run(new_wick, here, "ls", "--template=t")["stdout"] == ""
    assert survey(here) == {}


@pytest.mark.parametrize(
    ("ending", "option", "reason"),
    [
        ("sleep 1000", "--timeout=5", "timeout"),
        ("yes", "--max-output=100", "output"),
        ("while :; do sleep 1000 & done", "--max-processes=9", "processes"),
        ("exit 3", "-i", "exited"),
    ],
)
def test_changes_come_back_however_it_ends(wick, here, ending, option, reason):
    script = f"printf 1 >a; setsid sh -c 'while :; do date >>log; done' & {ending}"
    assert run(wick, here, script, option)["reason"] == reason
    assert survey(here)["a"] == "1"


@pytest.mark.parametrize(("trap", "reason"), [("-", "signal"), ("'echo'", "abandoned")])
def test_changes_come_back_after_ctrl_c(wick, here, trap, reason):
    def interrupt(process):
        for _ in range(2 * (reason == "abandoned")):
            process.send_signal(signal.SIGINT)
            process.stdout.readline()
        process.send_signal(signal.SIGINT)
        process.wait(TIMEOUT)

    script = f"trap {trap} INT; printf 1 >a; echo; while :; do usleep 9999 || :; done"
    done = run(wick, here, script, meanwhile=interrupt)
    assert (done["exit_status"], done["reason"], survey(here)) == (130, reason, {"a": "1"})


def test_what_both_sides_changed_is_kept_in_both_versions(wick, here, outside):  # noqa: F811
    names = ["both", "alike", "host-only", "host-deleted", "guest-deleted", "d/old", "moved/a"]
    plant(here, dict.fromkeys(names, "0"))

    def change_the_hosts(process):
        changed = ["both", "host-only", "guest-deleted", "d/new", "new", "clash"]
        plant(here, {**dict.fromkeys(changed, "host"), "alike": "guest", "link": f"-> {outside}"})
        subprocess.run(["rm", "-r", here / "host-deleted", here / "moved"], check=True)

    script = """mkdir clash link; touch host-only; rm -r guest-deleted d
        for f in both alike host-deleted new clash/a link/canary moved/a
        do printf guest >$f; done"""
    done = run(wick, here, script, meanwhile=change_the_hosts)
    theirs = ["both.THEIRS", "new.THEIRS", "clash.THEIRS/a", "link.THEIRS/canary"]
    assert without_suffixes(survey(here)) == {
        **dict.fromkeys(["both", "host-only", "guest-deleted", "d/new", "new", "clash"], "host"),
        **dict.fromkeys(["alike", "host-deleted", "moved/a", *theirs], "guest"),
        "link": f"-> {outside}",
    }
    conflicts = {path for path, change in done["listed"].items() if change == "conflict"}
    assert conflicts == {
        "both",
        "new",
        "clash/",
        "link/",
        "host-deleted",
        "guest-deleted",
        "moved/a",
    }
    assert "conflict both: the sandbox's version is both.wick-" in done["stderr"]


def test_gits_hooks_and_settings_are_withheld_wherever_they_are(wick, here):
    guarded = [".git/config", ".git/hooks/old", ".git/modules/m/config", "m/.git", "later/config"]
    before = dict.fromkeys([*guarded, ".git/HEAD", ".git/modules/m/HEAD"], "")
    plant(here, before)
    withheld = """.git/config .git/hooks/pre-commit .git/commondir .git/HEAD .git/objects/a
        .git/modules/m/config .git/modules/m/hooks/a m/.git new/.git/rebase-merge/git-rebase-todo
        new/.git/config new/.git/config.worktree new/.GIT/Hooks/a new/.git/index.lock
        bare/config bare/hooks/a later/HEAD .gitconfig other/.git"""
    allowed = """new/.git/HEAD new/.git/refs/remotes/o/HEAD new/.git/refs/remotes/o/config
        bare/HEAD src/config src/hooks/a .gitignore"""
    files = " ".join([*withheld.split(), *allowed.split()])
    script = f"""rm .git/hooks/old
        for f in {files}; do mkdir -p $(dirname $f); printf 1 >$f; done
        ln -s ../../src new/.git/info"""
    done = run(wick, here, script)
    after = {name: text for name, text in survey(here).items() if not name.endswith("/")}
    assert after == {**before, **dict.fromkeys(allowed.split(), "1")}
    assert "withheld .git/config: Git would run it" in done["stderr"]


def git(folder, *arguments):
    command = [
        "git",
        "-c",
        "user.name=t",
        "-c",
        "user.email=t@example.org",
        "-C",
        folder,
        *arguments,
    ]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def test_a_commit_comes_back_and_git_runs_nothing_of_the_guests(wick, here, tmp_path):
    """The guest replays a commit that was made in a copy, and writes wherever Git would look."""
    plant(here, {"scripts/a": "0", "team.conf": "", ".husky/_/h": "0", "lib/hook": "0"})
    git(here, "init")
    git(here, "commit", "--allow-empty", "-m", "first")
    git(here, "clone", "--bare", ".", ".bare")
    git(here / ".bare", "worktree", "add", "../tree")
    git(here, "config", "include.path", "../team.conf")
    (here / "team.conf").write_text('[core]\n\thooksPath = "scripts" ; ours\n')
    git(here / ".bare", "config", "core.hooksPath", str(here / ".husky/_"))
    (here / ".git/hooks/pre-push").symlink_to("../../lib/hook")
    subprocess.run(["cp", "-a", here / ".git", tmp_path], check=True)
    git(tmp_path, "checkout", "-b", "feature")
    git(tmp_path, "commit", "--allow-empty", "-m", "second")
    (tmp_path / ".git").rename(here / "later")

    reached = [
        "scripts/post-commit",
        "team.conf",
        ".husky/pre-commit",
        "lib/hook",
        ".bare/config",
    ]
    script = f"""rm -r .git .bare/HEAD; mv later .git
        for f in {" ".join(reached)} lib/other; do echo planted >$f; done"""
    done = run(wick, here, script)
    assert [done["listed"][name] for name in reached] == ["withheld"] * len(reached)
    assert (here / "lib/other").exists()
    assert git(here, "log", "--format=%s", "-1", "feature") == "second"


def test_a_linked_work_tree_has_its_hooks_guarded_and_loses_no_file(wick, here, tmp_path):
    main = plant(tmp_path / "main", {"check": "ours", "real.conf": "", "team": "-> real.conf"})
    plant(main, {"src/objects/a": "0", "src/refs/a": "0", "src/hooks/a": "0"})
    for command in ("init", "add .", "commit -m first", f"worktree add {here}"):
        git(main, *command.split())
    git(main, "config", "core.hooksPath", ".githooks")
    git(main, "config", "include.path", "../../here/team")
    (main / ".git/hooks/pre-push").symlink_to("../../../here/not/yet")
    before = survey(here)
    script = """mkdir .githooks not; mv check .githooks/pre-commit; rm team
        printf 1 | tee team not/yet src/hooks/a"""
    run(wick, here, script)
    assert survey(here) == {**before, "src/hooks/a": "1", "not/": ""}


@pytest.mark.soak
def test_deep_folders_cost_no_more_than_their_names(wick, here):
    def send_them(_):
        folders = ["/".join(["hooks"] * depth) for depth in range(1, 51)]
        files = [entry(FILE, f"{folders[-1]}/{number}") for number in range(20)]
        FalseAgent(*wick.home.glob("tmp/*"), archive(*(entry(FOLDER, f) for f in folders), *files))

    log = here.parent / "log"
    prefix = ["strace", "-Dqq", "-e", "trace=openat", "-o", log]
    assert run(wick, here, ":", meanwhile=send_them, prefix=prefix)["change_count"] == 70
    assert len(log.read_text().splitlines()) < 4 * 50 * 50 // 2 + 1000


def recover(wick, done, tmp_path):
    """Does what the message says."""
    assert (done["exit_status"], done["kept"]) == (125, True)
    assert b"have not come back" in wick("rm", done["sandbox"]).stderr
    commands = done["stderr"].partition("the sandbox's disk is kept; get the changes with: ")[2]
    environment = {**wick.environment, "PATH": f"{BUILD}:{os.environ['PATH']}"}
    subprocess.run(commands, shell=True, check=True, cwd=tmp_path, env=environment)
    assert wick.json("ls") == []
    return survey(tmp_path / f"recovered-{done['sandbox']}")


def test_the_disk_is_kept_if_the_guest_dies(wick, create, here, tmp_path):
    done = run(wick, here, "mkdir .git; printf 1 | tee a .git/config; sync; poweroff -f")
    assert all("the guest powered off" in done[place] for place in ("stderr", "error"))
    assert (survey(here), recover(wick, done, tmp_path)) == ({}, {"a": "1", ".git/": ""})


def test_the_disk_is_kept_if_the_folder_cannot_take_the_changes(wick, create, here, tmp_path):
    plant(here, {"d/": "", "old": "1"})
    failing = ["strace", "-Dqqo", os.devnull, "-P", here / "d", "-e", "inject=linkat:error=EIO"]
    done = run(wick, here, "mv old d/a; printf 1 >e", prefix=failing)
    assert "write d/a: Input/output error" in done["stderr"]
    assert survey(here) == {"d/": "", "e": "1", "old": "1"}
    kept = Sandbox(wick, done["sandbox"])
    kept("resume")
    assert kept.sh("cat /workspace/e") == "1"
    assert recover(wick, done, tmp_path) == {"d/a": "1", "e": "1"}


def test_a_workspace_that_is_gone_deletes_nothing(wick, create, here):
    plant(here, {"a": "1"})
    assert run(wick, here, "rm -r /workspace")["kept"]
    assert survey(here) == {"a": "1"}


@pytest.mark.parametrize("case", ["parent", "link, then folder", "root as a link", "no end", None])
def test_a_hostile_agent_changes_nothing_outside(wick, create, here, outside, case):  # noqa: F811
    before = {"a": "1", "way-out": f"-> {outside}"}
    plant(here, before)
    through_the_hosts_link = archive(entry(FOLDER, "way-out"), entry(FILE, "way-out/canary", "x"))
    output = hostile_archives(outside).get(case, through_the_hosts_link)
    done = run(wick, here, ":", meanwhile=lambda _: FalseAgent(*wick.home.glob("tmp/*"), output))
    assert (done["exit_status"], survey(here)) == (
        (125, before) if case else (0, {"way-out/canary": "x"})
    )


def test_a_result_in_the_workspace_cannot_be_forged_or_redirected(wick, here, outside):  # noqa: F811
    (here / "result").symlink_to(outside / "canary")
    script = f"ln -sf {outside}/./canary result; exit 3"
    wick("run", "--workspace=.", "--result=result", "sh", "-c", script, cwd=here)
    assert json.loads(survey(here)["result"])["exit_status"] == 3


def test_the_folders_owner_owns_what_comes_back(wick, here):
    owner = os.geteuid() or 4321
    os.chown(here, owner, -1)
    run(wick, here, "mkdir d; touch d/a; ln -s d l")
    assert [path.lstat().st_uid for path in here.rglob("*") if path.parent.name != "l"] == [
        owner
    ] * 3


@pytest.mark.parametrize("count", [300, pytest.param(30000, marks=pytest.mark.soak)])
def test_many_files_need_few_descriptors_and_only_changes_return(wick, here, count):
    plant(here, {f"{number % 100}/{number}": "x" * 1000 for number in range(count)})
    arguments = ["run", "--label=test=many", "--workspace", here, "sh", "-c", "rm -r 7; echo >0/0"]
    with wick.start(*arguments, prefix=["prlimit", "--nofile=64:1024"]) as process:
        errors = process.communicate(timeout=TIMEOUT * 20)[1]
    assert (process.returncode, len(survey(here))) == (0, count - count // 100), errors
    archives = [event["parcel"] for event in wick.audit("--label=test=many") if "parcel" in event]
    sent, returned = (item["bytes"] for item in archives[-2:])
    assert returned < sent / 10


@pytest.mark.soak
def test_pandas_charts_a_csv_and_a_template_has_it_warm(new_wick, here):
    new_wick.output("image", "import", BUILD / "tests/pandas.tar", "pandas")
    plant(here, {"sales.csv": "month,sold\n1,3\n2,5\n3,4\n"})
    chart = (
        "import pandas; pandas.read_csv('sales.csv').plot(x='month').figure.savefig('chart.png')"
    )

    def patiently(*arguments):
        with new_wick.start(*arguments) as process:
            output, errors = process.communicate(timeout=TIMEOUT * 20)
        assert process.returncode == 0, errors
        return output.decode()

    size = ["--image=pandas", "--memory=512"]
    patiently("run", *size, "--workspace", here, "python3", "-c", chart)
    assert (here / "chart.png").read_bytes().startswith(b"\x89PNG")

    # The template's interpreter runs what it is sent. `wick exec` then loads no module.
    server = """import os, sys, pandas, matplotlib.pyplot
os.mkfifo("/out"); os.mkfifo("/in")
while True:
    code = open("/in").read()
    with open("/out", "w") as sys.stdout:
        exec(code)"""
    start = ['--start=python3 -c "$SERVER"', "--ready=test -p /in", f"-eSERVER={server}"]
    patiently("template", "build", "warm", *size, *start)
    sandbox = new_wick.create("--template=warm")
    code = b"n = len(sys.modules); import pandas, matplotlib.pyplot; print(len(sys.modules) - n)"
    reads = "cut -c1-26 /sys/block/vda/stat"
    sandbox.sh(f"cat /dev/null; {reads}")
    before, loaded, after = sandbox.sh(f"{reads}; cat >/in; cat /out; {reads}", input=code).split(
        "\n"
    )
    assert (loaded, after.split()) == ("0", before.split())
    print(new_wick.audit("--event=exit"))
