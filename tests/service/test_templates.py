import json
import struct

import pytest
from e2b import BuildException, Sandbox, Template, wait_for_file
from service_harness import wait_for
from test_network import HOST, reaches


def assert_has_working_set(machine, clone):
    """Returns the folder of the clone's build, and the length of that build's memory chain."""
    folder = f"home/sandboxes/{clone.sandbox_id}"
    build = (
        "home/sandboxes/" + json.loads(machine.sh(f"cat {folder}/sandbox.json"))["from"]["sandbox"]
    )
    machine.sh(f"[ {folder}/working-set -ef {build}/working-set ]")
    header = bytes.fromhex(machine.sh(f"od -An -v -tx1 -N32 {build}/working-set"))
    magic, _, _, ram, written, touched = struct.unpack("<8sIIQII", header)
    assert (magic, ram) == (b"WICKWSET", clone.get_info().memory_mb << 20)
    assert min(written, touched) > 0
    return build, len(json.loads(machine.sh(f"cat {build}/sandbox.json"))["memories"])


@pytest.mark.alone
def test_a_template_is_built_from_steps_started_tagged_and_built_upon(service, create, tmp_path):
    (tmp_path / "app/deep").mkdir(parents=True)
    (tmp_path / "app/deep/it's.txt").write_text("copied\n")
    (tmp_path / "one.sh").write_text("echo script")
    template = (
        Template(file_context_path=tmp_path)
        .from_base_image()
        .set_envs({"PATH": "/opt/bin:$PATH", "GREETING": "it's $USER_NOT_SET\\$5"})
        .set_workdir("/srv/app")
        .copy("app", ".")
        .copy("*.sh", "/opt/bin/", mode=0o755)
        .run_cmd("echo building; id -un >/built-by", user="root")
        .set_start_cmd(
            "echo 'warm' >/dev/shm/started; sleep 1000", wait_for_file("/dev/shm/started")
        )
    )
    lines = []
    Template.build(template, "mine", cpu_count=1, memory_mb=512, on_build_logs=lines.append)
    assert "building" in [line.message for line in lines]
    assert (Template.exists("mine"), Template.exists("other")) == (True, False)
    script = 'echo "$GREETING"; cat deep/* /built-by /dev/shm/started'
    script += "; bash /opt/bin/one.sh; stat -c %U deep"
    assert (
        create("mine").commands.run(script).stdout == "it's $5\ncopied\nroot\nwarm\nscript\nuser\n"
    )

    Template.assign_tags("mine", "v1")
    assert [tag.tag for tag in Template.get_tags("mine")] == ["default", "v1"]
    Template.build(
        Template().from_template("mine:v1").run_cmd("touch again"),
        "mine",
        cpu_count=1,
        memory_mb=300,
    )
    rebuilt = create("mine")
    assert (rebuilt.get_info().memory_mb, rebuilt.files.exists("/srv/app/again")) == (300, True)
    assert rebuilt.files.read("/dev/shm/started") == "warm\n"
    assert assert_has_working_set(service.machine, rebuilt)[1] == 1
    assert not create("mine:v1").files.exists("/srv/app/again")

    def snapshots():
        return list(service.machine.sandboxes().values()).count("snapshot")

    assert snapshots() == 2
    Template.remove_tags("mine", "v1")
    assert snapshots() == 1
    assert Sandbox.delete_snapshot("mine")
    assert snapshots() == 0


@pytest.mark.alone
def test_only_what_the_operator_offers_can_be_built_upon_and_a_failure_says_why(service, create):
    def build(template):
        Template.build(template, "offered", cpu_count=1, memory_mb=256)

    with pytest.raises(BuildException, match="--offer-image"):
        build(Template().from_image("builtin:base"))
    service.machine.sh("wick template build operators")
    assert service("POST", "/v2/sandboxes", json={"templateID": "operators"}).status_code == 404

    service.start("--offer-image", "builtin:*", "--offer-template", "operators")
    assert create("operators").files.exists("/bin/busybox")
    with pytest.raises(BuildException, match="--offer-image"):
        build(Template().from_image("builtin:x/other"))
    with pytest.raises(BuildException, match="fromImageRegistry"):
        build(Template().from_image("builtin:base", username="a", password="b"))
    with pytest.raises(BuildException, match="step 2, RUN exit 7: it exited with 7"):
        build(Template().from_image("builtin:base").set_user("new").run_cmd("exit 7"))
    flood = {"A": "x" * 90_000} | {f"B{n}": "$A" for n in range(20)}
    with pytest.raises(BuildException, match="all are over 1 MiB"):
        build(Template().from_image("builtin:base").set_envs(flood))
    assert "snapshot" not in service.machine.sandboxes().values()


