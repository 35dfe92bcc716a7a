"""The packages and `make install`, away from the checkout."""

import os
import re
import shlex
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
from harness import ARCH, BUILD, ROOT, examples

HERE = Path(__file__).parent
OTHER_ARCH = "aarch64" if ARCH == "x86_64" else "x86_64"
FOLDERS = {ARCH: BUILD / "deb", OTHER_ARCH: BUILD / OTHER_ARCH / "deb"}
INSTALL, DEVELOP, USE = examples("README.md")
AS_A_USER = "chmod 666 /dev/kvm; HOME=/tmp setpriv --reuid=1000 --regid=1000 --clear-groups"


def output(*command, **options):
    done = subprocess.run(command, text=True, capture_output=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def on_emulated_host(script):
    return output(ROOT / "tools/kvm-host", "--", "sh", "-ec", script)


def make_root(folder, suite, *packages, then=""):
    """A system with only apt and these packages, on which Wick is installed as the README says."""
    (line,) = (line for line in INSTALL.splitlines() if "apt install" in line)
    install = line.removeprefix("sudo ").replace("apt install", "apt-get install -y")
    hooks = [
        'mkdir "$1/root/build"',
        f"copy-in {FOLDERS[ARCH]} {BUILD}/tests/debian /root/build",
        f'chroot "$1" sh -ec {shlex.quote(f"cd /root; {install}{os.linesep}{then}")}',
    ]
    options = [f"--customize-hook={hook}" for hook in hooks]
    options += [f"--include={package}" for package in packages]
    options += ["--components=main,universe"] if suite == "noble" else []
    output("mmdebstrap", "--variant=apt", *options, suite, folder / "root.tar")
    return folder / "root.tar"


def in_root(archive, script, with_internet=False):
    start = f"{HERE}/enter /scratch/root sh -ec"
    if with_internet:
        start = f"PYTHONPATH={ROOT}/tests/integration python3 -B {HERE}/follow.py /scratch/root"
    unpack = f"mkdir /scratch/root; tar -xf {archive} -C /scratch/root"
    return on_emulated_host(f"{unpack}; {start} {shlex.quote(script)}")


@pytest.mark.parametrize("arch", FOLDERS)
def test_lintian_finds_nothing_and_the_kernel_has_its_licence(arch, tmp_path):
    packages = sorted(FOLDERS[arch].glob("*.deb"))
    assert [path.name.split("_")[0] for path in packages] == ["libwick-dev", "libwick1", "wick"]
    assert output("lintian", "--fail-on=error,warning", *packages) == ""
    output("dpkg-deb", "-x", packages[-1], tmp_path)
    guest = tmp_path / "usr/lib/wick/guest"
    assert "GNU GENERAL PUBLIC LICENSE" in (guest / "kernel.licence").read_text()
    assert "CONFIG_VIRTIO_MMIO=y" in (guest / "kernel.config").read_text()
    machine = {"x86_64": "X86-64", "aarch64": "AArch64"}[arch]
    assert machine in output("readelf", "-h", tmp_path / "usr/bin/wick-vmm")


def test_the_readme_works_on_a_debian_that_has_only_the_package(tmp_path):
    # What is left is how this test was started, and CI.
    assert re.findall(r"^make (\S+)", INSTALL + DEVELOP, re.MULTILINE) == ["deb", "demo", "test"]
    assert "make test\n" in (ROOT / ".ci/run").read_text()
    *lines, serve = re.findall(r"^wick .*", INSTALL, re.MULTILINE) + USE.splitlines()
    script = f"""
        wick image import oci:build/debian:base debian:12; mkdir work; cd work
        {os.linesep.join(lines)}
        cat now; wick ls; mkfifo printed
        {serve.split("#")[0]} >printed & head -n 2 printed; kill $!"""
    said = in_root(make_root(tmp_path, "bookworm"), script, with_internet=True)
    for wanted in ("can run microVMs", "Linux wick 6.12", "olleh", "bookworm", "UTC", "running"):
        assert wanted in said
    assert re.search("E2B_API_KEY=.*\nexport E2B_API_URL=.*\nasked for example.com\n", said)


@pytest.mark.parametrize("suite", ["bookworm", "trixie", "noble"])
def test_root_and_a_user_run_a_guest_and_the_example_builds(tmp_path, suite):
    build = """apt-get install -y ./build/deb/libwick*.deb; cp /usr/share/doc/wick/examples/pool.c .
        cc -pthread -o /usr/bin/pool pool.c $(pkg-config --cflags --libs wick)
        [ ! -e /etc/apparmor.d/abi/4.0 ] || apparmor_parser -QK /etc/apparmor.d/wick
        apparmor_parser -QK /etc/apparmor.d/wick-container"""
    archive = make_root(tmp_path, suite, "apparmor,gcc,pkgconf,socat", then=build)
    script = f"""wick run echo as root; {AS_A_USER} env -C / wick run echo as a user
        wick-vmm --version; wick-jailer --version; wick key add
        wick image import oci:build/debian:base d
        pool s >/dev/null & until [ -S s ]; do sleep 1; done
        echo 'echo $((6 * 7))' | socat -t 600 - UNIX:s"""
    said = in_root(archive, script)
    assert said.startswith("as root\nas a user\n")
    assert said.endswith("\n42\n")
    with tarfile.open(archive) as root:
        assert ("./etc/apparmor.d/wick" in root.getnames()) == (suite != "bookworm")


def test_the_unit_serves_as_its_own_user_and_sandboxes_outlast_an_upgrade(tmp_path):
    key = "e2b_" + "1" * 40
    steps = f"""
        chgrp kvm /dev/kvm; chmod 660 /dev/kvm
        printf '%s\\n' WICK_API_KEY={key} 'WICK_OPTIONS=--offer-template small' >/etc/default/wick
        as_wick() {{ runuser -u wick -- env WICK_HOME=/var/lib/wick wick "$@"; }}
        call() {{ curl -fsS -H 'X-API-Key: {key}' "http://127.0.0.1:3000$@"; }}
        cd /; as_wick template build small >&2; systemctl start wick
        id=$(call /sandboxes -d '{{"templateID": "small", "timeout": 600}}' | cut -d'"' -f4)
        as_wick exec $id touch /dev/shm/kept
        before=$(systemctl show -P MainPID wick); dpkg -i /root/build/deb/wick_*.deb >&2
        [ $(systemctl show -P MainPID wick) != $before ]; [ -d /usr/lib/wick.old-* ]
        call /sandboxes/$id | grep -o '"state":"[a-z]*"'; as_wick exec $id ls /dev/shm
        dpkg -r wick >&2; dpkg -i /root/build/deb/wick_*.deb >&2; as_wick ls | grep -o paused"""
    script = f"""
        mount -t tmpfs run /run
        unshare -pfC --mount-proc /lib/systemd/systemd --unit=sysinit.target >&2 &
        until [ -S /run/systemd/private ]; do sleep 1; done
        nsenter -a -t $(cat /proc/$!/task/$!/children) sh -ec {shlex.quote(steps)}"""
    archive = make_root(tmp_path, "bookworm", "curl,systemd")
    assert in_root(archive, script) == '"state":"running"\nkept\npaused\n'


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    place = tmp_path_factory.mktemp("install")
    output("git", "clone", "-q", f"file://{ROOT}", place / "clone")
    environment = {name: value for name, value in os.environ.items() if "MAKE" not in name}
    output("make", "-C", place / "clone", "install", f"PREFIX={place}/prefix", env=environment)
    shutil.rmtree(place / "clone")
    return place / "prefix"


def test_an_install_outlives_its_clone(prefix, tmp_path):
    flags = output(
        "pkg-config",
        "--cflags",
        "--libs",
        "wick",
        env={**os.environ, "PKG_CONFIG_PATH": prefix / "lib/pkgconfig"},
    )
    assert flags.split() == [f"-I{prefix}/include", f"-L{prefix}/lib", "-lwick"]
    example = prefix / "share/doc/wick/examples/pool.c"
    output("cc", "-pthread", "-o", tmp_path / "pool", example, *flags.split())
    assert (
        f"ExecStart={prefix}/bin/wick " in (prefix / "lib/systemd/system/wick.service").read_text()
    )
    said = on_emulated_host(f"""
        export WICK_HOME=/scratch/store LD_LIBRARY_PATH={prefix}/lib; cd /scratch
        {prefix}/bin/wick run echo installed
        {tmp_path}/pool s >/dev/null & until [ -S s ]; do sleep 1; done
        echo 'echo embedded' | socat -t 600 - UNIX:s""")
    assert said == "installed\nembedded\n"


def test_the_manual_pages_have_every_command(prefix):
    page = output("man", "--warnings", "-l", prefix / "share/man/man1/wick.1")
    for command in re.findall(r"^  (.{15}) ", output(prefix / "bin/wick", "--help"), re.MULTILINE):
        assert f"Usage: wick {command.strip()}" in page
    assert "--api-sock" in output("man", "-l", prefix / "share/man/man1/wick-vmm.1")


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        ("wick ga", "gateway"),
        ("wick template p", "push"),
        ("wick run --work", "--workdir --workspace"),
        ("wick template build x --set", "--setup"),
        ("wick run --image ", "mine"),
        ("wick run -v ", "data"),
        ("wick volume rm d", "data"),
        ("wick allow dev --a", "--add"),
        ("wick allow dev --add p", "pypi"),
        ("wick run -- ", ""),
        ("wick nothing ", ""),
    ],
)
def test_completion(prefix, tmp_path, line, wanted):
    words = line.split(" ")
    script = f"""wick image import oci:{BUILD}/tests/debian:base mine >/dev/null
        wick volume create data >/dev/null
        . {prefix}/share/bash-completion/completions/wick
        COMP_WORDS=({shlex.join(words)}) COMP_CWORD={len(words) - 1}
        _wick wick {shlex.join([words[-1], words[-2]])}; echo "${{COMPREPLY[*]}}" """
    environment = {"PATH": f"{prefix}/bin:/usr/bin", "WICK_HOME": tmp_path}
    assert output("bash", "-c", script, env=environment) == f"{wanted}\n"


def test_uninstall_leaves_no_file(tmp_path):
    for target in ("install", "uninstall"):
        output("make", "-C", ROOT, target, f"DESTDIR={tmp_path}")
        assert any(not path.is_dir() for path in tmp_path.rglob("*")) == (target == "install")
