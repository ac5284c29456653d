"""A registry on loopback that asks for a password, and serves busybox under any name."""

import base64
import hashlib
import io
import json
import platform
import shutil
import tarfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MANIFEST = "application/vnd.oci.image.manifest.v1+json"


def _layer():
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        archive.add(shutil.which("busybox"), "busybox")
    return content.getvalue()


class Registry(ThreadingHTTPServer):
    def __init__(self, port, password):
        super().__init__(("127.0.0.1", port), _Handler)
        self.password, self.blobs, self.pulls = password, {}, []
        """`pulls` has the user of each pull that was let in."""
        self._layer = self._store(_layer(), "application/vnd.oci.image.layer.v1.tar")

    def _store(self, content, media_type):
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        self.blobs[digest] = content, media_type
        return {"mediaType": media_type, "digest": digest, "size": len(content)}

    def manifest_digest(self, name):
        """The label gives each name an image id of its own."""
        config = {
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
            "os": "linux",
            "config": {"Cmd": ["/busybox", "sleep", "9999"], "Labels": {"name": name}},
            "rootfs": {"type": "layers", "diff_ids": [self._layer["digest"]]},
        }
        stored = self._store(json.dumps(config).encode(), "application/vnd.oci.image.config.v1+json")
        manifest = {"schemaVersion": 2, "mediaType": MANIFEST, "config": stored, "layers": [self._layer]}
        return self._store(json.dumps(manifest).encode(), MANIFEST)["digest"]


class _Handler(BaseHTTPRequestHandler):
    timeout = 1

    def handle(self):
        if self.rfile.peek(1).startswith(b"\x16"):  # containerd tries TLS first
            self.wfile.write(b"HTTP/1.0 400 Bad Request\r\n\r\n")
        else:
            super().handle()

    def do_GET(self):
        login = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        user, _, password = login.partition(":")
        if password != self.server.password:
            self._reply(401, b"", {"WWW-Authenticate": 'Basic realm="registry"'})
            return
        name, _, digest = self.path.removeprefix("/v2/").rsplit("/", 2)
        if not digest.startswith("sha256:"):
            self.server.pulls.append(user)
            digest = self.server.manifest_digest(name)
        content, media_type = self.server.blobs[digest]
        self._reply(200, content, {"Content-Type": media_type, "Docker-Content-Digest": digest})

    do_HEAD = do_GET

    def _reply(self, status, content, headers):
        self.send_response_only(status)
        for key, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)


@contextmanager
def registry(port, password):
    with Registry(port, password) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