@pytest.mark.alone
def test_a_build_on_a_chain_of_diffs_has_a_working_set_that_its_clones_load(service, create):
    template = Template().from_base_image().run_cmd("echo kept >/dev/shm/in-memory")
    Template.build(template, "diffs", cpu_count=1, memory_mb=512)
    clone = create("diffs")
    assert clone.files.read("/dev/shm/in-memory") == "kept\n"
    build, chain_length = assert_has_working_set(service.machine, clone)
    assert chain_length > 1

    # Only a monitor that is given the file can find that it is for another size.
    service.machine.sh(f"printf '\\100' | dd of={build}/working-set bs=1 seek=19 conv=notrunc")
    refusal = service("POST", "/v2/sandboxes", json={"templateID": "diffs"})
    assert (refusal.status_code, "another size of RAM" in refusal.text) == (500, True)
    assert Sandbox.delete_snapshot("diffs")


@pytest.mark.alone
def test_a_build_whose_trial_clone_fails_is_kept_without_a_working_set(service, create):
    # The first login after this step is the builder's, and the second is the trial clone's.
    profile = "[ -e /dev/shm/logged-in ] && exit 1; touch /dev/shm/logged-in"
    step = f"echo '{profile}' >/etc/profile.d/once.sh"
    template = Template().from_base_image().run_cmd(step, user="root")
    Template.build(template, "once", cpu_count=1, memory_mb=512)
    clone = create("once")
    assert clone.files.exists("/dev/shm/logged-in")
    service.machine.sh(f"[ ! -e home/sandboxes/{clone.sandbox_id}/working-set ]")
    assert Sandbox.delete_snapshot("once")


@pytest.mark.alone
def test_a_pool_of_a_tenants_template_follows_its_tag(service, create, upstream):
    def build(text):
        template = Template().from_base_image().run_cmd(f"echo {text} >~/build")
        Template.build(template, "pooled:live", cpu_count=1, memory_mb=512)

    def warm():
        return service.metric('wick_pool_sandboxes{template="(tenants)"}')

    def claims():
        return service.metric('wick_sandbox_events_total{event="claim"}')

    def temporary():
        return set(service.machine.sh("ls home/tmp/*/vsock 2>/dev/null || :").split())

    _, allowed, denied = upstream
    _, other_key = service.add_tenant()
    service.start("--pool", "default/pooled:live=1", "--allow", HOST)
    service.await_ready()
    assert (warm(), service.metric("wick_memory_bytes")) == (0, 0)

    build("first")
    wait_for(warm, "the pool")
    assert "pooled" not in service("GET", "/metrics").text
    for name in ("pooled:live", "default/pooled:live"):
        reply = service("POST", "/v2/sandboxes", other_key, json={"templateID": name})
        assert reply.status_code == 404
    clone = create("pooled:live", network={"deny_out": [f"*:{denied}"]})
    assert (claims(), clone.files.read("build")) == (1, "first\n")
    assert reaches(clone, allowed, denied) == [allowed]
    assert_has_working_set(service.machine, clone)

    wait_for(warm, "the refill")
    (stale,) = temporary()
    build("second")
    wait_for(lambda: stale not in temporary() and warm(), "a clone of the new build")
    assert (create("pooled:live").files.read("build"), claims()) == ("second\n", 2)

    wait_for(warm, "the refill")
    assert Sandbox.delete_snapshot("pooled")
    wait_for(lambda: not warm() and not temporary(), "the pool's end")
    assert [line for line in service.log() if line["level"] != "info"] == []
