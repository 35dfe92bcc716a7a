"""wick run with imported images, templates and disks. tests/images/ has what needs no guest."""

from pathlib import Path

import pytest
from harness import BUILD, TIMEOUT
from harness.oci import Layout, Server, entry, symlink, tar
from harness.wick import install_copy

BUSYBOX = entry("busybox", Path("/bin/busybox").read_bytes(), mode=0o755)
SHELL = tar(BUSYBOX, symlink("bin/sh", "/busybox"))


@pytest.fixture(scope="module")
def debian(wick):
    wick.output("image", "import", f"oci:{BUILD}/tests/debian:app", "debian")
    return lambda *arguments: wick.output("run", "--image=debian", *arguments)


def test_the_images_settings_apply(debian):
    assert debian() == "uid=1000(app) gid=1000(app) groups=1000(app),50(staff)"
    script = "echo $GREETING $HOME $PWD >/dev/stdout; ! test -e /etc/issue"
    assert debian("sh", "-c", script) == "hello /home/app /srv/app"
    assert debian("getent", "hosts", "127.0.0.1").split()[1] == "localhost"


def test_flags_override_them_as_in_docker(debian, wick):
    wick.environment["OUTSIDE"] = "a b"
    flags = ["-e", "GREETING=a=b", "--env=OUTSIDE", "-eUNSET", "-u", "0:staff", "-w", "/new/folder"]
    script = 'echo "$GREETING|$OUTSIDE|${UNSET-none}|$HOME|$PWD|$(id -G)"'
    assert debian(*flags, "sh", "-c", script) == "a=b|a b|none|/root|/new/folder|50"
    assert debian("--user=4321", "id") == "uid=4321 gid=0(root) groups=0(root)"
    assert debian("--entrypoint=echo", "x") == "x"
    for flag, message in (
        ("--user=nobody", "user 'nobody' is not in the image's /etc/passwd"),
        ("--user=app:wheel", "group 'wheel' is not in the image's /etc/group"),
        ("--workdir=/root", "enter /root in the sandbox: Permission denied"),
        ("--entrypoint=", "there is no command to run"),
        ("--disk=64", "image 'debian' needs a disk of 128 MiB or more; raise --disk"),
    ):
        assert message in wick.refusal("run", "--image=debian", flag)


@pytest.mark.soak
def test_the_disk_has_its_size_and_no_more(wick):
    assert wick.sh(
        "cat /sys/block/vda/size; df -m / | awk 'END { print ($4 > 9500) }'"
    ).split() == [
        str(10 << 21),
        "1",
    ]
    wick.output("image", "import", "-", "shell", input=SHELL)
    script = "/busybox dd if=/dev/zero of=/fill bs=1M 2>&1; /busybox stat -c %s /fill"
    output = wick.sh(script, "--image=shell", "--disk=160")
    assert "No space left on device" in output
    assert 100 << 20 < int(output.split()[-1]) < 160 << 20


@pytest.mark.soak
def test_first_runs_share_one_pull_of_an_image_without_a_shell(new_wick, tmp_path):
    layout = Layout(tmp_path / "layout")
    layout.tag(layout.image(tar(BUSYBOX), Entrypoint=["/busybox", "echo"]))
    with Server(layout.answer) as registry:
        name = f"{registry.address}/app"
        runs = [new_wick.start("run", "--timings", "--image", name, word) for word in "abc"]
        outputs, reports = zip(*(run.communicate(timeout=TIMEOUT) for run in runs), strict=True)
        assert outputs == (b"a\n", b"b\n", b"c\n"), reports
        assert (len(registry.requests), sum(b"boot" in report for report in reports)) == (3, 1)
        assert "the store has no image" in new_wick.refusal("run", "--image", f"{name}:other")
    assert new_wick.output("run", "--image", f"docker://{name}", "offline") == "offline"


def test_a_template_is_warm_and_outlives_its_image(new_wick):
    new_wick.output("image", "import", "-", "shell", input=SHELL)
    built = new_wick(
        *["template", "build", "warm", "--image=shell", "--memory=128", "-eA=1", "-w/work"],
        *["--setup=/busybox --install -s /bin", '--setup=echo "it\'s $A" | tee made'],
        "--start=(sleep 1; nc -ll -p 80 -e echo $(cat /proc/sys/kernel/random/uuid)) &",
        "--ready=nc localhost 80",
    )
    assert (built.returncode, built.stderr) == (0, b"it's 1\n")
    script = "cat made; nc localhost 80; rm made"
    first = new_wick.sh(script, "--template=warm")
    assert len(first.removeprefix("it's 1\n")) == 36

    usage = new_wick.json("df")
    new_wick.output("prune", "--all")
    assert new_wick.json("df") == usage
    new_wick.output("image", "rm", "shell")
    assert new_wick.sh(script, "--template=warm") == first
    assert new_wick.output("template", "ls").split()[-4:] == ["1", "128", "10240", "shell"]
    new_wick.output("template", "rm", "warm")
    assert not new_wick.files()
    assert "there is no template 'warm'" in new_wick.refusal("run", "--template=warm", "true")


def test_a_running_sandbox_keeps_its_image(new_wick):
    new_wick.output("image", "import", "-", "shell", input=SHELL)
    script = "echo; read x; echo 3 >/proc/sys/vm/drop_caches; /busybox wc -c </busybox"
    run = new_wick.start("run", "--image=shell", "sh", "-c", script)
    assert run.stdout.readline()
    assert new_wick.json("df")["snapshots"]["count"] == 1
    new_wick.output("prune", "--all")
    assert [usage["count"] for usage in new_wick.json("df").values()] == [1, 0, 0, 0, 0]
    new_wick.output("image", "rm", "shell")
    assert int(run.communicate(b"\n", TIMEOUT)[0]) == len(BUSYBOX[1])
    assert not new_wick.files()


@pytest.mark.soak
def test_a_failed_build_keeps_the_old_template_and_a_stale_one_is_rebuilt(new_wick, tmp_path):
    copy = install_copy(tmp_path)
    build = ["template", "build", "t"]
    new_wick.output(*build, "--setup=cat /proc/sys/kernel/random/uuid >/id", program=copy)

    def read_id():
        return new_wick.output("run", "--template=t", "cat", "/id", program=copy)

    first = read_id()
    for flags, message in (
        (["--setup=true", "--setup=exit 3"], "set-up command 2, 'exit 3': it exited with 3"),
        (["--start=exit 4", "--ready=false"], "start 'exit 4': it exited with 4"),
        (["--setup=sleep 1000", "--timeout=1"], "it took over 1 s; raise --timeout"),
        ([b"--setup=\xff"], "is not UTF-8"),
        (["--ready=true"], "give --start too"),
    ):
        assert message in new_wick.refusal(*build, *flags)
    assert read_id() == first
    (tmp_path / "guest/initrd").touch()
    assert first != read_id() == read_id()
