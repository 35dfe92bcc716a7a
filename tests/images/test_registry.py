"""Debian's docker-registry on loopback, and servers that misbehave."""

import base64
import contextlib
import json
import re
import subprocess
import time
import urllib.parse

import pytest
from harness import BUILD, wait_for
from harness.oci import FOREIGN, Server, entry, tar

FILES = tar(entry("hello", b"world"))
LOGIN = base64.b64encode(b"user:secret").decode()


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """A certificate and its key, for TLS and for signing tokens."""
    folder = tmp_path_factory.mktemp("keys")
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -out cert -keyout key"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(["openssl", *request.split(), *names], cwd=folder, check=True)
    return folder / "cert", folder / "key"


@pytest.fixture
def start_registry(tmp_path):
    with contextlib.ExitStack() as stack:

        def start(http=(), **sections):
            storage = {"filesystem": {"rootdirectory": tmp_path / "registry"}}
            http = {"addr": "127.0.0.1:0", **dict(http)}
            config = {"version": "0.1", "storage": storage, "http": http, **sections}
            (tmp_path / "config").write_text(json.dumps(config, default=str))
            command = [BUILD / "tests/docker-registry", "serve", tmp_path / "config"]
            with open(log := tmp_path / "log", "w") as output:
                process = subprocess.Popen(command, stdout=output, stderr=output, env={})
            stack.enter_context(process)
            stack.callback(process.kill)
            pattern = r"listening on ([\d.:]+)"
            return wait_for(lambda: re.search(pattern, log.read_text()), "the registry")[1]

        yield start


def push(source, reference, *flags):
    command = ["skopeo", "--insecure-policy", "copy", "-q", "--dest-tls-verify=false", *flags]
    subprocess.run([*command, source, reference], check=True)
    return reference


def log_in(store, tmp_path, address, login=LOGIN):
    (tmp_path / "config.json").write_text(json.dumps({"auths": {address: {"auth": login}}}))
    store.environment["DOCKER_CONFIG"] = str(tmp_path)


def token_server(cert, key):
    """Grants "user" anything, and others only pulls from "public"."""

    def encode(data):
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    def answer(request):
        login = request.headers["Authorization"]
        if login not in (None, f"Basic {LOGIN}"):
            return 401, {}, b""
        query = urllib.parse.parse_qs(urllib.parse.urlparse(request.path).query)
        scopes = [scope.split(":") for scope in query.get("scope", [])]
        access = [
            {"type": kind, "name": name, "actions": actions.split(",")}
            for kind, name, actions in scopes
            if login or (name, actions) == ("public", "pull")
        ]
        header = {"alg": "RS256", "x5c": ["".join(cert.read_text().splitlines()[1:-1])]}
        claims = {"iss": "test", "aud": query["service"][0], "exp": int(time.time()) + 600}
        signed = encode(header) + b"." + encode({**claims, "access": access})
        signature = subprocess.check_output(["openssl", "sha256", "-sign", key], input=signed)
        return 200, {}, b'{"token": "%s.%s"}' % (signed, encode(signature))

    return Server(answer)


@pytest.mark.parametrize("form", ["oci", "v2s2"])
def test_indexes_tags_and_digests(store, layout, start_registry, tmp_path, form):
    name = f"docker://{start_registry()}/team/app"
    arm = layout.image(tar(entry("arm")), architecture=FOREIGN)
    source = layout.tag(layout.index(arm, layout.image(FILES)))
    push(source, name, "--all", f"--format={form}", f"--digestfile={tmp_path}/digest")
    assert store.add(name).names() == {"hello"}
    assert store.add(f"{name}:other@{(tmp_path / 'digest').read_text()}").names() == {"hello"}
    assert "404, manifest unknown; check the name and the tag" in store.refuse(f"{name}:other")


def test_debian_over_tls(store, start_registry, keys):
    address = start_registry({"tls": {"certificate": keys[0], "key": keys[1]}})
    name = push(f"oci:{BUILD}/tests/debian:app", f"docker://{address}/debian:12")
    assert "set SSL_CERT_FILE" in store.refuse(name)
    store.environment["SSL_CERT_FILE"] = str(keys[0])
    assert b"app:x:1000" in store.add(name).read("etc/passwd")


