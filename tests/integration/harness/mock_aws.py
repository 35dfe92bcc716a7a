"""S3, STS, and a container's and an instance's metadata, as AWS's API references describe them."""

import base64
import contextlib
import hashlib
import hmac
import json
import re
import secrets
import socket
import threading
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, urlsplit
from xml.sax.saxutils import escape

AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=([^/]+)/(\S+), ?SignedHeaders=(\S+), ?Signature=(\w+)"
)
PERMISSIONS = {"GET": "GetObject", "HEAD": "GetObject", "PUT": "PutObject"}
PERMISSIONS |= {"DELETE": "DeleteObject", "LIST": "ListBucket"}
ROLES = "/latest/meta-data/iam/security-credentials/"
IMDS_TOKEN = "imds-session"


@dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict = field(default_factory=dict)


CUT = Reply(0)  # the connection ends without an answer


def elements(**texts):
    return "".join(f"<{name}>{escape(text)}</{name}>" for name, text in texts.items())


def error(status, code, headers=(), **more):
    return Reply(status, f"<Error>{elements(Code=code, **more)}</Error>".encode(), dict(headers))


@dataclass
class Credentials:
    origin: str
    token: str | None = None
    key_id: str = field(default_factory=lambda: f"AKIA{secrets.token_hex(8)}")
    secret: str = field(default_factory=lambda: f"{secrets.token_hex(8)}/+#;=")
    has_expired: bool = False

    def variables(self):
        found = {"AWS_ACCESS_KEY_ID": self.key_id, "AWS_SECRET_ACCESS_KEY": self.secret}
        return found | ({"AWS_SESSION_TOKEN": self.token} if self.token else {})

    def settings(self):
        return "".join(f"{name.lower()} = {value}\n" for name, value in self.variables().items())


