"""AWS's credential chain, and credentials that change under a running program."""

import pytest
from harness import wait_for
from harness.mock_aws import Reply, error

ROLE = "arn:aws:iam::123456789012:role/wick"


def use_environment(fleet):
    fleet.environment |= fleet.account.issue("environment", is_temporary=True).variables()
    return "environment"


def use_web_identity(fleet):
    path = fleet.write("web-token", fleet.sts.web_token + "\n")
    fleet.environment |= {"AWS_WEB_IDENTITY_TOKEN_FILE": path, "AWS_ROLE_ARN": ROLE}
    return ROLE


def use_file(fleet):
    credentials = fleet.account.issue("file", is_temporary=True)
    fleet.write(".aws/credentials", f"[default]\n{credentials.settings()}")
    return "file"


def use_container(fleet):
    fleet.environment["AWS_CONTAINER_CREDENTIALS_FULL_URI"] = (
        f"{fleet.container.url}/v1/credentials"
    )
    path = fleet.write("container-token", fleet.container.token)
    fleet.environment["AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"] = path
    return "container"


def use_instance(fleet):
    fleet.instance.role = "wick-node"
    return "instance"


CHAIN = [use_environment, use_web_identity, use_file, use_container, use_instance]
SERVED = [use_web_identity, use_container, use_instance]


def origins(fleet):
    """Of the credentials that a command signs with."""
    fleet.s3.requests.clear()
    fleet.output("key", "add")
    return {request.credentials.origin for request in fleet.s3.requests}


def test_each_source_comes_before_the_next(anonymous):
    assert "the bucket needs credentials" in anonymous.refuse("key", "add")
    for use in reversed(CHAIN):
        wanted = use(anonymous)
        assert origins(anonymous) == {wanted}


def test_the_instance_is_asked_only_if_it_is_needed_and_allowed(anonymous):
    use_instance(anonymous)
    anonymous.environment["AWS_EC2_METADATA_DISABLED"] = "true"
    assert "the bucket needs credentials" in anonymous.refuse("key", "add")
    del anonymous.environment["AWS_EC2_METADATA_DISABLED"]
    use_file(anonymous)
    anonymous.output("key", "add")
    assert not anonymous.instance.requests


@pytest.mark.parametrize("use", [use_container, use_instance])
def test_metadata_is_not_fetched_through_a_proxy(anonymous, use):
    """The bucket stands in for the proxy, and can answer only its own requests."""
    anonymous.environment["http_proxy"] = anonymous.s3.url
    wanted = use(anonymous)
    assert origins(anonymous) == {wanted}


def test_shared_files_are_read_as_people_save_them(anonymous):
    wanted, other = anonymous.account.issue("wanted"), anonymous.account.issue("other")
    anonymous.account.region = "eu-north-1"
    config = f"""\ufeff# Ours
[default]
region = us-west-2
[sso-session prod]
region = us-west-2
[ profile  prod ] ; the fleet
  Region=eu-north-1 # Stockholm
  s3 =
    region = us-west-2
  {other.settings().replace(chr(10), chr(10) + "  ")}
[prod]
region = us-west-2
"""
    keys = f"[default]\n{other.settings()}\n[prod]\n{wanted.settings().strip()}"
    anonymous.environment |= {
        "AWS_PROFILE": "prod",
        "AWS_CONFIG_FILE": anonymous.write("config", config.replace("\n", "\r\n")),
        "AWS_SHARED_CREDENTIALS_FILE": "~/keys",
    }
    anonymous.write("keys", keys.replace("\n", "\r\n"))
    assert origins(anonymous) == {"wanted"}


def test_the_region_comes_from_either_variable_before_the_profile(fleet):
    fleet.write(".aws/config", "[default]\nregion = from-file\n")
    for name in (None, "AWS_DEFAULT_REGION", "AWS_REGION"):
        fleet.account.region = name or "from-file"
        fleet.environment |= {name: name} if name else {}
        fleet.output("key", "add")


def test_a_bad_file_does_not_stop_one_who_needs_none(fleet):
    fleet.write(".aws/config", "nonsense")
    assert origins(fleet) == {"environment"}


def test_profiles_assume_roles(anonymous):
    use_instance(anonymous)
    anonymous.write(
        ".aws/config",
        f"""[profile user]\n{anonymous.account.issue("user").settings()}
[profile first]\nrole_arn = first\nsource_profile = user\nexternal_id = a&b
[profile second]\nrole_arn = second\nsource_profile = first
[profile machine]\nrole_arn = machine\ncredential_source = Ec2InstanceMetadata
[profile web]\nrole_arn = web
web_identity_token_file = {anonymous.write("token", anonymous.sts.web_token)}""",
    )
    for profile in ("second", "machine", "web"):
        anonymous.environment["AWS_PROFILE"] = profile
        assert origins(anonymous) == {profile}
    signers = [r.credentials and r.credentials.origin for r in anonymous.sts.requests]
    assert signers == ["user", "first", "instance", None]
    assert anonymous.sts.forms[0]["ExternalId"] == "a&b"


