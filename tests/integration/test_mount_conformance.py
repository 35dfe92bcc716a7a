"""Live folders and volumes behave as a disk does, except where the manual says otherwise.

The guest's own disk takes the same tests, which shows that they ask for the right thing.
"""

import os

import pytest
from harness import BUILD

# The checks that each deliberate difference fails.
IN_BOTH = {
    "no extended attributes": ["extended_attributes_are_kept"],
    "no O_TMPFILE": ["a_temporary_file_can_be_given_a_name"],
    "no EDEADLK": ["a_deadlock_of_record_locks_is_detected"],
    "reads from the guest's cache leave the access time": ["each_read_changes_atime"],
    "closing a read-only descriptor ends only the locks taken through it": [
        "closing_any_read_only_descriptor_ends_record_locks"
    ],
}
IN_VOLUMES = {
    "a link's owner takes up to 22 of the bytes for its target": ["the_longest_symbolic_link_works"]
}
IN_LIVE_FOLDERS = {
    "every file belongs to the sandbox's user, and chown changes nothing": [
        "new_files_belong_to_their_creator",
        "root_gives_files_away",
        "an_owner_chooses_among_their_groups",
        "only_a_member_of_the_group_sets_set_gid",
        "a_set_gid_folder_passes_on_its_group",
        "chown_changes_only_ctime",
    ],
    "files lose their set-id bits": ["a_file_keeps_set_id_bits", "roots_write_keeps_set_id_bits"],
    "no devices": ["root_makes_devices"],
    "no links that are absolute or lead out": [
        "a_symbolic_link_may_be_absolute",
        "a_symbolic_link_may_lead_out_of_the_file_system",
    ],
}
DIFFERENCES = {"disk": {}, "volume": IN_BOTH | IN_VOLUMES, "folder": IN_BOTH | IN_LIVE_FOLDERS}
OWNER = "1000:1000"  # as in tests/posix/check.h, so that a live folder's files are that user's


@pytest.fixture(params=DIFFERENCES)
def place(request):
    return request.param


@pytest.fixture
def start(wick, create, place, here):
    """Makes a sandbox that has the place at /mnt, and a program of the tests in /bin."""

    def start(program):
        source = {"folder": here, "volume": f"conformance-{os.urandom(4).hex()}"}.get(place)
        sandbox = create(f"--user={OWNER}", *(["-v", f"{source}:/mnt"] if source else []))
        wick.output("cp", BUILD / "tests" / program, f"{sandbox.id}:/bin")
        return sandbox

    yield start
    wick.remove_sandboxes()
    for volume in wick.home.glob("volumes/conformance-*"):
        wick.output("volume", "rm", volume.name)


def test_only_the_deliberate_differences_fail_the_posix_checks(start, place):
    output = start("posix-checks").sh("posix-checks /mnt", "--user=0:0")
    lines = [line.split(maxsplit=2) for line in output.splitlines()]
    failures = {name: reason for verdict, name, *reason in lines if verdict != "pass"}
    deliberate = {name for names in DIFFERENCES[place].values() for name in names}
    assert len(lines) > len(deliberate)
    assert "it hangs" not in output
    unexpected = [f"{name}: {failures[name][0]}" for name in failures.keys() - deliberate]
    assert not unexpected, "\n".join(unexpected)
    assert not sorted(deliberate - failures.keys()), "these no longer differ"


@pytest.mark.parametrize(
    ("seeds", "steps"),
    [(range(2), 500), pytest.param(range(100, 140), 3000, marks=pytest.mark.soak)],
    ids=["short", "long"],
)
def test_random_io_agrees_with_its_model(wick, start, place, here, seeds, steps):
    sandbox = start("random-io")
    for seed in seeds:
        done = wick(
            "exec", "--user=0:0", sandbox.id, "random-io", f"/mnt/{seed}", f"{seed}", f"{steps}"
        )
        assert done.returncode == 0, f"seed {seed}:\n{done.stderr.decode()}"
        if place == "folder":
            assert (here / str(seed)).read_bytes() == done.stdout, f"seed {seed}"
