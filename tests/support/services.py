"""Small local stand-ins for the services around a broker, written from their public interfaces."""

import base64
import contextlib
import http.server
import json
import re
import socket
import socketserver
import ssl
import threading
import time
from urllib.parse import unquote

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import pkcs12

from .broker import PASSWORD, USER

LOGIN = "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()


@contextlib.contextmanager
def serving(server):
    with server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        is_known = self.headers["authorization"] == LOGIN
        status, answer = (
            self.server.answer(self.path, body)
            if is_known
            else (401, {"error_code": 401, "message": "no"})
        )
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(text := json.dumps(answer).encode())))
        self.end_headers()
        self.wfile.write(text)

    do_GET = do_POST

    def log_message(self, *_):
        pass


class Tokens(http.server.ThreadingHTTPServer):
    """An OAuth server whose tokens last a few seconds."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/token"

    def answer(self, path, body):
        assert b"grant_type=client_credentials" in body
        parts = {"alg": "none"}, {"sub": USER, "iat": int(time.time()), "exp": int(time.time()) + 8}
        token = "".join(
            base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "."
            for part in parts
        )
        return 200, {"access_token": token, "token_type": "Bearer", "expires_in": 7}


class Registry(http.server.ThreadingHTTPServer):
    """The part of a Schema Registry's REST interface that serializers and readers use, over TLS."""

    def __init__(self, broker):
        super().__init__(("127.0.0.1", 0), _Handler)
        key, certificate, _ = pkcs12.load_key_and_certificates(
            (broker.folder / "broker.p12").read_bytes(), PASSWORD.encode()
        )
        pem = serialization.Encoding.PEM
        private = key.private_bytes(
            pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        (broker.folder / "registry.pem").write_bytes(private + certificate.public_bytes(pem))
        (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(
            broker.folder / "registry.pem"
        )
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url, self.schemas, self.subjects, self.is_down = (
            f"https://127.0.0.1:{self.server_port}",
            [],
            {},
            False,
        )

    def answer(self, path, body):
        if self.is_down:
            return 503, {"error_code": 50003, "message": "down"}
        if match := re.match(r"/schemas/ids/(\d+)", path):
            if not 0 < int(match[1]) <= len(self.schemas):
                return 404, {"error_code": 40403, "message": "Schema not found"}
            return 200, self.schemas[int(match[1]) - 1]
        if not (match := re.match(r"/subjects/([^/?]+)(?:/versions/?(\d*))?", path)):
            return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}
        versions = self.subjects.setdefault(subject := unquote(match[1]), [])
        schema = json.loads(body) if body else versions[int(match[2]) - 1]
        for known in self.schemas, versions:
            known += [schema] * (schema not in known)
        return 200, schema | {
            "subject": subject,
            "id": self.schemas.index(schema) + 1,
            "version": versions.index(schema) + 1,
        }


def forwarder(broker):
    """A bootstrap address, which leads to wherever the broker is now."""

    def pump(source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    class Forward(socketserver.BaseRequestHandler):
        def handle(self):
            with (
                contextlib.suppress(OSError),
                socket.create_connection(("127.0.0.1", broker.port)) as other,
            ):
                threading.Thread(target=pump, args=(other, self.request), daemon=True).start()
                pump(self.request, other)

    return serving(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Forward))