@pytest.mark.parametrize(
    ("config", "wanted"),
    [
        ("[profile other]\n", "no profile 'prod'; check AWS_PROFILE"),
        ("[profile prod]\nhunter2\n", "config: line 2 is neither"),
        ("[profile prod]\n".encode("utf-16"), "save it as UTF-8"),
        ("#" * (2 << 20), "over 1 MiB"),
        ("[profile prod]\naws_access_key_id = a\n", "the secret access key is missing"),
        ("[profile prod]\nsso_session = a\n", "has sso_session, which Wick does not support"),
        ("[profile prod]\ncredential_process = a\n", "has credential_process"),
        ("[profile prod]\nrole_arn = a\n", "no credentials to assume its role with"),
        ("[profile prod]\nrole_arn = a\nsource_profile = prod\n", "a loop of source_profile"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "utf-16",
)
def test_a_bad_profile_is_named_and_no_other_identity_is_used(anonymous, config, wanted):
    use_instance(anonymous)
    anonymous.write(".aws/config", config)
    anonymous.environment["AWS_PROFILE"] = "prod"
    message = anonymous.refuse("key", "add")
    assert wanted in message
    assert "hunter2" not in message
    assert not anonymous.instance.requests


def test_a_refusal_by_a_source_is_named(anonymous):
    use_container(anonymous)
    anonymous.container.token = "another"
    assert "/v1/credentials: it answers 401" in anonymous.refuse("key", "add")
    anonymous.container.fault = lambda _: Reply(200, b"hunter2")
    assert "no JSON" in anonymous.refuse("key", "add")
    use_web_identity(anonymous)
    anonymous.sts.web_token = "another"
    assert "400 InvalidIdentityToken (Token is not valid)" in anonymous.refuse("key", "add")
    del anonymous.environment["AWS_ROLE_ARN"]
    assert "set AWS_ROLE_ARN" in anonymous.refuse("key", "add")


def test_a_container_endpoint_needs_tls_or_a_local_address(anonymous):
    """This address would reach the mock, but is not among those that are allowed."""
    use_container(anonymous)
    url = f"http://0.0.0.0:{anonymous.container.port}/"
    anonymous.environment["AWS_CONTAINER_CREDENTIALS_FULL_URI"] = url
    assert "unencrypted" in anonymous.refuse("key", "add")
    assert not anonymous.container.requests


@pytest.mark.parametrize("use", SERVED)
def test_a_throttling_source_is_asked_again(anonymous, use):
    wanted = use(anonymous)
    for server in (anonymous.sts, anonymous.container, anonymous.instance):
        server.fault = lambda _, log=server.requests: len(log) == 1 and error(429, "Throttling")
    assert origins(anonymous) == {wanted}


@pytest.mark.parametrize("use", [use_file, *SERVED])
def test_a_gateway_replaces_expired_credentials(anonymous, use):
    use(anonymous)
    with anonymous.gateway() as gateway:
        anonymous.account.expire_sessions()
        anonymous.sts.web_token = anonymous.container.token = "rotated"
        use(anonymous)
        assert gateway.reads_bucket()
    assert [request.status for request in anonymous.s3.requests[-2:]] == [400, 404]


@pytest.mark.parametrize("use", SERVED)
def test_a_gateway_renews_credentials_before_they_expire(anonymous, s3, use):
    use(anonymous)
    anonymous.account.lifetime_s = 3
    with anonymous.gateway() as gateway:
        anonymous.account.lifetime_s = 3600
        (first, *_) = anonymous.account.known.values()

        def has_renewed():
            assert gateway.reads_bucket()
            return s3.requests[-1].credentials is not first

        wait_for(has_renewed, "new credentials")
        count = len(anonymous.account.known)
        assert all(gateway.reads_bucket() for _ in range(10))
        assert len(anonymous.account.known) == count


def test_credentials_serve_on_while_their_source_fails(anonymous):
    use_container(anonymous)
    anonymous.account.lifetime_s = 2
    with anonymous.gateway() as gateway:
        anonymous.container.fault = lambda _: Reply(404)

        def has_tried():
            assert gateway.reads_bucket()
            return anonymous.container.requests[-1].status == 404

        wait_for(has_tried, "a renewal")
        anonymous.account.expire_sessions()
        status, text = gateway.look_up_key()
        assert status == 503
        assert "400 ExpiredToken, and the credentials cannot be renewed" in text
        anonymous.container.fault = lambda _: None
        assert gateway.reads_bucket()


def test_a_key_is_rotated_in_a_file_and_an_empty_file_changes_no_identity(anonymous):
    use_instance(anonymous)
    use_file(anonymous)
    with anonymous.gateway() as gateway:
        anonymous.write(".aws/credentials", "")
        anonymous.account.known.clear()
        assert "no credentials come from the profile 'default'" in gateway.look_up_key()[1]
        use_file(anonymous)
        assert gateway.reads_bucket()
    assert not anonymous.instance.requests


def test_a_push_outlives_its_credentials(anonymous, s3):
    use_container(anonymous)

    def expire_at_first_chunk(request):
        if request.method == "HEAD" and len(anonymous.account.known) == 1:
            anonymous.account.expire_sessions()

    s3.fault = expire_at_first_chunk
    assert anonymous.push("template")
    assert len(anonymous.account.known) == 2