class Request:
    def __init__(self, handler):
        self.method, self.headers, self.time = handler.command, handler.headers, time.monotonic()
        self.body = handler.rfile.read(int(self.headers.get("Content-Length", 0)))
        url = urlsplit(handler.path)
        self.path, self.query = url.path, dict(parse_qsl(url.query))
        self.bucket, _, self.key = self.path[1:].partition("/")
        self.action = self.method if self.key else "LIST"
        self.is_conditional = self.method == "PUT" and (
            "If-Match" in self.headers or "If-None-Match" in self.headers
        )
        self.credentials = self.status = None

    def signature(self, secret, scope, names):
        query = sorted((quote(n, safe=""), quote(v, safe="")) for n, v in self.query.items())
        lines = [self.method, self.path, "&".join(map("=".join, query))]
        lines += [f"{name}:{self.headers[name]}" for name in names.split(";")]
        digest = self.headers["x-amz-content-sha256"] or hashlib.sha256(self.body).hexdigest()
        canonical = "\n".join([*lines, "", names, digest]).encode()
        text = f"AWS4-HMAC-SHA256\n{self.headers['x-amz-date']}\n{scope}\n"
        key = f"AWS4{secret}".encode()
        for part in [*scope.split("/"), text + hashlib.sha256(canonical).hexdigest()]:
            key = hmac.digest(key, part.encode(), "sha256")
        return key.hex()


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def serve(self):
        reply = self.server.respond(Request(self))
        if reply is CUT:
            self.close_connection = True
            return
        self.send_response(reply.status)
        for name, value in {"Content-Length": len(reply.body), **reply.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(reply.body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """It logs its requests. A test's `fault` sees each first, and may answer in its place."""

    def __init__(self, namespace):
        super().__init__(("127.0.0.1", 0), Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = namespace.socket()
        self.socket.bind(("127.0.0.1", 0))
        self.socket.listen(128)
        self.port = self.socket.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.requests, self.fault, self.lock = [], lambda _: None, threading.Lock()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def respond(self, request):
        with self.lock:
            self.requests.append(request)
            reply = self.fault(request) or self.answer(request)
            request.status = reply.status
            return reply

    def close(self):
        self.socket.shutdown(socket.SHUT_RDWR)  # which ends its poll at once
        self.shutdown()
        self.server_close()


class Account:
    def __init__(self):
        self.known, self.region, self.lifetime_s = {}, "us-east-1", 3600

    def issue(self, origin, is_temporary=False):
        token = base64.b64encode(secrets.token_bytes(900)).decode() if is_temporary else None
        made = Credentials(origin, token)
        self.known[made.key_id] = made
        return made

    def issue_session(self, origin, token_name):
        made = self.issue(origin, is_temporary=True)
        expiry = datetime.fromtimestamp(time.time() + self.lifetime_s, UTC)
        return {
            "AccessKeyId": made.key_id,
            "SecretAccessKey": made.secret,
            token_name: made.token,
            "Expiration": expiry.strftime("%Y-%m-%dT%H:%M:%SZ"),
        }

    def expire_sessions(self):
        for credentials in self.known.values():
            credentials.has_expired = bool(credentials.token)

    def refusal(self, request, service):
        """None if its signature is good."""
        key_id, scope, names, signature = AUTHORIZATION.match(
            request.headers["Authorization"]
        ).groups()
        if scope.split("/")[1:3] != [self.region, service]:
            return error(400, "AuthorizationHeaderMalformed", Region=self.region)
        if not (credentials := self.known.get(key_id)):
            return error(403, "InvalidAccessKeyId")
        if request.signature(credentials.secret, scope, names) != signature:
            return error(403, "SignatureDoesNotMatch")
        if request.headers["x-amz-security-token"] != credentials.token:
            return error(400, "InvalidToken")
        request.credentials = credentials
        return error(400, "ExpiredToken") if credentials.has_expired else None


class S3(Server):
    """It has one bucket, "fleet"."""

    def __init__(self, namespace, account):
        self.account, self.objects, self.page_size = account, {}, 1000
        self.permissions = set(PERMISSIONS.values())
        super().__init__(namespace)

    def answer(self, request):
        if refusal := self.account.refusal(request, "s3"):
            return refusal
        if request.bucket != "fleet":
            return error(404, "NoSuchBucket")
        if PERMISSIONS[request.action] not in self.permissions:
            return error(403, "AccessDenied")
        if request.action == "LIST":
            return self.list(request)
        if request.action == "DELETE":
            self.objects.pop(request.key, None)
            return Reply(204)
        return self.write(request) if request.action == "PUT" else self.read(request)

    def etag(self, key):
        return f'"{hashlib.md5(self.objects[key]).hexdigest()}"' if key in self.objects else None

    def read(self, request):
        if not (etag := self.etag(request.key)):
            may_know = "ListBucket" in self.permissions
            return error(404, "NoSuchKey") if may_know else error(403, "AccessDenied")
        if request.headers["If-None-Match"] == etag:
            return Reply(304)
        return Reply(200, self.objects[request.key], {"ETag": etag})

    def write(self, request):
        etag, wanted = self.etag(request.key), request.headers["If-Match"]
        if "Content-Length" not in request.headers:
            return error(411, "MissingContentLength")
        if wanted and not etag:
            return error(404, "NoSuchKey")
        if (wanted and wanted != etag) or (request.headers["If-None-Match"] == "*" and etag):
            return error(412, "PreconditionFailed")
        self.objects[request.key] = request.body
        return Reply(200, headers={"ETag": self.etag(request.key)})

    def list(self, request):
        token = request.query.get("continuation-token")
        after = token.partition("+/= ")[2] if token else request.query.get("start-after", "")
        keys = sorted(key for key in self.keys(request.query["prefix"]) if key > after)
        page = keys[: self.page_size]
        return self.page(page, after=page[-1] if keys != page else None)

    @staticmethod
    def page(keys, after=None, **replaced):
        """It is truncated if it says `after` which key the next begins."""
        ending = {"IsTruncated": "false"}
        if after is not None:
            token = f"{secrets.token_hex(4)}+/= {after}"
            ending = {"IsTruncated": "true", "NextContinuationToken": token}
        body = elements(**{name: text for name, text in (ending | replaced).items() if text})
        body += "".join(f"<Contents>{elements(Key=key)}</Contents>" for key in keys)
        return Reply(200, f"<ListBucketResult>{body}</ListBucketResult>".encode())

    def keys(self, prefix):
        return {key for key in self.objects if key.startswith(prefix)}


class Sts(Server):
    def __init__(self, namespace, account):
        self.account, self.web_token, self.forms = account, "a.web+token", []
        super().__init__(namespace)

    def answer(self, request):
        self.forms.append(form := dict(parse_qsl(request.body.decode())))
        assert (request.method, form["Version"]) == ("POST", "2011-06-15")
        assert form["RoleSessionName"]
        if form["Action"] == "AssumeRoleWithWebIdentity":
            if form["WebIdentityToken"] != self.web_token:
                return error(400, "InvalidIdentityToken", Message="Token is not valid")
        elif refusal := self.account.refusal(request, "sts"):
            return refusal
        body = elements(**self.account.issue_session(form["RoleArn"], "SessionToken"))
        return Reply(200, f"<Response><Credentials>{body}</Credentials></Response>".encode())


class Container(Server):
    def __init__(self, namespace, account):
        self.account, self.token = account, "Basic container-token"
        super().__init__(namespace)

    def answer(self, request):
        if request.headers["Authorization"] != self.token:
            return Reply(401)
        return Reply(200, json.dumps(self.account.issue_session("container", "Token")).encode())


class Instance(Server):
    """It speaks only IMDSv2, and only once it has a role."""

    def __init__(self, namespace, account):
        self.account, self.role = account, None
        super().__init__(namespace)

    def answer(self, request):
        if not self.role:
            return CUT
        if (request.method, request.path) == ("PUT", "/latest/api/token"):
            has_lifetime = request.headers["X-aws-ec2-metadata-token-ttl-seconds"]
            return Reply(200, IMDS_TOKEN.encode()) if has_lifetime else Reply(400)
        if request.headers["X-aws-ec2-metadata-token"] != IMDS_TOKEN:
            return Reply(401)
        if request.path == ROLES:
            return Reply(200, self.role.encode())
        if request.path != ROLES + self.role:
            return Reply(404)
        return Reply(200, json.dumps(self.account.issue_session("instance", "Token")).encode())
