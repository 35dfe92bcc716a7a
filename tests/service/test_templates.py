import pytest
from e2b import BuildException, Sandbox, Template, wait_for_file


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
