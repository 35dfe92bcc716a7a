"""What tells a sandbox from its copies."""

import uuid

BOOT_ID = "/proc/sys/kernel/random/boot_id"
MACHINE_ID = "0123456789abcdef" * 2
MAKE_MACHINE_ID = f"echo {MACHINE_ID} >/etc/machine-id"
SHOW = f"cat {BOOT_ID} /etc/machine-id"


def assert_all_differ(shown):
    ids = [uuid.UUID(line) for text in shown for line in text.split()]
    assert len(set(ids)) == 2 * len(shown)


def test_a_fork_has_its_own_ids_and_keeps_them_through_a_pause(sandbox):
    original = sandbox.sh(f"{MAKE_MACHINE_ID}; {SHOW}")
    fork = sandbox.copy()
    first = fork.sh(SHOW, "-unobody")
    assert_all_differ([original, first, fork.copy().sh(SHOW)])
    fork("pause")
    fork("resume")
    assert (sandbox.sh(SHOW), fork.sh(SHOW)) == (original, first)
    # Linux refuses this if every /proc has a mount on top of one of its files.
    assert fork.sh("unshare -Urpf --mount-proc readlink /proc/self") == "1"


def test_a_fork_that_boots_has_its_own_machine_id_and_a_reboot_keeps_it(sandbox):
    original = sandbox.sh(f"{MAKE_MACHINE_ID}; sync; {SHOW}")
    sandbox.kill_keeper()
    assert_all_differ([original, sandbox.copy().sh(SHOW)])
    sandbox("resume")
    assert sandbox.sh("cat /etc/machine-id") == MACHINE_ID


def test_a_templates_clones_do_not_have_the_ids_that_its_build_saw(wick):
    wick.output("template", "build", "seen", f"--setup={MAKE_MACHINE_ID}; {SHOW} >/seen")
    try:
        scripts = ["cat /seen", SHOW, SHOW]
        assert_all_differ([wick.sh(script, "--template=seen") for script in scripts])
    finally:
        wick.output("template", "rm", "seen")
