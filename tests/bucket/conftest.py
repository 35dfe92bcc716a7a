"""The real commands and a real gateway against mocks of AWS, without KVM.

All of it is in a network namespace that has only loopback, so that no fault of Wick's can lead a
test to a real metadata service.
"""

import base64
import contextlib
import ctypes
import hashlib
import http.client
import json
import os
import secrets

import pytest
from harness import TIMEOUT
from harness.mock_aws import S3, Account, Container, Instance, Reply, Server, Sts
from harness.outside import Namespace
from harness.wick import Wick

MASTER_KEY = secrets.token_hex(32)


class Nomad(Server):
    def answer(self, _):
        return Reply(200, b"[]", {"X-Nomad-Index": 1})


class Gateway:
    def __init__(self, namespace, process):
        self.namespace, self.process = namespace, process
        announcement = process.stdout.readline()
        assert announcement, process.stderr.read()
        self.port = int(announcement.rsplit(b":", 1)[1])

    def look_up_key(self):
        """An unknown key costs one read of the bucket. Returns the status and the body."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT)
        connection.sock = self.namespace.connect("127.0.0.1", self.port)
        with contextlib.closing(connection):
            key = f"e2b_{secrets.token_hex(20)}"
            connection.request("GET", "/v2/sandboxes", headers={"X-API-Key": key})
            reply = connection.getresponse()
            return reply.status, reply.read().decode()

    def reads_bucket(self):
        return self.look_up_key()[0] == 401


class Fleet(Wick):
    def __init__(self, folder, namespace, stack):
        super().__init__(folder / "store", namespace.prefix)
        self.folder, self.namespace, self.account = folder, namespace, Account()
        self.s3, self.sts, self.container, self.instance = (
            stack.enter_context(contextlib.closing(kind(namespace, self.account)))
            for kind in (S3, Sts, Container, Instance)
        )
        nomad = stack.enter_context(contextlib.closing(Nomad(namespace)))
        self.environment |= {
            "HOME": str(folder),
            "WICK_BUCKET": f"{self.s3.url}/fleet",
            "WICK_MASTER_KEY_FILE": self.write("master-key", MASTER_KEY),
            "NOMAD_ADDR": nomad.url,
            "AWS_ENDPOINT_URL_STS": self.sts.url,
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": self.instance.url,
        }

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return str(path)

    def add_template(self, name):
        """To a push, a template is only files."""
        self.write(f"store/templates/{name}/template.json", '{"version": 1, "image": "any"}')
        self.write(f"store/templates/{name}/disk", os.urandom(3 << 20))

    def push(self, name):
        """Returns the chunks that it adds."""
        before = self.s3.keys("chunks/")
        self.add_template(name)
        self.output("template", "push", name)
        return self.s3.keys("chunks/") - before

    def put_document(self, key, content):
        """As docs/formats.md gives it."""
        master = hashlib.blake2b(MASTER_KEY.encode(), digest_size=32).digest()
        salt = (1).to_bytes(8, "little")
        secret = hashlib.blake2b(key=master, salt=salt, person=b"wick-svc", digest_size=32).digest()
        plain, nonce = json.dumps({"version": 1, "content": content}).encode(), os.urandom(24)
        sealed, size = ctypes.create_string_buffer(len(plain) + 16), ctypes.c_ulonglong
        ctypes.CDLL("libsodium.so").crypto_aead_xchacha20poly1305_ietf_encrypt(
            sealed, None, plain, size(len(plain)), key.encode(), size(len(key)), None, nonce, secret
        )
        self.s3.objects[key] = base64.b64encode(nonce + sealed.raw)

    def refuse(self, *arguments):
        """The message of a command that must fail, and leave the bucket as it was."""
        before = dict(self.s3.objects)
        message = self.refusal(*arguments)
        assert self.s3.objects == before
        for credentials in self.account.known.values():
            assert credentials.secret not in message
        return message

    def refuse_gateway(self):
        return self.refuse("gateway", "--listen", "127.0.0.1:0")

    @contextlib.contextmanager
    def gateway(self):
        with self.start("gateway", "--listen", "127.0.0.1:0") as process:
            try:
                yield Gateway(self.namespace, process)
            finally:
                process.kill()


@pytest.fixture(scope="session")
def namespace():
    with contextlib.closing(Namespace("unshare", "-rnm")) as made:
        made.sh("ip link set lo up")
        yield made


@pytest.fixture
def anonymous(tmp_path, namespace):
    """A fleet that has been given no credentials."""
    with contextlib.ExitStack() as stack:
        yield Fleet(tmp_path, namespace, stack)


@pytest.fixture
def fleet(anonymous):
    anonymous.environment |= anonymous.account.issue("environment").variables()
    return anonymous


@pytest.fixture
def s3(anonymous):
    return anonymous.s3
