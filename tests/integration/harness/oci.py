"""Archives and layouts, made entry by entry, and a server that plays a registry."""

import gzip
import hashlib
import http.server
import io
import json
import tarfile
import threading

from . import on_this

OWN, FOREIGN = on_this(x86_64=("amd64", "arm64"), aarch64=("arm64", "amd64"))
INDEX = "application/vnd.oci.image.index.v1+json"
MANIFEST = "application/vnd.oci.image.manifest.v1+json"


def entry(name, content=b"", kind=tarfile.REGTYPE, **fields):
    info = tarfile.TarInfo(name)
    info.type, info.size = kind, len(content)
    for field, value in fields.items():
        setattr(info, field, value)
    return info, content


def folder(name, mode=0o755, **fields):
    return entry(name, kind=tarfile.DIRTYPE, mode=mode, **fields)


def symlink(name, target):
    return entry(name, kind=tarfile.SYMTYPE, linkname=str(target))


def hard_link(name, target):
    return entry(name, kind=tarfile.LNKTYPE, linkname=str(target))


def tar(*entries):
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w") as archive:
        for info, content in entries:
            archive.addfile(info, io.BytesIO(content))
    return output.getvalue()


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


class Layout:
    def __init__(self, path):
        self.path, self.tags = path, {}
        (path / "blobs/sha256").mkdir(parents=True)
        (path / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')

    def file(self, descriptor):
        return self.path / "blobs" / descriptor["digest"].replace(":", "/")

    def blob(self, media_type, data):
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        descriptor = {"mediaType": media_type, "digest": digest(data), "size": len(data)}
        self.file(descriptor).write_bytes(data)
        return descriptor

    def document(self, media_type, **fields):
        return self.blob(media_type, {"schemaVersion": 2, "mediaType": media_type, **fields})

    def image(self, *layers, architecture=OWN, diff_ids=None, **settings):
        platform = {"os": "linux", "architecture": architecture}
        rootfs = {"type": "layers", "diff_ids": diff_ids or [digest(layer) for layer in layers]}
        config = {**platform, "rootfs": rootfs, "config": settings}
        self.config = self.blob("application/vnd.oci.image.config.v1+json", config)
        layer_type = "application/vnd.oci.image.layer.v1.tar+gzip"
        self.layers = [self.blob(layer_type, gzip.compress(layer, 1)) for layer in layers]
        manifest = self.document(MANIFEST, config=self.config, layers=self.layers)
        return {**manifest, "platform": platform}

    def index(self, *manifests):
        return self.document(INDEX, manifests=manifests)

    def tag(self, descriptor, name="latest"):
        """Returns the image as a source."""
        self.tags[name] = {**descriptor, "annotations": {"org.opencontainers.image.ref.name": name}}
        index = {"schemaVersion": 2, "manifests": [*self.tags.values()]}
        (self.path / "index.json").write_text(json.dumps(index))
        return f"oci:{self.path}:{name}"

    def answer(self, request):
        """As a registry that has this layout under every name."""
        version = request.path.split("/")[-1]
        path = self.file(self.tags.get(version, {"digest": version}))
        return (200, {}, path.read_bytes()) if path.is_file() else (404, {}, b"")


class Server(http.server.ThreadingHTTPServer):
    """Answers each request on a loopback port with answer(request): a status, headers and body."""

    def __init__(self, answer):
        requests = self.requests = []

        class Handler(http.server.BaseHTTPRequestHandler):
            def handle(self):
                if self.rfile.peek(1)[:1].isalpha():  # and not a TLS handshake
                    super().handle()

            def do_GET(self):
                requests.append(self)
                status, headers, body = answer(self)
                self.send_response(status)
                for header in {"Content-Length": len(body), **headers}.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(body)

            do_CONNECT = do_GET

        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()