def test_tokens(store, layout, start_registry, keys, tmp_path):
    with token_server(*keys) as tokens:
        token = {"realm": f"http://{tokens.address}/token", "service": "a service, & more"}
        address = start_registry(
            auth={"token": {**token, "issuer": "test", "rootcertbundle": keys[0]}}
        )
        source = layout.tag(layout.image(FILES))
        public, private = (
            push(source, f"docker://{address}/{name}", "--dest-creds=user:secret")
            for name in ("public", "private")
        )
        assert store.add(public).names() == {"hello"}
        assert "401, authentication required; check the name, or log in" in store.refuse(private)
        log_in(store, tmp_path, address, "d3Jvbmc=")
        assert "get a token" in store.refuse(private)
        log_in(store, tmp_path, address, "x\r\nHeader: y")
        assert "is not Base64" in store.refuse(private)
        log_in(store, tmp_path, f"https://{address}/v1/")
        assert store.add(private).names() == {"hello"}


def test_a_password_goes_to_the_registry_and_not_where_it_redirects(store, layout, tmp_path):
    layout.tag(layout.image(FILES))

    def answer(request):
        if request.headers["Authorization"] != f"Basic {LOGIN}":
            return 401, {"WWW-Authenticate": 'Basic realm="x"'}, b""
        return 307, {"Location": f"http://{mirror.address}{request.path}"}, b""

    with Server(layout.answer) as mirror, Server(answer) as registry:
        log_in(store, tmp_path, registry.address)
        assert store.add(f"docker://{registry.address}/app").names() == {"hello"}
    assert [request.headers["Authorization"] for request in mirror.requests] == [None] * 3


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda body: (200, {}, body[::-1]), "its digest is"),
        (lambda body: (200, {}, body + bytes(1 << 20)), "the server sent more than"),
        (lambda body: (200, {"Content-Length": len(body)}, body[:9]), "check the address and"),
        (lambda body: (307, {"Location": "file:///dev/null"}, b""), 'Protocol "file"'),
        (lambda body: (429, {}, b'{"errors": [{"message": "slow\\ndown"}]}'), "429, slow?down"),
    ],
)
def test_a_server_that_spoils_a_layer(store, layout, spoil, cause):
    layout.tag(layout.image(FILES))

    def answer(request):
        reply = layout.answer(request)
        return spoil(reply[2]) if layout.layers[0]["digest"] in request.path else reply

    with Server(answer) as registry:
        assert cause in store.refuse(f"docker://{registry.address}/app")


def test_a_manifest_must_have_the_digest_that_was_asked_for(store, layout):
    layout.tag(layout.image(FILES), other := "sha256:" + "0" * 64)
    with Server(layout.answer) as registry:
        assert f"not {other}" in store.refuse(f"docker://{registry.address}/app@{other}")


@pytest.mark.parametrize("reference", ["App", "app:", "a/../b", "app?x=1", "app@md5:0", ""])
def test_bad_references(store, reference):
    with Server(lambda request: (404, {}, b"")) as registry:
        assert "is not a" in store.refuse(f"docker://{registry.address}/{reference}")
    assert not registry.requests


def test_a_password_never_leaves_the_machine_without_tls(store, tmp_path):
    challenge = {"WWW-Authenticate": 'Bearer realm="http://tokens.invalid/"'}
    with Server(lambda _: (502, {}, b"")) as proxy, Server(lambda _: (401, challenge, b"")) as own:
        log_in(store, tmp_path, own.address)
        store.environment["all_proxy"] = proxy.address
        assert 'Protocol "http" not supported' in store.refuse(f"docker://{own.address}/app")
    assert not proxy.requests


def test_a_bare_name_means_docker_hub(store):
    message = store.refuse("docker://debian", prefix=["unshare", "-rn"])  # with no network
    assert "get https://registry-1.docker.io/v2/library/debian/manifests/latest: " in message
